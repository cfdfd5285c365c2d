"""Score genes by how well they separate the classes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Record

# A class's shift in a gene is no noise beyond this many standard errors.
MARKER_Z = 3.5


@dataclass(frozen=True)
class GeneScores(Record):
    """The most relevant genes, in their order in the matrix."""

    genes: Array  # (kept,)
    mean: Array  # (kept,)
    spread: Array  # (kept,) standard deviation plus the floor
    within: Array  # (kept,) within-class standard deviation plus the floor
    relevance: Array  # (kept,) between-class variance / within ** 2
    centroids: Array  # (classes, kept) class means less the mean; 0 for a class with no samples
    signatures: Array | None = None  # the same, with what may be noise shrunk away
    turns: Array | None = None  # (kept,) the order in which they were chosen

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


def score_markers(
    sums: Array, squares: Array, sizes: Array, *, floor: float, most: int, coverage: Array | float = 1.0
) -> GeneScores:
    """As `score_genes`, but each class also brings its own markers, which one ranking would drown if it is rare."""
    every = score_genes(sums, squares, sizes, floor=floor, most=sums.shape[1], coverage=coverage)
    n_samples = sizes.sum()
    variance = np.maximum(squares[every.genes] / n_samples - every.mean**2, 0)
    # Where a class is like the rest, this has the gene's variance as its expectation.
    shifts = every.centroids**2 * (sizes * n_samples / np.maximum(n_samples - sizes, 1))[:, None]
    is_marker = shifts > MARKER_Z**2 * variance
    # James and Stein's factor, for all of a class's other genes together.
    noise = ~is_marker @ (np.maximum(variance - sizes @ every.centroids**2 / n_samples, 0) / every.spread**2)
    shifts[is_marker] = 0
    share = 1 - noise / np.maximum(shifts @ every.spread**-2, np.maximum(noise, 1e-30))
    # Every class adds two raised markers for each so many of the most relevant genes as there are classes.
    turns = np.argsort(np.argsort(-every.relevance, kind="stable")).astype(float)
    for centroid, marks in zip(every.centroids, is_marker, strict=True):
        raised = np.flatnonzero(marks & (centroid > 0))
        raised = raised[np.argsort(-centroid[raised] / every.within[raised], kind="stable")]
        turns[raised] = np.minimum(turns[raised], np.arange(len(raised)) * len(sizes) / 2)
    kept = np.sort(np.argsort(turns, kind="stable")[:most])
    centroids = every.centroids[:, kept].astype(np.float32)
    signatures = np.where(is_marker[:, kept], centroids, centroids * share[:, None].astype(np.float32))
    of_genes = (every.genes, every.mean, every.spread, every.within, every.relevance)
    genes, mean, spread, within, relevance = (values[kept] for values in of_genes)
    return GeneScores(genes, mean, spread, within, relevance, centroids, signatures, turns[kept])
