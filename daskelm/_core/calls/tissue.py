"""Whether a bulk sample is of the reference's tissue, by the order of its genes, which platforms roughly agree on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Array1D, Record
from daskelm._core.stats import ClassStats, floored

# One cohort cannot show how far platforms differ. They agree at least this well, but so do most tissues.
LEAST_CORRELATION = 0.25
# A cohort's own samples differ by about a tenth in this, so one may fall so far short of the least typical cohort.
SLACK = 0.9


@dataclass(frozen=True)
class Tissue(Record):
    weights: Array1D  # (genes,) high for a gene whose rank varies little between cohorts
    least: float  # of a sample's weighted correlation with the reference


def has_levels(stats: ClassStats) -> bool:
    """Say whether the gene means differ enough to rank genes by, as those of z-scores and log ratios do not."""
    return bool(stats.mean.var() >= 0.25 * np.mean(stats.spread**2))


def correlations(values: Array, means: Array, weights: Array, variances: Array | float = 0.0) -> Array:
    """Return each row's weighted correlation with the ``means``, over the genes that it has.

    With ``variances`` a row is a cohort's mean, and the result is what its samples would have.
    """
    weights = weights * ~np.isnan(values)
    weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    ours, theirs = (x - np.sum(weights * x, axis=1, keepdims=True) for x in (np.nan_to_num(values), means))
    norms = np.sum(weights * (ours**2 + variances), axis=1) * np.sum(weights * theirs**2, axis=1)
    return np.sum(weights * ours * theirs, axis=1) / np.sqrt(np.maximum(norms, 1e-30))


def tissue_of(cohorts: Sequence[ClassStats], has: Array) -> Tissue | None:
    """Each cohort, as normal scores on the genes that it ``has``, is held out in turn to show what a new one scores."""
    levelled = [at for at, stats in enumerate(cohorts) if has_levels(stats.on(has[at]))]
    if len(levelled) < 2:
        return None
    has = has[levelled]
    means, variances = (np.array([getattr(cohorts[at], name) for at in levelled]) * has for name in ("mean", "spread"))
    variances, held_out = variances**2, []
    totals = has.sum(axis=0), means.sum(axis=0), (means**2 + variances).sum(axis=0)
    for own, mean, variance in zip(has, means, variances, strict=True):
        others, weights = _reference(totals[0] - own, totals[1] - mean, totals[2] - mean**2 - variance)
        held_out.append(correlations(np.where(own, mean, np.nan)[None], others, weights, variance)[0])
    # A cohort that is like none of the others, as log ratios are, says nothing of the tissue.
    least = min((SLACK * float(x) for x in held_out if SLACK * x > LEAST_CORRELATION), default=LEAST_CORRELATION)
    return Tissue(_reference(*totals)[1].astype(np.float32), least)


def _reference(counts: Array, sums: Array, squares: Array) -> tuple[Array, Array]:
    means = sums / np.maximum(counts, 1)
    spread = np.sqrt(np.maximum(squares / np.maximum(counts, 1) - means**2, 0))
    # A gene that few cohorts have is not known to be steady.
    return means, counts * floored(spread, 0.2) ** -2.0
