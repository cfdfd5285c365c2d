"""The affine map from scaled genes to the members' input."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import (
    UNSAVED,
    Array,
    Array1D,
    Array2D,
    Block,
    Record,
    dense_columns,
    random_stream,
    row_sums,
    stored,
    with_values,
)
from daskelm._core.embedding.directions import extended, shared_directions, tempered_residuals
from daskelm._core.embedding.discriminant import Prototypes

if TYPE_CHECKING:
    from daskelm._core.embedding.relevance import GeneScores


@dataclass(frozen=True)
class Placed(Record):
    """Some samples under one embedding."""

    coordinates: Array  # (samples, dimensions)
    cosines: Array  # (samples, classes) to the class means, over the weighted genes
    silent_share: Array  # the share of each sample's values that is in the silent genes


@dataclass(frozen=True)
class Embedding(Record):
    """((x[genes] - centre) * gain) @ basis. Without a basis, the members read the genes themselves."""

    genes: Array1D  # (kept,)
    centre: Array1D  # (kept,)
    gain: Array1D  # (kept,)
    centroids: Array2D  # (classes, dimensions) each class's mean coordinates
    basis: Array2D | None = None  # (kept, dimensions), orthonormal columns
    # The coordinates' covariance, with a basis; and each weighted gene's spread within classes, if it is known.
    covariance: Array2D = field(default_factory=lambda: np.empty((0, 0)))
    noise: Array1D = field(default_factory=lambda: np.empty(0))
    silent: Array1D = field(default_factory=lambda: np.empty(0, int))  # genes, of all, that no class of cells expresses
    silent_in_counts: bool = True  # whether their share is of a cell's counts, which depth does not bias, or its logs
    n_leading: int | None = None  # the dimensions that the members' random nodes read, where that is not all
    prototypes: Prototypes | None = None
    # (classes, kept) weighted class means, once the basis no longer gives them
    profiles: Array | None = field(default=None, metadata=UNSAVED)

    @property
    def n_dimensions(self) -> int:
        return len(self.genes) if self.basis is None else self.basis.shape[1]

    def __call__(self, scaled: Block) -> Array:
        """Coordinates (samples, dimensions) in the block's own precision. It densifies, so pass few rows."""
        return self.weighted(scaled) if self.basis is None else self.weighted(scaled) @ self.basis

    def weighted(self, scaled: Block) -> Array:
        if isinstance(scaled, np.ndarray) and np.array_equal(self.genes, np.arange(scaled.shape[1])):
            values = scaled - self.centre.astype(scaled.dtype, copy=False)
        else:
            values = dense_columns(scaled, self.genes)
            values -= self.centre.astype(scaled.dtype, copy=False)
        values *= self.gain.astype(scaled.dtype, copy=False)
        return values

    def place(self, scaled: Block) -> Placed:
        values = self.weighted(scaled)
        coordinates = values if self.basis is None else (values @ self.basis).astype(values.dtype, copy=False)
        dots = coordinates @ self.centroids.T if self.profiles is None else values @ self.profiles.T
        cosines = self.cosines(dots, np.sqrt(np.einsum("ij,ij->i", values, values)))
        return Placed(coordinates, cosines, self._silent_share(scaled))

    def cosines(self, dots: Array, lengths: Array) -> Array:
        of_classes = np.linalg.norm(self.centroids if self.profiles is None else self.profiles, axis=1)
        return dots / np.maximum(lengths.astype(dots.dtype)[:, None] * of_classes, 1e-30)

    def inputs(self, coordinates: Array) -> Array:
        """The members': the coordinates that their nodes read, then any direct links."""
        if self.prototypes is None:
            return coordinates
        coordinates = coordinates.astype(np.float32, copy=False)
        return np.hstack([coordinates[:, : self.n_leading], self.prototypes(coordinates)])

    def class_profiles(self) -> Array:
        if self.profiles is not None:
            return self.profiles
        return self.centroids if self.basis is None else self.centroids @ self.basis.T

    def _silent_share(self, scaled: Block) -> Array:
        if not len(self.silent):
            return np.zeros(scaled.shape[0])
        is_silent = np.zeros(scaled.shape[1], scaled.dtype)
        is_silent[self.silent] = 1
        # NumPy vectorises exp, and not expm1.
        scaled = with_values(scaled, np.exp(stored(scaled)) - 1) if self.silent_in_counts else scaled
        return scaled @ is_silent / np.maximum(row_sums(scaled), 1e-12)

    def after(self, gain: Array, shift: Array) -> Embedding:
        """The map that first takes x to x * gain + shift, over all the genes."""
        gain, shift = gain[self.genes], shift[self.genes]
        return replace(self, centre=(self.centre - shift) / gain, gain=self.gain * gain)

    def restricted(self, present: Array, usual: Array | None = None) -> Embedding:
        """The map for samples in which only the ``present`` genes (a mask over all genes) were measured.

        Under the factor model y = loadings @ z + noise, the absent genes are replaced by their posterior mean given
        the others. That is linear in them, so it is only another basis. The factors are the coordinates, or without a
        basis the classes. Where not even the noise is known, the absent genes are read as their ``usual`` values.
        """
        seen = present[self.genes]
        if seen.all():
            return self
        if not len(self.noise):
            return replace(self, centre=self.centre - (self.centre if usual is None else usual[self.genes]) * ~seen)
        loadings, covariance = self.centroids.T, np.eye(len(self.centroids)) / len(self.centroids)
        if self.basis is not None:
            loadings, covariance = self.basis, self.covariance
        # The floor keeps a gene of next to no weight from turning the basis's rounding into evidence.
        spreads = np.hypot(self.noise[seen, None].astype(np.float64), 1e-3 * self.noise.max() or 1.0)
        whitened = loadings[seen] / spreads
        precision = np.eye(len(covariance)) + covariance @ (whitened.T @ whitened)
        factors = np.linalg.solve(precision.T, (whitened / spreads).T).T @ covariance
        if self.basis is None:
            # Each gene that is present stays as it is, so the basis is sparse.
            columns = sp.hstack([sp.eye_array(len(factors)), sp.csr_array(factors @ loadings[~seen].T)], format="csr")
            basis = columns[:, np.argsort(np.argsort(~seen, kind="stable"))]
        else:
            basis = self.basis[seen]
            basis += (factors @ (loadings[~seen].T.astype(np.float64) @ loadings[~seen])).astype(basis.dtype)
        kept = {name: getattr(self, name)[seen] for name in ("genes", "centre", "gain", "noise")}
        return replace(self, basis=basis, profiles=self.class_profiles()[:, seen], **kept)


