"""A mixture discriminant (Hastie and Tibshirani 1996), whose posteriors members get as direct links beside their nodes.

Each class is a few Gaussians of one common covariance, so its states need not all lie on one side of a plane.
"""

from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import SLAB_VALUES, Array, Array1D, Array2D, Record, random_stream

# Of the within-class covariance towards its mean variance.
SHRINKAGE = 0.3
# Posteriors of hundreds of dimensions are all but certain, and would tell the members nothing of the runners-up.
TEMPERATURE = 3.0
SAMPLES_PER_PROTOTYPE, MOST_PROTOTYPES = 100, 32


@dataclass(frozen=True)
class Prototypes(Record):
    weights: Array2D  # (dimensions, prototypes)
    bias: Array1D  # (prototypes,)
    starts: Array1D  # (classes,) each class's first prototype

    def __call__(self, coordinates: Array) -> Array:
        """The links (samples, classes): tempered posteriors under equal priors."""
        slabs = np.array_split(coordinates, 4 * len(coordinates) * len(self.bias) // SLAB_VALUES + 1)
        return self._links(np.vstack([np.add.reduceat(self._densities(slab), self.starts, axis=1) for slab in slabs]))

    def gradients(self, coordinates: Array, outputs: Array) -> Array:
        """That of each sample's links times its row of ``outputs`` (samples, classes), as (samples, dimensions)."""
        densities = self._densities(coordinates)
        by_class = np.add.reduceat(densities, self.starts, axis=1)
        links = self._links(by_class)
        pulls = links * (outputs - np.sum(links * outputs, axis=1, keepdims=True)) / TEMPERATURE / by_class
        return np.repeat(pulls, np.diff(self.starts, append=len(self.bias)), axis=1) * densities @ self.weights.T

    def _densities(self, coordinates: Array) -> Array:
        scores = coordinates @ self.weights
        scores += self.bias
        scores -= scores.max(axis=1, keepdims=True)
        # The bound keeps float32 from subnormal numbers, which are slow.
        return np.exp(np.maximum(scores, np.full_like(self.bias, -60), out=scores), out=scores)

    @staticmethod
    def _links(by_class: Array) -> Array:
        links = by_class ** (1 / TEMPERATURE)
        return links / links.sum(axis=1, keepdims=True)


def fit_prototypes(coordinates: Array, labels: Array, centroids: Array, sizes: Array, seed: int) -> Prototypes:
    """From a draw of the training samples. ``centroids`` (classes, dimensions) and ``sizes`` are of them all."""
    residuals, rng = coordinates - centroids[labels], random_stream(seed, "prototypes")
    variances, axes = np.linalg.eigh((residuals.T @ residuals).astype(np.float64) / len(labels))
    variances = np.maximum(variances, 0)
    shrunk = variances + (SHRINKAGE * variances.mean() or 1.0)
    # Whitened residuals have a mean variance of 1.
    whiten = (axes / np.sqrt(shrunk * (np.mean(variances / shrunk) or 1.0))).astype(np.float32)
    centres, biases = [], []
    for label, centroid in enumerate(centroids @ whiten):
        points = residuals[labels == label]
        count = min(len(points) // SAMPLES_PER_PROTOTYPE, MOST_PROTOTYPES)
        offsets, shares = (
            k_means(points @ whiten, count, rng) if count > 1 else (np.zeros((1, len(whiten))), np.ones(1))
        )
        centres.append(centroid + offsets)
        biases.append(np.log(shares) - np.square(centres[-1]).sum(axis=1) / 2 if sizes[label] else [-1e30])
    starts = np.cumsum([0, *map(len, centres[:-1])])
    return Prototypes((whiten @ np.vstack(centres).T).astype(np.float32), np.hstack(biases).astype(np.float32), starts)


def k_means(points: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Centres and their shares. The start is a random partition, since in noise a single point attracts no others."""
    nearest = rng.permutation(len(points)) % count
    for _ in range(10):
        belongs = (nearest == np.unique(nearest)[:, None]).astype(points.dtype)
        centres = belongs @ points / belongs.sum(axis=1, keepdims=True)
        nearest = nearest_centres(points, centres)
    return centres, belongs.mean(axis=1)


def nearest_centres(points: Array, centres: Array) -> Array:
    return np.argmax(points @ centres.T - np.square(centres).sum(axis=1) / 2, axis=1)
