"""The affine map from scaled genes to the members' input."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, Record, dense_columns, random_stream, row_sums
from daskelm._core.detection import HANDFUL
from daskelm._core.moments import Ranges
from daskelm._core.relevance import GeneScores

# Directions with less than this share of the leading one's variance are float32 rounding.
NEGLIGIBLE = 1e-5


@dataclass(frozen=True)
class Projection:
    """How to weight the genes, and on how many directions to project them."""

    powers: tuple[float, ...]  # of the genes' relevance, one for each embedding; the safest alone come first
    n_genes: int  # that an embedding keeps
    floor: float  # added to each gene's spread, as a multiple of the median spread
    n_components: int
    n_basis_samples: int  # from which the principal directions are taken
    of_cells: bool = False  # whether the samples are shallow, and their classes far apart beside a batch's offset

    def suited_to(self, n_genes: int, n_members: int) -> Projection:
        # A handful of features have units of their own, so the median spread says nothing about any of them.
        floor = self.floor if n_genes >= HANDFUL else 1e-3
        return replace(self, powers=self.powers[:n_members], n_genes=min(self.n_genes, n_genes), floor=floor)


@dataclass(frozen=True)
class Embedding(Record):
    """((x[genes] - centre) * gain) @ basis. The papers' recipes have no basis."""

    genes: Array  # (kept,) sorted
    centre: Array  # (kept,)
    gain: Array  # (kept,)
    centroids: Array  # (classes, dimensions) each class's mean coordinates
    basis: Array | None  # (kept, dimensions), orthonormal columns
    covariance: Array  # (dimensions, dimensions) of the coordinates; like noise, empty where there is no basis
    noise: Array  # (kept,) a weighted gene's standard deviation around what the coordinates say of it
    silent: Array = field(default_factory=lambda: np.empty(0, int))  # genes, of all, that no class of cells expresses
    profiles: Array | None = None  # (classes, kept) weighted class means, once the basis no longer gives them

    @property
    def n_dimensions(self) -> int:
        return len(self.genes) if self.basis is None else self.basis.shape[1]

    def __call__(self, scaled: Block) -> Array:
        """Coordinates (samples, dimensions) in the block's own precision. It densifies, so pass few rows."""
        return self.weighted(scaled) if self.basis is None else self.weighted(scaled) @ self.basis

    def weighted(self, scaled: Block) -> Array:
        if isinstance(scaled, np.ndarray) and len(self.genes) == scaled.shape[1]:
            values = scaled - self.centre.astype(scaled.dtype, copy=False)
        else:
            values = dense_columns(scaled, self.genes)
            values -= self.centre.astype(scaled.dtype, copy=False)
        values *= self.gain.astype(scaled.dtype, copy=False)
        return values

    def place(self, scaled: Block) -> tuple[Array, Array]:
        """The coordinates, and the cosines (samples, classes) to the class means over the genes; 0 without a basis."""
        values = self.weighted(scaled)
        if self.basis is None:
            return values, np.zeros((len(values), len(self.centroids)))
        coordinates, lengths = values @ self.basis, np.sqrt(np.einsum("ij,ij->i", values, values))
        ours, means = (coordinates, self.centroids) if self.profiles is None else (values, self.profiles)
        return coordinates, ours @ means.T / np.maximum(lengths[:, None] * np.linalg.norm(means, axis=1), 1e-30)

    def class_profiles(self) -> Array:
        assert self.basis is not None
        return self.centroids @ self.basis.T if self.profiles is None else self.profiles

    def loudness(self, scaled: Block) -> Array:
        """The share of each sample's values that is in the silent genes."""
        if not len(self.silent):
            return np.zeros(scaled.shape[0])
        is_silent = np.zeros(scaled.shape[1], scaled.dtype)
        is_silent[self.silent] = 1
        return scaled @ is_silent / np.maximum(row_sums(scaled), 1e-12)

    def after(self, gain: Array, shift: Array) -> Embedding:
        """The map that first takes x to x * gain + shift, over all the genes."""
        gain, shift = gain[self.genes], shift[self.genes]
        return replace(self, centre=(self.centre - shift) / gain, gain=self.gain * gain)

    def restricted(self, present: Array) -> Embedding:
        """The map for samples in which only the ``present`` genes (a mask over all genes) were measured.

        Under the factor model y = basis @ z + noise, the absent genes' part of y @ basis is replaced by its posterior
        mean given the others. That is linear in them, so it is only another basis.
        """
        seen = present[self.genes]
        if self.basis is None or seen.all():
            return self
        ours, absent = self.basis[seen].astype(np.float64), self.basis[~seen].astype(np.float64)
        # The floor keeps a gene of next to no weight from turning the basis's rounding into evidence.
        weighted = ours / (self.noise[seen, None].astype(np.float64) ** 2 + (1e-3 * self.noise.max() or 1.0) ** 2)
        posterior = np.linalg.solve(np.eye(self.n_dimensions) + self.covariance @ (ours.T @ weighted), self.covariance)
        basis = ours + weighted @ (posterior @ (absent.T @ absent))
        kept = {name: getattr(self, name)[seen] for name in ("genes", "centre", "gain", "noise")}
        return replace(self, basis=basis, profiles=self.class_profiles()[:, seen], **kept)


