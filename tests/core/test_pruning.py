from fractions import Fraction
from itertools import combinations
from math import prod

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daskelm._core.members.voting import score_by_size
from daskelm._core.pruning import rules as pruning
from daskelm._core.pruning.diversity import dissimilarity_of_one, merge_dissimilarities
from daskelm._core.pruning.rules import RULES, n_kept, prune

CLASSES = range(3)


def predictions(seed, noise=0.5, n_members=9):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(CLASSES, [18, 9, 3]))
    guesses = rng.integers(3, size=(n_members, len(truth)))
    return np.where(rng.random(guesses.shape) < noise, guesses, truth), truth


def pruned(labels, truth, rule, n_keep=1, kinds=None, seed=0):
    matrices = merge_dissimilarities([dissimilarity_of_one(one, truth, 3) for one in labels])
    return prune(matrices, rule, n_keep, np.zeros(len(labels)) if kinds is None else kinds, seed)


# The references use exact fractions, and the lower number goes first among equals.


def double_fault(labels, truth):
    def lu(i, j):
        return len(truth) - np.sum((labels[i] != truth) & (labels[j] != truth))

    members = range(len(labels))
    return sorted(members, key=lambda i: -sum(lu(i, j) for j in members if j != i))


def disagreement(labels, truth):
    sign = 1 if np.mean(labels == truth) > 0.5 else -1
    return sorted(range(len(labels)), key=lambda i: sign * sum(np.sum(labels[i] != other) for other in labels))


def g_mean(labels, truth):
    recalls = [[Fraction(int(sum(x[truth == c] == c)), int(sum(truth == c))) for c in set(truth)] for x in labels]
    return sorted(range(len(labels)), key=lambda i: (-prod(recalls[i]), -sum(recalls[i])))


def kappa(labels, truth):
    def cohen(pair):
        x, y = labels[list(pair)]
        chance = Fraction(int(sum(sum(x == c) * sum(y == c) for c in CLASSES)), len(x) ** 2)
        return (Fraction(int(sum(x == y)), len(x)) - chance) / (1 - chance)

    return list(dict.fromkeys(i for pair in sorted(combinations(range(len(labels)), 2), key=cohen) for i in pair))


def greedily(n_members, cost):
    chosen = []
    while len(chosen) < n_members:
        chosen.append(min((i for i in range(n_members) if i not in chosen), key=lambda i: cost(chosen, i)))
    return chosen


def errors(labels, truth):
    """Each sample's chance of a wrong label when ties are drawn by lot."""
    for column, true in zip(labels.T.tolist(), truth.tolist(), strict=True):
        votes = [column.count(c) for c in CLASSES]
        yield 1 - Fraction(votes[true] == max(votes), votes.count(max(votes)))


def reduce_error(labels, truth):
    return greedily(len(labels), lambda chosen, i: sum(errors(labels[[*chosen, i]], truth)))


def complementariness(labels, truth):
    right = labels == truth
    return greedily(len(labels), lambda chosen, i: -sum(errors(labels[chosen][:, right[i]], truth[right[i]])))


def margin_distance(labels, truth):
    signatures, n = np.where(labels == truth, 1, -1), len(labels)

    def distance(chosen, i):
        return sum((Fraction(c, n) - Fraction("0.075")) ** 2 for c in signatures[[*chosen, i]].sum(axis=0).tolist())

    return greedily(n, distance)


RANKINGS = {"double-fault": double_fault, "disagreement": disagreement, "g-mean": g_mean}
REFERENCES = RANKINGS | {
    "kappa": kappa,
    "reduce-error": reduce_error,
    "complementariness": complementariness,
    "margin-distance": margin_distance,
}


@pytest.mark.parametrize(("seed", "noise"), [(0, 0.1), (1, 0.5), (2, 0.6), (3, 1.0)])
@pytest.mark.parametrize("rule", REFERENCES)
def test_each_rule_orders_as_its_naive_version(rule, seed, noise):
    labels, truth = predictions(seed, noise)
    assert pruned(labels, truth, rule).order.tolist() == REFERENCES[rule](labels, truth)


def test_a_kind_is_not_dropped_for_being_numerous():
    truth = np.zeros(100, int)
    better, worse = (np.isin(np.arange(100), wrong).astype(int) for wrong in (range(10), range(5, 18)))
    labels, kinds = np.array([better] * 8 + [worse] * 3), np.repeat([0, 1], [8, 3])
    assert pruned(labels, truth, "double-fault").order[0] == 8, "as published, the fewer copies share fewer errors"
    assert set(pruned(labels, truth, "double-fault", kinds=kinds).order[:8]) == set(range(8))


def test_balanced_accuracy_orders_members_that_all_miss_a_class():
    labels, truth = predictions(0)
    labels[:, truth == 2] = 0
    assert pruned(labels, truth, "g-mean").order.tolist() == g_mean(labels, truth) != list(range(9))


@pytest.mark.parametrize("n_members", [1, 2, 6])
@pytest.mark.parametrize("rule", RULES)
def test_every_rule_lists_each_of_identical_perfect_members_once(rule, n_members):
    labels, truth = predictions(0, noise=0, n_members=n_members)
    assert sorted(pruned(labels, truth, rule, "auto").order) == list(range(n_members))


@pytest.mark.parametrize("rule", RULES)
def test_bounded_searches_still_list_every_member(rule, monkeypatch):
    monkeypatch.setattr(pruning, "MOST_SAMPLES_FOR_SEARCH", 10)
    labels, truth = predictions(1)
    order = pruned(labels, truth, rule).order.tolist()
    assert sorted(order) == list(range(9))
    if rule in RANKINGS:
        assert order == RANKINGS[rule](labels, truth)


def test_the_random_order_depends_on_the_seed_alone():
    first, again, other = (pruned(*predictions(data), "random", seed=s).order for data, s in [(0, 5), (1, 5), (0, 6)])
    assert first.tolist() == again.tolist() != other.tolist()


def test_the_kept_members_and_the_scores_follow_the_order():
    labels, truth = predictions(0)
    result = pruned(labels, truth, "double-fault", 4)
    assert_array_equal(result.kept, sorted(result.order[:4]))
    assert_allclose(result.score_by_size, score_by_size(labels[result.order], truth, 3))
    assert_array_equal(pruned(labels, truth, "none", 4).kept, range(9))


@pytest.mark.parametrize(
    ("n_keep", "pool", "expected"),
    [(4, 51, 4), (1, 51, 1), (1.0, 50, 50), (0.5, 50, 25), (0.5, 48, 23), (0.29, 100, 29), (0.01, 9, 1), (0.5, 1, 1)],
)
def test_a_count_is_kept_as_given_and_a_share_rounds_down_to_odd(n_keep, pool, expected):
    assert n_kept("g-mean", n_keep, pool) == expected
