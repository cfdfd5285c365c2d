"""Whether a class's markers are there in a cell, and whether some genes are enough to tell the classes apart.

A cell's likeness to its class falls with every change of depth, platform or state. Its markers stay.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import ndtr

from daskelm._core.arrays import Array
from daskelm._core.embedding.fused import Counts
from daskelm._core.embedding.projection import Embedding
from daskelm._core.stats import ClassStats, floored
from daskelm._core.transform import Samples, Step

N_MARKERS = 60
# They are measured against the first of these quantiles of the other classes at which they stand out of a cell's noise
# by so many times. Close relatives then share their markers, however many of them there are.
QUANTILES_OF_OTHERS, CLEAR = (0.8, 0.4, 0.0), 4


@dataclass(frozen=True)
class Markers(Step):
    """Give each cell its match with each class: 0 if the markers are as low as in others, and 1 if as in the class."""

    stats: ClassStats
    present: Array | bool = True

    def restricted(self, present: Array) -> Self:
        return replace(self, present=present)

    def __call__(self, samples: Samples) -> Samples:
        columns = self._measures[0]
        if isinstance(samples.values, Counts):
            genes = np.flatnonzero(columns.any(axis=1))
            plain = Embedding(genes, 0.0 * genes, np.ones(len(genes)), np.zeros((0, columns.shape[1])), columns[genes])
            sums = samples.values.placed(plain).coordinates
        else:
            sums = samples.values @ columns
        return replace(samples, match=self._match(*np.hsplit(sums, 2)))

    def of_labels(self, counts: Counts, labels: Array) -> Array:
        """Return each cell's match with one class, at a cost that does not grow with the number of classes."""
        columns = self._measures[0]
        raised, level = counts.weighed(columns.T.reshape(2, -1, len(columns)), labels)
        return self._match(raised, level, labels)

    def _match(self, raised: Array, level: Array, classes: Array | slice = slice(None)) -> Array:
        _, low, span = self._measures
        return ((raised / np.maximum(level, 1e-5) - low[classes]) / span[classes]).astype(np.float32)

    @cached_property
    def _measures(self) -> tuple[Array, Array, Array]:
        """Return the weights (genes, 2 x classes) of the markers and of a cell's level, and the markers' range.

        The level is the cell's slope on the class's mean in the other genes, and stands for its depth.
        """
        means = np.maximum(self.stats.means, 0) * (self.present & (self.stats.spread > 0))
        spread = floored(self.stats.within * self.present, 1.0)
        markers, ordered = np.zeros(means.shape), np.sort(means, axis=0)
        low, span, best = np.zeros((3, len(means)))
        for quantile in QUANTILES_OF_OTHERS:
            if not len(rows := np.flatnonzero(best < CLEAR)):
                break
            base = _of_others(means[rows], ordered, quantile)
            rise = np.maximum(means[rows] - base, 0)
            # The offset keeps a gene that is hardly seen in the class from counting as specific to it.
            weights = rise / spread * (rise / (means[rows] + 0.1)) ** 2
            np.put_along_axis(weights, np.argsort(weights, axis=1)[:, :-N_MARKERS], 0, axis=1)
            markers[rows], low[rows], span[rows] = weights, *(np.sum(weights * x, axis=1) for x in (base, rise))
            best[rows] = span[rows] / np.maximum(np.linalg.norm(weights * self.stats.within, axis=1), 1e-30)
        others = means / spread**2
        # On a small panel every gene that a class has may be a marker, and its level is then that of them all.
        others *= (markers == 0) | ~np.any(others * (markers == 0), axis=1, keepdims=True)
        others /= np.maximum(np.sum(others * means, axis=1, keepdims=True), 1e-30)
        # Markers that hardly stand out even so, as where a panel lacks the good ones, can show nothing.
        return np.vstack([markers, others]).T.astype(np.float32), low, np.where(best > CLEAR / 2, span, np.nan)


def _of_others(means: Array, ordered: Array, quantile: float) -> Array:
    """Return for each row of ``means`` the quantile of the ``ordered`` ones (classes, genes) without it."""
    place, share = divmod(quantile * (len(ordered) - 2), 1)
    places = (int(place), int(place) + 1)
    low, high = (np.where(means > ordered[at], ordered[at], ordered[min(at + 1, len(ordered) - 1)]) for at in places)
    return low + share * (high - low)


def best_correlation(values: Array, means: Array) -> float:
    """Return the mean over the samples of their correlation with the class whose ``means`` they are most like."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.nan_to_num(1 - cdist(values, means, "correlation")).max(axis=1).mean())


def confusion_without(stats: ClassStats, present: Array, least: float) -> Array:
    """Return (classes, classes) the chances that a sample of each label is of each class, for lack of the other genes.

    Two normal classes that lie d spreads apart are mistaken for each other with the odds of a normal tail at d / 2.
    A label that is still right at ``least`` so often keeps its probability, which allows for absent genes already.
    """

    def odds(genes: Array) -> Array:
        spread = floored(stats.within, 0.2)[genes]
        # Chance alone sets the means of few samples apart.
        chance = np.sum((stats.within[genes] / spread) ** 2) / np.maximum(stats.counts, 1)
        squares = squareform(pdist(stats.means[:, genes] / spread, "sqeuclidean")) - chance - chance[:, None]
        mistaken = ndtr(-np.sqrt(np.maximum(squares, 0)) / 2)
        return mistaken / (1 - mistaken)

    confusion = np.maximum(odds(present) - odds(np.ones_like(present)), 0) + np.eye(len(stats.classes))
    confusion /= confusion.sum(axis=1, keepdims=True)
    return np.where(np.diag(confusion)[:, None] < least, confusion, np.eye(len(confusion)))
