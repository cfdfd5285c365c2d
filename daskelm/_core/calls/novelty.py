"""How typical a sample is of its class, and of the reference at all, beside samples that training held out."""

from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Array1D, Record
from daskelm._core.scale.detection import FEW_GENES
from daskelm._core.stats import ClassStats

QUANTILES = np.linspace(0, 1, 201)
# The silent genes together hold this share of the reference's expression.
SILENT = 0.01


@dataclass(frozen=True)
class NoveltyTest:
    """Cells are judged by their markers and by the genes that no class expresses, and others by their angles."""

    has_silent_genes: bool = False

    def silent_genes(self, stats: ClassStats) -> Array:
        if not self.has_silent_genes:
            return np.empty(0, int)
        highest = np.maximum(stats.means.max(axis=0), 0)
        rising = np.sort(highest)
        silent = np.flatnonzero(highest < rising[np.searchsorted(np.cumsum(rising), SILENT * rising.sum())])
        # A panel's few faint genes were put there as markers, and another platform may well see them.
        return silent if len(silent) >= FEW_GENES else silent[:0]


@dataclass(frozen=True)
class Novelty(Record):
    """A sample's angle is 1 - the cosine between its weighted genes and its class's mean.

    It is taken over the genes, since an embedding spans its own training samples' noise and no other sample's.
    """

    typical: Array1D  # (classes,) the median held-out angle
    ratios: Array1D  # the QUANTILES of held-out angles over their class's typical one
    silent_share: Array1D  # the QUANTILES of held-out cells' share of expression in silent genes
    louder: float = 4.0  # another laboratory's cells of the same tissue may have so many times that share
    n_embeddings: int = 1  # the first so many, whose angles are averaged
    is_over_genes: bool = True  # or else over the embeddings' coordinates

    def typicality(self, ratios: Array, silent_share: Array) -> Array:
        """The share of held-out samples that were stranger, by the test that finds the sample the strangest."""
        return 1 - np.maximum(np.interp(ratios, self.ratios, QUANTILES), self.foreignness(silent_share))

    def foreignness(self, silent_share: Array) -> Array:
        """Return the share of held-out cells that had far less of their expression in the silent genes."""
        return np.interp(silent_share / self.louder, np.maximum(self.silent_share, SILENT), QUANTILES, left=0)


def fit_novelty(angles: Array, silent_share: Array, truth: Array, n_classes: int) -> Novelty:
    """From selection samples, each measured against its true class in the fit that did not see it."""
    by_class = (angles[truth == label] for label in range(n_classes))
    typical = np.maximum([np.median(own if len(own) >= 3 else angles) for own in by_class], 1e-6)
    return Novelty(typical, np.quantile(angles / typical[truth], QUANTILES), np.quantile(silent_share, QUANTILES))


def cosines(first: Array, second: Array) -> Array:
    """Between matching rows."""
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.einsum("ij,ij->i", first, second) / np.where(norms > 0, norms, 1)
