"""Bring bulk samples from another platform to a reference: each alone, or a cohort at once.

Values are dense (samples, genes) on the reference's genes, with NaN where one is missing.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri, softmax

from daskelm._core.arrays import Array, Record
from daskelm._core.reference import Reference, floored
from daskelm._core.scale.normalisation import rank_shares

# Added to a gene's spread, in median spreads: where it is a weight, and on both sides of a batch's gain.
FLOOR, GAIN_FLOOR = 0.2, 1.0
# A sample is from elsewhere if its distance from the mean, or its slope on the mean, is off by this factor.
FOREIGN = 2.0
# The variance of a platform's offset for a gene, in mean gene variances.
PLATFORM = 2.0
# Platforms agree at least this well on which genes of one tissue are high.
LEAST_CORRELATION = 0.25
FEWEST_SAMPLES = 8


def is_foreign(scaled: Array, reference: Reference) -> Array:
    """Judged from each sample alone, on the model's own transform."""
    known, weights = ~np.isnan(scaled), floored(reference.spread, FLOOR) ** -2.0
    with np.errstate(all="ignore"):
        signs = [
            np.sqrt(
                np.nansum((scaled - reference.mean) ** 2 * weights, axis=1) / (known @ (reference.spread**2 * weights))
            )
        ]
        if not reference.is_centred:
            mean = _centred(reference.mean, known)
            signs.append(np.nansum(scaled * mean, axis=1) / np.sum(mean**2, axis=1))
    return ~np.all((np.array(signs) > 1 / FOREIGN) & (np.array(signs) < FOREIGN), axis=0)


def on_quantiles(values: Array, reference: Reference) -> Array:
    """Each value, on any scale, becomes the reference's quantile at its rank. Each gene is taken as normal."""
    steps, shares = ndtri((np.arange(9) + 0.5) / 9)[:, None], rank_shares(values)
    quantiles = np.sort(reference.mean + steps * reference.spread, axis=None)
    return np.where(np.isnan(shares), np.nan, quantiles[(np.nan_to_num(shares) * len(quantiles)).astype(int)])


def is_outside(values: Array, scores: Array, reference: Reference, *, alone: bool) -> Array:
    """Samples that no mapping can vouch for. ``scores`` are their ``values`` on the quantiles."""
    known = ~np.isnan(values)
    is_centred = (values < 0).sum(axis=1) >= 0.25 * known.sum(axis=1)
    if reference.is_centred:
        # Nothing says what each gene's usual level is, unless the sample's own cohort does.
        return ~is_centred & alone
    mean, scores = _centred(reference.mean, known), _centred(scores, known)
    norms = np.linalg.norm(mean, axis=1) * np.linalg.norm(scores, axis=1)
    return ~is_centred & (np.sum(mean * scores, axis=1) < LEAST_CORRELATION * norms)


def map_alone(scores: Array, reference: Reference) -> Array:
    """Take the platform out of each row of ``on_quantiles``."""
    middle, variance, n_classes = reference.middle, reference.spread**2, len(reference.mix)
    # scores ~ level + slope * middle + class terms. The slope of a gene-centred sample comes out as 0 by itself. The
    # class terms are fitted so that the slope cannot take their part, but are not removed.
    design = np.vstack([np.ones_like(middle), middle - middle.mean(), reference.means - middle])
    ridge = np.diag(np.r_[1e-9, 1e-9, np.full(n_classes, n_classes * variance.mean())])
    known, scores = ~np.isnan(scores), np.nan_to_num(scores)
    fitted = np.linalg.solve(design @ design.T + ridge, design @ scores.T).T
    for row in np.flatnonzero(~known.all(axis=1)):
        seen = design[:, known[row]]
        fitted[row] = np.linalg.solve(seen @ seen.T + ridge, design @ scores[row])
    # What is left is biology plus the platform's offset, which drowns the genes that vary little.
    left = known * (scores - fitted[:, :2] @ design[:2]) * (variance / (variance + PLATFORM * variance.mean()))
    return middle + left * np.sqrt(known @ variance / np.maximum((left**2).sum(axis=1), 1e-30))[:, None]


