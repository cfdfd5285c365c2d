"""What a paper needs of a cross-validation and of a validation, against scikit-learn."""

import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, active, cohort, run
from sklearn import metrics
from studies import study

from daskelm import DataError, ELMEnsembleClassifier, cross_validate, load_model

X, Y = cohort(36, 60, effect=0.12)
QUERY, TRUTH = cohort(60, 60, effect=0.12, seed=1)


def small(**parameters):
    return ELMEnsembleClassifier(
        **{"n_members": 1, "n_hidden": 20, "selection": "holdout", "random_state": 0} | parameters
    )


@pytest.fixture(scope="module")
def model():
    return small(n_members=3).fit(X, Y)


@pytest.fixture(scope="module")
def result():
    return cross_validate(small(panel=list(X.columns)), X, Y, n_folds=2, n_repeats=2)


def by_scikit_learn(truth, labels, probabilities):
    return {
        "accuracy": metrics.accuracy_score(truth, labels),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, labels),
        "macro_f1": metrics.f1_score(truth, labels, average="macro"),
        "auc": metrics.roc_auc_score(truth, probabilities, multi_class="ovr"),
    }


def assert_estimates(result, expected):
    assert result.metrics["estimate"][list(expected)].to_dict() == pytest.approx(expected)
    assert (result.metrics["low"] < result.metrics["estimate"]).all()


def test_a_validation_scores_the_models_own_answers(model, small_blocks):
    result, calls, probabilities = model.validate(QUERY, TRUTH), model.annotate(QUERY), model.predict_proba(QUERY)
    columns = ["label", "confidence", "reason"]
    pd.testing.assert_frame_equal(result.predictions[columns], calls[columns], check_index_type=False)
    np.testing.assert_array_equal(result.probabilities[model.classes_], probabilities)
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(TRUTH, calls["label"]))
    assert_estimates(result, by_scikit_learn(TRUTH, calls["label"], probabilities))
    for label, column in result.probabilities.items():
        specificity, sensitivity = metrics.recall_score(TRUTH.eq(label), calls["label"] == label, average=None)
        expected = [sensitivity, specificity, metrics.roc_auc_score(TRUTH.eq(label), column)]
        np.testing.assert_allclose(result.class_metrics.loc[label, "estimate"], expected)
    assert (result.versus_baseline, result.p_value, result.batches) == (None, None, None)


def test_repeats_are_averaged_and_are_no_more_samples(result):
    calls = result.predictions
    assert result.probabilities.index.equals(calls.index)
    np.testing.assert_array_equal(result.probabilities.max(axis=1), calls["confidence"])
    repeats = [calls["repeat"].to_numpy() == number for number in (1, 2)]
    scores = pd.DataFrame(by_scikit_learn(Y, calls["label"][rows], result.probabilities[rows]) for rows in repeats)
    assert_estimates(result, scores.mean().to_dict())
    np.testing.assert_allclose(result._findings().confusion.sum(axis=1), 12)
    paired, names = result.versus_baseline, ["accuracy", "balanced_accuracy", "g_mean", "macro_f1"]
    np.testing.assert_allclose(paired["baseline"][names], result.scores.loc["logistic regression", names])
    np.testing.assert_allclose(paired["baseline"] + paired["difference"], result.metrics["estimate"])


def test_of_two_classes_the_second_is_positive_and_each_batch_has_a_row():
    model = small().fit(study(0, effect=0.3), "label")
    query = pd.concat([study(n, "AAB" * 6, effect=0.3).assign(site=f"site {n}") for n in (7, 8)]).sort_values("G0")
    how = {"batches": "site", "prevalence": {"A": 2 / 3, "B": 1 / 3}}
    result, labels = model.validate(query, "label", **how), model.annotate(query, **how)["label"]
    assert result.predictions["label"].equals(labels)
    recalls = metrics.recall_score(query["label"], labels, average=None)
    assert_estimates(result, {"specificity": recalls[0], "sensitivity": recalls[1]})
    expected = (labels == query["label"]).groupby(query["site"]).mean()
    assert result.batches["accuracy"].to_dict() == pytest.approx(expected.to_dict())
    assert "a given mix of classes (A 67%, B 33%)" in result.methods


def test_what_cannot_be_scored_is_left_out_and_named(model):
    truth = TRUTH.replace("type2", "other").mask(np.arange(60) == 0)
    with pytest.warns(UserWarning, match="20 of 60 .* lacks \\('other'\\)"), pytest.warns(UserWarning, match="1 of 60"):
        result = model.validate(QUERY, truth)
    assert list(result.classes["samples"]) == [19, 20, 0]
    assert result.metrics.notna().all(axis=None) and np.isnan(result.class_metrics.loc[("type2", "auc"), "estimate"])
    assert "Not scored: 20 of 60" in result.methods
    with pytest.raises(DataError, match=r"None of the labels \('a'\)"):
        model.validate(QUERY, ["a"] * 60)
    with pytest.raises(DataError, match="n_permutations is -1"):
        model.validate(QUERY, TRUTH, n_permutations=-1)


