"""Each gene's sums by class: one pass gives them, a tree merges them, and a model keeps them as its reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskelm._core.arrays import Array, Array1D, Array2D, Block, Record, column_sums, slabs, stored, with_values
from daskelm._core.embedding.fused import Counts, can_fuse
from daskelm._core.evidence.copies import merge_value_sums, value_sum
from daskelm._core.scale.normalisation import MOST_IN_RARE_GENE, Scale


@dataclass(frozen=True)
class ClassStats(Record):
    """The sums of some samples' normalised values. Means and spreads are views of them."""

    classes: Array1D  # sorted numbers; a block lists only those that it has, which keeps its result small
    counts: Array1D  # (classes,)
    sums: Array2D  # (classes, genes)
    squares: Array1D  # (genes,) over all the classes

    @classmethod
    def of(cls, counts: Array, means: Array, within: Array) -> ClassStats:
        """Return the sums, in the means' precision, that samples of exactly these means and spreads would have."""
        stats = cls(np.arange(len(counts)), counts, (counts[:, None] * means).astype(means.dtype), np.empty(0))
        return replace(stats, squares=counts @ stats.means**2 + counts.sum() * within.astype(np.float64) ** 2)

    @classmethod
    def merge(cls, partials: Sequence[ClassStats], n_classes: int = 0) -> ClassStats:
        """The result lists the first ``n_classes`` too, whether or not they have samples."""
        classes = np.unique(np.concatenate([np.arange(n_classes), *(partial.classes for partial in partials)]))
        counts = np.zeros(len(classes), partials[0].counts.dtype)
        sums = np.zeros((len(classes), len(partials[0].squares)))
        for partial in partials:
            counts[places := np.searchsorted(classes, partial.classes)] += partial.counts
            # Row by row, which makes no copy.
            for at, row in zip(places, partial.sums, strict=True):
                sums[at] += row
        return cls(classes, counts, sums, np.sum([partial.squares for partial in partials], axis=0))

    @property
    def means(self) -> Array:
        """A class without samples lies in the middle of the others."""
        means = self.sums / np.maximum(self.counts, 1e-9)[:, None]
        means[self.counts == 0] = means[self.counts > 0].mean(axis=0)
        return means

    @property
    def prevalence(self) -> Array:
        return self.counts / self.counts.sum()

    @cached_property
    def within(self) -> Array:
        """Each gene's standard deviation within classes."""
        return np.sqrt(np.maximum(self.squares - self.counts @ self.means**2, 0) / self.counts.sum())

    @cached_property
    def mean(self) -> Array:
        return self.sums.sum(axis=0, dtype=np.float64) / self.counts.sum()

    @cached_property
    def middle(self) -> Array:
        """The mean of the class means, where members that weigh classes equally are undecided."""
        return self.means.mean(axis=0)

    @cached_property
    def spread(self) -> Array:
        """Each gene's standard deviation. What rounding leaves of a constant gene's is set to zero."""
        variance = self.squares / self.counts.sum() - self.mean**2
        return np.sqrt(np.where(variance > 1e-13 * self.mean**2, variance, 0))

    def spread_in(self, prevalence: Array) -> Array:
        """Return each gene's standard deviation in a cohort that has these shares of the classes."""
        means = self.means
        return np.sqrt(self.within**2 + prevalence @ (means - prevalence @ means) ** 2)

    def on(self, genes: Array) -> ClassStats:
        return ClassStats(self.classes, self.counts, self.sums[:, genes], self.squares[genes])

    def without_rare(self, floor: Array) -> ClassStats:
        """Put at its ``floor`` each gene that only a sample or two rise above it in, for its sums would show them.

        The square of the summed rises over the sum of their squares is at most the number of samples that rise.
        """
        n_samples, rises = self.counts.sum(), (self.mean - floor) ** 2
        is_rare = n_samples * rises < min(MOST_IN_RARE_GENE + 0.5, n_samples / 4) * (rises + self.spread**2)
        return self.where(~is_rare, ClassStats.of(self.counts, floor[None].astype(self.sums.dtype), np.zeros(1)))

    def where(self, is_kept: Array, other: ClassStats) -> ClassStats:
        """Return these sums for the genes that are kept, and the other's for the rest."""
        sums, squares = np.where(is_kept, self.sums, other.sums), np.where(is_kept, self.squares, other.squares)
        return replace(self, sums=sums, squares=squares)

    def compact(self, genes: Array | None = None) -> ClassStats:
        """Return them in single precision, for a model; with zeros for all but the ``genes``, if any are given."""
        is_kept = genes is None or np.isin(np.arange(len(self.squares)), genes)
        return ClassStats.of(self.counts, (self.means * is_kept).astype(np.float32), self.within * is_kept)


