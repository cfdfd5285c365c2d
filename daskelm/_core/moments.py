"""Per-gene sums and ranges: partial results that merge exactly as far as floating point allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Block, Record, column_sums, slabs, stored, with_values

# This many samples give a class's mean to within 1% of its spread, and summing more would be most of a large run.
MOST_SUMMED_OF_A_CLASS = 2**14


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


def class_sums(
    block: Block,
    labels: Array,
    strata: Array,
    scales: Sequence[Callable[[Block], Block]],
    slab_rows: int,
    sizes: Array,
    rng: np.random.Generator,
) -> ClassSums:
    """Sum a block's samples. Those with a negative label are left out.

    A sample's stratum is its part * batches + its batch, and each batch has one of the ``scales``.
    ``sizes`` are those of the classes in all blocks. A draw from a large class is scaled up to stand for all its rows.
    """
    n_classes, shares = len(sizes), MOST_SUMMED_OF_A_CLASS / np.maximum(sizes, 1)
    groups = np.where(labels >= 0, strata.astype(np.int64) * n_classes + labels, -1)
    present = np.unique(groups[groups >= 0])
    present_parts = np.unique(present // n_classes)
    values = np.zeros((len(present), block.shape[1]))
    squares = np.zeros((len(present_parts), block.shape[1]))
    for at, group in enumerate(present):
        rows = np.flatnonzero(groups == group)
        share, part = shares[group % n_classes], np.searchsorted(present_parts, group // n_classes)
        drawn = rows if share >= 1 else np.sort(rng.choice(rows, math.ceil(len(rows) * share), replace=False))
        for slab in slabs(block, drawn, slab_rows):
            scaled = scales[group // n_classes % len(scales)](slab)
            wide = stored(scaled).astype(np.float64)
            values[at] += len(rows) / len(drawn) * column_sums(with_values(scaled, wide))
            squares[part] += len(rows) / len(drawn) * column_sums(with_values(scaled, np.square(wide, out=wide)))
    return ClassSums(Sums(present, values), Sums(present_parts, squares), count_missing(block, labels >= 0))


def count_missing(block: Block, rows: Array) -> int:
    if not stored(block).size or not np.isnan(stored(block).min()):
        return 0
    return int(np.isnan(stored(block[np.flatnonzero(rows)])).sum())


def merge_class_sums(partials: Sequence[ClassSums]) -> ClassSums:
    return ClassSums(
        _add([partial.values for partial in partials]),
        _add([partial.squares for partial in partials]),
        sum(partial.missing for partial in partials),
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


def gene_ranges(block: Array, labels: Array, scale: Callable[[Block], Block]) -> Ranges:
    """The extremes and class sums of a dense block. Samples with a negative label are left out."""
    used = labels >= 0
    scaled, classes = scale(block if used.all() else block[used]), np.unique(labels[used])
    sums = Sums(classes, ((labels[used] == classes[:, None]).astype(scaled.dtype) @ scaled).astype(np.float64))
    low, high = scaled.min(axis=0, initial=np.inf), scaled.max(axis=0, initial=-np.inf)
    return Ranges(low, high, sums, count_missing(block, used))


def merge_ranges(partials: Sequence[Ranges]) -> Ranges:
    return Ranges(
        np.min([partial.low for partial in partials], axis=0),
        np.max([partial.high for partial in partials], axis=0),
        _add([partial.sums for partial in partials]),
        sum(partial.missing for partial in partials),
    )
