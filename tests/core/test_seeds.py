import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

from daskelm._core import seeds


def scored(means, signs, n_lacking=0, n_genes=100, size=60):
    """Runs of cells with these mean counts of the markers, whose neighbours are random others of their run."""
    rng, runs = np.random.default_rng(0), np.repeat(np.arange(len(means)), size)
    cells = np.arange(len(runs))
    neighbours = np.array([rng.choice(np.flatnonzero((runs == runs[at]) & (cells != at)), 10, False) for at in cells])
    values = np.log1p(3 * rng.poisson(np.array(means)[runs]))
    return runs, seeds.score_markers(values, np.array(signs), neighbours, np.zeros(len(signs)) + n_lacking, n_genes)


def types_found(scores):
    likely, is_seed = seeds.choose_seeds(scores)
    return set(likely[is_seed].tolist())


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_logs_are_of_shares_whatever_the_scale(form):
    counts = np.random.default_rng(0).poisson(2, (20, 50)).astype(np.float32)
    expected = np.log1p(250 * counts / counts.sum(axis=1, keepdims=True))
    for values, scale in [(counts, "counts"), (np.log2(counts + 1), "log2p1"), (100 * counts, "none")]:
        np.testing.assert_allclose(sp.csr_array(seeds.logged(form(values), scale)).toarray(), expected, rtol=1e-5)
    np.testing.assert_array_equal(sp.csr_array(seeds.logged(form(counts - 2), "none")).toarray(), counts - 2)


def test_neighbours_are_other_cells_of_the_same_cluster_across_slabs():
    rng, clusters = np.random.default_rng(0), np.arange(600) % 4
    logs = np.log1p(rng.poisson(rng.lognormal(0, 1, (4, 300))[clusters])).astype(np.float32)
    before, neighbours = logs.copy(), seeds.neighbourhoods(logs, rng)
    assert neighbours.shape == (600, 10)
    assert (clusters[neighbours] == clusters[:, None]).all()
    assert (neighbours != np.arange(600)[:, None]).all()
    np.testing.assert_array_equal(logs, before)
    np.testing.assert_allclose(seeds.smoothed(logs, neighbours), logs[neighbours].mean(axis=1), rtol=1e-5)


def test_seeds_are_half_of_each_listed_type_and_none_of_an_unlisted_one():
    means = [[2, 2, 0, 0, 0, 0], [0, 0, 2, 2, 0, 0], [0, 0, 0, 0, 0, 0]]
    runs, scores = scored(np.add(means, 0.03), np.repeat(np.eye(3), 2, axis=1))
    likely, is_seed = seeds.choose_seeds(scores)
    np.testing.assert_array_equal(likely, np.array([0, 1, -1])[runs])
    assert np.bincount(runs[is_seed], minlength=3).tolist() == [30, 30, 0]


def test_noise_does_not_split_one_type_in_two():
    assert (
        len(types_found(scored([[1, 1, 0.3, 0.3, 0.3, 0.3]], [[1, 1, 1, 1, 0, 0], [1, 1, 0, 0, 1, 1]], size=500)[1]))
        < 2
    )


def test_a_negative_marker_tells_types_apart():
    runs, scores = scored([[2, 2, 0, 0], [2, 2, 2, 0], [0, 0, 0, 2]], [[1, 1, -1, 0], [1, 1, 1, 0], [0, 0, 0, 1]])
    likely, is_seed = seeds.choose_seeds(scores)
    np.testing.assert_array_equal(likely[is_seed], runs[is_seed])
    assert set(likely[is_seed]) == {0, 1, 2}


def test_a_long_list_needs_only_its_leading_markers():
    means = np.full((2, 80), 0.05)
    means[0, :5] = means[1, 40:45] = 2
    runs, scores = scored(means, np.repeat(np.eye(2), 40, axis=1))
    np.testing.assert_array_equal(seeds.choose_seeds(scores)[0], runs)


def test_markers_that_a_whole_transcriptome_lacks_count_against_their_type_but_not_those_of_a_panel():
    assert types_found(scored(2 * np.eye(3), np.eye(3), [0, 0, 5], n_genes=15_000)[1]) == {0, 1}
    assert types_found(scored(2 * np.eye(3), np.eye(3), [0, 0, 5], n_genes=300)[1]) == {0, 1, 2}


def test_tempering_finds_the_power_that_labels_were_drawn_at():
    rng = np.random.default_rng(0)
    logits = 6 * rng.standard_normal((4_000, 3))
    labels = (0.4 * logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert seeds.tempering(softmax(logits, axis=1), labels) == pytest.approx(0.4, abs=0.03)
    assert seeds.tempering(softmax(logits, axis=1), logits.argmax(axis=1)) == pytest.approx(1, abs=1e-3)
