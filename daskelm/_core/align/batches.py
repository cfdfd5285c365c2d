"""Training samples from several batches, each with its own genes, scale and offsets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.align.cohorts import GAIN_FLOOR
from daskelm._core.arrays import Array, Block, Record, stack, stored, with_values
from daskelm._core.reference import Reference, floored
from daskelm._core.scale.detection import FEW_GENES, Preview
from daskelm._core.scale.normalisation import Scale, fit_ranks, fit_scale
from daskelm._core.stats import ClassSums


@dataclass(frozen=True)
class Batches(Record):
    codes: Array  # (samples,)
    has: Array  # (batches, genes) whether the batch measured the gene
    scales: list[Scale]
    common: Scale  # the model's, on all the genes
    are_cells: bool

    def scaled(self, block: Block, rows: Array) -> Block:
        """``rows`` are the block's. A gene that a batch lacks is 0 there."""
        pieces = [(at, self.scales[batch](block[at])) for batch, at in by_batch(self.codes[rows])]
        return in_row_order(pieces, stack)

    def n_missing(self, block: Block, rows: slice) -> int:
        """Of values that the samples' batches did measure."""
        samples, genes = with_values(block, np.isnan(stored(block))).nonzero()
        return int(self.has[self.codes[rows][samples], genes].sum())


def by_batch(codes: Array) -> Iterator[tuple[int, Array]]:
    return ((int(batch), np.flatnonzero(codes == batch)) for batch in np.unique(codes))


def in_row_order(pieces: Sequence[tuple[Array, Block]], join: Callable[[list[Block]], Block]) -> Block:
    """Join results that were made batch by batch, each given with its rows."""
    rows, results = zip(*pieces, strict=True)
    return results[0] if len(results) == 1 else join(list(results))[np.argsort(np.concatenate(rows))]


def fit_batches(codes: Array, has: Array, previews: Sequence[Preview], given: Sequence[str], *, cells: bool) -> Batches:
    """The previews are on all the genes. Cohorts meet as normal scores, which no platform's scale changes."""
    if not cells and has.sum(axis=1).min() >= FEW_GENES:
        scales = [fit_ranks(preview.values, genes) for preview, genes in zip(previews, has, strict=True)]
        common = fit_ranks(np.zeros((1, has.shape[1]), np.float32), has.max(axis=0))
        return Batches(codes, has, scales, common, cells)
    scales = [fit_scale(p.values, p.profile, name, cells=True) for p, name in zip(previews, given, strict=True)]
    counted = [at for at in np.argsort(-has.sum(axis=1), kind="stable") if scales[at].method == "total"]
    common = scales[counted[0] if counted else 0]
    # A batch with fewer genes has only their share of a total. Shares are chained through the genes in common.
    share, known = common.share.copy(), has[counted[0] if counted else 0].copy()
    for at in counted[1:]:
        ours, theirs = share[known & has[at]].sum(), scales[at].share[known & has[at]].sum()
        share[has[at] & ~known] = scales[at].share[has[at] & ~known] * (ours / theirs if ours and theirs else 1)
        known |= has[at]
    common = replace(common, share=share / (share.sum() or 1))
    for at in counted:
        scales[at] = replace(common.restricted(has[at]), given=given[at], fill=scales[at].fill * has[at])
    return Batches(codes, has, scales, common, cells)


@dataclass(frozen=True)
class Corrections(Record):
    """x * gain + shift puts a batch's scaled values on the reference. Each array is (batches, genes)."""

    gain: Array
    shift: Array
    has: Array

    def apply(self, values: Array, batches: Array, genes: Array, otherwise: Array) -> None:
        """In place, to ``values`` (samples, genes). What a sample's batch lacks becomes ``otherwise``."""
        for batch, at in by_batch(batches):
            corrected = values[at] * self.gain[batch, genes] + self.shift[batch, genes]
            values[at] = np.where(self.has[batch, genes], corrected, otherwise)


