"""Labelled samples from several batches, each with its own genes, scale and offsets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Block, Record, by_batch, in_row_order, stored, with_values
from daskelm._core.scale.detection import Preview
from daskelm._core.scale.normalisation import Scale, fit_scale, per_cell
from daskelm._core.splits import rows_by_class
from daskelm._core.stats import ClassStats


@dataclass(frozen=True)
class BatchScales(Record):
    codes: Array  # (samples,)
    has: Array  # (batches, genes) whether the batch measured the gene
    scales: list[Scale]
    common: Scale  # the model's, on all the genes

    def scaled(self, block: Block, rows: Array) -> Block:
        """``rows`` are the block's. A gene that a batch lacks is 0 there."""
        return in_row_order([(at, self.scales[batch](block[at])) for batch, at in by_batch(self.codes[rows])])

    def n_missing(self, block: Block, rows: slice) -> int:
        """Count the missing values among those that the samples' batches did measure."""
        samples, genes = with_values(block, np.isnan(stored(block))).nonzero()
        return int(self.has[self.codes[rows][samples], genes].sum())

    def like(self, common: Scale) -> BatchScales:
        """Return them with every batch of counts normalised as this scale does."""
        scales = [
            replace(common.restricted(has), given=own.given, fill=own.fill * has) if own.of_counts else own
            for own, has in zip(self.scales, self.has, strict=True)
        ]
        return replace(self, scales=scales, common=common)


def shared_totals(codes: Array, has: Array, previews: Sequence[Preview], given: Sequence[str]) -> BatchScales:
    """A batch with fewer genes has only their share of a total. Shares are chained through the genes in common."""
    scales = [fit_scale(p.values, p.profile, name, per_cell) for p, name in zip(previews, given, strict=True)]
    first, *others = [at for at in np.argsort(-has.sum(axis=1), kind="stable") if scales[at].of_counts] or [0]
    share, known = scales[first].share.copy(), has[first].copy()
    for at in others:
        ours, theirs = share[known & has[at]].sum(), scales[at].share[known & has[at]].sum()
        share[has[at] & ~known] = scales[at].share[has[at] & ~known] * (ours / theirs if ours and theirs else 1)
        known |= has[at]
    return BatchScales(codes, has, scales, scales[first]).like(replace(scales[first], share=share / (share.sum() or 1)))


@dataclass(frozen=True)
class Corrections(Record):
    """x * gain + shift takes a batch's effect off its normalised values. Each array is (batches, genes)."""

    gain: Array
    shift: Array
    has: Array

    def apply(self, values: Array, batches: Array, genes: Array, otherwise: Array) -> None:
        """In place, to ``values`` (samples, genes). What a sample's batch lacks becomes ``otherwise``."""
        for batch, at in by_batch(batches):
            corrected = values[at] * self.gain[batch, genes] + self.shift[batch, genes]
            values[at] = np.where(self.has[batch, genes], corrected, otherwise)


@dataclass(frozen=True)
class Pooled(Record):
    """The training samples of one fit, without their batches' effects."""

    stats: ClassStats
    centre: Array  # (genes,) on which embeddings are centred
    coverage: Array  # (genes,) the share of the samples in which each was measured
    corrections: Corrections | None = None

    @classmethod
    def of(cls, stats: ClassStats) -> Pooled:
        return cls(stats, stats.mean, np.ones(len(stats.squares)))


def say_in_level(batches: Mapping[int, ClassStats], has: Array) -> Array:
    """The gene means of a centred batch are all alike, so it has next to no say in the common level."""
    say = np.array([stats.mean[has[batch]].var() for batch, stats in batches.items()])
    return say / (say.max() or 1) + 1e-3


def pool(
    batches: Mapping[int, ClassStats],
    has: Array,
    n_classes: int,
    gain: Array | None = None,
    stiffness: Array | None = None,
) -> Pooled:
    """Fit mean[batch, class] = class + offset[batch] by least squares, for each gene in the batches that have it.

    Each batch is first stretched about its mean by its ``gain``. A batch's ``stiffness`` is a ridge on its offset. By
    default that is slight, and settles only what the data cannot: the common level, and a class that shares no batch.
    """
    gain = np.ones(has.shape) if gain is None else np.where(has, gain, 1)
    stiffness = 1e-3 * say_in_level(batches, has) if stiffness is None else stiffness
    counts, sums = np.zeros((len(has), n_classes)), np.zeros((n_classes, has.shape[1]))
    totals = np.ones(len(has))

    def stretched(batch: int) -> Array:
        return batches[batch].mean + (batches[batch].means - batches[batch].mean) * gain[batch]

    # With the offsets eliminated, the system is only as large as the classes are many.
    for (batch, stats), ridge in zip(batches.items(), stiffness, strict=True):
        counts[batch, stats.classes], totals[batch] = stats.counts, stats.counts.sum() + ridge
        level = stats.mean * (stats.counts.sum() / totals[batch])
        sums[stats.classes] += stats.counts[:, None] * (stretched(batch) - level) * has[batch]
    patterns, pattern_of = np.unique(np.packbits(has, axis=0), axis=1, return_inverse=True)
    means = np.zeros(sums.shape)
    for genes in rows_by_class(pattern_of.ravel())[: patterns.shape[1]]:
        own = counts * has[:, genes[:1]]
        seen = own.any(axis=0)
        solved = np.linalg.solve(np.diag(own.sum(axis=0) + ~seen) - own.T @ (own / totals[:, None]), sums[:, genes])
        solved[~seen] = solved[seen].mean(axis=0) if seen.any() else 0
        means[:, genes] = solved
    shift, scatter = np.zeros(has.shape), np.zeros(has.shape[1])
    for batch, stats in batches.items():
        left = stretched(batch) - means[stats.classes]
        offset = stats.counts @ left / totals[batch]
        shift[batch] = (stats.mean * (1 - gain[batch]) - offset) * has[batch]
        # Batches that disagree about a gene's effect add to its noise.
        misfit = stats.counts @ (left - offset) ** 2
        scatter += has[batch] * (stats.counts.sum() * (stats.within * gain[batch]) ** 2 + misfit)
    n_measured = counts.sum(axis=1) @ has
    stats = ClassStats.of(counts.sum(axis=0), means, np.sqrt(scatter / np.maximum(n_measured, 1)))
    corrections = Corrections(gain.astype(np.float32), shift.astype(np.float32), has)
    return Pooled(stats, stats.mean, n_measured / counts.sum(), corrections)
