"""The plane in which a model's classes are drawn, and the axis between two of them."""

import numpy as np

from daskelm._core.arrays import Array
from daskelm._core.embedding.projection import Embedding

# Added to the covariance, in mean variances. Without it the axis follows directions that few samples happened to lack.
RIDGE = 0.1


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


def place_between(
    embedding: Embedding, shares: Array, point: Array, first: int, second: int
) -> tuple[float, float | None]:
    """Return a point's place on Fisher's axis, which is 0 at the first class's mean and 1 at the second's.

    With it comes the training samples' standard deviation there, within classes, if the embedding has a covariance.
    ``shares`` are the classes' among the samples that gave that.
    """
    centroids, covariance = embedding.centroids.astype(np.float64), embedding.covariance
    gap = centroids[second] - centroids[first]
    if not gap.any():
        return 0.5, None
    if embedding.basis is None or not covariance.size:
        return float((point - centroids[first]) @ gap / (gap @ gap)), None
    axis = np.linalg.solve(covariance + RIDGE * np.trace(covariance) / len(gap) * np.eye(len(gap)), gap)
    axis /= axis @ gap
    # The shares are not exact, so the spread that independent genes would give is a floor.
    least = np.sum((embedding.basis @ axis * embedding.noise) ** 2)
    variance = max(axis @ covariance @ axis - shares @ (centroids @ axis) ** 2, least)
    return float((point - centroids[first]) @ axis), float(np.sqrt(variance))
