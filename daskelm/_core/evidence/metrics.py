"""Scores of predicted labels. A class with no samples does not count."""

import numpy as np

from daskelm._core.arrays import Array


def hits_by_class(labels: Array, truth: Array, n_classes: int) -> Array:
    return np.bincount(truth[labels == truth], minlength=n_classes)


def recalls(hits: Array, sizes: Array) -> Array:
    """(..., classes with samples), from hits (..., classes) and the class sizes."""
    return hits[..., sizes > 0] / sizes[sizes > 0]


def balanced_accuracy(labels: Array, truth: Array) -> float:
    sizes = np.bincount(truth)
    return float(recalls(hits_by_class(labels, truth, len(sizes)), sizes).mean())


def g_mean(recall: Array) -> Array:
    """The geometric mean over the last axis, through logarithms because a product of many recalls underflows."""
    with np.errstate(divide="ignore"):
        return np.exp(np.log(recall).mean(axis=-1))


def confusion_matrix(labels: Array, truth: Array, n_classes: int) -> Array:
    """Counts by (true class, label)."""
    cells = truth.astype(np.int64) * n_classes + labels
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def scores_of(hits: Array, called: Array, sizes: Array) -> dict[str, Array]:
    """The usual scores (...), from the samples (..., classes) that were given each label rightly, and at all."""
    recall = recalls(hits, sizes)
    return {
        "accuracy": hits.sum(axis=-1) / sizes.sum(),
        "balanced_accuracy": recall.mean(axis=-1),
        "g_mean": g_mean(recall),
        "macro_f1": (2 * hits / np.maximum(called + sizes, 1))[..., sizes > 0].mean(axis=-1),
    }
