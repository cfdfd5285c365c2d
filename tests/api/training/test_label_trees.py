"""Renamed labels, hierarchies, AnnData's layers and clusters, and a model's history."""

import json
import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_same_model, cells, cohort, run

from daskelm import DataError, ELMEnsembleClassifier, cross_validate, load_model, plots

X, Y = cohort(30, 60, effect=0.15)
TREE = {"type0": "T", "type1": "T"}


def small(**parameters):
    return ELMEnsembleClassifier(3, n_keep=3, n_hidden=20, random_state=0, **parameters)


def test_a_call_is_the_deepest_node_that_is_probable_enough(tmp_path):
    small(hierarchy=TREE, rename={"zero": "type0"}).fit(X, Y.replace({"type0": "zero"})).save(tmp_path / "m")
    model, (query, truth) = load_model(tmp_path / "m"), cohort(60, 60, effect=0.15, seed=1)
    calls, p = model.annotate(query, min_confidence=0.7, novelty_quantile=0), model.predict_proba(query)
    expected = np.select([p.max(axis=1) >= 0.7, p[:, :2].sum(axis=1) >= 0.7], [calls["label"], "T"], "unassigned")
    assert list(calls["call"]) == list(expected) and "T" in expected
    assert list(model.annotate_lazy(query, min_confidence=0.7, novelty_quantile=0)["call"].values) == list(expected)
    assert model.score(query, truth.replace({"type0": "zero"})) == np.mean(calls["label"] == truth)
    assert model.score(query, truth.replace(TREE)) == np.mean(calls["label"].replace(TREE) == truth.replace(TREE))


def test_samples_of_a_parent_are_left_out_and_levels_are_scored():
    with pytest.warns(UserWarning, match="2 of 30 samples are labelled only with a parent"):
        result = cross_validate(small(hierarchy=TREE), X, ["T", "T", *Y[2:]], n_folds=2, n_repeats=1, baseline=False)
    coarse = result.predictions[["truth", "label"]].replace(TREE)
    expected = [np.mean(coarse["truth"] == coarse["label"]), result.scores["accuracy"].iloc[0]]
    assert list(result.levels["accuracy"]) == pytest.approx(expected) and "level" in repr(result)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"hierarchy": TREE | {"T": "type0"}}, "cycle"),
        ({"hierarchy": {"type0": "T", "typ1": "T"}}, "Did you mean 'type1'"),
        ({"rename": ["a"]}, "rename is"),
        ({"description": 1}, "must be text"),
    ],
)
def test_bad_parameters_are_refused(parameters, cause):
    with pytest.raises(DataError, match=cause):
        small(**parameters).fit(X, Y)


@pytest.mark.filterwarnings("ignore:1 of 150 samples")
def test_layers_and_keys(tmp_path):
    data = cells(150, 100)
    data.obs["label"] = data.obs["label"].replace({"c0": "a/b"})
    model = small().fit(data, "label")
    plain = model.annotate(data)
    data.layers["counts"], data.raw = data.X.copy(), data.copy()
    data.X = data.X.toarray() - 1.0
    data.write_h5ad(path := tmp_path / "q.h5ad")
    for source in (data, path, anndata.read_h5ad(path, backed="r")):
        for layer in ("counts", "raw"):
            pd.testing.assert_frame_equal(model.annotate(source, layer=layer), plain)
    assert_same_model(small().fit(data, "label", layer="raw"), model)
    model.annotate(data, layer="counts", clusters=np.zeros(150), key_added="t", min_confidence=1)
    assert set(data.obs["t_cluster_call"]) == {"unassigned"} and len(data.obsm["X_t"]) == 150
    data.write_h5ad(tmp_path / "out.h5ad")
    assert plots.clusters(data.obs["t_label"], data.obs["label"]).axes
    with pytest.raises(DataError, match="Did you mean 'counts'"):
        model.predict(data, layer="count")
    with pytest.raises(DataError, match="view"):
        model.annotate(data[:5], key_added="t")


@pytest.mark.slow
def test_the_commands(tmp_path):
    data = cells(300, 100)
    data.obs["kind"] = data.obs["label"].replace({"c2": "two"})
    data[:150].copy().write_h5ad(tmp_path / "a.h5ad")
    data[150:].copy().write_h5ad(tmp_path / "b.h5ad")
    (tmp_path / "tree.csv").write_text("child,parent\nc0,T\nc1,T\n")
    train = "train a.h5ad b.h5ad --label label --label kind --rename two=c2 --rename x=y --hierarchy tree.csv"
    run(*train.split(), *"--members 3 --hidden 20 --description mine -o m".split(), cwd=tmp_path)
    history = json.loads(run("inspect", "m", "--json", cwd=tmp_path).stdout)
    assert (history["date"], history["description"]) == ("2023-11-14", "mine")
    assert history["label_columns"] == ["label", "kind"] and "'x'" in history["warnings"][0]
    assert len({study["checksum"] for study in history["studies"]}) == 2
    predict = "predict m b.h5ad --clusters kind -o calls.zarr".split()
    run(*predict, cwd=tmp_path)
    written = xr.open_zarr(tmp_path / "calls.zarr", consolidated=False)
    calls = load_model(tmp_path / "m").annotate(tmp_path / "b.h5ad", clusters="kind")
    assert set(written.data_vars) == {*calls, "probability", "embedding"}
    np.testing.assert_equal({name: list(written[name].values) for name in calls}, calls.to_dict("list"))
    assert "--overwrite" in run(*predict, cwd=tmp_path, expect=2).stderr


