"""Per-gene sums and ranges: partial results that merge exactly as far as floating point allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Block, Record, column_sums, slabs, stored, with_values
from daskelm._core.embedding.fused import add_to_sums, can_fuse
from daskelm._core.embedding.projection import Embedding
from daskelm._core.evidence.copies import merge_value_sums, value_sum
from daskelm._core.scale.normalisation import Scale


@dataclass(frozen=True)
class Sums(Record):
    """Column sums for the groups of samples that occur, so that a block's result stays small with many classes."""

    groups: Array  # (groups,) sorted
    totals: Array  # (groups, genes) float64


@dataclass(frozen=True)
class ClassSums(Record):
    """Sums of the scaled values by part, batch and class, and of their squares by part and batch.

    Any union of parts can be added up afterwards, so one pass over the data serves every inner fold.
    """

    values: Sums  # group: (part * batches + batch) * classes + class
    squares: Sums  # group: part * batches + batch
    missing: int
    value_sum: int  # by which the data is known again


def class_sums(
    block: Block,
    labels: Array,
    strata: Array,
    scales: Sequence[Scale],
    slab_rows: int,
    n_classes: int,
    *,
    compiled: bool = False,
) -> ClassSums:
    """Sum a block's samples. Those with a negative label are left out.

    A sample's stratum is its part * batches + its batch, and each batch has one of the ``scales``.
    """
    groups = np.where(labels >= 0, strata.astype(np.int64) * n_classes + labels, -1)
    present = np.unique(groups[groups >= 0])
    present_strata = np.unique(present // n_classes)
    values, squares = np.zeros((len(present), block.shape[1])), np.zeros((len(present_strata), block.shape[1]))
    places, of_strata = (
        np.where(groups >= 0, np.searchsorted(present, groups), -1),
        np.searchsorted(present_strata, strata),
    )
    for batch in np.unique(present_strata % len(scales)):
        scale, own = scales[batch], np.where(strata % len(scales) == batch, places, -1)
        if compiled and can_fuse(block, scale):
            add_to_sums(block, scale, own, of_strata, values, squares)
            continue
        for at in np.unique(own[own >= 0]):
            rows = np.flatnonzero(own == at)
            for scaled in map(scale, slabs(block, rows, slab_rows)):
                wide = stored(scaled).astype(np.float64)
                values[at] += column_sums(with_values(scaled, wide))
                squares[of_strata[rows[0]]] += column_sums(with_values(scaled, np.square(wide, out=wide)))
    used = labels >= 0
    return ClassSums(
        Sums(present, values), Sums(present_strata, squares), count_missing(block, used), value_sum(block, used)
    )


def count_missing(block: Block, rows: Array) -> int:
    if not stored(block).size or not np.isnan(stored(block).min()):
        return 0
    return int(np.isnan(stored(block[np.flatnonzero(rows)])).sum())


def merge_class_sums(partials: Sequence[ClassSums]) -> ClassSums:
    return ClassSums(
        _add([partial.values for partial in partials]),
        _add([partial.squares for partial in partials]),
        sum(partial.missing for partial in partials),
        merge_value_sums(partial.value_sum for partial in partials),
    )


def _add(partials: Sequence[Sums]) -> Sums:
    groups = np.unique(np.concatenate([partial.groups for partial in partials]))
    totals = np.zeros((len(groups), partials[0].totals.shape[1]))
    for partial in partials:
        for at, row in zip(np.searchsorted(groups, partial.groups), partial.totals, strict=True):
            totals[at] += row
    return Sums(groups, totals)


def sums_without(sums: ClassSums, part: int, n_classes: int) -> tuple[Array, Array]:
    """Sums by class (classes, genes) and of squares (genes,) over every part but one, of a single batch."""
    by_class = np.zeros((n_classes, sums.values.totals.shape[1]))
    for group, row in zip(sums.values.groups, sums.values.totals, strict=True):
        if group // n_classes != part:
            by_class[group % n_classes] += row
    return by_class, sums.squares.totals[sums.squares.groups != part].sum(axis=0)


@dataclass(frozen=True)
class Ranges(Record):
    low: Array  # (genes,)
    high: Array
    sums: Sums  # group: class
    missing: int
    value_sum: int


def gene_ranges(block: Array, labels: Array, scale: Callable[[Block], Block]) -> Ranges:
    """The extremes and class sums of a dense block. Samples with a negative label are left out."""
    used = labels >= 0
    scaled, classes = scale(block if used.all() else block[used]), np.unique(labels[used])
    sums = Sums(classes, ((labels[used] == classes[:, None]).astype(scaled.dtype) @ scaled).astype(np.float64))
    low, high = scaled.min(axis=0, initial=np.inf), scaled.max(axis=0, initial=-np.inf)
    return Ranges(low, high, sums, count_missing(block, used), value_sum(block, used))


def merge_ranges(partials: Sequence[Ranges]) -> Ranges:
    return Ranges(
        np.min([partial.low for partial in partials], axis=0),
        np.max([partial.high for partial in partials], axis=0),
        _add([partial.sums for partial in partials]),
        sum(partial.missing for partial in partials),
        merge_value_sums(partial.value_sum for partial in partials),
    )


def range_embedding(ranges: Ranges, sizes: Array) -> Embedding:
    """Map each feature's range to [-1, 1], and a constant feature to 0. ``sizes`` are the classes'."""
    low, high, sums = ranges.low.astype(np.float64), ranges.high.astype(np.float64), ranges.sums
    class_means = np.tile(sums.totals.sum(axis=0) / sizes.sum(), (len(sizes), 1))
    class_means[sums.groups] = sums.totals / sizes[sums.groups, None]
    centre, gain = (low + high) / 2, np.divide(2, high - low, out=np.zeros_like(low), where=high > low)
    centroids = ((class_means - centre) * gain).astype(np.float32)
    return Embedding(np.arange(len(low)), centre, gain, centroids, None, np.empty((0, 0)), np.empty(0))