def gene_weights(scores: GeneScores, power: float) -> tuple[Array, Array]:
    """The centre and the gain, up to a factor."""
    gain = scores.gain(power)
    return scores.mean.astype(np.float32), (gain / (gain * scores.spread).max()).astype(np.float32)


def fit_embedding(
    scores: GeneScores,
    values: Array,
    labels: Array,
    power: float,
    n_components: int,
    rng: np.random.Generator,
    directions: Array | None = None,
) -> Embedding:
    """Span each class's signature or else its centroid, and the weighted genes' leading directions within classes.

    ``values`` (samples, kept genes) are scaled float32 values of some training samples; they are overwritten. The
    coordinates that the nodes read get a mean squared norm of 1. ``directions`` are those of more samples, if known.
    """
    centre, gain = gene_weights(scores, power)
    values -= centre
    values *= gain
    # In the genes' own units a signature is then its shift over the squared spread, as in a discriminant.
    classes = (
        scores.centroids * gain
        if scores.signatures is None
        else scores.signatures / scores.spread**2 / np.maximum(gain, 1e-3 * gain.max())
    )
    basis = extended(np.zeros((len(gain), 0), np.float32), classes)
    if directions is None:
        units = np.maximum(gain * scores.spread, 1e-15).astype(np.float32)
        directions = shared_directions(tempered_residuals(values, labels, units), labels, n_components, rng)
    basis = extended(basis, directions[:, :n_components].T)
    if not basis.shape[1]:
        basis = np.eye(len(gain), 1, dtype=np.float32)
    n_leading = basis.shape[1]
    if directions.shape[1] > n_components:
        basis = extended(basis, directions[:, n_components:].T)
    coordinates = (values @ basis).astype(np.float64)
    covariance = coordinates.T @ coordinates / len(values)
    norm = float(np.sqrt(np.trace(covariance[:n_leading, :n_leading]))) or 1.0
    gain = gain / norm
    centroids = (scores.centroids * gain).astype(np.float32) @ basis
    noise = (scores.within * gain).astype(np.float32)
    return Embedding(scores.genes, centre, gain, centroids, basis, covariance / norm**2, noise, n_leading=n_leading)


def common_frame(embedding: Embedding, n_genes: int, width: int, seed: int) -> Array:
    """Orthonormal rows (dimensions, width) that express a basis in a frame fixed by the seed alone.

    A member draws its weights in that frame. It is then nearly the same random function of the genes under every
    fold's basis, though no fold's basis knows anything of another's labels.
    """
    assert embedding.basis is not None
    rng = random_stream(seed, "frame")
    buckets = (rng.permutation(n_genes) % width)[embedding.genes]
    signs = rng.choice(np.array([-1, 1], np.float32), n_genes)[embedding.genes]
    sketch = (
        sp.csr_array((signs, (buckets, np.arange(len(buckets)))), shape=(width, len(buckets)))
        @ embedding.basis[:, : embedding.n_leading]
    )
    left, _, right = np.linalg.svd(sketch.T.astype(np.float64), full_matrices=False)
    return (left @ right).astype(np.float32)
