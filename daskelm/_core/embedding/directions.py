"""Principal directions, from a few samples or from a Gram matrix that is summed over many."""

import numpy as np
import scipy.linalg

from daskelm._core.arrays import Array, by_batch

# Directions with less than this share of the leading one's variance are float32 rounding.
NEGLIGIBLE = 1e-5
# Beside each direction that stands out of the noise lie others that nearly do.
DIRECTIONS_PER_SPIKE = 3
# As many directions as samples would span them, and so give them back.
SAMPLES_PER_COMPONENT = 12
# No sample counts as farther from its class's mean than so many times a typical one.
FARTHEST = 1.25


def tempered_residuals(values: Array, strata: Array, units: Array | float = 1.0) -> Array:
    """Return the samples less their stratum's mean. A far one is drawn in, and has less say in that mean.

    Otherwise it would show in the directions, or in how they differ from the classes' means.
    """
    residuals = np.empty_like(values)
    for _, rows in by_batch(strata):
        own = values[rows]
        lengths = np.linalg.norm((own - own.mean(axis=0)) / units, axis=1, keepdims=True) + 1e-30
        factors = np.minimum(FARTHEST * np.median(lengths) / lengths, 1)
        residuals[rows] = (own - (factors.T**2 @ own) / np.sum(factors**2)) * factors
    return residuals


def shared_directions(values: Array, labels: Array, most: int, rng: np.random.Generator) -> Array:
    """Return principal directions of residuals that a model may keep: they are few, and no sample makes up half of any.

    A model has the class means too. So the half is of what its mean leaves of a sample, which in a pair is little.
    """
    left = 1 - 1 / np.bincount(labels)[labels]
    while count := min(most, len(values) // SAMPLES_PER_COMPONENT):
        directions = principal_directions(values, count, rng)
        scores = values @ directions
        is_shown = np.square(scores / np.linalg.norm(scores, axis=0)).sum(axis=1) > left / 2 + NEGLIGIBLE
        if not is_shown.any():
            return directions
        values, left = values[~is_shown], left[~is_shown]
    return np.zeros((values.shape[1], 0), np.float32)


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
    count = int(np.clip(DIRECTIONS_PER_SPIKE * n_spikes(gram, n_samples), least, most)) if most > least else most
    span = rng.standard_normal((len(gram), min(count + 10, len(gram))), np.float32)
    for _ in range(4):
        span = np.linalg.qr(gram @ span).Q
    variances, mixes = np.linalg.eigh(span.T @ (gram @ span))
    return span @ mixes[:, np.flatnonzero(variances > NEGLIGIBLE * variances[-1])[::-1][:count]]


def n_spikes(gram: Array, n_samples: int) -> int:
    """The eigenvalues of the genes' correlations above Marchenko and Pastur's edge, by Sylvester's law of inertia."""
    shifted = gram.copy()
    np.fill_diagonal(shifted, np.diag(gram) * (1 - (1 + (len(gram) / n_samples) ** 0.5) ** 2))
    # SciPy's ldl would spend most of its time on the triangular factor, which is not needed.
    factorise = scipy.linalg.get_lapack_funcs("sytrf", (shifted,))
    factor, pivots, _ = factorise(shifted.T, lwork=64 * len(gram), overwrite_a=True)
    # Two negative pivots mark a block of two rows, which has an eigenvalue of each sign.
    return int(np.count_nonzero(np.diag(factor)[pivots > 0] > 0) + np.count_nonzero(pivots < 0) // 2)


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
