"""Score genes by how well they separate the classes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Record


@dataclass(frozen=True)
class GeneScores(Record):
    """The most relevant genes, in their order in the matrix."""

    genes: Array  # (kept,)
    mean: Array  # (kept,)
    spread: Array  # (kept,) standard deviation plus the floor
    within: Array  # (kept,) within-class standard deviation plus the floor
    relevance: Array  # (kept,) between-class variance / within ** 2
    centroids: Array  # (classes, kept) class means less the mean; 0 for a class with no samples

    def gain(self, power: float) -> Array:
        """Each gene's weight: relevance ** power / spread, up to a factor."""
        top = self.relevance.max()
        return (self.relevance / top if top > 0 else np.ones_like(self.relevance)) ** power / self.spread


def score_genes(
    sums: Array, squares: Array, sizes: Array, *, floor: float, most: int, coverage: Array | float = 1.0
) -> GeneScores:
    """Rank genes from their sums by class (classes, genes), sums of squares (genes,) and the class sizes.

    ``floor`` is a multiple of the median standard deviation. It keeps a nearly constant gene from looking
    decisive (as in Tibshirani et al. 2002, nearest shrunken centroids). ``coverage`` is the share of the samples
    in which each gene was measured.
    """
    n_samples = sizes.sum()
    mean = sums.sum(axis=0) / n_samples
    variance = squares / n_samples - mean**2
    # What is left of a constant gene's variance is rounding error.
    varies = variance > 1e-13 * mean**2
    variance = np.where(varies, variance, 0)
    centroids = np.where(sizes[:, None] > 0, sums / np.maximum(sizes, 1)[:, None] - mean, 0)
    between = np.minimum(sizes @ centroids**2 / n_samples, variance)
    least = floor * np.median(np.sqrt(variance[varies])) if varies.any() else 1.0
    within = np.sqrt(variance - between) + least
    relevance = coverage * between / within**2
    ranked = np.lexsort((-relevance, ~varies))
    genes = np.sort(ranked[: np.clip(np.count_nonzero(varies), 1, most)])
    return GeneScores(
        genes, mean[genes], np.sqrt(variance[genes]) + least, within[genes], relevance[genes], centroids[:, genes]
    )