@pytest.mark.filterwarnings("ignore:.*only by level")
def test_validation_counts_parents_by_level_and_takes_finer_labels_for_their_class():
    query, truth = cohort(60, 60, effect=0.15, seed=1)
    model, mixed = small(hierarchy=TREE).fit(X, Y), truth.where(np.arange(60) < 30, truth.replace(TREE))
    labels, is_leaf = pd.Series(model.predict(query), truth.index), mixed != "T"
    with pytest.warns(UserWarning, match="20 of 60 samples are labelled only with a parent"):
        levels = model.validate(query, mixed).levels
    assert list(levels["samples"]) == [60, 40]
    expected = [np.mean(labels.replace(TREE) == truth.replace(TREE)), np.mean((labels == truth)[is_leaf])]
    assert list(levels["accuracy"]) == pytest.approx(expected)
    with pytest.raises(DataError, match="only parents"):
        model.validate(query, ["T"] * 60)
    coarse = small(hierarchy=TREE).fit(X, Y.replace(TREE))
    assert coarse.validate(query, truth).metrics.equals(coarse.validate(query, truth.replace(TREE)).metrics)


def test_a_later_studys_words_are_renamed(tmp_path):
    query, truth = cohort(60, 60, effect=0.15, seed=1)
    model, theirs = small().fit(X, Y), truth.replace({"type0": "zero"})
    model.save(tmp_path / "m")
    expected = model.score(query, truth)
    assert model.set_params(rename=pd.Series({"zero": "type0"})).score(query, theirs) == expected
    assert model.validate(query, theirs).scores["accuracy"].iloc[0] == pytest.approx(expected)
    query.assign(label=theirs).to_csv(tmp_path / "q.csv")
    words = ["validate", "m", "q.csv", "--label", "label", "--rename", "zero=type0", "--json", "--report", "r.html"]
    assert json.loads(run(*words, cwd=tmp_path).stdout)["metrics"]["accuracy"]["estimate"] == pytest.approx(expected)
    assert "--rename zero=type0" in (tmp_path / "r.html").read_text()


def test_training_on_scaled_cells_names_the_layer():
    data = cells(150, 100)
    values = np.log1p(data.X.toarray())
    with pytest.warns(UserWarning, match="genes were centred.*layer="):
        small().fit((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6), data.obs["label"])
    bulk = np.log1p(cohort(60, 100)[0])
    with warnings.catch_warnings(action="error"):
        small().fit((bulk - bulk.mean()) / bulk.std(), cohort(60, 100)[1])


@pytest.mark.parametrize("children", [["type1"], ["type1", "type2"]], ids=len)
def test_a_parent_with_other_kinds_than_its_labelled_children_is_called(children):
    (X, y), (query, truth) = cohort(160, n_classes=4), cohort(80, n_classes=4, seed=1)
    labels = y.where(y.isin(["type0", *children]) & (np.arange(160) < 60) | (y == "type0"), "T")
    model = ELMEnsembleClassifier(9, hierarchy=dict.fromkeys(children, "T"), updatable=True, random_state=0).fit(
        X, labels
    )
    assert set(model.annotate(query[truth == "type3"])["call"]) == {"T"}
    assert "T" in model.update(query, truth.replace({"type3": "T", "type2": "T"})).classes_


def test_a_parent_that_its_children_make_up_is_no_class():
    for seed in range(5):
        X, y = cohort(120, seed=seed)
        labels = y.where((y == "type0") | (np.arange(120) < 60), "T")
        with pytest.warns(UserWarning, match="40 of 120 samples are labelled only with a parent"):
            assert "T" not in ELMEnsembleClassifier(1, hierarchy={"type1": "T", "type2": "T"}).fit(X, labels).classes_


@pytest.mark.filterwarnings("ignore:New classes")
def test_a_class_does_not_give_way_to_one_child():
    X, y = cohort(120)
    model = ELMEnsembleClassifier(9, updatable=True, random_state=0).fit(
        X[:60], y[:60].replace({"type1": "T", "type2": "T"})
    )
    model.set_params(hierarchy={"type1": "T"}).update(X[60:][y[60:] == "type1"], ["type1"] * 20)
    assert set(model.annotate(X[y == "type2"])["call"]) <= {"T", "unassigned"} and "T" in model.classes_