@pytest.mark.parametrize("rows", [slice(1), slice(None, None, 3)], ids=["one sample", "one class"])
def test_one_class_has_no_auc(model, rows):
    result = model.validate(QUERY[rows], TRUTH[rows], n_permutations=3)
    assert result.metrics.loc["auc"].isna().all() and result.p_value == 1
    assert "nan" not in repr(result).lower() and json.dumps(result.summary(), allow_nan=False)


def test_permutations_tell_signal_from_none(model):
    assert model.validate(QUERY, TRUTH, n_permutations=99).p_value == 0.01
    shuffled = np.random.default_rng(0).permutation(TRUTH)
    assert model.validate(QUERY, shuffled, n_permutations=99).p_value > 0.05
    design = {"n_folds": 2, "n_repeats": 1, "baseline": False, "n_permutations": 4}
    assert cross_validate(small(), *cohort(24, 60), **design).p_value == 1 / 5


@pytest.mark.filterwarnings("ignore:.*single batch")
def test_a_class_for_each_batch_passes_no_permutation_test():
    assert cross_validate(small(), X, Y, batches=Y, baseline=False, n_permutations=1).p_value == 1


def test_the_methods_give_the_settings_as_they_were_resolved(tmp_path):
    ELMEnsembleClassifier(3).fit(X, Y).save(tmp_path / "model.delm")
    model = load_model(tmp_path / "model.delm")
    text = model.validate(QUERY, TRUTH).methods
    expected = [
        "cohort recipe",
        f"seed {model.random_state}",
        "300 tanh",
        "inner folds",
        f"pruned to {len(model.kept_)}",
    ]
    assert "auto" not in text and [part for part in expected if part not in text] == []
    released = ROOT / "tests/released" / "1"
    with pytest.warns(UserWarning):
        assert (
            "scaled to [-1, 1]"
            in load_model(released / "paper.delm").validate(released / "cohort.zarr", "label").methods
        )


@pytest.mark.slow
def test_a_report_cannot_vouch_for_a_panel(result, model, tmp_path):
    pytest.importorskip("matplotlib")
    for source, has_panel in ((result, True), (model.validate(QUERY[::3], TRUTH[::3]), False)):
        source.report(tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        assert ("cannot vouch" in page, "cannot vouch" in repr(source), "panel" in source.methods) == (has_panel,) * 3
        assert "Everything is fitted" not in page


def test_the_roc_curves_have_the_areas_that_are_stated(result):
    plots = pytest.importorskip("daskelm.plots")
    areas = [metrics.auc(*line.get_data()) for line in plots.roc(result).axes[0].lines[1:]]
    np.testing.assert_allclose(np.reshape(areas, (3, 2)).mean(axis=1), result.class_metrics["estimate"][:, "auc"])


@pytest.mark.slow
def test_a_cluster_gives_the_same_evidence(model, two_workers, small_blocks):
    def evidence():
        crossed = cross_validate(small(), QUERY, TRUTH, n_folds=2, n_repeats=1, n_permutations=2)
        return [result.summary() for result in (crossed, model.validate(QUERY, TRUTH))]

    expected = evidence()
    with active(two_workers):
        assert evidence() == expected


@pytest.mark.slow
def test_the_command_writes_the_probabilities_and_a_report_that_repeats_it(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.delm")
    QUERY.assign(subtype=TRUTH, patient=[f"p{n // 2}" for n in range(60)]).to_csv("new.csv")
    command = "validate model.delm new.csv --label subtype --group patient --permutations 9 --json --batch"
    mix = "--prevalence type0=0.3 --prevalence type1=0.3 --prevalence type2=0.4"
    first = json.loads(run(*f"{command} {mix} -o p.csv --report r.html".split(), cwd=tmp_path).stdout)
    blocks = dict(re.findall(r'(?s)<pre id="(\w+)">(.*?)</pre>', html.unescape(Path("r.html").read_text("utf-8"))))
    assert json.loads(run(*shlex.split(blocks["command"])[1:], "--json", cwd=tmp_path).stdout) == first
    exec(blocks["python"], names := {})
    assert names["result"].summary() == first and first["n_groups"] == 30
    np.testing.assert_allclose(pd.read_csv("p.csv").filter(like="p("), names["result"].probabilities, atol=1e-4)
    assert "new.csv" in run(*command.split(), "-o", "new.csv", cwd=tmp_path, expect=2).stderr