@dataclass(frozen=True)
class Survey(Record):
    """What the first pass finds. Any union of its strata can be merged afterwards, so it serves every inner fold."""

    strata: Array  # (strata, 2) a part of the samples and a batch, sorted
    stats: list[ClassStats]
    n_missing: int
    value_sum: int  # by which the data is known again
    ranges: Array | None = None  # (2, genes) the lowest and highest values, where they were asked for

    @classmethod
    def merge(cls, partials: Sequence[Survey]) -> Survey:
        strata, places = np.unique(np.concatenate([x.strata for x in partials]), axis=0, return_inverse=True)
        stats = [own for partial in partials for own in partial.stats]
        ranges = np.array([x.ranges for x in partials if x.ranges is not None])
        return cls(
            strata,
            [ClassStats.merge([stats[at] for at in np.flatnonzero(places == place)]) for place in range(len(strata))],
            sum(partial.n_missing for partial in partials),
            merge_value_sums(partial.value_sum for partial in partials),
            np.array([ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)]) if len(ranges) else None,
        )

    def by_batch(self, without: int = -1) -> dict[int, ClassStats]:
        """Merge each batch's parts, but for one."""
        parts: dict[int, list[ClassStats]] = {}
        for (part, batch), stats in zip(self.strata.tolist(), self.stats, strict=True):
            if part != without:
                parts.setdefault(batch, []).append(stats)
        return {batch: ClassStats.merge(parts[batch]) for batch in sorted(parts)}


def survey(
    block: Block, labels: Array, strata: Array, scales: Sequence[Scale], slab_rows: int, *, compiled: bool = False
) -> Survey:
    """Sum a block's samples, but for those with a negative label.

    ``strata`` (samples, 2) gives each sample's part and batch, and each batch has one of the ``scales``.
    """
    used = labels >= 0
    shape = (*(strata.max(axis=0, initial=0).astype(int) + 1), int(labels.max(initial=0)) + 1)
    keys, groups = np.unique(np.ravel_multi_index((*strata[used].T, labels[used]), shape), return_inverse=True)
    parts, batches, classes = np.unravel_index(keys, shape)
    _, firsts, stratum_of = np.unique(keys // shape[2], return_index=True, return_inverse=True)
    sums, squares = np.zeros((len(keys), block.shape[1])), np.zeros((len(firsts), block.shape[1]))
    of_rows = np.full(len(labels), -1)
    of_rows[used] = groups
    for batch in np.unique(batches):
        if compiled and can_fuse(block, scales[batch]):
            own = np.where(strata[:, 1] == batch, of_rows, -1)
            Counts(block, scales[batch]).add_to_sums(own, stratum_of[own], sums, squares)
            continue
        for group in np.flatnonzero(batches == batch):
            for scaled in map(scales[batch], slabs(block, np.flatnonzero(of_rows == group), slab_rows)):
                wide = stored(scaled).astype(np.float64)
                sums[group] += column_sums(with_values(scaled, wide))
                squares[stratum_of[group]] += column_sums(with_values(scaled, np.square(wide, out=wide)))
    by_stratum = (np.split(x, firsts[1:]) for x in (classes, np.bincount(groups), sums))
    stats = [ClassStats(*fields) for fields in zip(*by_stratum, squares, strict=False)]
    return Survey(np.column_stack([parts, batches])[firsts], stats, _n_missing(block, used), value_sum(block, used))


def survey_ranges(block: Array, labels: Array, scale: Scale) -> Survey:
    """Find a dense block's extremes and class sums, as one stratum. Nothing needs its squares."""
    used = labels >= 0
    scaled, (classes, counts) = scale(block if used.all() else block[used]), np.unique(labels[used], return_counts=True)
    sums = ((labels[used] == classes[:, None]).astype(scaled.dtype) @ scaled).astype(np.float64)
    ranges = np.array([scaled.min(axis=0, initial=np.inf), scaled.max(axis=0, initial=-np.inf)], np.float64)
    stats = ClassStats(classes, counts, sums, np.zeros(block.shape[1]))
    return Survey(np.zeros((1, 2), int), [stats], _n_missing(block, used), value_sum(block, used), ranges)


def _n_missing(block: Block, rows: Array) -> int:
    if not stored(block).size or not np.isnan(stored(block).min()):
        return 0
    return int(np.isnan(stored(block[np.flatnonzero(rows)])).sum())


def floored(spread: Array, floor: float) -> Array:
    """Add ``floor`` times the median, so that a nearly constant gene does not look decisive."""
    varies = spread > 1e-6 * spread.max()
    return spread + (floor * np.median(spread[varies]) if varies.any() else 1.0)
