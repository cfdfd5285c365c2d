"""Probabilities, calls and their reasons, and queries that lack genes."""

import copy
import io
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import cells, cohort, run

from daskelm import DataError, ELMEnsembleClassifier, load_model

SMALL = {"n_members": 9, "n_hidden": 100, "random_state": 0}
pytestmark = pytest.mark.filterwarnings("ignore:.*The others are estimated")


@pytest.fixture(scope="module")
def atlas():
    """A model of two families of three cell types, new cells of those, and cells of a third family."""
    data = cells(4000, 1000, 9, density=0.3)
    is_novel = data.obs["label"].isin(["c6", "c7", "c8"]).to_numpy()
    known = data[~is_novel]
    model = ELMEnsembleClassifier(**SMALL).fit(known[:1500].copy(), "label")
    return model, known[1500:].copy(), data[is_novel].copy()


@pytest.fixture(scope="module")
def bulk():
    return ELMEnsembleClassifier(**SMALL).fit(*cohort(effect=0.15)), *cohort(90, effect=0.15, seed=1)


@pytest.mark.parametrize(
    "model",
    [
        ELMEnsembleClassifier(4, pruning="none", n_hidden=3, random_state=0),
        ELMEnsembleClassifier.from_paper("v-elm", n_members=6, n_hidden=10, random_state=0),
    ],
    ids=["default", "paper"],
)
def test_the_largest_probability_is_the_votes_even_where_the_vote_is_tied(model):
    model.fit(*cohort(effect=0.1, n_classes=4))
    query, _ = cohort(400, effect=0.1, n_classes=4, seed=1)
    probabilities, calls = model.predict_proba(query), model.annotate(query)
    assert (calls["agreement"] <= 0.5).sum() > 50
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(query))
    np.testing.assert_array_equal(calls["label"], model.predict(query))
    np.testing.assert_array_equal(calls["confidence"], probabilities.max(axis=1))


def test_confidence_is_the_share_labelled_rightly_among_new_cells(atlas):
    model, known, _ = atlas
    calls = model.annotate(known).assign(is_right=lambda calls: calls["label"] == known.obs["label"])
    thirds = calls.groupby(pd.qcut(calls["confidence"], 3), observed=True)[["confidence", "is_right"]].mean()
    assert thirds["is_right"].iloc[-1] > thirds["is_right"].iloc[0] + 0.15
    np.testing.assert_allclose(thirds["confidence"], thirds["is_right"], atol=0.07)


def test_a_call_is_the_label_unless_there_is_a_reason(atlas):
    model, known, _ = atlas
    calls = model.annotate(known, unassigned="?")
    assert list(calls.columns) == ["label", "call", "confidence", "agreement", "reason", "match"]
    assert list(calls.index) == list(known.obs_names)
    assert set(calls["reason"]) == {"", "low confidence", "unlike training"}
    np.testing.assert_array_equal(calls["call"], calls["label"].where(calls["reason"] == "", "?"))


@pytest.mark.parametrize("least", [0, 0.6, 0.9])
def test_the_confidence_threshold_is_obeyed(atlas, least):
    model, known, _ = atlas
    calls = model.annotate(known, min_confidence=least, novelty_quantile=0)
    np.testing.assert_array_equal(calls["reason"], np.where(calls["confidence"] < least, "low confidence", ""))
    np.testing.assert_array_equal(calls["label"], model.predict(known))


@pytest.mark.parametrize("quantile", [0.05, 0.3])
def test_the_novelty_quantile_is_about_the_share_of_ordinary_cells_lost(atlas, quantile):
    model, known, _ = atlas
    lost = model.annotate(known, novelty_quantile=quantile)["reason"] == "unlike training"
    assert 0.5 * quantile < lost.mean() < 1.3 * quantile


def test_an_unseen_family_of_cells_is_left_unassigned(atlas):
    model, _, novel = atlas
    reasons = model.annotate(novel)["reason"]
    assert (reasons != "").mean() > 0.8 and reasons.mode()[0] == "unlike training"
    assert (model.annotate(novel, batches=True)["reason"] == "unlike training").mean() > 0.8


