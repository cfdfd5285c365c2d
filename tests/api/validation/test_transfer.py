"""Each left-out study's calls, alone and aligned, against a model that is trained and asked by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, brier_score_loss
from studies import study

from daskelm import ELMEnsembleClassifier, cross_validate
from daskelm._core.evidence.probabilities import brier_score, calibration_slope

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(no one scale|another scale or platform|assumed mix|no label|has a label)"
)


def estimator(**parameters):
    return ELMEnsembleClassifier(7, n_keep=5, n_hidden=40, random_state=0, **parameters)


def slope_of(probabilities, came_true):
    logits = np.log(probabilities / (1 - probabilities))[:, None]
    return LogisticRegression(C=1e12, tol=1e-10, max_iter=1000).fit(logits, came_true).coef_.item()


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("power", [0.5, 1, 2])
def test_the_scores_of_probabilities_are_scikit_learns(n_classes, power):
    rng = np.random.default_rng(0)
    true = rng.dirichlet(np.ones(n_classes), 3000)
    truth, given = rng.multinomial(1, true).argmax(axis=1), true**power / np.sum(true**power, axis=1, keepdims=True)
    by_class = [brier_score_loss(truth == label, given[:, label]) for label in range(n_classes)]
    assert brier_score(given, truth) == pytest.approx(by_class[1] if n_classes == 2 else sum(by_class))
    outcome = (given[:, 0], truth == 0) if n_classes == 2 else (given.max(axis=1), given.argmax(axis=1) == truth)
    assert calibration_slope(given, truth) == pytest.approx(slope_of(*outcome), rel=1e-4)
    assert calibration_slope(given, truth) == pytest.approx(1 / power, rel=0.2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("second", "truth", "is_defined"),
    [
        ([0.2, 0.6, 0.9], [1, 1, 1], False),
        ([0.2, 0.6, 0.9], [0, 0, 0], False),
        ([0.2, 0.6, 0.9], [0, 0, 1], False),
        ([0.2, 0.6, 0.9], [1, 0, 0], False),
        ([0.2, 0.6, 0.6, 0.9], [0, 0, 1, 1], False),
        ([0.5, 0.5], [0, 1], False),
        ([0, 0.4, 0.6, 1], [0, 1, 0, 1], True),
    ],
)
def test_a_slope_needs_outcomes_that_overlap(second, truth, is_defined):
    probabilities = np.column_stack([1 - np.array(second), second]).astype(np.float32)
    assert np.isfinite(calibration_slope(probabilities, np.array(truth))) == is_defined


def by_hand(model, query, batches, parents):
    calls, truth = model.annotate(query, batches=batches), query["label"]
    probabilities, codes = model.predict_proba(query, batches=batches), np.searchsorted(model.classes_, truth)
    is_right, is_withheld = (calls["call"] == truth) | (calls["call"] == truth.map(parents)), calls["reason"] != ""
    return {
        "samples": len(query),
        "balanced_accuracy": balanced_accuracy_score(truth, calls["label"]),
        "right": is_right.mean(),
        "wrong": (~is_right & ~is_withheld).mean(),
        "withheld": is_withheld.mean(),
        "brier_score": brier_score(probabilities, codes),
        "calibration_slope": calibration_slope(probabilities, codes),
    }


@pytest.mark.parametrize(("classes", "parents"), [("AB" * 18, {}), ("ABCD" * 10, {"A": "AB", "B": "AB"})])
def test_each_study_is_scored_as_a_user_would_label_it(classes, parents, small_blocks):
    studies = {f"<i>site{seed}": study(seed, classes, effect=0.2) for seed in (1, 2, 3)}
    joined, sites = pd.concat(studies.values()), np.repeat(list(studies), len(classes))
    unfitted = estimator(hierarchy=parents or None)
    result = cross_validate(unfitted, joined, "label", batches=sites, baseline=False)
    assert list(result.transfer.index) == [(name, way) for name in studies for way in ("alone", "aligned")]
    assert list(result.transfer.xs("aligned", level="judged")["withheld"]) == list(result.batches["unassigned"])

    name, query = next(iter(studies.items()))
    model = unfitted.fit(joined.drop(columns="label"), joined["label"].where(sites != name), batches=sites)
    assert not parents or (model.annotate(query)["call"] == "AB").any()
    for way, batches in {"alone": None, "aligned": True}.items():
        expected = pytest.approx(by_hand(model, query, batches, parents), abs=1e-3, nan_ok=True)
        assert result.transfer.loc[name, way].to_dict() == expected
        validated = model.validate(query, "label", batches=batches).transfer
        assert list(validated.index.get_level_values("judged")) == [way]
        assert validated.iloc[0].to_dict() == expected


def test_the_table_is_in_the_text_the_summary_and_the_report(tmp_path):
    pytest.importorskip("matplotlib", reason="needs the report extra")
    joined = pd.concat([study(1, effect=0.2), study(2, effect=0.2), study(3, "A" * 6, effect=0.2)])
    result = cross_validate(estimator(), joined, "label", batches=["<b>x"] * 30 + ["y"] * 30 + ["z"] * 6)
    row = result.transfer.loc["<b>x", "alone"]
    summary = json.loads(json.dumps(result.summary(), allow_nan=False))["transfer"]
    assert summary["<b>x"]["alone"] == pytest.approx(row.to_dict())
    assert summary["z"]["alone"] == summary["z"]["aligned"] and summary["z"]["alone"]["calibration_slope"] is None
    result.report(tmp_path / "cv.html")
    page = (tmp_path / "cv.html").read_text(encoding="utf-8")
    assert all(f"{row.brier_score:.3f}" in text for text in (repr(result), result._repr_html_(), page))
    assert "<th>&lt;b&gt;x</th><td>alone</td><td>30</td>" in page
    alone = result.transfer.xs("alone", level="judged")
    assert f"{np.average(alone['wrong'], weights=alone['samples']):.0%} a wrong one" in page


def test_folds_within_one_study_say_nothing_of_transfer():
    assert cross_validate(estimator(), study(1), "label", n_folds=2, n_repeats=1, baseline=False).transfer is None
