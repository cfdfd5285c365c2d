import pickle

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
import xarray as xr
import zarr
from helpers import assert_same_model, cells, cohort
from sklearn.base import clone
from sklearn.feature_selection import VarianceThreshold
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from daskelm import DataError, ELMEnsembleClassifier
from daskelm._core.pruning.rules import RULES

X, Y = cohort()
QUERY, TRUTH = cohort(seed=1)


def small(**parameters):
    return ELMEnsembleClassifier(**{"n_members": 5, "n_keep": 3, "n_hidden": 60, "random_state": 0} | parameters)


@pytest.fixture(scope="module")
def model():
    return small().fit(X, Y)


@parametrize_with_checks(
    [ELMEnsembleClassifier(n_members=5, n_keep=3), ELMEnsembleClassifier.from_paper("v-elm", n_members=9, n_hidden=10)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search():
    search = GridSearchCV(
        make_pipeline(VarianceThreshold(), small()), {"elmensembleclassifier__n_hidden": [1, 60]}, cv=3
    )
    assert search.fit(X, Y).best_params_ == {"elmensembleclassifier__n_hidden": 60}
    assert search.score(QUERY, TRUTH) == 1


def test_groups_arrive_through_metadata_routing():
    groups = np.arange(len(Y)) // 20
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(small().set_fit_request(groups=True), {"n_keep": [1]}, cv=GroupKFold(3))
        routed = search.fit(X, Y, groups=groups).best_estimator_
    assert_same_model(routed, small(n_keep=1).fit(X, Y, groups=groups))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.to_numpy(),
        lambda x: np.asfortranarray(x.to_numpy(np.float32)),
        lambda x: x.to_numpy().tolist(),
        lambda x: sp.csr_matrix(x.to_numpy()),
        lambda x: sp.csc_array(x.to_numpy()),
        lambda x: x.astype("Int64"),
        lambda x: x.astype(pd.SparseDtype(int, 0)),
        lambda x: anndata.AnnData(x),
        lambda x: xr.DataArray(x.T, dims=["gene", "sample"]),
        lambda x: xr.DataArray(x).chunk(7),
        lambda x: da.from_array(x.to_numpy(), chunks=(13, 70)),
        lambda x: zarr.array(x.to_numpy()),
    ],
)
def test_every_kind_of_input_gives_the_same_model(model, convert):
    other = small().fit(convert(X), Y.to_numpy())
    assert_same_model(other, model)
    assert list(other.predict(convert(QUERY))) == list(TRUTH)


