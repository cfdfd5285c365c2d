"""Principal directions, from a few samples or from a Gram matrix that is summed over many."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from daskelm._core.arrays import Array

# Directions with less than this share of the leading one's variance are float32 rounding.
NEGLIGIBLE = 1e-5
# Beside each direction that stands out of the noise lie others that nearly do.
DIRECTIONS_PER_SPIKE = 3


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


def gram_directions(gram: Array, n_samples: int, least: int, most: int, rng: np.random.Generator) -> Array:
    """From ``least`` to ``most`` columns, as many as the samples' structure calls for."""
    count = int(np.clip(DIRECTIONS_PER_SPIKE * n_spikes(gram, n_samples), least, most))
    span = rng.standard_normal((len(gram), min(count + 10, len(gram))), np.float32)
    for _ in range(4):
        span = np.linalg.qr(gram @ span).Q
    variances, mixes = np.linalg.eigh(span.T @ (gram @ span))
    return span @ mixes[:, np.flatnonzero(variances > NEGLIGIBLE * variances[-1])[::-1][:count]]


def n_spikes(gram: Array, n_samples: int) -> int:
    """The eigenvalues of the genes' correlations above Marchenko and Pastur's edge, by Sylvester's law of inertia."""
    shifted = gram.copy()
    np.fill_diagonal(shifted, np.diag(gram) * (1 - (1 + (len(gram) / n_samples) ** 0.5) ** 2))
    blocks = scipy.linalg.ldl(shifted, overwrite_a=True, check_finite=False)[1]
    return int(np.count_nonzero(scipy.linalg.eigvalsh_tridiagonal(np.diag(blocks), np.diag(blocks, 1)) > 0))


def extended(basis: Array, vectors: Array) -> Array:
    """The orthonormal ``basis``, then the directions that the rows of ``vectors`` have outside it."""
    vectors = vectors.astype(np.float64)
    largest = np.square(vectors).sum(axis=1).max(initial=0)
    # The second projection removes what float32 rounding in the basis left of the first.
    for _ in range(2):
        vectors = vectors - (vectors.astype(np.float32) @ basis) @ basis.T
    variances, mixes = np.linalg.eigh(vectors @ vectors.T)
    new = variances > NEGLIGIBLE * largest
    return np.hstack([basis, (vectors.T @ (mixes[:, new] / np.sqrt(variances[new]))).astype(np.float32)])
