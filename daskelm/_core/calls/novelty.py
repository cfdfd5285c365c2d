"""How typical a sample is of its class, and of the reference at all, beside samples that training held out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Array1D, Record

QUANTILES = np.linspace(0, 1, 201)
# The silent genes together hold this share of the reference's expression.
SILENT = 0.01
# Another laboratory's cells of the same tissue may express this many times more of them than held-out cells do.
LOUDER = 2.5


@dataclass(frozen=True)
class Novelty(Record):
    """A sample's angle is 1 - the cosine between its weighted genes and its class's mean.

    It is taken over the genes, since an embedding spans its own training samples' noise and no other sample's.
    """

    typical: Array1D  # (classes,) the median held-out angle
    ratios: Array1D  # the QUANTILES of held-out angles over their class's typical one
    loudness: Array1D  # the QUANTILES of held-out cells' share of expression in silent genes

    def typicality(self, ratios: Array, loudness: Array) -> Array:
        """The share of held-out samples that were stranger, by the test that finds the sample the strangest."""
        too_loud = np.interp(loudness / LOUDER, np.maximum(self.loudness, SILENT), QUANTILES, left=0)
        return 1 - np.maximum(np.interp(ratios, self.ratios, QUANTILES), too_loud)


def fit_novelty(angles: Array, loudness: Array, truth: Array, n_classes: int) -> Novelty:
    """From selection samples, each measured against its true class in the fit that did not see it."""
    by_class = (angles[truth == label] for label in range(n_classes))
    typical = np.maximum([np.median(own if len(own) >= 3 else angles) for own in by_class], 1e-6)
    return Novelty(typical, np.quantile(angles / typical[truth], QUANTILES), np.quantile(loudness, QUANTILES))


def silent_genes(class_means: Array) -> Array:
    """Those that no class expresses, from the means (classes, genes) of logged counts."""
    highest = np.maximum(class_means.max(axis=0), 0)
    rising = np.sort(highest)
    return np.flatnonzero(highest < rising[np.searchsorted(np.cumsum(rising, dtype=float), SILENT * rising.sum())])


def centroid_typicality(coordinates: list[Array], centroids: list[Array], quantiles: Array) -> Array:
    """The test that a model of format 1 holds: one cut on the mean cosine in its embeddings to the label's centroid."""
    if not len(quantiles):
        return np.ones(len(coordinates[0]))
    similarities = np.mean([cosines(*pair) for pair in zip(coordinates, centroids, strict=True)], axis=0)
    return np.asarray(np.interp(similarities, quantiles, QUANTILES))


def cosines(first: Array, second: Array) -> Array:
    """Between matching rows."""
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.einsum("ij,ij->i", first, second) / np.where(norms > 0, norms, 1)
