from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import cohen_kappa_score

from daskelm._core.pruning.diversity import (
    dissimilarity_of_one,
    kappa,
    merge_dissimilarities,
    pool_diversity,
    q_and_correlation,
)


def predictions(n_members, n_samples, n_classes=4, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_samples, dtype=np.int16)
    guesses = rng.integers(n_classes, size=(n_members, n_samples), dtype=np.int16)
    return np.where(rng.random(guesses.shape) < 0.6 * rng.random(n_samples), guesses, truth), truth


def ballots_of(labels, truth, n_classes=4):
    return merge_dissimilarities(
        [dissimilarity_of_one(np.asarray(one), np.asarray(truth), n_classes) for one in labels]
    )


def yules_q(right, other):
    a, b, c, d = (np.mean(x & y) for x in (right, ~right) for y in (other, ~other))
    return (a * d - b * c) / (a * d + b * c)


@pytest.mark.parametrize(("n_samples", "n_classes"), [(1, 2), (13, 4), (64, 2), (500, 300), (8200, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_any_grouping_of_ballots_gives_the_brute_force_counts(n_samples, n_classes, seed):
    labels, truth = predictions(9, n_samples, n_classes, seed)
    partials, rng = [dissimilarity_of_one(one, truth, n_classes) for one in labels], np.random.default_rng(seed)
    while len(partials) > 1:
        start = rng.integers(len(partials))
        group = slice(start, start + rng.integers(1, 5))
        partials[group] = [merge_dissimilarities(partials[group])]
    (matrices,) = partials
    assert_array_equal(matrices.labels, labels)
    assert_array_equal(matrices.disagreement, [[np.sum(x != y) for y in labels] for x in labels])
    assert_array_equal(matrices.double_fault, [[np.sum((x != truth) & (y != truth)) for y in labels] for x in labels])
    assert_array_equal(matrices.hits, [[np.sum(x[truth == c] == c) for c in range(n_classes)] for x in labels])
    assert_array_equal(matrices.class_sizes, [np.sum(truth == c) for c in range(n_classes)])


def test_two_different_wrong_labels_are_a_disagreement_and_a_double_fault():
    matrices = ballots_of([[1], [2]], [0])
    assert (matrices.disagreement[0, 1], matrices.double_fault[0, 1]) == (1, 1)


def test_pairwise_measures_follow_their_definitions():
    labels, truth = predictions(4, 120)
    matrices, right = ballots_of(labels, truth), labels == truth
    q, correlation = q_and_correlation(matrices.double_fault, 120)
    assert_allclose(correlation, np.corrcoef(right), atol=1e-12)
    for i, j in product(range(4), repeat=2):
        assert q[i, j] == pytest.approx(yules_q(right[i], right[j]))
        assert kappa(matrices)[i, j] == pytest.approx(cohen_kappa_score(labels[i], labels[j]))


def test_constant_members_have_a_kappa():
    assert_allclose(kappa(ballots_of([[1, 1, 1], [1, 1, 1], [2, 2, 2]], [0, 1, 2])), [[1, 1, 0], [1, 1, 0], [0, 0, 1]])


@pytest.mark.parametrize("n_samples", [7, 49, 103])
def test_q_and_correlation_are_undefined_for_members_always_right_or_always_wrong(n_samples):
    labels, truth = predictions(3, n_samples)
    matrices = ballots_of([truth, (truth + 1) % 4, *labels], truth)
    for matrix in q_and_correlation(matrices.double_fault, n_samples):
        assert np.isnan(matrix[:2]).all()
        assert np.isnan(matrix[:, :2]).all()


@pytest.mark.parametrize("n", [2, 5, 6])
def test_pool_measures_follow_their_definitions(n):
    labels, truth = predictions(n, 120)
    right, pairs = labels == truth, list(combinations(range(n), 2))
    counts = right.sum(axis=0)
    expected = {
        "disagreement": np.mean([labels[i] != labels[j] for i, j in pairs]),
        "double_fault": np.mean([~right[i] & ~right[j] for i, j in pairs]),
        "kappa": np.mean([cohen_kappa_score(labels[i], labels[j]) for i, j in pairs]),
        "q": np.mean([yules_q(right[i], right[j]) for i, j in pairs]),
        "correlation": np.mean([np.corrcoef(right[i], right[j])[0, 1] for i, j in pairs]),
        "entropy": np.mean([min(k, n - k) / (n - np.ceil(n / 2)) for k in counts]),
        "kohavi_wolpert": np.mean([k * (n - k) / n**2 for k in counts]),
        "difficulty": np.var(counts / n),
    }
    assert pool_diversity(ballots_of(labels, truth)) == pytest.approx(expected)


def test_a_pool_of_one_has_no_pairs():
    measures = pool_diversity(ballots_of(*predictions(1, 30)))
    assert np.isnan([measures["disagreement"], measures["kappa"], measures["q"]]).all()
    assert measures["entropy"] == measures["kohavi_wolpert"] == 0