@pytest.mark.filterwarnings("ignore:.*missing values were filled")
@pytest.mark.parametrize("n_genes", [300, 200])
@pytest.mark.parametrize("nothing", [0, np.nan])
def test_an_empty_sample_is_unassigned_whatever_the_thresholds(bulk, nothing, n_genes):
    model, query, _ = bulk
    query = query.iloc[:4, :n_genes].astype(float)
    query.iloc[2] = nothing
    calls = model.annotate(query, min_confidence=0, novelty_quantile=0)
    assert list(calls["reason"]) == ["", "", "empty sample", ""]
    assert calls["call"].iloc[2] == "unassigned"
    assert np.isfinite(calls["confidence"]).all()


@pytest.mark.parametrize("name", ["min_confidence", "novelty_quantile"])
@pytest.mark.parametrize("value", [-0.1, 50, np.nan, "high"])
def test_a_threshold_that_is_no_share_is_named(bulk, name, value):
    with pytest.raises(DataError, match=f"{name} is .* from 0 to 1"):
        bulk[0].annotate(bulk[1], **{name: value})


def test_a_class_called_unassigned_needs_another_word():
    X, y = cohort(30)
    model = ELMEnsembleClassifier(**SMALL).fit(X, y.replace("type0", "Unassigned"))
    with pytest.raises(DataError, match="another with unassigned="):
        model.annotate(X)
    assert set(model.annotate(X, unassigned="no call", min_confidence=1)["call"]) == {"no call"}


@pytest.mark.parametrize("word", [None, -1])
def test_the_word_for_no_call_must_be_text(bulk, word):
    with pytest.raises(DataError, match="unassigned is"):
        bulk[0].annotate(bulk[1], unassigned=word)


def test_numbered_classes_keep_their_type_and_are_called_as_text():
    X, _ = cohort(30)
    y = np.arange(30) % 3 + 7
    calls = ELMEnsembleClassifier(**SMALL).fit(X, y).annotate(X, novelty_quantile=0)
    assert (list(calls["label"]), list(calls["call"])) == (list(y), list(map(str, y)))


@pytest.mark.parametrize("genes", [slice(None), slice(None, None, -2)], ids=["all genes", "half"])
@pytest.mark.parametrize("kind", ["cells", "cohort"])
def test_an_answer_does_not_depend_on_the_other_samples(atlas, bulk, kind, genes, small_blocks):
    if kind == "cells":
        model, query, labels = atlas[0], atlas[1][:150].to_df(), atlas[1].obs["label"][:150]
    else:
        model, query, labels = bulk
    query = query.iloc[:, genes]
    whole = model.annotate(query)
    deeper = (3 * query).rename(index="deeper {}".format)
    for other in (query[labels == labels.iloc[0]], query[::-1], query[7:8], pd.concat([deeper, query[:5]])):
        ids = other.index.intersection(query.index)
        # Cells are labelled in float32.
        tolerance = 1e-5 if kind == "cells" else 1e-9
        pd.testing.assert_frame_equal(model.annotate(other).loc[ids], whole.loc[ids], rtol=tolerance)


def test_the_order_of_the_genes_and_extra_ones_change_nothing(bulk):
    model, query, _ = bulk
    other = query.iloc[:, ::-1].assign(ENSG99999999999=10_000)
    pd.testing.assert_frame_equal(model.annotate(other), model.annotate(query), rtol=1e-9)


def test_absent_genes_are_estimated_and_not_taken_for_zeros(atlas):
    model, known, _ = atlas
    is_present = np.arange(known.n_vars) % 3 == 0
    zeroed = known.copy()
    zeroed.X = sp.csr_matrix(known.X.multiply(is_present))
    queries = known, known[:, is_present].copy(), zeroed
    whole, estimated, as_zeros = (model.predict_proba(query) for query in queries)
    assert np.abs(estimated - whole).mean() < 0.8 * np.abs(as_zeros - whole).mean()
    assert model.score(queries[1], known.obs["label"]) > model.score(zeroed, known.obs["label"])


def importance_of(model):
    """By gene, rising."""
    weights = model.explain(model.n_features_in_).pivot(index="gene", columns="label", values="weight").abs()
    return (weights / weights.sum()).mean(axis=1).sort_values()


