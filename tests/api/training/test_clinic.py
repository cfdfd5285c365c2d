"""A chosen panel, an operating point, and the genes behind one call."""

import numpy as np
import pandas as pd
import pytest
from helpers import cells, cohort, run
from numpy.testing import assert_allclose, assert_array_equal

import daskelm
from daskelm import DataError, ELMEnsembleClassifier
from daskelm._api.training.fitting import prepare_fit
from daskelm._model import explanation
from daskelm._model.predictor import Predictor


def small(**parameters):
    return ELMEnsembleClassifier(3, **{"n_keep": 3, "n_hidden": 40, "random_state": 0} | parameters)


def reloaded(model, folder):
    model.save(folder / "model.delm")
    return daskelm.load_model(folder / "model.delm")


@pytest.mark.parametrize("scale", ["counts", "none"])
def test_a_panel_needs_only_its_genes(scale, tmp_path):
    (X, y), (query, truth) = cohort(), cohort(seed=1)
    X, query = (values if scale == "counts" else np.log2(values + 0.5) for values in (X, query))
    model = reloaded(small(panel=20).fit(X, y), tmp_path)
    assert len(model.panel_) == 20
    assert_allclose(model.predict_proba(query[model.panel_]), model.predict_proba(query), atol=1e-6)
    assert model.score(query[model.panel_], truth) > 0.9


def test_a_panel_of_counts_ignores_depth_and_needs_its_housekeepers():
    X, y = cohort()
    model = small(panel=10).fit(X, y)
    assert_allclose(model.predict_proba(7 * X[model.panel_]), model.predict_proba(X), atol=1e-6)
    housekeeper = X.columns[model._model.ensemble.scale.housekeepers[0]]
    with pytest.raises(DataError, match=f"lacks '{housekeeper}'"):
        model.predict(X.drop(columns=housekeeper))


def test_a_panel_of_cells_needs_only_its_genes():
    data = cells()
    model = small(panel=60).fit(data[:600].copy(), "label")
    assert_array_equal(model.predict(data[600:, model.panel_].copy()), model.predict(data[600:].copy()))
    assert model.score(data[600:].copy(), "label") > 0.6


def test_a_panel_chosen_on_noise_scores_chance_even_in_selection():
    X, y = np.random.default_rng(0).normal(size=(80, 2000)), np.arange(80) % 2
    result = daskelm.cross_validate(small(panel=10), X, y, n_folds=3, n_repeats=1, baseline=False)
    assert result.scores["balanced_accuracy"].iloc[0] < 0.65
    assert "panel of 10 genes was chosen inside each fit" in result.methods
    assert small(panel=10).fit(X, y).selection_score_ < 0.65


@pytest.mark.parametrize("wanted", [0, 1])
def test_the_operating_point_holds_on_new_samples(wanted, tmp_path):
    y = np.arange(3000) % 2
    X = np.random.default_rng(0).normal(size=(3000, 5)) + 0.5 * y[:, None]
    plain = small().fit(X[:1000], y[:1000])
    model = reloaded(small(sensitivity={wanted: 0.9}).fit(X[:1000], y[:1000]), tmp_path)
    calls, probabilities = model.annotate(X[1000:], novelty_quantile=0), model.predict_proba(X[1000:])
    assert (calls["call"][y[1000:] == wanted] == str(wanted)).mean() == pytest.approx(0.9, abs=0.04)
    assert_array_equal(probabilities, plain.predict_proba(X[1000:]))
    assert_array_equal(calls["confidence"], probabilities[np.arange(2000), calls["label"]])


def test_too_few_samples_for_a_sensitivity_draw_a_warning():
    with pytest.warns(UserWarning, match="too few to set a sensitivity"):
        small(sensitivity={"type0": 0.99}).fit(*cohort(20, 60, n_classes=2))


@pytest.mark.parametrize(
    ("parameters", "n_classes", "message"),
    [
        ({"sensitivity": {"type0": 0.9}}, 3, "one of two classes"),
        ({"sensitivity": {"other": 0.9}}, 2, "names 'other'"),
        ({"sensitivity": {"type0": 90}}, 2, "above 0 and below 1"),
        ({"sensitivity": {"type0": 0.9}, "updatable": True}, 2, "real held-out samples"),
        ({"panel": 1}, 2, "at least 2"),
        ({"panel": 2.5}, 2, "whole number"),
        ({"panel": 5, "updatable": True}, 2, "change a chosen panel"),
        ({"panel": 5, "recipe": "paper"}, 2, "default recipe"),
    ],
)
def test_bad_choices_are_refused(parameters, n_classes, message):
    with pytest.raises(DataError, match=message):
        small(**parameters).fit(*cohort(20, 60, n_classes=n_classes))