def test_a_label_column_is_never_a_feature():
    table = X.assign(label=pd.factorize(Y)[0], patient=np.arange(len(Y)) // 2)
    fitted = small().fit(table, "label", groups="patient")
    assert list(fitted.feature_names_in_) == list(X.columns)


def test_lazy_input_is_read_a_block_at_a_time(small_blocks, monkeypatch):
    monkeypatch.setattr("daskelm._data.matrix.READ_VALUES", 10_000)
    data = cells(1000, 100)

    class Watched:
        shape, dtype, ndim = data.shape, data.X.dtype, 2

        def __getitem__(self, where):
            assert data.X[where].shape[0] <= 100
            return data.X[where].toarray()

    lazy = da.from_array(Watched(), chunks=-1, meta=np.empty((0, 0), np.int32))
    fitted = small().fit(lazy, data.obs["label"])
    assert_same_model(fitted, small().fit(data.X, data.obs["label"]))


def test_genes_are_matched_by_name(model):
    shuffled = QUERY.assign(extra=10**6).sample(frac=1, axis=1, random_state=0)
    pd.testing.assert_frame_equal(model.annotate(shuffled), model.annotate(QUERY))
    assert list(model.annotate(QUERY).index) == list(QUERY.index)


def test_numeric_gene_ids_are_names_too():
    ids = np.arange(X.shape[1]) + 7000
    fitted = small().fit(X.set_axis(ids, axis=1), Y)
    assert list(fitted.predict(QUERY.set_axis(ids, axis=1).iloc[:, ::-1])) == list(TRUTH)


def test_agreement_is_the_share_of_kept_members_that_give_the_label():
    fitted = small(n_members=9, n_hidden=300, n_keep=7, ridge=0.01).fit(cells()[:400].copy(), "label")
    data = cells()[400:].copy()
    ensemble = fitted._model.ensemble
    inputs = [x.inputs(x(ensemble.scale(data.X.toarray().astype(float)))) for x in ensemble.embeddings]
    votes = np.array([fitted.classes_[m.scores(inputs[m.embedding]).argmax(axis=1)] for m in ensemble.members])
    calls = fitted.annotate(data)
    np.testing.assert_allclose(calls["agreement"], (votes == calls["label"].to_numpy()).mean(axis=0))
    assert calls["agreement"].min() < 0.6
    assert np.all(calls["agreement"] * 7 > np.max([(votes == c).sum(axis=0) for c in fitted.classes_], axis=0) - 0.01)


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_keeps_what_was_asked(rule):
    fitted = small(n_members=9, n_keep=5, pruning=rule).fit(X, Y)
    assert len(set(fitted.kept_)) == (9 if rule == "none" else 5)
    assert fitted.disagreement_.shape == fitted.double_fault_.shape == (9, 9)
    assert fitted.n_selection_ == len(Y)
    assert fitted.score(QUERY, TRUTH) == 1


@pytest.mark.parametrize("activation", ["sigmoid", "rbf", "tanh", "relu"])
@pytest.mark.parametrize("recipe", ["cohort", "cells", "paper"])
def test_a_member_of_every_activation_learns_a_ring(activation, recipe):
    points = np.random.default_rng(0).normal(size=(600, 2))
    ring = np.hypot(*points.T) > 1.2
    ridge = 1e-6 if recipe == "paper" else "auto"
    fitted = small(n_keep=1, activation=activation, recipe=recipe, ridge=ridge).fit(points[:400], ring[:400])
    assert fitted.score(points[400:], ring[400:]) > 0.85


@pytest.mark.parametrize(("n_members", "n_kept"), [(1, 1), (5, 5), (21, 13), (51, 25)])
def test_auto_keeps_half_of_a_pool_that_can_spare_it(n_members, n_kept):
    assert len(ELMEnsembleClassifier(n_members, n_hidden=10, random_state=0).fit(X, Y).kept_) == n_kept


def test_recipe_and_scale_are_chosen_from_the_values(model):
    assert (model.recipe_, model.scale_) == ("cohort", "counts")
    assert small().fit(cells(), "label").recipe_ == "cells"
    assert small().fit((X - X.mean()) / (X.std() + 1), Y).scale_ == "none"


@pytest.mark.slow
def test_rows_sorted_by_class_cost_no_accuracy(monkeypatch):
    """Large enough that the basis samples come from only some blocks, and members from a draw."""
    monkeypatch.setattr("daskelm._core.layout.MOST_BLOCK_ROWS", 250)
    data = cells(32_000, 300, n_classes=8)
    training, test = data[:26_000], data[26_000:]
    order = np.argsort(training.obs["label"].to_numpy(), kind="stable")
    mixed, by_class = (
        balanced_accuracy_score(test.obs["label"], small().fit(rows.copy(), "label").predict(test.copy()))
        for rows in (training, training[order])
    )
    assert 0.5 < mixed < 0.95
    assert by_class > mixed - 0.015


def test_class_weights_favour_the_rare_class():
    rng = np.random.default_rng(0)
    rare = rng.random(2000) < 0.08
    points = rng.normal(size=(2000, 3)) + rare[:, None] * 0.7
    recall = {w: small(class_weight=w).fit(points, rare).predict(points)[rare].mean() for w in ("balanced", None)}
    assert recall["balanced"] > 0.6 > 0.3 > recall[None]


def test_missing_labels_are_left_out_and_counted():
    labels = Y.astype(object).mask(Y.index == "P0", None).mask(Y.index == "P1", "NA").mask(Y.index == "P2", "type2")
    with pytest.warns(UserWarning, match="2 of 60 samples have no label"):
        fitted = small().fit(X, labels)
    assert list(fitted.classes_) == ["type0", "type1", "type2"]
    assert fitted.n_selection_ == 58


def test_missing_values_are_filled_and_counted():
    holes = np.random.default_rng(0).random(X.shape) < 0.05
    with pytest.warns(UserWarning, match=f"{holes.sum()} missing values"):
        fitted = small().fit(X.mask(holes), Y)
    with pytest.warns(UserWarning, match=f"{holes.sum()} missing values"):
        assert fitted.score(QUERY.mask(holes), TRUTH) == 1


def test_a_class_of_one_can_be_dropped():
    labels = Y.mask(Y.index == "P0", "odd")
    with pytest.raises(DataError, match=r"'odd'.*drop_rare"):
        small().fit(X, labels)
    with pytest.warns(UserWarning, match="'odd'"):
        assert "odd" not in small(drop_rare=True).fit(X, labels).classes_


def _with(value):
    table = X.astype(float)
    table.iloc[41, 7] = value
    return table


@pytest.mark.parametrize(
    ("data", "labels", "parameters", "message"),
    [
        (X.assign(subtype=Y), "subtipe", {}, "subtipe.*Did you mean 'subtype'"),
        (X.assign(note="a"), Y, {}, "not numbers: 'note'"),
        (X, ["a"] * 60, {}, "only one class"),
        (X, Y[:-1], {}, "60 samples"),
        (X, Y[::-1], {}, "another order"),
        (X, np.linspace(0, 1, 60), {}, "continuous"),
        (_with(np.inf), Y, {}, "'P41'.*'ENSG00000000007' is infinite"),
        (_with(1e300), Y, {}, "'P41'.*too large"),
        (_with(-1), Y, {"scale": "counts"}, "negative"),
        (X, Y, {"pruning": "double_fault"}, "Did you mean 'double-fault'"),
        (X, Y, {"n_keep": 6}, "1 to the 5 members"),
        (X, Y, {"n_members": 0}, "n_members"),
        (X, Y, {"ridge": -1}, "ridge"),
        (X, Y, {"class_weight": {"typo": 2}}, "typo"),
    ],
)
def test_bad_input_is_named(data, labels, parameters, message):
    with pytest.raises(DataError, match=message):
        small(**parameters).fit(data, labels)


def test_survives_pickle_and_clone(model):
    assert_same_model(pickle.loads(pickle.dumps(model)), model)
    paper = ELMEnsembleClassifier.from_paper("velm-ap", n_hidden=7)
    assert clone(paper).get_params() == paper.get_params()