def test_coverage_is_reported_by_count_and_by_importance(bulk, caplog):
    model, query, _ = bulk
    importance = importance_of(model)
    for genes in (importance.index[:240], importance.index[-60:]):
        shares = f"{len(genes) / 300:.1%} by count, {importance[genes].sum():.1%} by importance"
        with caplog.at_level("INFO"):
            model.predict(query[genes])
        assert f"{len(genes)} of the model's 300 genes ({shares})" in caplog.text
    with warnings.catch_warnings(action="error"):
        model.predict(query[importance.index[30:]])


def test_too_few_genes_are_refused_unless_the_user_accepts_them(bulk):
    model, few = copy.copy(bulk[0]), bulk[1][importance_of(bulk[0]).index[:8]]
    with pytest.raises(DataError, match=r"8 of the model's 300 genes.*tell none of its classes apart.*min_coverage="):
        model.predict(few)
    with pytest.raises(DataError, match=r"8 of the model's 300 genes.*at least 10% by importance.*min_coverage="):
        model.set_params(min_coverage=0.1).predict(few)
    with pytest.warns(UserWarning, match="cannot tell 'type0', 'type1', 'type2' from other classes"):
        assert set(model.set_params(min_coverage=0).annotate(few)["call"]) == {"unassigned"}
    with pytest.raises(DataError, match="0 of the model's 300 genes"):
        model.predict(few.set_axis([f"other{number}" for number in range(8)], axis=1))


def test_a_panel_equals_training_on_its_genes_alone(bulk):
    (X, y), query = cohort(), bulk[1]
    panel = list(X.columns[5:105])
    with pytest.warns(UserWarning, match="1 of the panel's genes are not in the data: 'absent'"):
        model = ELMEnsembleClassifier(**SMALL, panel=[*panel[::-1], "absent", panel[0]]).fit(X, y)
    by_hand = ELMEnsembleClassifier(**SMALL, scale="counts").fit(X[panel], y)
    assert list(model.feature_names_in_) == panel
    np.testing.assert_allclose(model.predict_proba(query), by_hand.predict_proba(query[panel]), atol=1e-4)


@pytest.mark.parametrize(("panel", "message"), [(["absent"], "None of the panel's genes"), ("CD4", "list of gene")])
def test_a_useless_panel_is_named(panel, message):
    with pytest.raises(DataError, match=message):
        ELMEnsembleClassifier(panel=panel).fit(*cohort())


@pytest.mark.slow
def test_the_commands_take_a_panel_the_thresholds_and_the_override(tmp_path):
    (X, y), (query, _) = cohort(effect=0.15), cohort(30, effect=0.15, seed=1)
    data, panel, path, few = (tmp_path / name for name in ("data.csv", "panel.txt", "model.delm", "few.csv"))
    X.assign(subtype=y).to_csv(data)
    panel.write_text("\n".join(X.columns[:200]))
    run("train", data, "--label", "subtype", "--genes", panel, "--members", 9, "-o", path)
    model = load_model(path).set_params(min_coverage=0)
    assert list(model.feature_names_in_) == list(X.columns[:200])

    query = query[importance_of(model).index[:50]]
    query.to_csv(few)
    assert "which tell none of its classes apart" in run("predict", path, few, expect=2).stderr
    assert "at least 10% by importance is needed" in run("predict", path, few, "--min-coverage", 0.1, expect=2).stderr
    least = model.annotate(query)["confidence"].mean()
    thresholds = ["--min-confidence", least, "--novelty-quantile", 0, "--unassigned", "unsure"]
    printed = run("predict", path, few, "--min-coverage", 0, "--probabilities", *thresholds)
    assert "25.0% by count" in printed.stderr
    table = pd.read_csv(io.StringIO(printed.stdout), sep="\t", index_col="sample", keep_default_na=False)
    expected = model.annotate(query, min_confidence=least, novelty_quantile=0, unassigned="unsure")
    assert 0 < (table["call"] == "unsure").sum() < len(table)
    pd.testing.assert_frame_equal(table[expected.columns], expected, check_dtype=False, atol=1e-3)
    np.testing.assert_allclose(table.filter(like="p("), model.predict_proba(query), atol=1e-3)
