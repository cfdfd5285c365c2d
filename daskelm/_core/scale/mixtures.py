"""Find samples that are on another scale than the rest of their matrix."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, row_sums, stored, with_values
from daskelm._core.scale.detection import FEW_GENES, LARGEST_LOG, LOGS

# A sample with fewer non-zero values shows no scale.
FEWEST_VALUES = 10
# Fewer large values than this may be stray columns, such as ages or totals.
FEWEST_LARGE = 8
GLIMPSE = 64
MOST_EXAMINED = 32


@dataclass(frozen=True)
class SampleValues:
    """Each array has a number for each sample."""

    n_values: Array  # neither zero nor missing
    n_fractional: Array
    n_between: Array  # that are not even nearly whole, as counts corrected for colliding UMIs are
    n_large: Array  # above any log
    peak: Array

    @classmethod
    def of(cls, block: Block) -> SampleValues:
        values = np.nan_to_num(stored(block))
        steps = np.abs(values - np.rint(values))
        marks = (values != 0, steps > 0, steps > 0.02, values > LARGEST_LOG)
        return cls(*[*(row_sums(with_values(block, mark.astype(np.int32))) for mark in marks), _peaks(block)])

    @property
    def are_counts(self) -> Array:
        return (self.n_values >= FEWEST_VALUES) & (self.n_fractional == 0) & (self.peak > 2)

    @property
    def are_unlogged(self) -> Array:
        return self.are_counts | (self.n_large >= FEWEST_LARGE)

    @property
    def are_fractional(self) -> Array:
        return (self.n_values >= FEWEST_VALUES) & (2 * self.n_between > self.n_values)


@dataclass(frozen=True)
class Unlogged:
    """What a matrix's unlogged samples are like."""

    are_whole: bool
    peak: float
    n_values: float

    @classmethod
    def of(cls, facts: SampleValues, rows: Array) -> Unlogged:
        are_whole = bool(np.mean(facts.n_fractional[rows] == 0) > 0.9)
        return cls(are_whole, float(np.median(facts.peak[rows])), float(np.median(facts.n_values[rows])))

    def strangers(self, block: Block) -> Array:
        """Rows that are logged. Small fractions alone do not show it, for a shallow, normalised sample has them too."""
        rows = np.flatnonzero(_has_fractions(block))
        rows = rows[_peaks(block)[rows] <= LARGEST_LOG] if len(rows) else rows
        rows = rows[:: len(rows) // MOST_EXAMINED + 1]
        if not len(rows):
            return rows
        facts, scales = SampleValues.of(block[rows]), np.array([_scale_of_steps(block[[row]]) for row in rows])
        is_full = facts.are_fractional & (facts.n_values >= self.n_values / 2)
        stands_out = (self.peak > 10 * LARGEST_LOG or self.are_whole) & (scales != "counts")
        return rows[np.isin(scales, list(LOGS)) | (is_full & stands_out)]


@dataclass(frozen=True)
class Logged:
    """What a matrix's logged samples are like."""

    most_large: int  # values above any log that one of them may have

    def strangers(self, block: Block) -> Array:
        """Rows that are not logged."""
        rows = np.flatnonzero(~_has_fractions(block) | (_peaks(block) > LARGEST_LOG))
        if not len(rows):
            return rows
        facts = SampleValues.of(block[rows])
        return rows[facts.are_counts | (facts.n_large > self.most_large)]


def usual_samples(preview: Block, given: str) -> Logged | Unlogged | None:
    """Return what to hold the other samples against, if a preview on the ``given`` scale shows enough."""
    facts = SampleValues.of(preview)
    if preview.shape[1] < FEW_GENES or not facts.n_values.any():
        return None
    n_large = int(facts.n_large.max())
    if given in LOGS:
        return None if facts.are_counts.any() else Logged(2 * n_large)
    if given != "none" or np.mean(facts.are_unlogged) > 0.9:
        usual = Unlogged.of(facts, facts.n_values > 0)
        return None if given == "none" and len(usual.strangers(preview)) else usual
    is_logged = facts.are_fractional.any() and not facts.are_unlogged.any()
    return Logged(max(4 * n_large, FEWEST_LARGE - 1)) if is_logged else None


def two_scales(preview: Block) -> dict[str, int]:
    """A row on each of two scales, by the scale's description; or nothing, where the samples agree."""
    if preview.shape[1] < FEW_GENES:
        return {}
    facts = SampleValues.of(preview)
    if facts.are_unlogged.any():
        logged = Unlogged.of(facts, facts.are_unlogged).strangers(preview)
        return {"logged": int(logged[0]), "unlogged": int(facts.are_unlogged.argmax())} if len(logged) else {}
    rows = range(0, preview.shape[0], preview.shape[0] // MOST_EXAMINED + 1)
    bases = {scale: row for row in rows if (scale := _scale_of_steps(preview[[row]])) in LOGS}
    return dict(list(bases.items())[:2]) if len(bases) > 1 else {}


def _peaks(block: Block) -> Array:
    if not sp.issparse(block):
        return np.fmax.reduce(block, axis=1, initial=0)
    peaks, filled = np.zeros(block.shape[0]), np.diff(block.indptr) > 0
    peaks[filled] = np.fmax.reduceat(block.data, block.indptr[:-1][filled])
    return peaks


def _has_fractions(block: Block) -> Array:
    """By a few values of each row, which spares most blocks a pass."""
    if not sp.issparse(block):
        values = block[:, :: max(block.shape[1] // (4 * GLIMPSE), 1)]
    elif block.nnz:
        places = (
            block.indptr[:-1, None] + np.diff(block.indptr).astype(np.int64)[:, None] * np.arange(GLIMPSE) // GLIMPSE
        )
        values = block.data.take(places, mode="clip")
    else:
        values = np.zeros((block.shape[0], 1))
    return np.any(np.abs(values - np.rint(values)) > 0, axis=1)


def _scale_of_steps(sample: Block) -> str:
    """The scale on which a sample's lowest values are 1, 2 and other whole multiples of one count, or "none"."""
    values = stored(sample).ravel()
    levels, repeats = np.unique(values[values > 0], return_counts=True)
    if len(levels) < 4 or repeats[0] < 3 or levels[-1] > LARGEST_LOG:
        return "none"
    levels, distances = levels[:6].astype(np.float64), []
    for name, linear in [("counts", levels), *((name, np.expm1(levels * base)) for name, base in LOGS.items())]:
        ratios = linear / linear[0]
        steps = np.rint(ratios)
        is_ladder = steps[1] == 2 and np.all(np.diff(steps) > 0)
        distances.append((float(np.abs(ratios - steps).max()) if is_ladder else np.inf, name))
    (best, name), (second, _) = sorted(distances)[:2]
    return name if best < 0.05 and second > 4 * best else "none"
