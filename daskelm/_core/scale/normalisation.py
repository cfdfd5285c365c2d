"""Bring samples to the scale that the ensemble works on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

from daskelm._core.arrays import (
    Array,
    Array1D,
    Block,
    Record,
    column_sums,
    dense,
    roughly,
    row_sums,
    stored,
    with_values,
)
from daskelm._core.scale.detection import LOGS, Profile

CELL_TOTAL = 1e4
# The mean of a gene that only so many samples express would give their values away.
MOST_IN_RARE_GENE = 2
# Fewer reference genes than this give a noisier size factor than the plain total does.
FEWEST_REFERENCE_GENES = 50


@dataclass(frozen=True)
class Scale(Record):
    """A fitted transform. It treats each sample on its own.

    ``method`` is one of

    - "total": log1p(x * unit / the sample's total);
    - "median-ratio": log1p(x / the median of x / reference), after Anders and Huber 2010;
    - "housekeeping": log1p(x * unit / the sample's total in the genes that have a share);
    - "asinh": asinh(x / unit);
    - "ranks": the normal quantile of a value's rank among the sample's genes that have a share;
    - "none".
    """

    given: str  # the scale that the values arrive on
    method: str
    unit: float
    share: Array1D  # (genes,) each gene's mean share of a sample's counts
    reference: Array1D  # (genes,) geometric mean counts, 0 for genes that the size factor ignores
    fill: Array1D  # (genes,) mean transformed value, which stands in for a missing one
    levels: Array1D = field(default_factory=lambda: np.empty(0))  # quantiles of cells' non-zero normalised counts

    @property
    def of_counts(self) -> bool:
        return self.method in ("total", "median-ratio", "housekeeping")

    @property
    def housekeepers(self) -> Array:
        return np.flatnonzero(self.share * (self.method == "housekeeping"))

    def describe(self) -> str:
        methods = {
            "total": f"counts per {self.unit:,.0f}, log1p",
            "median-ratio": "counts over median-of-ratios size factors, log1p",
            "housekeeping": f"counts over those of {len(self.housekeepers)} housekeeping genes, log1p",
            "asinh": f"intensities, asinh(x / {self.unit:.4g})",
            "ranks": "normal scores of each sample's ranks, corrected by batch",
            "none": "values as they are",
        }
        return (f"{self.given} undone, then " if self.given in LOGS else "") + methods[self.method]

    def __call__(self, block: Block) -> Block:
        """Transform a floating-point block, which is left as it is."""
        if self.method != "ranks":
            return self.of_linear(undo_log(block, self.given))
        genes, scaled = np.flatnonzero(self.share), np.zeros(block.shape, block.dtype)
        scores = ndtri(rank_shares(dense(block[:, genes])))
        scaled[:, genes] = np.where(np.isnan(scores), self.fill[genes], scores)
        return scaled

    def of_linear(self, block: Block) -> Block:
        missing = np.isnan(stored(block))
        if not missing.any():
            return self._transform(block, None)
        scaled = self._transform(
            with_values(block, np.where(missing, 0, stored(block))), with_values(block, missing.astype(block.dtype))
        )
        fill = self.fill[block.indices] if sp.issparse(block) else self.fill
        return with_values(block, np.where(missing, fill, stored(scaled)).astype(block.dtype))

    def restricted(self, present: Array) -> Scale:
        """The same transform for samples in which only the ``present`` genes (a mask) were measured."""
        share = np.where(present, self.share, 0)
        if self.method == "ranks":
            return replace(self, share=share)
        if not self.of_counts or not share.any():
            return self
        reference = np.where(present, self.reference, 0)
        return replace(self, unit=self.unit * float(share.sum()), share=share / share.sum(), reference=reference)

    def _transform(self, block: Block, missing: Block | None) -> Block:
        if self.method == "none":
            return block
        if self.method == "asinh":
            return with_values(block, np.arcsinh(stored(block) / self.unit))
        if stored(block).min(initial=0) < 0:
            # A correction for batches leaves values a little below zero, where there was no expression.
            block = with_values(block, np.maximum(stored(block), 0))
        sizes = self._size_factors(block, missing)
        factors = (1 / np.where(sizes > 0, sizes, 1)).astype(block.dtype)
        if sp.issparse(block):
            values = np.repeat(factors, np.diff(block.indptr))
            values *= block.data
        else:
            values = block * factors[:, None]
        # NumPy vectorises log on more processors than log1p, whose extra digits near 0 are of no use here.
        values += 1
        return with_values(block, np.log(values, out=values))

    def _size_factors(self, block: Block, missing: Block | None) -> Array:
        # Half a count keeps a shallow sample that has none in the housekeepers on the scale.
        is_whole = self.method != "housekeeping"
        sizes = (row_sums(block) if is_whole else np.maximum(row_sums(block[:, self.housekeepers]), 0.5)) / self.unit
        if missing is not None:
            sizes = sizes / np.maximum(1 - missing @ self.share, 1e-6)
        genes = np.flatnonzero(self.reference) if self.method == "median-ratio" else np.empty(0, int)
        if len(genes) < FEWEST_REFERENCE_GENES:
            return sizes
        ratios = dense(block[:, genes]) / self.reference[genes]
        if missing is not None:
            absent = dense(missing[:, genes]) > 0
            absent[(~absent).sum(axis=1) < FEWEST_REFERENCE_GENES] = True
            ratios = np.ma.median(np.ma.masked_array(ratios, absent), axis=1).filled(0)
        else:
            ratios = np.median(ratios, axis=1)
        # A sample so shallow that most reference genes are zero falls back on its total.
        return np.where(ratios > 0, ratios, sizes)


def rank_shares(values: Array) -> Array:
    """Each row's ranks, between 0 and 1. Ties share a rank, and NaN stays NaN."""
    shares = np.full(values.shape, np.nan)
    for row, of_row in zip(values, shares, strict=True):
        known = ~np.isnan(row)
        _, level, repeats = np.unique(row[known], return_inverse=True, return_counts=True)
        of_row[known] = (np.cumsum(repeats) - repeats / 2)[level] / max(len(level), 1)
    return shares


def undo_log(block: Block, given: str) -> Block:
    return with_values(block, np.expm1(stored(block) * LOGS[given])) if given in LOGS else block


def fit_scale(
    preview: Block, profile: Profile, given: str, fit_counts: Callable[[Block, Array, Scale], Scale]
) -> Scale:
    """Fit the transform for values on the ``given`` scale, from a few samples and without their labels."""
    zeros = np.zeros(preview.shape[1], np.float32)
    linear = undo_log(preview, given)
    known = _known(linear)
    if given == "none":
        scale = Scale(given, "none", 1.0, zeros, zeros, zeros)
    elif given == "intensity":
        scale = Scale(given, "asinh", profile.median, zeros, zeros, zeros)
    else:
        scale = _fit_counts(with_values(known, np.maximum(stored(known), 0)), given, fit_counts)
    return _with_fill(scale, linear)


def on_housekeepers(scale: Scale, preview: Block, count: int, candidates: Array) -> Scale:
    """A panel has no library size, so counts are taken over those of the genes that vary least for their level."""
    if not scale.of_counts:
        return scale
    linear = undo_log(preview, scale.given)
    logged = scale.of_linear(_known(linear)).astype(np.float64)
    means = column_sums(logged) / preview.shape[0]
    variances = column_sums(with_values(logged, stored(logged) ** 2)) / preview.shape[0] - means**2
    high = candidates[np.argsort(-means[candidates], kind="stable")[: max(len(candidates) // 10, count)]]
    chosen = high[np.argsort(variances[high] / np.maximum(means[high], 1e-6), kind="stable")[:count]]
    kept = scale.restricted(np.isin(np.arange(len(means)), chosen))
    return _with_fill(replace(kept, method="housekeeping", levels=np.empty(0)), linear)


def _known(linear: Block) -> Block:
    return with_values(linear, np.where(np.isnan(stored(linear)), 0, stored(linear)))


def _with_fill(scale: Scale, linear: Block) -> Scale:
    seen = linear.shape[0] - column_sums(with_values(linear, np.isnan(stored(linear))))
    return replace(scale, fill=_blurred(column_sums(scale.of_linear(_known(linear))) / np.maximum(seen, 1), linear))


def _blurred(means: Array, values: Block) -> Array:
    """Give all the genes that hardly any of these samples have above their lowest value one mean."""
    lowest = lowest_values(values)
    n_above = column_sums(
        with_values(values, stored(values) > (lowest[values.indices] if sp.issparse(values) else lowest))
    )
    is_rare = (n_above > 0) & (n_above <= min(MOST_IN_RARE_GENE, values.shape[0] / 4))
    return np.where(is_rare, means @ is_rare / max(is_rare.sum(), 1), means).astype(np.float32)


def lowest_values(values: Block) -> Array:
    """Return each gene's lowest value, which stands for no expression."""
    return dense(_known(values).min(axis=0)).ravel()


def fit_ranks(preview: Block, has: Array) -> Scale:
    zeros = np.zeros(len(has), np.float32)
    scale = Scale("none", "ranks", 1.0, (has / has.sum()).astype(np.float32), zeros, zeros)
    return replace(scale, fill=scale(preview).mean(axis=0))


def _fit_counts(counts: Block, given: str, fit_counts: Callable[[Block, Array, Scale], Scale]) -> Scale:
    zeros, totals = np.zeros(counts.shape[1], np.float32), row_sums(counts).astype(np.float64)
    counts, totals = counts[np.flatnonzero(totals > 0)], totals[totals > 0]
    scale = Scale(given, "total", CELL_TOTAL, zeros, zeros, zeros)
    if not len(totals):
        return scale
    return fit_counts(counts, totals, replace(scale, share=_blurred((1 / totals) @ counts / len(totals), counts)))


def per_cell(counts: Block, totals: Array, scale: Scale) -> Scale:
    """Bring each total to 10,000. On a small panel that would leave little but zero and not zero, so it is less."""
    unit = min(CELL_TOTAL, float(counts.shape[1]))
    normalised = stored(sp.csr_array(sp.diags_array(unit / totals) @ counts))
    levels = np.quantile(normalised[normalised > 0], np.linspace(0, 1, 201))
    return replace(scale, unit=unit, levels=np.array([roughly(level) for level in levels]))


def by_library(counts: Block, totals: Array, scale: Scale) -> Scale:
    """Deep libraries keep their own depth: per 10,000 would leave them barely logged. Proportions have none."""
    depth = roughly(np.median(totals))
    scale, reference = replace(scale, unit=depth if depth > 100 else CELL_TOTAL), scale.reference.copy()
    everywhere = np.flatnonzero(column_sums(with_values(counts, stored(counts) > 0)) == len(totals))
    if len(everywhere) < FEWEST_REFERENCE_GENES:
        return scale
    reference[everywhere] = np.exp(np.log(dense(counts[:, everywhere])).mean(axis=0)) * scale.unit / depth
    return replace(scale, method="median-ratio", reference=reference)
