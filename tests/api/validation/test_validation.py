"""Cross-validation: that it is honest, and that its one graph gives what fitting each fold by hand does."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import active, cells, cohort, run, write_store
from scipy.stats import gmean, wilcoxon
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from daskelm import DataError, ELMEnsembleClassifier, cross_validate
from daskelm._core.pruning.rules import RULES
from daskelm._data.blocks import Stretch
from daskelm._plan.memory import Memory

X, Y = cohort(45, 80, effect=0.12)
ONCE = {"n_folds": 3, "n_repeats": 1}


def small(**parameters):
    defaults = {"n_members": 5, "n_keep": 3, "n_hidden": 30, "selection": "holdout", "random_state": 0}
    return ELMEnsembleClassifier(**defaults | parameters)


def paper(name="df-d-elm", **parameters):
    return ELMEnsembleClassifier.from_paper(name, **{"n_hidden": 8, "random_state": 0} | parameters)


def held_out(result):
    return [rows for _, rows in result.predictions.groupby(["repeat", "fold"])]


def fitted_without(rows, estimator):
    return clone(estimator).fit(X, Y.mask(Y.index.isin(rows.index)))


def scores_by_hand(truth, labels):
    return {
        "accuracy": metrics.accuracy_score(truth, labels),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, labels),
        "g_mean": gmean(metrics.recall_score(truth, labels, average=None)),
        "macro_f1": metrics.f1_score(truth, labels, average="macro"),
    }


def score_by_hand(result, estimator):
    labels = pd.concat(fitted_without(rows, estimator).annotate(X.loc[rows.index]) for rows in held_out(result))
    return metrics.balanced_accuracy_score(Y[labels.index], labels["label"])


pytestmark = pytest.mark.filterwarnings("ignore:.*samples have no label")


def test_shuffled_labels_score_chance():
    rng = np.random.default_rng(0)
    noise, labels = rng.normal(size=(120, 1000)), rng.permutation(120) % 2
    result = cross_validate(small(selection="auto"), noise, labels, **ONCE)
    assert result.scores["balanced_accuracy"].between(0.36, 0.64).all()
    assert result.predictions["confidence"].mean() < 0.65


@pytest.mark.slow
def test_groups_give_chance_where_the_only_signal_is_the_donor(tmp_path):
    rng, donors = np.random.default_rng(0), np.arange(240) // 4
    table = pd.DataFrame(rng.normal(size=(60, 100))[donors] + rng.normal(0, 0.5, (240, 100))).add_prefix("g")
    table.assign(label=np.array(["ill", "well"])[donors % 2], donor=donors).to_csv(tmp_path / "data.csv")
    command = "cv data.csv --label label --group donor --members 5 --hidden 100 --folds 4 --repeats 1 --json"
    grouped = json.loads(run(*command.split(), cwd=tmp_path).stdout)
    assert grouped["n_groups"] == 60
    assert all(0.3 < scores["balanced_accuracy"] < 0.68 for scores in grouped["scores"].values())
    ungrouped = cross_validate(small(n_hidden=400, selection="auto"), table, donors % 2, n_folds=4, n_repeats=1)
    assert (ungrouped.scores["balanced_accuracy"] > 0.9).all()


@pytest.mark.parametrize("estimator", [small(selection="auto"), paper(n_members=7)], ids=["default", "paper"])
def test_it_equals_fitting_each_fold_by_hand(estimator):
    result = cross_validate(estimator, X, Y, n_folds=3, n_repeats=2)
    predictions, ours = result.predictions, result.folds[result.folds["method"] == "daskelm"]
    assert list(predictions.index) == 2 * list(X.index)
    assert list(predictions["truth"]) == 2 * list(Y)
    assert list(predictions["fold"][:45]) != list(predictions["fold"][45:])
    assert 0.3 < result.scores.loc["daskelm", "accuracy"] < 0.95
    for rows, (_, scores) in zip(held_out(result), ours.iterrows(), strict=True):
        assert list(rows["truth"].value_counts()) == [5, 5, 5]
        calls, columns = fitted_without(rows, estimator).annotate(X.loc[rows.index]), ["label", "confidence", "reason"]
        pd.testing.assert_frame_equal(rows[columns], calls[columns], check_index_type=False)
        expected = scores_by_hand(rows["truth"], calls["label"])
        assert scores[list(expected)].to_dict() == pytest.approx(expected)

    by_repeat = pd.DataFrame(scores_by_hand(rows["truth"], rows["label"]) for _, rows in predictions.groupby("repeat"))
    for name in by_repeat:
        assert result.scores.loc["daskelm", name] == pytest.approx(by_repeat[name].mean())
        assert result.scores.loc["daskelm", f"{name}_sd"] == pytest.approx(ours[name].std())
    pair = predictions["truth"], predictions["label"]
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(*pair))
    np.testing.assert_allclose(result.classes["recall"], metrics.recall_score(*pair, average=None))
    np.testing.assert_allclose(result.classes["precision"], metrics.precision_score(*pair, average=None))
    assert not hasattr(estimator, "classes_")


@pytest.mark.parametrize("estimator", [small(selection="auto"), paper(n_members=5)], ids=["default", "paper"])
def test_a_test_sample_cannot_affect_its_folds_model(estimator):
    before = cross_validate(estimator, X, Y, **ONCE)
    changed = X.copy()
    changed.loc[held_out(before)[0].index[0]] = 50 * X.iloc[0, ::-1].to_numpy()
    after = cross_validate(estimator, changed, Y, **ONCE)
    (ours, other, _), (ours_after, other_after, _) = held_out(before), held_out(after)
    pd.testing.assert_frame_equal(ours[1:], ours_after[1:], check_exact=True)
    np.testing.assert_array_equal(*(x._answers.typicality[x.predictions["fold"] == 1][1:] for x in (before, after)))
    assert not other.equals(other_after), "the other folds do train on it"


@pytest.mark.slow
def test_a_cluster_gives_the_same_and_gets_each_block_once(two_workers, tmp_path, small_blocks, monkeypatch):
    data, packed, pack = cells(200, 100), [], Stretch.packed
    monkeypatch.setattr(Stretch, "packed", lambda rows: packed.append(rows.place.start) or pack(rows))
    expected = cross_validate(small(), data, "label", compare=True, **ONCE)
    store = str(write_store(data, tmp_path / "cells.zarr"))
    with active(two_workers):
        for source in (store, data):
            result = cross_validate(small(), source, "label", compare=True, **ONCE)
            pd.testing.assert_frame_equal(result.predictions, expected.predictions, check_exact=True)
            pd.testing.assert_frame_equal(result.folds, expected.folds, check_exact=True)
    assert sorted(packed) == [0, 50, 100, 150]


def test_folds_may_run_one_at_a_time(monkeypatch):
    expected = cross_validate(small(), X, Y, **ONCE)
    monkeypatch.setattr(Memory, "fits_at_once", 1)
    pd.testing.assert_frame_equal(cross_validate(small(), X, Y, **ONCE).predictions, expected.predictions)


@pytest.mark.parametrize("estimator", [small(selection="auto"), paper(n_members=5)], ids=["default", "paper"])
def test_a_class_of_one_group_is_warned_of_and_never_recalled(estimator):
    values, labels = cohort(45, 80)
    groups = np.where(labels == "type2", "alone", np.arange(45) // 9)
    with pytest.warns(UserWarning, match="single group: 'type2'. They are confounded.*learning the batch"):
        result = cross_validate(estimator, values, labels, groups, **ONCE)
    assert result.classes.loc["type2", ["recall", "baseline_recall"]].tolist() == [0, 0]
    assert result.classes["recall"].iloc[:2].min() > 0.5
    assert result.scores["g_mean"].tolist() == [0, 0]
    assert (result.predictions.groupby(groups)["fold"].nunique() == 1).all()


def test_two_groups_give_two_folds():
    values, labels = cohort(48, 80)
    with pytest.warns(UserWarning, match="only 2 groups, so there are 2 folds"):
        result = cross_validate(small(selection="auto"), values, labels, np.arange(48) % 2, n_repeats=1)
    assert list(result.folds["samples"]) == [24] * 4
    assert result.scores["accuracy"].min() > 0.9


@pytest.mark.filterwarnings("ignore:There are only", "ignore:Every member's")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "estimator", [small(selection="auto"), small(recipe="cells"), paper(n_members=5)], ids=["cohort", "cells", "paper"]
)
def test_a_donor_for_each_class_scores_nothing(estimator, n_classes):
    values, labels = cohort(24, 80, n_classes=n_classes)
    with pytest.warns(UserWarning, match="single group: 'type0', 'type1'"):
        result = cross_validate(estimator, values, labels, labels, n_repeats=1, compare=True)
    # Far from its training samples a paper's member, which has no intercept, can stumble on a class it never saw.
    assert result.scores["accuracy"].max() <= (0.2 if estimator.recipe == "paper" else 0)


def test_training_warns_of_a_class_from_one_source_file():
    table = X.assign(
        label=Y, source_file=np.where(Y == "type1", "b.csv", np.where(np.arange(45) < 20, "a.csv", "c.csv"))
    )
    data = cells(45, 80)
    data.obs = table[["label", "source_file"]].set_axis(data.obs_names)
    with pytest.warns(UserWarning, match=r"single source file: 'type1'\."):
        small().fit(data, "label")
    with pytest.warns(UserWarning, match=r"single group: 'type1'\.") as caught:
        small().fit(data, "label", groups="source_file")
    assert len(caught) == 1
    for files in ("a.csv", np.arange(45) // 15):
        data.obs["source_file"] = files
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            small().fit(data, "label")
        assert not [warning for warning in caught if "batch" in str(warning.message)]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_baseline_is_scikit_learns_logistic_regression(n_classes, is_sparse, small_blocks):
    rng = np.random.default_rng(0)
    labels = np.minimum(np.arange(150) % (n_classes + 2), n_classes - 1)
    values = (rng.normal(size=(150, 30)) + 0.4 * rng.normal(size=(4, 30))[labels]) * rng.uniform(0.5, 9, 30) + 3
    values[:, 0] = 0.1
    values *= rng.random(values.shape) < (0.2 if is_sparse else 1)
    result = cross_validate(small(scale="none"), values, labels, **ONCE)
    reference = make_pipeline(None if is_sparse else StandardScaler(), LogisticRegression(class_weight="balanced"))
    expected = np.empty(150, int)
    for fold in (1, 2, 3):
        is_test = result.predictions["fold"].to_numpy() == fold
        expected[is_test] = reference.fit(values[~is_test], labels[~is_test]).predict(values[is_test])
    np.testing.assert_allclose(result.classes["baseline_recall"], metrics.recall_score(labels, expected, average=None))
    assert result.scores.loc["logistic regression", "accuracy"] == pytest.approx(np.mean(expected == labels))


def test_a_baseline_that_saw_less_says_so(monkeypatch):
    monkeypatch.setattr("daskelm._plan.plan.MOST_BASELINE_VALUES", 80 * 12)
    result = cross_validate(small(), *cohort(45, 80), **ONCE)
    assert "trained on 12 of each fold's samples" in repr(result)
    assert result.scores.loc["logistic regression", "accuracy"] > 0.9


@pytest.mark.slow
def test_a_comparison_equals_training_each_rival():
    estimator = small(n_members=7, n_hidden=6)
    result = cross_validate(estimator, X, Y, compare=True, **ONCE)
    rivals = {rule: {"pruning": rule} for rule in RULES if rule != "none"} | {
        "whole vote": {"pruning": "none"},
        "single ELM": {"n_members": 1, "n_keep": 1},
        "best member": {"pruning": "g-mean", "n_keep": 1},
    }
    assert set(result.comparison.index) == {*rivals, "discriminant alone", "logistic regression"}
    for name, parameters in rivals.items():
        expected = score_by_hand(result, clone(estimator).set_params(**parameters))
        assert result.comparison.loc[name, "balanced_accuracy"] == pytest.approx(expected), name
    assert result.comparison.loc["double-fault", ["difference", "p_value"]].tolist() == [0, 1]
    assert result.comparison.loc[["single ELM", "whole vote", "kappa"], "members"].tolist() == [1, 7, 3]


def test_wilcoxon_tests_pair_the_folds_and_holm_corrects_them():
    result = cross_validate(paper(n_members=9, n_hidden=4), X, Y, n_folds=3, n_repeats=2, compare=True)
    by_fold = {name: rows["balanced_accuracy"].to_numpy() for name, rows in result.folds.groupby("method")}
    table = result.comparison.sort_values("p_value")
    gaps = (by_fold["logistic regression"] - by_fold["daskelm"]).round(12)
    assert table.loc["logistic regression", "p_value"] == pytest.approx(wilcoxon(gaps[gaps != 0]).pvalue)
    holm = [
        min(max(p * (len(table) - j) for j, p in enumerate(table["p_value"][: i + 1])), 1) for i in range(len(table))
    ]
    assert list(table["p_holm"]) == pytest.approx(holm)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("name", ["elm", "v-elm", "d-d-elm", "velm-ap"])
def test_the_papers_recipes_compare_and_sweep(name, is_streamed, monkeypatch):
    if is_streamed:
        monkeypatch.setattr("daskelm._plan.plan.MOST_VALUES_FOR_ONE_TASK", 0)
    estimator = paper(name) if name == "elm" else paper(name, n_members=6)
    result = cross_validate(estimator, X, Y, n_folds=2, n_repeats=1, baseline=False, compare=True, sweep=[8, 3])
    sizes = [1] if name == "elm" else [1, 3, 5, 6]
    grid = result.sweep.set_index(["n_hidden", "n_kept"])["balanced_accuracy"]
    assert list(grid.index) == [(nodes, size) for nodes in (3, 8) for size in sizes]
    ours = result.scores.loc["daskelm"]
    assert grid[8, ours["members"]] == pytest.approx(ours["balanced_accuracy"])
    assert grid[8, sizes[-1]] == pytest.approx(result.scores.loc["whole vote", "balanced_accuracy"])
    assert len(json.loads(json.dumps(result.summary(), allow_nan=False))["sweep"]) == len(grid)


@pytest.mark.slow
def test_a_sweep_equals_training_each_cell_and_its_nested_choice_sees_no_test_sample():
    result = cross_validate(small(), X, Y, sweep=[4, 20], **ONCE)
    grid = result.sweep.set_index(["n_hidden", "n_kept"])["balanced_accuracy"]
    labels, nested = {cell: [] for cell in grid.index}, []
    for rows in held_out(result):
        merit = {}
        for nodes, size in grid.index:
            model = fitted_without(rows, small(n_hidden=nodes, n_keep=size))
            labels[nodes, size].append(model.annotate(X.loc[rows.index])["label"])
            merit[nodes, size] = round(model._model.ensemble.selection.pruning.score_by_size[size - 1], 12), size
        nested.append(labels[max(merit, key=merit.get)][-1])
    scores = [metrics.balanced_accuracy_score(Y, pd.concat(folds)[Y.index]) for folds in (*labels.values(), nested)]
    assert list(grid) == pytest.approx(scores[:-1])
    assert list(result.sweep_best["balanced_accuracy"]) == pytest.approx([grid.max(), scores[-1]])
    assert [choice.split(":")[0] for choice in result.sweep_best.index] == ["not nested", "nested"]


def test_unlabelled_samples_are_never_tested_and_rare_classes_are_named():
    labels = Y.mask((Y == "type2") & (np.arange(45) > 6))
    with pytest.warns(UserWarning, match="fewer than 5 samples.*'type2'"):
        result = cross_validate(small(), X, labels, **ONCE)
    assert result.predictions["truth"].to_dict() == labels.dropna().to_dict()
    assert list(result.classes["samples"]) == [15, 15, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_folds": 1}, "n_folds is 1"),
        ({"n_repeats": 0}, "n_repeats is 0"),
        ({"sweep": 20}, "must list numbers of hidden nodes"),
        ({"sweep": [0]}, "must list numbers of hidden nodes"),
        ({"groups": ["a"] * 45}, "in one group"),
        ({"estimator": LogisticRegression()}, "not LogisticRegression"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(DataError, match=message):
        cross_validate(**{"estimator": small(), "X": X, "y": Y} | options)
