"""Every call reads a query by the same steps, and an update trains as a fit does."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import cells, cohort
from numpy.testing import assert_allclose, assert_array_equal

from daskelm import DataError, ELMEnsembleClassifier, cross_validate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def small(**parameters):
    return ELMEnsembleClassifier(**{"n_members": 5, "n_hidden": 60, "random_state": 0} | parameters)


def study(seed, n_samples=36, effect=0.25, shift=0.7):
    """Logs, with offsets of the study's own."""
    counts, labels = cohort(n_samples, effect=effect, seed=seed)
    logs = (
        np.log2(counts.div(counts.sum(axis=1), axis=0) * 1e5 + 2)
        + 3
        + np.random.default_rng(seed).normal(0, shift, 300)
    )
    return logs.rename(index=lambda name: f"{seed}{name}").assign(label=labels.to_numpy())


@pytest.mark.parametrize("batches", [None, True])
def test_a_list_of_queries_is_each_of_them_in_turn(batches):
    model = small().fit(*cohort(effect=0.2))
    first, second = (cohort(24, effect=0.2, seed=seed)[0].rename(index=f"{seed}{{}}".format) for seed in (1, 2))
    queries = [first.iloc[:, :250], np.log1p(second.div(second.sum(axis=1), axis=0) * 1e6).iloc[:, ::-1]]
    for ask in (model.annotate, lambda X, **how: model.explain(2, samples=X, **how).set_index("sample")):
        found = ask(queries, batches=batches)
        expected = pd.concat([ask(query, batches=batches) for query in queries])
        # A single frame's calls keep its own index, whose type for text depends on the version of pandas.
        expected.index = expected.index.astype(found.index.dtype)
        pd.testing.assert_frame_equal(found, expected, atol=1e-5, check_names=False)
    assert_array_equal(model.predict(queries, batches=batches), model.annotate(queries, batches=batches)["label"])


def test_each_of_a_list_has_its_own_clusters_and_its_own_scores():
    data = cells(700, density=0.5)
    model, queries = small().fit(data[:400], "label"), [data[400:][data.obs["label"][400:] == x] for x in ("c0", "c1")]
    calls = model.annotate(
        queries, clusters=[np.zeros(query.n_obs) for query in queries], min_confidence=0, novelty_quantile=0
    )
    assert list(calls["cluster_call"].unique()) == ["c0", "c1"]
    assert list(model.validate(queries, "label").batches["samples"]) == [query.n_obs for query in queries]


def test_every_call_aligns_as_annotate_does():
    model, query = small().fit(study(0, effect=0.12), "label"), study(1, effect=0.12, shift=1.5)
    calls = model.annotate(query, batches=True)
    assert_array_equal(model.predict(query, batches=True), calls["label"])
    assert_allclose(model.predict_proba(query, batches=True).max(axis=1), calls["confidence"])
    assert model.score(query, "label", batches=True) == np.mean(calls["label"] == query["label"])
    assert model.score(query, "label", batches=True) > model.score(query, "label")
    assert_array_equal(model.explain(1, samples=query, batches=True)["label"], calls["label"])


def test_each_batch_of_an_update_loses_its_own_offset():
    plain = [study(seed, shift=0) for seed in (1, 2)]
    moved = [
        table.drop(columns="label").add(0.3 * at + 0.2).assign(label=table["label"]) for at, table in enumerate(plain)
    ]
    fitted = (small(updatable=True, scale="none").fit(study(0, shift=0), "label") for _ in range(3))
    means = [
        model.update(X, "label", batches=batches)._model.ensemble.stats.means
        for model, X, batches in zip(
            fitted, (plain, moved, pd.concat(moved)), (None, None, np.arange(72) // 36), strict=True
        )
    ]
    assert_allclose(means[1:], [means[0]] * 2, atol=1e-4)


def test_an_update_heeds_the_parameters_as_they_are_now():
    (X, y), (new, labels), (query, _) = (cohort(effect=0.05, seed=seed) for seed in range(3))
    model = small(updatable=True).fit(X, y).set_params(n_members=3, class_weight={"type0": 1000}).update(new, labels)
    assert len(model.disagreement_) == 3
    unweighted = small(updatable=True).fit(X, y).update(new, labels)
    assert np.mean(model.predict(query) == "type0") > np.mean(unweighted.predict(query) == "type0")
    with pytest.raises(DataError, match=r"scale has been changed.*Set it back to 'auto'"):
        model.set_params(scale="none").update(new, labels)


def test_a_panel_is_chosen_across_cohorts_from_the_genes_that_all_have():
    studies, query = [study(seed, effect=0.5).iloc[:, 10 * seed :] for seed in range(3)], study(5, effect=0.5)
    model = small(panel=20).fit(studies, "label")
    assert len(model.panel_) == 20 and set(model.panel_) < set(studies[2].columns)
    for batches in (None, True):
        assert_allclose(*(model.predict_proba(X, batches=batches) for X in (query, query[model.panel_])), atol=1e-6)
    assert model.score(query[model.panel_], query["label"], batches=True) > 0.9
    assert cross_validate(model, studies, "label", baseline=False).batches["accuracy"].min() > 0.8


def test_a_panel_is_chosen_across_batches_of_cells():
    data = cells(1200)
    model = small(panel=60).fit([data[:400, 50:], data[400:800, :-50]], "label")
    assert len(model.panel_) == 60 and set(model.panel_) < set(data.var_names[50:-50])
    assert_array_equal(model.predict(data[800:, model.panel_]), model.predict(data[800:]))
    of_one = small(panel=60).fit(data[:800, 50:-50], "label")
    assert model.score(data[800:], "label") > of_one.score(data[800:], "label") - 0.05


def test_batches_that_each_lack_a_gene_take_no_more_memory():
    model, query, peaks = small().fit(*cohort(60, 2000)), cohort(240, 2000, seed=1)[0].astype(float), []
    for n_lacking in (0, 30):
        for batch in range(n_lacking):
            query.iloc[8 * batch : 8 * batch + 8, batch] = np.nan
        tracemalloc.start()
        model.annotate(query, batches=np.arange(240) // 8)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]
