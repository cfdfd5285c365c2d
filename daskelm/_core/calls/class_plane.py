"""The plane in which a model's classes are drawn."""

import numpy as np

from daskelm._core.arrays import Array


def class_plane(centroids: Array, samples: Array) -> tuple[Array, int]:
    """Two axes (dimensions, 2), and how many of them the centroids span. The others follow the samples' variation."""
    of_classes = _leading_axes(centroids - centroids.mean(axis=0, dtype=np.float64), 2)
    left = samples - samples.mean(axis=0, dtype=np.float64)
    axes = np.vstack(
        [of_classes, _leading_axes(left - left @ of_classes.T @ of_classes, 2), np.zeros((2, left.shape[1]))]
    )
    return axes[:2].T, len(of_classes)


def _leading_axes(rows: Array, most: int) -> Array:
    _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
    return axes[lengths > max(1e-4 * lengths[0], 1e-12)][:most]
