from dataclasses import asdict

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from daskelm._core import arrays
from daskelm._core.stats import ClassStats, Survey, survey, survey_ranges

either_storage = pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])


def samples():
    rng = np.random.default_rng(0)
    labels = rng.choice([-1, 0, 1, 3], 60)
    labels[:4] = -1
    return rng.poisson(0.7, (60, 12)).astype(np.float32), labels, rng.integers(3, size=60, dtype=np.int8)


def halved(block):
    return block / 2


def summed(storage, values, labels, parts):
    blocks = [slice(0, 4), slice(4, 5), slice(5, 40), slice(40, 60)]
    strata = np.column_stack([parts, 0 * parts])
    first, *rest = [survey(storage(values[b]), labels[b], strata[b], [halved], 3) for b in blocks]
    return Survey.merge([first, Survey.merge(rest)])


@either_storage
@pytest.mark.parametrize("n_classes", [4, 200])
@pytest.mark.parametrize("left_out", [0, 2, -1])
def test_class_sums_over_blocks_equal_plain_sums(storage, n_classes, left_out):
    values, labels, parts = samples()
    stats = ClassStats.merge([summed(storage, values, labels, parts).by_batch(left_out)[0]], n_classes)
    used = (labels >= 0) & (parts != left_out)
    assert_array_equal(stats.sums, [(values[used & (labels == c)] / 2).sum(axis=0) for c in range(n_classes)])
    assert_array_equal(stats.counts, np.bincount(labels[used], minlength=n_classes))
    assert_array_equal(stats.squares, ((values[used] / 2) ** 2).sum(axis=0))


def test_dense_and_sparse_sums_agree_to_the_last_bit():
    values, labels, parts = samples()
    values *= np.random.default_rng(1).lognormal(0, 8, values.shape).astype(np.float32)
    dense, sparse = (summed(storage, values, labels, parts) for storage in (np.asarray, sp.csr_array))
    np.testing.assert_equal(asdict(dense), asdict(sparse))


@either_storage
def test_sums_keep_a_small_variance_around_a_large_mean(storage):
    values = samples()[0] + 10_000
    (stats,) = summed(storage, values, np.zeros(60, int), np.zeros(60, int)).stats
    for spread in (stats.spread, stats.within, stats.compact().within):
        assert_allclose(spread**2, np.var(values / 2, axis=0, dtype=float), rtol=1e-6)


@either_storage
def test_missing_values_are_counted_in_labelled_samples_only(storage):
    values, labels, parts = samples()
    values[values == 2] = np.nan
    assert summed(storage, values, labels, parts).n_missing == np.isnan(values[labels >= 0]).sum()


def test_ranges_over_blocks_cover_the_used_samples_only():
    _, labels, _ = samples()
    values, used = np.random.default_rng(0).normal(5, 1, (60, 12)), labels >= 0
    ranges = Survey.merge(
        [survey_ranges(values[b], labels[b], halved) for b in (slice(4), slice(4, 30), slice(30, 60))]
    )
    assert_array_equal(ranges.ranges[0], values[used].min(axis=0) / 2)
    assert_array_equal(ranges.ranges[1], values[used].max(axis=0) / 2)
    assert_array_equal(ranges.stats[0].classes, np.unique(labels[used]))
    np.testing.assert_allclose(ranges.stats[0].sums, [values[labels == c].sum(axis=0) / 2 for c in (0, 1, 3)])


@either_storage
def test_block_operations_equal_numpys(storage):
    values = samples()[0]
    block, columns = storage(values), np.array([9, 0, 4])
    assert_array_equal(arrays.dense_columns(block, columns), values[:, columns])
    assert_array_equal(arrays.column_sums(block), values.sum(axis=0))
    assert_array_equal(arrays.row_sums(block), values.sum(axis=1))
    assert_array_equal(arrays.dense(arrays.stack(list(arrays.slabs(block, np.arange(0, 60, 2), 7)))), values[::2])
