"""A researcher's own pruning rule, the members' labels, and folds of their own."""

import numpy as np
import pandas as pd
import pytest
from helpers import active, cells, cohort, run
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)

from daskelm import DataError, ELMEnsembleClassifier, cross_validate, load_model

X, Y = cohort(48, 120, effect=0.15)


def small(**parameters):
    return ELMEnsembleClassifier(**{"n_members": 9, "n_keep": 5, "n_hidden": 20, "random_state": 0} | parameters)


def fewest_errors(labels, truth):
    return np.argsort((labels != truth).sum(axis=1), kind="stable")


def test_a_function_orders_the_pool_and_is_not_saved(tmp_path):
    model = small(pruning=fewest_errors).fit(X, Y)
    assert list(model.kept_) == sorted(np.argsort(np.diag(model.double_fault_), kind="stable")[:5])
    model.save(tmp_path / "m.delm")
    loaded = load_model(tmp_path / "m.delm")
    pd.testing.assert_frame_equal(loaded.predict_members(X), model.predict_members(X))
    loaded.save(tmp_path / "again.delm")
    with pytest.raises(DataError, match="does not hold the function"):
        loaded.fit(X, Y)


@pytest.mark.slow
def test_a_function_reaches_worker_processes(two_workers):
    with active(two_workers):
        assert list(small(pruning=lambda labels, _: np.arange(len(labels))[::-1]).fit(X, Y).kept_) == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("order", [[0, 1], [0] * 9, np.arange(9) / 1, None, [list(range(9))]], ids=str)
def test_what_is_no_order_of_the_pool_is_refused(order):
    with pytest.raises(DataError, match="each of the 9 members"):
        small(pruning=lambda *_: order).fit(X, Y)


@pytest.mark.parametrize("batches", [None, True])
def test_the_label_is_the_majority_of_the_members_labels(batches):
    model, query = small().fit(X, Y), cohort(30, 120, effect=0.15, seed=1)[0]
    members, calls = model.predict_members(query, batches=batches), model.annotate(query, batches=batches)
    assert list(members.columns) == list(model.kept_) and members.index.equals(query.index)
    np.testing.assert_allclose(members.eq(calls["label"], axis=0).mean(axis=1), calls["agreement"])
    assert calls["agreement"].min() < 1


def test_the_kind_that_suits_the_signal_is_kept():
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    noise = rng.normal(size=(80, 1500))
    kept = {}
    for name, shift in {"thin": 0.3, "sparse": 2.5 * (np.arange(1500) < 2)}.items():
        model = ELMEnsembleClassifier(random_state=0).fit(noise + np.outer(labels, shift + np.zeros(1500)), labels)
        kept[name] = pd.Series(model._model.ensemble.pool).iloc[model.kept_].value_counts()
    assert kept["sparse"]["a few top genes"] == 6 > kept["thin"].get("a few top genes", 0) + 3
    assert kept["thin"]["all genes, power 0"] == 5


def test_one_more_cell_changes_no_recipe():
    data = cells(260)
    assert {small().fit(data[:n].copy(), "label").recipe_ for n in (60, 199, 200)} == {"cells"}


SPLITTERS = [KFold(3), RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0), TimeSeriesSplit(2)]
SPLITTERS += [ShuffleSplit(3, test_size=0.4, random_state=0), PredefinedSplit(np.arange(48) // 12 - 1)]


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_any_splitter_gives_what_fitting_each_fold_by_hand_does(cv):
    result = cross_validate(small(), X, Y, cv=cv, baseline=False, n_permutations=1)
    expected = []
    for train, test in (map(np.sort, rows) for rows in cv.split(X, Y)):
        expected += zip(X.index[test], small().fit(X.iloc[train], Y.iloc[train]).predict(X.iloc[test]), strict=True)
    assert sorted(result.predictions["label"].items()) == sorted(expected)
    accuracy = np.mean([Y[name] == label for name, label in expected])
    assert result.metrics.loc["accuracy", "estimate"] == pytest.approx(accuracy) == result.scores["accuracy"].iloc[0]


def test_testing_a_sample_again_narrows_no_interval():
    fold = (np.arange(24), np.arange(24, 48))
    once, often = (cross_validate(small(), X, Y, cv=[fold] * n, baseline=False).metrics for n in (1, 4))
    np.testing.assert_allclose(once.loc["accuracy"], often.loc["accuracy"], atol=0.02)


def test_a_tested_group_is_never_trained_on():
    groups = np.arange(48) // 2
    cross_validate(small(), X, Y, groups, cv=GroupKFold(2), baseline=False)
    with pytest.warns(UserWarning, match="in both training and test 12 times"):
        cross_validate(small(), X, Y, groups, cv=[(np.arange(1, 48, 2), np.arange(0, 24, 2))], baseline=False)


@pytest.mark.parametrize(
    "cv", [PredefinedSplit([0, 1] * 99), [], GroupKFold(2), object()], ids=lambda x: type(x).__name__
)
def test_folds_that_do_not_fit_are_refused(cv):
    with pytest.raises(DataError, match="cv="):
        cross_validate(small(), X, Y, cv=cv)


def test_the_commands_take_a_column_of_folds_and_list_the_members(tmp_path):
    X.assign(subtype=Y, fold=np.arange(48) // 24).to_csv(tmp_path / "data.csv")
    options = ["--label", "subtype", "--members", 3]
    run("cv", "data.csv", *options, "--cv", "fold", "--compare", "-o", "cv.csv", "--report", "cv.html", cwd=tmp_path)
    assert list(pd.read_csv(tmp_path / "cv.csv")["fold"]) == [1] * 24 + [2] * 24
    page = (tmp_path / "cv.html").read_text()
    assert all(text in page for text in ("120 genes", "discriminant alone", "best member", 'id="kinds"', "cv=cv"))
    run("train", "data.csv", *options, "-o", "m.delm", cwd=tmp_path)
    assert "member 2" in run("predict", "m.delm", "data.csv", "--member-labels", cwd=tmp_path).stdout
