"""Scores that would be untrue, and labels that contradict each other."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import cells, cohort, run

from daskelm import DataError, ELMEnsembleClassifier, cross_validate, load_model

X, Y = cohort(60, 300, n_classes=2)
NOISE = cohort(60, 300, effect=0, n_classes=2)[0]
OTHER = cohort(40, 300, seed=1, n_classes=2)
SWAP = {"type0": "type1", "type1": "type0"}
QUICK = {"n_folds": 3, "n_repeats": 1, "baseline": False}


def small(**parameters):
    return ELMEnsembleClassifier(5, n_hidden=100, random_state=0, **parameters)


def as_another_file(table):
    """Other ids, another order of samples and genes, fewer genes, logged, and rounded."""
    logs = np.log2(table.div(table.sum(axis=1), axis=0) * 1e6 + 1).round(2)
    return logs.iloc[::-1, :20:-1].rename(index="other {}".format)


@pytest.mark.parametrize("copy", [lambda table: table.iloc[::-1], as_another_file])
def test_studies_that_share_samples_score_noise_as_noise(copy):
    studies, labels = [NOISE[:45], copy(NOISE[15:])], [Y[:45].to_numpy(), Y[15:].to_numpy()[::-1]]
    with pytest.warns(UserWarning, match="study 2 seems to be a copy of study 1 in 30 samples"):
        result = cross_validate(small(), studies, labels, baseline=False)
    assert len(result.predictions) == 60 and result.metrics.loc["accuracy", "low"] < 0.5
    with pytest.warns(UserWarning, match="a copy of"), pytest.raises(DataError, match="samples of its own"):
        cross_validate(small(), [NOISE, copy(NOISE)], [Y.to_numpy(), Y.to_numpy()[::-1]])


@pytest.mark.parametrize("n_genes", [300, 12])
def test_copies_stay_in_one_fold(n_genes):
    labels, scores = np.tile(Y, 3), []
    # One table in forty scores clearly above chance by luck, and a leak would raise them all.
    for seed in range(4):
        values = np.tile(np.log1p(cohort(60, 300, effect=0, n_classes=2, seed=seed)[0].iloc[:, :n_genes]), (3, 1))
        with pytest.warns(
            UserWarning, match="120 copies of its own samples: sample number 61 has the values of number 1"
        ):
            result = cross_validate(small(), values, labels, **QUICK)
            assert small().fit(values, labels).selection_score_ < 0.7
        assert not np.ptp(result.predictions["fold"].to_numpy().reshape(3, -1), axis=0).any()
        scores.append(result.metrics.loc["accuracy", "estimate"])
    assert np.mean(scores) < 0.6


def test_copies_join_the_groups_that_have_them():
    values, groups = pd.concat([X, X[:1]], ignore_index=True), np.append(np.arange(60) // 2, 29)
    with pytest.warns(UserWarning, match="1 copies"):
        folds = cross_validate(small(), values, [*Y, Y.iloc[0]], groups, **QUICK).predictions["fold"]
    assert folds.iloc[[0, 1, 58, 59, 60]].nunique() == 1


@pytest.mark.filterwarnings("error:.*cop(y|ies) of")
def test_samples_that_are_alike_by_chance_are_no_copies():
    rng = np.random.default_rng(0)
    for values in (rng.integers(2, size=(300, 8)), rng.poisson(0.01, (300, 100)), np.log1p(cohort(300, 50, 3)[0])):
        assert small().fit(values, np.arange(300) % 3).n_selection_ == 300


@pytest.mark.parametrize("parameters", [{}, {"panel": list(X.columns[:50])}, {"panel": 10}, {"recipe": "paper"}])
def test_validate_knows_its_training_data_in_any_order(parameters, tmp_path):
    small(**parameters).fit(X, Y).save(tmp_path / "model.delm")
    model, order = load_model(tmp_path / "model.delm"), np.random.default_rng(0).permutation(60)
    with pytest.warns(UserWarning, match="seems to be the model's training data"):
        model.validate(X.iloc[order, ::-1].astype(float), Y.iloc[order])
    assert "Caution" not in model.validate(*cohort(60, 300, seed=5, n_classes=2)).methods


def test_so_it_does_a_study_an_update_and_cells():
    model, data = small(updatable=True).fit([X, OTHER[0]], [Y, OTHER[1]]), cells(500, 300)
    with warnings.catch_warnings(action="ignore"):
        model.update(*(later := cohort(20, 300, seed=2, n_classes=2)))
        for table, labels in (OTHER, later):
            assert "from which the model has learned" in model.validate(table[::-1], labels[::-1]).methods
        assert "from which the model has learned" in small().fit(data, "label").validate(data[::-1], "label").methods


def test_a_study_with_opposite_codes_is_named():
    studies = [cohort(40, 300, seed=seed, n_classes=4) for seed in range(5)]
    labels = [y.replace(SWAP) if at == 2 else y for at, (_, y) in enumerate(studies)]
    with pytest.warns(UserWarning) as caught:
        small().fit([table for table, _ in studies], labels)
    (message,) = (str(x.message) for x in caught if "below chance" in str(x.message))
    assert "'study 3'" in message and "'type0' for 'type1', 'type1' for 'type0'" in message and "rename=" in message


def test_labels_that_contradict_the_model_are_said():
    model = small(updatable=True).fit(X, Y)
    for check in (model.validate, model.update):
        with pytest.warns(UserWarning, match="far below chance"):
            check(OTHER[0], OTHER[1].replace(SWAP))
    with warnings.catch_warnings(action="error"):
        small(updatable=True).fit(X, Y).update(*OTHER)


def test_update_and_explain_check_a_query_as_predict_does():
    model, gappy = small(updatable=True).fit(X, Y), OTHER[0].astype(float)
    gappy.iloc[0, :5], gappy.iloc[1] = np.nan, 0
    platform = np.log1p(OTHER[0]) + np.random.default_rng(0).normal(-1, 2, 300)
    for ask in (lambda table: model.explain(samples=table), lambda table: model.update(table, OTHER[1])):
        with pytest.warns(UserWarning) as caught:
            ask(gappy), ask(platform)
        said = " ".join(str(x.message) for x in caught)
        assert (
            "5 missing values" in said and "was mapped" in said and ("empty sample (1)" in said or "only zeros" in said)
        )
    assert model._model.class_sizes.sum() == 60 + 39 + 40


def test_the_positive_class_can_be_named(tmp_path):
    table, labels = cohort(60, 300, effect=0.05, n_classes=2)
    model = small().fit(*cohort(20, 300, effect=0.05, seed=1, n_classes=2))
    for score in (
        lambda **k: cross_validate(model, table, labels, **QUICK, **k),
        lambda **k: model.validate(table, labels, **k),
    ):
        for named, label in ((None, "type1"), ("type0", "type0")):
            result = score(positive=named)
            assert result.positive == label and f"The positive class was {label}." in result.methods
            assert result.metrics.loc["sensitivity", "estimate"] == pytest.approx(result.classes.loc[label, "recall"])
        assert result.classes["recall"].nunique() == 2
        with pytest.raises(DataError, match="'type0', 'type1'"):
            score(positive="TB")
    table.assign(label=labels).to_csv(path := tmp_path / "cohort.csv")
    assert (
        '"positive": "type0"'
        in run("cv", path, *"--label label --members 1 --repeats 1 --positive type0 --json".split()).stdout
    )


def test_the_methods_say_what_runs_in_printable_text():
    data = cells(300, 200)
    data.obs["label"] = data.obs["label"].replace({"c0": "a\x1b[31m\n"})
    methods = cross_validate(small(), data, "label", **QUICK).methods
    assert "mixture discriminant" in methods and methods.isprintable()
    assert "discriminant" not in cross_validate(small(), X, Y, **QUICK).methods