@dataclass(frozen=True)
class CohortAlignment(Record):
    is_mapped: bool  # whether the scores are on the quantiles, or else on the model's own transform
    centre: Array
    gain: Array
    middle: Array
    is_doubted: bool  # whether the samples speak against the mix that was assumed

    def __call__(self, scores: Array) -> Array:
        return np.nan_to_num((scores - self.centre) * self.gain) + self.middle


def align_cohort(scores: Array, reference: Reference, mix: Array, calls: Array, *, is_mapped: bool) -> CohortAlignment:
    """Put the mean of the cohort's class means at the reference's. ``calls`` are its samples' labels, each alone."""
    counts = np.maximum(np.sum(~np.isnan(scores), axis=0), 1)
    mean = np.nansum(scores, axis=0) / counts
    deviations = np.nan_to_num(scores - mean)
    spread = np.sqrt(np.sum(deviations**2, axis=0) / counts)
    gain = floored(reference.spread_in(mix), GAIN_FLOOR) / floored(spread, GAIN_FLOOR)
    deviations *= gain
    expected = reference.means - mix @ reference.means
    seen, due = _class_scores(deviations, reference), _class_scores(expected, reference)
    shares = _soft_classes(seen, mix)
    # The reference counts for one sample of each class, and so stands in for a class that the cohort lacks.
    class_means = (shares.T @ deviations + expected) / (shares.sum(axis=0) + 1)[:, None]
    is_doubted = _speaks_against(mix, calls, seen, due, is_mapped)
    return CohortAlignment(is_mapped, mean + class_means.mean(axis=0) / gain, gain, reference.middle, is_doubted)


def _centred(values: Array, known: Array) -> Array:
    values = np.where(known, values, 0)
    return known * (values - values.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1))


def _class_scores(deviations: Array, reference: Reference) -> Array:
    """(samples, classes): a diagonal discriminant on genes weighted by their relevance."""
    effects = reference.means - reference.middle
    weights = effects * effects.var(axis=0) / floored(reference.within.astype(np.float64), FLOOR) ** 4
    return deviations @ weights.T / np.sqrt(np.maximum((weights * effects).sum(axis=1), 1e-30))


def _soft_classes(scores: Array, mix: Array) -> Array:
    """A softmax with the biases at which the classes have the shares ``mix``, by Sinkhorn's iteration."""
    shares = softmax(2 * scores / (scores.std() or 1.0), axis=1) + 1e-12
    for _ in range(50):
        shares *= mix / np.maximum(shares.mean(axis=0), 1e-300)
        shares /= shares.sum(axis=1, keepdims=True)
    return shares


def _speaks_against(mix: Array, calls: Array, seen: Array, due: Array, is_mapped: bool) -> bool:
    """``seen`` are the samples' centred class scores, and ``due`` those of the class means."""
    n, shares = len(calls), np.bincount(calls, minlength=len(mix)) / len(calls)
    chance = chdtrc(len(mix) - 1, n * np.sum((shares - mix) ** 2 / np.maximum(mix, 1 / n)))
    calls_differ = bool(np.abs(shares - mix).sum() / 2 > 0.25 and chance < 0.01)
    if not is_mapped:
        return calls_differ
    # A platform's offset moves all the calls one way, so they count only if the cohort also barely varies along the
    # class directions. A long tail that the mix cannot explain counts by itself.
    variance, due_variance = np.maximum(seen.var(axis=0), 1e-30), np.maximum(mix @ due**2, 1e-30)
    skew, due_skew = np.mean(seen**3, axis=0) / variance**1.5, mix @ due**3 / due_variance**1.5
    excess = np.abs(skew - np.clip(skew, np.minimum(due_skew, 0), np.maximum(due_skew, 0))).mean()
    is_narrow = variance.mean() < 0.4**2 * due_variance.mean()
    return bool((calls_differ and is_narrow) or excess > max(1.0, 2.5 * np.sqrt(6 / n)))
