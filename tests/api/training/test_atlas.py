"""Many classes, and more cells than a member's draw."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import assert_same_model, cells, draw_few, graph_of, prepared, values_of

from daskelm import ELMEnsembleClassifier, load_model
from daskelm._core.align.cells import _median, _nearest
from daskelm._core.calls.markers import Markers
from daskelm._core.embedding.directions import n_spikes
from daskelm._core.embedding.discriminant import fit_prototypes
from daskelm._core.embedding.relevance import score_genes, score_markers
from daskelm._core.splits import draw_rows
from daskelm._core.stats import ClassStats, survey
from daskelm._model.predictor import Predictor
from daskelm._plan import census
from daskelm._runtime.runner import ThreadRunner

DATA = cells(500, 200, density=0.2)


def estimator(**parameters):
    return ELMEnsembleClassifier(**{"n_members": 5, "n_keep": 3, "n_hidden": 30, "random_state": 0} | parameters)


def states(n_cells, n_classes, n_states, n_genes=120, depth=150):
    """Each class is several states with markers of their own."""
    rng = np.random.default_rng(0)
    rates = np.ones((n_classes * n_states, n_genes))
    for row in rates:
        row[rng.choice(n_genes, 8, replace=False)] = 5
    state = rng.integers(len(rates), size=n_cells)
    return sp.csr_array(rng.poisson(0.4 * depth * rates[state] / rates[0].sum()).astype(np.float32)), state // n_states


@pytest.fixture(scope="module")
def model():
    return estimator().fit(DATA, "label")


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr("daskelm._core.layout.COMPILED_FROM", 0)


@pytest.mark.parametrize("given", ["counts", "log2p1"])
@pytest.mark.parametrize("genes", [np.arange(200), np.r_[-1, 150:20:-1, -1]], ids=["same genes", "other genes"])
def test_the_compiled_projection_is_numpys(model, given, genes):
    values = values_of(DATA)[:, genes] * np.where(np.arange(500) % 2, 1, 7.3)[:, None]
    values[3] = 0
    block = sp.csr_array(np.log2(1 + values) if given == "log2p1" else values, dtype=np.float32)
    fast, slow = (model._model.ensemble.transform(given, genes, compiled=how) for how in (True, False))
    found, expected = (vars(samples) | vars(samples.placed[0]) for samples in (fast(block), slow(block)))
    assert found["coordinates"].dtype == np.float32 != expected["coordinates"].dtype, "only one of them is compiled"
    for name in expected.keys() - {"given", "values", "placed"}:
        np.testing.assert_allclose(found[name], expected[name], atol=2e-5, err_msg=name)


@pytest.mark.parametrize("given", ["counts", "log2p1"])
@pytest.mark.parametrize("genes", [np.arange(200), np.r_[-1, 150:20:-1, -1]], ids=["same genes", "other genes"])
def test_a_labels_own_match_is_that_among_all_classes(model, given, genes):
    values, labels = values_of(DATA)[:, genes], np.arange(500) % len(model.classes_)
    block = sp.csr_array(np.log2(1 + values) if given == "log2p1" else values, dtype=np.float32)
    fast, slow = (model._model.ensemble.transform(given, genes, compiled=how).ready() for how in (True, False))
    found, expected = fast.step(Markers).of_labels(fast.counts(block), labels), slow(block).match[range(500), labels]
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_compiled_sums_are_numpys(model):
    rng, scale = np.random.default_rng(0), model._model.ensemble.scale
    arguments = (sp.csr_array(DATA.X, dtype=np.float32), rng.integers(-1, 4, 500), rng.integers(0, [3, 2], (500, 2)))
    fast, slow = (survey(*arguments, [scale, replace(scale, unit=50.0)], 64, compiled=how) for how in (True, False))
    for ours, theirs in zip(fast.stats, slow.stats, strict=True):
        np.testing.assert_allclose([*ours.sums, ours.squares], [*theirs.sums, theirs.squares], rtol=1e-5)


def test_compiled_work_gives_the_same_calls(model, request):
    query = DATA.copy()
    query.X = query.X.astype(np.float32)
    expected = [model.annotate(query, batches=how) for how in (None, True)]
    request.getfixturevalue("compiled")
    for how, table in zip((None, True), expected, strict=True):
        assert np.mean(estimator().fit(DATA, "label").annotate(query, batches=how)["call"] == table["call"]) > 0.98
    query.X.data[0] = np.nan
    with pytest.warns(UserWarning, match="1 missing values"):
        assert list(model.predict(query)[1:]) == list(expected[0]["label"][1:])


def test_a_rare_class_brings_its_own_markers():
    sizes, means = np.array([5000, 5000, 20]), np.ones((3, 100))
    means[0, :60], means[2, 95:] = 2, 3
    stats = ClassStats.of(sizes, means, np.ones(100))
    assert not set(score_genes(stats, floor=1, most=20).genes) & set(range(95, 100))
    assert set(score_markers(stats, floor=1, most=20).genes) >= set(range(95, 100))


def test_spikes_are_the_eigenvalues_above_the_noise():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(4000, 7)) @ rng.normal(0, 0.3, (7, 60)) + rng.normal(size=(4000, 60))) * rng.uniform(
        1, 9, 60
    )
    gram = values.T @ values
    correlations = gram / np.sqrt(np.outer(np.diag(gram), np.diag(gram)))
    assert n_spikes(gram, 4000) == np.sum(np.linalg.eigvalsh(correlations) > (1 + (60 / 4000) ** 0.5) ** 2) == 7


@pytest.mark.parametrize("seed", range(8))
def test_spikes_are_counted_rightly_whatever_the_pivots(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(300, 12)) @ rng.normal(size=(12, 40)) + rng.normal(size=(300, 40))
    gram = (values.T @ values).astype(np.float32)
    correlations = gram / np.sqrt(np.outer(np.diag(gram), np.diag(gram)))
    assert n_spikes(gram, 300) == np.sum(np.linalg.eigvalsh(correlations) > (1 + (40 / 300) ** 0.5) ** 2)


def test_the_links_gradient_is_their_slope():
    rng, labels = np.random.default_rng(0), np.arange(900) % 3
    centroids = rng.normal(size=(3, 4))
    prototypes = fit_prototypes(centroids[labels] + rng.normal(size=(900, 4)), labels, centroids, np.full(3, 300), 0)
    assert len(prototypes.bias) == 9
    points, outputs = rng.normal(size=(5, 4)), rng.normal(size=3)
    slopes = [(prototypes(points + step) - prototypes(points - step)) @ outputs / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(prototypes.gradients(points, outputs), np.transpose(slopes), atol=1e-6)


def test_many_cells_teach_the_states_within_classes(tmp_path):
    X, y = states(26_000, 4, 12)
    few, many = (estimator().fit(X[:n], y[:n]) for n in (2_000, 24_000))
    assert many.score(X[24_000:], y[24_000:]) > few.score(X[24_000:], y[24_000:]) + 0.08
    assert many._model.ensemble.embeddings[0].n_dimensions > 54
    many.save(tmp_path / "model.delm")
    assert_same_model(load_model(tmp_path / "model.delm"), many)


def test_each_member_has_its_own_draw_and_a_rare_class_reaches_them_all(monkeypatch):
    X, y = states(12_000, 3, 1, 60)
    y[:30] = 3
    draws = []

    def noting(*arguments, **options):
        draws.append(draw_rows(*arguments, **options))
        return draws[-1]

    monkeypatch.setattr("daskelm._core.members.pool.draw_rows", noting)
    estimator(selection="training", recipe="cells", n_members=15).fit(X, y)
    assert [len(rows) for rows in draws] == pytest.approx([2000] * 15, abs=2)
    assert all(set(range(30)) <= set(rows) for rows in draws)
    assert len(np.unique(np.concatenate(draws))) > 0.9 * len(y)


@pytest.mark.parametrize("options", [{"n_keep": 1}, {"n_keep": 4}, {"n_keep": 7}, {"sensitivity": {0: 0.9}}], ids=str)
def test_a_short_vote_has_the_full_votes_labels(monkeypatch, options):
    X, y = states(2500, 2 if "sensitivity" in options else 5, 6, depth=40)
    model = estimator(n_members=9, **options).fit(X[:500], y[:500])
    monkeypatch.setattr("daskelm._graphs.prediction.LEAST_BLOCKS_TO_GROUP", 1)
    full, asked, vote = model.annotate(X), [], Predictor.vote

    def counting(predictor, inputs, places):
        asked.append(len(inputs[0]) * len(places))
        return vote(predictor, inputs, places)

    monkeypatch.setattr(Predictor, "vote", counting)
    np.testing.assert_array_equal(model.predict(X), full["label"])
    if options.get("n_keep", 1) > 1:
        assert full["agreement"].min() < 0.6
        assert sum(asked) < len(y) * options["n_keep"]


@pytest.mark.parametrize(("n_drawn", "count"), [(20, 1), (20, 15), (241, 15), (1000, 7)])
def test_the_nearest_cells_are_those_of_a_full_sort(n_drawn, count):
    rng = np.random.default_rng(0)
    places, drawn = (rng.standard_normal((n, 5), np.float32) for n in (300, n_drawn))
    near, closeness = _nearest(places, drawn, count)
    np.testing.assert_array_equal(np.sort(near), np.sort(np.argsort(places @ drawn.T)[:, -count:]))
    np.testing.assert_allclose(closeness, np.take_along_axis(places @ drawn.T, near, 1), atol=1e-5)


@pytest.mark.parametrize("n_drawn", [len(DATA), len(DATA) // 6])
def test_the_gram_matrix_is_summed_over_the_blocks(monkeypatch, n_drawn):
    draw_few(monkeypatch)
    monkeypatch.setattr("daskelm._core.members.kinds.GRAM_OPERATIONS", DATA.n_vars**2 * n_drawn // len(DATA))
    monkeypatch.setattr("daskelm._core.layout.MOST_BLOCK_ROWS", 20)
    graph, _, fitting = graph_of(estimator(selection="training"), DATA, "label")
    wanted = [
        [ref for ref in graph.nodes if ref.name == name][at] for name, at in [("merge-grams", -1), ("embedding", 0)]
    ]
    gram, embedding = ThreadRunner().compute(graph, wanted)
    drawn = fitting.plan.roles.gram
    assert len(drawn) == pytest.approx(n_drawn, abs=2)
    weighted = embedding.weighted(fitting.plan.scale(values_of(DATA)[drawn].astype(float)))
    np.testing.assert_allclose(gram / np.trace(gram), weighted.T @ weighted / np.square(weighted).sum(), atol=1e-6)


def test_a_plan_for_many_cells_is_drawn_from_few_blocks_and_every_class(monkeypatch):
    monkeypatch.setattr("daskelm._core.layout.MOST_BLOCK_ROWS", 100)
    for module in ("census", "plan"):
        monkeypatch.setattr(f"daskelm._plan.{module}.MOST_CANDIDATES", 4000)
    monkeypatch.setattr("daskelm._plan.plan.MOST_GATHERED_SAMPLES", 1000)
    monkeypatch.setattr("daskelm._plan.roles.MOST_HELD_OUT", 1000)
    X, y = states(30_000, 3, 1, 60)
    y[np.random.default_rng(0).choice(30_000, 25, replace=False)] = 3
    y[5000:9000] = -1
    with pytest.warns(UserWarning, match="no label"):
        plan = prepared(estimator(selection="holdout"), X, np.where(y < 0, np.nan, y)).plan
    roles = plan.roles
    assert isinstance(roles.labels, census.Column)
    assert list(plan.class_sizes) == list(np.bincount(y[y >= 0]))
    assert len(np.unique(roles.gathered // 100)) < 80
    assert set(np.flatnonzero(y == 3)) <= set(roles.gathered)
    np.testing.assert_array_equal(roles.labels[0:30_000], y)
    assert set(np.flatnonzero(roles.parts[0:30_000] == 0)) == set(roles.selection)


@pytest.mark.parametrize("count", [1, 4, 15])
def test_the_neighbours_median_is_numpys(count):
    rows = np.random.default_rng(0).normal(size=(50, count))
    np.testing.assert_allclose(_median(rows.copy()), np.median(rows, axis=1))
