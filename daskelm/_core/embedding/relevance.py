"""Score genes by how well they separate the classes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.align.batches import Pooled
from daskelm._core.arrays import Array, Record
from daskelm._core.scale.detection import FEW_GENES
from daskelm._core.stats import ClassStats

# A class's shift in a gene is no noise beyond this many standard errors.
MARKER_Z = 3.5
# Many classes need more genes than a recipe's usual number.
GENES_PER_CLASS, MOST_MARKERS = 20, 10_000


@dataclass(frozen=True)
class GeneScores(Record):
    """The most relevant genes, in their order in the matrix."""

    genes: Array  # (kept,)
    mean: Array  # (kept,)
    spread: Array  # (kept,) standard deviation plus the floor
    within: Array  # (kept,) within-class standard deviation plus the floor
    relevance: Array  # (kept,) between-class variance / within ** 2
    centroids: Array  # (classes, kept) class means less the mean; 0 for a class with no samples
    order: Array  # (kept,) places, in the order in which the genes were chosen
    signatures: Array | None = None  # the centroids, with what may be noise shrunk away

    def gain(self, power: float) -> Array:
        """Each gene's weight: relevance ** power / spread, up to a factor."""
        top = self.relevance.max()
        return (self.relevance / top if top > 0 else np.ones_like(self.relevance)) ** power / self.spread


@dataclass(frozen=True, kw_only=True)
class GeneChoice:
    """How many genes a kind of member takes, and by what."""

    most: int
    floor: float  # added to each gene's spread, as a multiple of the median spread
    takes_markers: bool = False
    excluded: tuple[int, ...] | None = None  # where a panel is being chosen

    def suited_to(self, n_genes: int, n_classes: int) -> GeneChoice:
        # A few features have units of their own, so the median spread says nothing about any of them.
        most = max(
            self.most, min(GENES_PER_CLASS * n_classes, MOST_MARKERS) * (self.takes_markers and self.excluded is None)
        )
        return replace(self, most=min(most, n_genes), floor=self.floor if n_genes >= FEW_GENES else 1e-3)

    def of_panel(self, size: int, excluded: Array) -> GeneChoice:
        return replace(self, most=size, excluded=tuple(excluded.tolist()))

    def __call__(self, pooled: Pooled) -> GeneScores:
        stats, genes = pooled.stats, np.delete(np.arange(len(pooled.centre)), list(self.excluded or ()))
        is_panel = self.excluded is not None
        # With as few genes as a panel has, each of several classes must bring its own.
        score = score_markers if (len(stats.classes) > 2 if is_panel else self.takes_markers) else score_genes
        scores = score(
            stats.on(genes) if is_panel else stats, floor=self.floor, most=self.most, coverage=pooled.coverage[genes]
        )
        genes = genes[scores.genes]
        shift = (scores.mean - pooled.centre[genes]).astype(scores.centroids.dtype)
        signatures = None if is_panel else scores.signatures
        return replace(
            scores, genes=genes, mean=pooled.centre[genes], centroids=scores.centroids + shift, signatures=signatures
        )


def score_genes(stats: ClassStats, *, floor: float, most: int, coverage: Array | float = 1.0) -> GeneScores:
    """Keep the ``most`` genes that vary most between the classes, for their variance within them.

    ``floor`` is a multiple of the median standard deviation. It keeps a nearly constant gene from looking
    decisive (as in Tibshirani et al. 2002, nearest shrunken centroids). ``coverage`` is the share of the samples
    in which each gene was measured.
    """
    variance, varies = stats.spread**2, stats.spread > 0
    centroids = (stats.means - stats.mean) * (stats.counts[:, None] > 0)
    between = np.minimum(stats.prevalence @ centroids**2, variance)
    least = floor * np.median(stats.spread[varies]) if varies.any() else 1.0
    within = np.sqrt(variance - between) + least
    relevance = coverage * between / within**2
    ranked = np.lexsort((-relevance, ~varies))[: np.clip(np.count_nonzero(varies), 1, most)]
    genes = np.sort(ranked)
    mean, spread, within, relevance = (x[genes] for x in (stats.mean, stats.spread + least, within, relevance))
    return GeneScores(genes, mean, spread, within, relevance, centroids[:, genes], np.searchsorted(genes, ranked))


def score_markers(stats: ClassStats, *, floor: float, most: int, coverage: Array | float = 1.0) -> GeneScores:
    """As `score_genes`, but each class also brings its own markers, which one ranking would drown if it is rare."""
    every = score_genes(stats, floor=floor, most=len(stats.squares), coverage=coverage)
    sizes, n_samples, variance = stats.counts, stats.counts.sum(), stats.spread[every.genes] ** 2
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
    return GeneScores(
        genes, mean, spread, within, relevance, centroids, np.argsort(turns[kept], kind="stable"), signatures
    )
