"""Bring bulk samples from another platform to a reference, each alone.

Values are dense (samples, genes) on the reference's genes, with NaN where one is missing.
"""

import numpy as np
from scipy.special import ndtri

from daskelm._core.arrays import Array
from daskelm._core.calls.tissue import has_levels
from daskelm._core.scale.normalisation import rank_shares
from daskelm._core.stats import ClassStats, floored

# Added to a gene's spread where that is a weight, in median spreads.
FLOOR = 0.2
# A sample is from elsewhere if its distance from the mean, or its slope on the mean, is off by this factor.
FOREIGN = 2.0
# The variance of a platform's offset for a gene, in mean gene variances.
PLATFORM = 2.0


def is_foreign(scaled: Array, stats: ClassStats) -> Array:
    """Judged from each sample alone, on the model's own transform."""
    known, weights = ~np.isnan(scaled), floored(stats.spread, FLOOR) ** -2.0
    with np.errstate(all="ignore"):
        signs = [
            np.sqrt(np.nansum((scaled - stats.mean) ** 2 * weights, axis=1) / (known @ (stats.spread**2 * weights)))
        ]
        if has_levels(stats):
            mean = _centred(stats.mean, known)
            signs.append(np.nansum(scaled * mean, axis=1) / np.sum(mean**2, axis=1))
    return ~np.all((np.array(signs) > 1 / FOREIGN) & (np.array(signs) < FOREIGN), axis=0)


def on_quantiles(values: Array, stats: ClassStats) -> Array:
    """Each value, on any scale, becomes the reference's quantile at its rank. Each gene is taken as normal."""
    steps, shares = ndtri((np.arange(9) + 0.5) / 9)[:, None], rank_shares(values)
    quantiles = np.sort(stats.mean + steps * stats.spread, axis=None)
    return np.where(np.isnan(shares), np.nan, quantiles[(np.nan_to_num(shares) * len(quantiles)).astype(int)])


def map_alone(scores: Array, stats: ClassStats) -> Array:
    """Take the platform out of each row of ``on_quantiles``."""
    middle, variance, n_classes = stats.middle, stats.spread**2, len(stats.classes)
    # scores ~ level + slope * middle + class terms. The slope of a gene-centred sample comes out as 0 by itself. The
    # class terms are fitted so that the slope cannot take their part, but are not removed.
    design = np.vstack([np.ones_like(middle), middle - middle.mean(), stats.means - middle])
    ridge = np.diag(np.r_[1e-9, 1e-9, np.full(n_classes, n_classes * variance.mean())])
    known, scores = ~np.isnan(scores), np.nan_to_num(scores)
    fitted = np.linalg.solve(design @ design.T + ridge, design @ scores.T).T
    for row in np.flatnonzero(~known.all(axis=1)):
        seen = design[:, known[row]]
        fitted[row] = np.linalg.solve(seen @ seen.T + ridge, design @ scores[row])
    # What is left is biology plus the platform's offset, which drowns the genes that vary little.
    left = known * (scores - fitted[:, :2] @ design[:2]) * (variance / (variance + PLATFORM * variance.mean()))
    return middle + left * np.sqrt(known @ variance / np.maximum((left**2).sum(axis=1), 1e-30))[:, None]


def _centred(values: Array, known: Array) -> Array:
    values = np.where(known, values, 0)
    return known * (values - values.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1))