def pool_batches(sums: ClassSums, fit: int, sizes: Array, has: Array, *, cells: bool) -> tuple[Reference, Corrections]:
    """Fit class means and batch offsets to every part but ``fit``. ``sizes`` is (parts, batches, classes).

    A batch that lies wholly in that part is corrected as a query would be, without its labels.
    """
    totals, squares = np.zeros((2, *sizes.shape[1:], has.shape[1])), np.zeros((2, *has.shape))
    for group, row in zip(sums.values.groups, sums.values.totals, strict=True):
        part, batch, label = np.unravel_index(group, sizes.shape)
        totals[int(part == fit), batch, label] += row
    for stratum, row in zip(sums.squares.groups, sums.squares.totals, strict=True):
        part, batch = np.unravel_index(stratum, sizes.shape[:2])
        squares[int(part == fit), batch] += row
    trained = np.delete(sizes, fit, axis=0).sum(axis=0) if fit < len(sizes) else sizes.sum(axis=0)
    used, gain, shift = trained.any(axis=1), np.ones(has.shape), np.zeros(has.shape)
    reference, gain[used], shift[used] = _two_way(totals[0, used], squares[0, used], trained[used], has[used], cells)
    for batch in np.flatnonzero(~used & sizes.any(axis=(0, 2))) if not cells else ():
        n, genes = sizes[:, batch].sum(), has[batch]
        mean = totals[1, batch].sum(axis=0)[genes] / n
        spread = np.sqrt(np.maximum(squares[1, batch, genes] / n - mean**2, 0))
        gain[batch, genes] = floored(reference.spread[genes], GAIN_FLOOR) / floored(spread, GAIN_FLOOR)
        shift[batch, genes] = reference.mean[genes] - mean * gain[batch, genes]
    return reference, Corrections(gain.astype(np.float32), shift.astype(np.float32), has)


def _two_way(sums: Array, squares: Array, sizes: Array, has: Array, cells: bool) -> tuple[Reference, Array, Array]:
    """Least squares of mean[batch, class] = class + offset[batch], for each gene in the batches that have it."""
    n, n_classes = sizes.sum(axis=1), sizes.shape[1]
    means, mean = sums / np.maximum(sizes, 1)[..., None], sums.sum(axis=1) / n[:, None]
    scatter, counts = np.maximum(squares - np.einsum("bc,bcg->bg", sizes, means**2), 0), np.maximum(n @ has, 1)
    # The gene means of a centred batch are all alike, so it has next to no say in the common level.
    say = np.array([row[genes].var() for row, genes in zip(mean, has, strict=True)])
    say = say / (say.max() or 1) + 1e-3
    gain = np.ones(has.shape)
    if not cells:
        own = np.sqrt(scatter / np.maximum(n - (sizes > 0).sum(axis=1), 1)[:, None]) * has
        typical = np.array([np.median(row[genes]) or 1.0 for row, genes in zip(own, has, strict=True)])[:, None]
        target = np.average(typical[:, 0], weights=n * say) * (np.sqrt(n @ (own / typical) ** 2 / counts) + GAIN_FLOOR)
        gain = target / (own + GAIN_FLOOR * typical)
        means = mean[:, None] + (means - mean[:, None]) * gain[:, None]
    classes, offsets = np.zeros(sums.shape[1:]), np.zeros(has.shape)
    patterns, pattern_of = np.unique(has, axis=1, return_inverse=True)
    for at, pattern in enumerate(patterns.T):
        genes, weights = pattern_of.ravel() == at, sizes * pattern[:, None]
        seen, totals = weights.any(axis=0), weights[..., None] * means[..., genes]
        # The slight ridge settles only what the data cannot: the common level, and a class that shares no batch.
        system = np.diag(np.r_[weights.sum(axis=0) + ~seen, weights.sum(axis=1) + 1e-3 * say])
        system[n_classes:, :n_classes], system[:n_classes, n_classes:] = weights, weights.T
        solved = np.linalg.solve(system, np.vstack([totals.sum(axis=0), totals.sum(axis=1)]))
        solved[:n_classes][~seen] = solved[:n_classes][seen].mean(axis=0) if seen.any() else 0
        classes[:, genes], offsets[:, genes] = solved[:n_classes], solved[n_classes:]
    # Batches that disagree about a gene's effect add to its noise.
    misfit = np.einsum("bc,bcg->bg", sizes, (means - classes - offsets[:, None]) ** 2)
    within = np.sqrt((has * (scatter * gain**2 + misfit)).sum(axis=0) / counts)
    reference = Reference(classes.astype(np.float32), within.astype(np.float32), sizes.sum(axis=0) / n.sum())
    return reference, gain, mean * (1 - gain) - offsets
