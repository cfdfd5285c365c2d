import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

from daskelm._core.arrays import random_stream
from daskelm._core.splits import assign_folds, draw_rows, hold_out, quotas, rows_by_class

# Some samples are unlabelled, and class 2 has none.
LABELS = default_rng(0).permutation(np.repeat([-1, 0, 1, 3, 4], [30, 600, 140, 23, 2]))


def table(labels, folds, n_folds):
    return np.array([np.bincount(folds[labels == c], minlength=n_folds) for c in np.unique(labels[labels >= 0])])


def test_rows_by_class_equals_a_search():
    assert [rows.tolist() for rows in rows_by_class(LABELS)] == [np.flatnonzero(c == LABELS).tolist() for c in range(5)]


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_quotas_are_proportional_until_a_class_runs_out(power):
    def excess(level, sizes, total):
        return np.minimum(level * sizes**power, sizes).sum() - total

    rng = default_rng(0)
    for _ in range(60):
        sizes = np.append(rng.lognormal(3, 2, 6).astype(int), [0, 2])
        total = rng.integers(1, sizes.sum())
        level = brentq(excess, 0, sizes.max() + 1, (sizes, total))
        exact = np.minimum(np.maximum(level * sizes**power, 1), sizes)
        assert_allclose(quotas(sizes, total, power), exact, atol=0.5001)
        assert_array_equal(quotas(sizes, sizes.sum(), power), sizes)


@pytest.mark.parametrize(("total", "power"), [(3, 1), (100, 1), (100, 0.5), (764, 0.5), (765, 1), (9999, 1)])
def test_a_draw_has_distinct_labelled_rows_by_quota(total, power):
    rows = draw_rows(LABELS, total, default_rng(0), power=power)
    assert (np.diff(rows) > 0).all()
    assert_array_equal(np.bincount(LABELS[rows]), quotas(np.bincount(LABELS[LABELS >= 0]), total, power))


@pytest.mark.parametrize("n_folds", [2, 5, 10])
def test_folds_are_stratified_and_of_even_size(n_folds):
    folds = assign_folds(LABELS, None, n_folds, default_rng(0))
    counts = table(LABELS, folds, n_folds)
    assert_array_equal(folds == -1, LABELS == -1)
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(axis=0)) <= 1


@pytest.mark.parametrize("n_groups", [5, 12, 200])
def test_folds_keep_groups_whole_and_none_is_empty(n_groups):
    groups = 7 * default_rng(0).integers(n_groups, size=len(LABELS))
    folds, used = assign_folds(LABELS, groups, 5, default_rng(0)), LABELS >= 0
    assert_array_equal(folds >= 0, used)
    assert len(set(zip(groups[used], folds[used], strict=True))) == len(set(groups[used]))
    assert set(folds[used]) == set(range(5))


@pytest.mark.parametrize("seed", range(5))
def test_equal_groups_of_one_class_each_are_spread_evenly(seed):
    labels, groups = np.repeat([0, 1, 2], [60, 21, 6]), np.arange(87) // 3
    assert np.ptp(table(labels, assign_folds(labels, groups, 5, default_rng(seed)), 5), axis=1).max() <= 3


def test_no_fold_takes_all_of_a_class_that_has_two_groups():
    for seed in range(30):
        rng = default_rng(seed)
        groups = np.repeat(np.arange(12), rng.integers(1, 30, 12))
        labels = np.repeat([0, 1, 2], [7, 3, 2])[groups]
        assert np.count_nonzero(table(labels, assign_folds(labels, groups, 3, rng), 3), axis=1).min() >= 2


@pytest.mark.parametrize("groups", [None, np.arange(len(LABELS)) // 4], ids=["samples", "groups"])
def test_folds_follow_the_seed(groups):
    first, again, other = (assign_folds(LABELS, groups, 5, default_rng(seed)).tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_a_held_out_part_is_stratified_and_leaves_half_of_every_class():
    held = hold_out(LABELS, None, 153, default_rng(0))
    assert_allclose(np.bincount(LABELS[held]), [120, 28, 0, 5, 1], atol=1)
    labels = np.array([0] * 50 + [1])
    assert_array_equal(labels[hold_out(labels, None, 40, default_rng(0))], [0] * 25)


def test_a_held_out_part_takes_whole_groups():
    groups = default_rng(0).integers(40, size=len(LABELS))
    held = hold_out(LABELS, groups, 150, default_rng(0))
    assert_array_equal(held, np.isin(groups, groups[held]) & (LABELS >= 0))
    assert 100 < held.sum() < 200


def test_holding_out_groups_leaves_every_class_to_train_on():
    """Ten donors have both common classes, and only the first has the rare one."""
    groups, labels = np.repeat(np.arange(10), 100), np.arange(1000) % 2
    labels[:20] = 2
    for seed in range(5):
        assert set(labels[~hold_out(labels, groups, 200, default_rng(seed))]) == {0, 1, 2}


def test_random_streams_depend_on_every_argument_and_nothing_else():
    keys = [(0, "a"), (1, "a"), (0, "b"), (0, "a", 0), (0, "a", 1), (0, "ab"), (0, "a", ord("b")), (0, "a", 0, 0)]
    assert len({random_stream(*key).random() for key in keys * 2}) == len(keys)