@pytest.mark.parametrize(("recipe", "activation"), [("cohort", "tanh"), ("cells", "sigmoid"), ("paper", "rbf")])
def test_contributions_add_up_to_the_rise_in_the_score(recipe, activation, monkeypatch):
    monkeypatch.setattr(explanation, "PATH_STEPS", 256)
    X, y = cohort(30, 80)
    ensemble = small(recipe=recipe, activation=activation).fit(X, y)._model.ensemble
    predictor, values, labels = Predictor(ensemble, [ensemble.transform()]), X.to_numpy(float), np.arange(30) % 3
    origins = [e.centroids.mean(axis=0)[None] * (e.basis is None) for e in ensemble.embeddings]
    rise = predictor.tally(predictor.embed(values).coordinates).scores - predictor.tally(origins).scores
    added = explanation.contributions(ensemble.members, predictor.transforms[0], values, labels)
    assert_allclose(added.sum(axis=1), rise[np.arange(30), labels] / 3, atol=0.005)


def test_the_commands_give_a_panel_a_cut_and_each_samples_genes(tmp_path):
    X, y = cohort(30, 80, n_classes=2)
    X.assign(subtype=y).to_csv(tmp_path / "data.csv")
    choices = ("--label", "subtype", "--members", 3, "--panel", 12, "--sensitivity", "type1=0.9")
    run("train", "data.csv", *choices, "-o", "model.delm", cwd=tmp_path)
    run("explain", "model.delm", "data.csv", "--top", 2, "-o", "why.csv", cwd=tmp_path)
    model, table = daskelm.load_model(tmp_path / "model.delm"), pd.read_csv(tmp_path / "why.csv")
    pd.testing.assert_frame_equal(table, model.explain(2, samples=X), check_dtype=False, atol=1e-4)
    assert list(table.groupby("sample", sort=False)["label"].first()) == list(model.predict(X))
    assert set(table["gene"]) <= set(model.panel_)
    shown = run("inspect", "model.delm", cwd=tmp_path).stdout
    assert all(gene in shown for gene in model.panel_)
    run("report", "model.delm", "-o", "model.html", cwd=tmp_path)
    assert "--sensitivity type1=0.9 --panel 12" in (tmp_path / "model.html").read_text()


def test_the_class_that_sensitivity_names_is_the_positive_one():
    X, y = cohort(80, 60, effect=0.1, n_classes=2)
    model = ELMEnsembleClassifier(3, n_keep=3, n_hidden=20, sensitivity={"type0": 0.9}, random_state=0)
    result = model.fit(X[:40], y[:40]).validate(X[40:], y[40:])
    found = result.metrics.loc[["sensitivity", "specificity"], "estimate"].tolist()
    assert found == pytest.approx(result.classes["recall"].tolist()) and found[0] != found[1]


def test_a_panel_of_column_numbers_is_all_that_a_query_needs():
    X, y = cohort(60, 100)
    values = X.to_numpy()
    model = ELMEnsembleClassifier(3, n_keep=3, n_hidden=20, panel=20, random_state=0).fit(values, y)
    np.testing.assert_allclose(model.predict_proba(values[:, model.panel_]), model.predict_proba(values))


def test_a_fold_chooses_its_housekeepers_afresh_among_batches():
    data, batches = cells(400, 300, 3, density=0.4), np.arange(400) % 2
    fitting = prepare_fit(small(panel=40).get_params(), data, "label", None, batches)
    again = fitting.replanned(fitting.targets, 40)
    assert_array_equal(again.scale.housekeepers, fitting.plan.scale.housekeepers)
    assert_allclose(again.scale.fill, fitting.plan.scale.fill)


def test_the_methods_claim_only_the_tests_that_the_model_makes():
    data = cells(300, 2000, 3)
    whole, panel = (small(panel=size).fit(data[:200], "label").validate(data[200:], "label") for size in (None, 40))
    assert "genes which no class does" in whole.methods
    assert "label's markers got no call" in panel.methods


def test_a_class_that_no_fold_tests_has_no_recall():
    X, y = cohort()
    tested = np.flatnonzero(y != "type2")[:10]
    result = daskelm.cross_validate(small(), X, y, cv=[(np.delete(np.arange(60), tested), tested)])
    assert result.classes.loc["type2", ["recall", "baseline_recall"]].isna().all()
