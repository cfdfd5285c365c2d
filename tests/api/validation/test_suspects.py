"""Cross-validation names the samples whose labels are wrong."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import cohort, run
from sklearn.model_selection import ShuffleSplit

from daskelm import ELMEnsembleClassifier, cross_validate

X, Y = cohort(60, 150, effect=1)
WRONG = Y.copy()
WRONG[["P0", "P31"]] = ["type1", "type2"]
MODEL = ELMEnsembleClassifier(5, n_hidden=20, random_state=0)


def test_wrong_labels_are_named_with_the_right_ones(tmp_path):
    result = cross_validate(MODEL, X, WRONG.mask(Y.index == "P1"), baseline=False)
    found = result.suspects.sort_index()
    assert found[["given", "likely"]].T.to_dict("list") == {"P0": ["type1", "type0"], "P31": ["type2", "type1"]}
    result.report(tmp_path / "cv.html")
    for shown in (repr(result), result._repr_html_(), (tmp_path / "cv.html").read_text()):
        assert "P31" in shown and "2 of the given labels are in doubt" in shown


@pytest.mark.parametrize("design", [{"n_repeats": 3}, {"cv": ShuffleSplit(4, test_size=0.4, random_state=0)}])
def test_they_are_those_of_the_mean_probabilities(design):
    counts, labels = cohort(90, 100, effect=0.2)
    labels.iloc[:9] = np.roll(labels.iloc[:9], 1)
    result = cross_validate(MODEL, counts, labels, baseline=False, **design)
    means = result.probabilities.astype(float).groupby("sample").mean()
    expected = {sample: row.max() for sample, row in means.iterrows() if row.max() > 6 * row[labels[sample]]}
    assert expected and result.suspects["confidence"].to_dict() == pytest.approx(expected)
    assert result.suspects["confidence"].is_monotonic_decreasing


def test_samples_without_ids_go_by_their_rows():
    result = cross_validate(MODEL, X.to_numpy(), WRONG.str[-1].astype(int).to_numpy(), baseline=False)
    assert result.suspects["likely"].to_dict() == {0: 0, 31: 1}


def test_right_labels_and_a_validation_have_none():
    result = cross_validate(MODEL, X, Y, baseline=False, n_repeats=1)
    assert result.suspects.empty and result.summary()["suspects"] == [] and "likely" not in repr(result)
    assert ELMEnsembleClassifier(3, random_state=0).fit(*cohort(30, 150, seed=1)).validate(X, Y).suspects is None


def test_the_command_gives_them_all(tmp_path):
    pd.concat([WRONG, X], axis=1).to_csv(tmp_path / "data.csv")
    printed = run(*"cv data.csv --label subtype --members 5 --no-baseline --json".split(), cwd=tmp_path).stdout
    assert {(x["sample"], x["likely"]) for x in json.loads(printed)["suspects"]} == {("P0", "type0"), ("P31", "type1")}
