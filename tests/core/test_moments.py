import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from daskelm._core import arrays
from daskelm._core.stats import class_sums, gene_ranges, merge_class_sums, merge_ranges, sums_without

either_storage = pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])


def samples():
    rng = np.random.default_rng(0)
    labels = rng.choice([-1, 0, 1, 3], 60)
    labels[:4] = -1
    return rng.poisson(0.7, (60, 12)).astype(np.float32), labels, rng.integers(3, size=60, dtype=np.int8)


def halved(block):
    return block / 2


def summed(storage, values, labels, parts, scale=halved, n_classes=4):
    blocks = [slice(0, 4), slice(4, 5), slice(5, 40), slice(40, 60)]
    first, *rest = [class_sums(storage(values[b]), labels[b], parts[b], [scale], 3, n_classes) for b in blocks]
    return merge_class_sums([first, merge_class_sums(rest)])


@either_storage
@pytest.mark.parametrize("n_classes", [4, 200])
@pytest.mark.parametrize("left_out", [0, 2, -1])
def test_class_sums_over_blocks_equal_plain_sums(storage, n_classes, left_out):
    values, labels, parts = samples()
    by_class, squares = sums_without(summed(storage, values, labels, parts, n_classes=n_classes), left_out, n_classes)
    used = (labels >= 0) & (parts != left_out)
    assert_array_equal(by_class, [(values[used & (labels == c)] / 2).sum(axis=0) for c in range(n_classes)])
    assert_array_equal(squares, ((values[used] / 2) ** 2).sum(axis=0))


def test_dense_and_sparse_sums_agree_to_the_last_bit():
    values, labels, parts = samples()
    values *= np.random.default_rng(1).lognormal(0, 8, values.shape).astype(np.float32)
    dense, sparse = (summed(storage, values, labels, parts) for storage in (np.asarray, sp.csr_array))
    assert_array_equal(dense.values.totals, sparse.values.totals)
    assert_array_equal(dense.squares.totals, sparse.squares.totals)


@either_storage
def test_sums_keep_a_small_variance_around_a_large_mean(storage):
    values = samples()[0] + 10_000
    sums, squares = sums_without(summed(storage, values, np.zeros(60, int), np.zeros(60, int)), -1, 4)
    assert_allclose(squares / 60 - (sums[0] / 60) ** 2, np.var(values / 2, axis=0, dtype=float), rtol=1e-6)


@either_storage
def test_missing_values_are_counted_in_labelled_samples_only(storage):
    values, labels, parts = samples()
    values[values == 2] = np.nan
    assert summed(storage, values, labels, parts).missing == np.isnan(values[labels >= 0]).sum()


def test_ranges_over_blocks_cover_the_used_samples_only():
    _, labels, _ = samples()
    values, used = np.random.default_rng(0).normal(5, 1, (60, 12)), labels >= 0
    ranges = merge_ranges([gene_ranges(values[b], labels[b], halved) for b in (slice(4), slice(4, 30), slice(30, 60))])
    assert_array_equal(ranges.low, values[used].min(axis=0) / 2)
    assert_array_equal(ranges.high, values[used].max(axis=0) / 2)
    assert_array_equal(ranges.sums.groups, np.unique(labels[used]))
    np.testing.assert_allclose(ranges.sums.totals, [values[labels == c].sum(axis=0) / 2 for c in ranges.sums.groups])


@either_storage
def test_block_operations_equal_numpys(storage):
    values = samples()[0]
    block, columns = storage(values), np.array([9, 0, 4])
    assert_array_equal(arrays.dense_columns(block, columns), values[:, columns])
    assert_array_equal(arrays.column_sums(block), values.sum(axis=0))
    assert_array_equal(arrays.row_sums(block), values.sum(axis=1))
    assert_array_equal(arrays.dense(arrays.stack(list(arrays.slabs(block, np.arange(0, 60, 2), 7)))), values[::2])