def range_embedding(ranges: Ranges, sizes: Array) -> Embedding:
    """Map each feature's range to [-1, 1], and a constant feature to 0. ``sizes`` are the classes'."""
    low, high, sums = ranges.low.astype(np.float64), ranges.high.astype(np.float64), ranges.sums
    class_means = np.tile(sums.totals.sum(axis=0) / sizes.sum(), (len(sizes), 1))
    class_means[sums.groups] = sums.totals / sizes[sums.groups, None]
    centre, gain = (low + high) / 2, np.divide(2, high - low, out=np.zeros_like(low), where=high > low)
    centroids = ((class_means - centre) * gain).astype(np.float32)
    return Embedding(np.arange(len(low)), centre, gain, centroids, None, np.empty((0, 0)), np.empty(0))


def fit_embedding(
    scores: GeneScores, values: Array, power: float, n_components: int, rng: np.random.Generator
) -> Embedding:
    """Span the class centroids and leading principal directions of the weighted genes.

    ``values`` (samples, kept genes) are scaled float32 values of some training samples; they are overwritten.
    Their coordinates get a mean squared norm of 1.
    """
    gain = scores.gain(power)
    gain = (gain / (gain * scores.spread).max()).astype(np.float32)
    centre = scores.mean.astype(np.float32)
    values -= centre
    values *= gain
    basis = principal_directions(values, n_components, rng)
    basis = np.hstack([basis, _further_directions(scores.centroids * gain, basis)])
    if not basis.shape[1]:
        basis = np.eye(len(gain), 1, dtype=np.float32)
    coordinates = (values @ basis).astype(np.float64)
    covariance = coordinates.T @ coordinates / len(values)
    norm = float(np.sqrt(np.trace(covariance))) or 1.0
    gain = gain / norm
    centroids = (scores.centroids * gain).astype(np.float32) @ basis
    # A cohort's basis fits its own samples exactly, so their residuals would say that new samples have no noise.
    noise = (scores.within * gain).astype(np.float32)
    return Embedding(scores.genes, centre, gain, centroids, basis, covariance / norm**2, noise)


def principal_directions(values: Array, most: int, rng: np.random.Generator) -> Array:
    n_samples, n_genes = values.shape
    if min(n_samples, n_genes) > 4 * most:
        values = _dominant_rows(values, most + 10, rng)
    by_sample = len(values) < n_genes
    variances, vectors = np.linalg.eigh((values @ values.T if by_sample else values.T @ values).astype(np.float64))
    leading = np.flatnonzero(variances > NEGLIGIBLE * max(variances[-1], 0))[::-1][:most]
    if by_sample:
        return values.T @ (vectors[:, leading] / np.sqrt(variances[leading])).astype(np.float32)
    return vectors[:, leading].astype(np.float32)


def _dominant_rows(values: Array, rank: int, rng: np.random.Generator) -> Array:
    """A few rows with nearly the same leading directions, by subspace iteration (Halko et al. 2011)."""
    rows = rng.standard_normal((rank, values.shape[1]), np.float32)
    for _ in range(4):
        rows = np.linalg.qr(values @ rows.T).Q.T @ values
    return rows


def _further_directions(vectors: Array, basis: Array) -> Array:
    """Orthonormal directions that the rows of ``vectors`` have outside ``basis``."""
    largest = np.square(vectors).sum(axis=1).max()
    # The second projection removes what float32 rounding in the basis left of the first.
    for _ in range(2):
        vectors = vectors - (vectors.astype(np.float32) @ basis) @ basis.T
    variances, mixes = np.linalg.eigh(vectors @ vectors.T)
    new = variances > NEGLIGIBLE * largest
    return (vectors.T @ (mixes[:, new] / np.sqrt(variances[new]))).astype(np.float32)


def common_frame(embedding: Embedding, n_genes: int, width: int, seed: int) -> Array:
    """Orthonormal rows (dimensions, width) that express a basis in a frame fixed by the seed alone.

    A member draws its weights in that frame. It is then nearly the same random function of the genes under every
    fold's basis, though no fold's basis knows anything of another's labels.
    """
    assert embedding.basis is not None
    rng = random_stream(seed, "frame")
    buckets = (rng.permutation(n_genes) % width)[embedding.genes]
    signs = rng.choice(np.array([-1, 1], np.float32), n_genes)[embedding.genes]
    sketch = sp.csr_array((signs, (buckets, np.arange(len(buckets)))), shape=(width, len(buckets))) @ embedding.basis
    left, _, right = np.linalg.svd(sketch.T.astype(np.float64), full_matrices=False)
    return (left @ right).astype(np.float32)
