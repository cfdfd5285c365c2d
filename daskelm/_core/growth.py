"""What a model keeps of its training samples in order to grow, and the simulated samples that stand in for them.

Each class is a Gaussian about its mean. All share one covariance, of a few factors and each gene's own noise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Record
from daskelm._core.directions import principal_directions
from daskelm._core.reference import Reference, floored
from daskelm._core.splits import rows_by_class

# Far fewer factors than samples, so that they do not span any sample.
MOST_FACTORS, SAMPLES_PER_FACTOR = 50, 4


@dataclass(frozen=True)
class Moments(Record):
    sizes: Array  # (classes,)
    means: Array  # (classes, genes)
    within: Array  # (genes,) standard deviation within classes
    factors: Array  # (genes, factors) whose outer product is the genes' covariance within classes, off its diagonal

    @property
    def reference(self) -> Reference:
        return Reference(self.means, self.within, self.sizes / self.sizes.sum())

    def among(self, places: Array, n_classes: int) -> Moments:
        """With its classes at these places among more."""
        sizes, means = np.zeros(n_classes, np.int64), np.zeros((n_classes, self.means.shape[1]), np.float32)
        sizes[places], means[places] = self.sizes, self.means
        return replace(self, sizes=sizes, means=means)


def moments_of(
    reference: Reference, sizes: Array, genes: Array, drawn: list[Array], strata: Array, rng: np.random.Generator
) -> Moments:
    """``drawn`` are pieces of some samples' values on ``genes``. Each stratum is one class in one batch."""
    residuals = np.concatenate(drawn, dtype=np.float32)
    for rows in filter(len, rows_by_class(strata)):
        residuals[rows] -= residuals[rows].mean(axis=0)
    spread = residuals.std(axis=0)
    weights = 1 / floored(spread, 1.0)
    residuals *= weights
    n_free = len(residuals) - len(np.unique(strata))
    count = min(MOST_FACTORS, n_free // SAMPLES_PER_FACTOR, len(genes) // 2)
    directions = principal_directions(residuals, count, rng) if count else np.zeros((len(genes), 0), np.float32)
    variances = (residuals @ directions).var(axis=0)
    # Noise alone gives a direction about the mean of the remaining variances.
    noise = (residuals.var(axis=0).sum() - variances.sum()) / max(min(n_free, len(genes)) - len(variances), 1)
    shares = directions * np.sqrt(np.maximum(variances - noise, 0)) / np.maximum(spread * weights, 1e-12)[:, None]
    factors = np.zeros((len(reference.within), len(variances)), np.float32)
    factors[genes] = shares * (reference.within[genes] * (spread > 0))[:, None]
    return Moments(sizes, reference.means, reference.within, factors)


def merged(old: Moments, new: Moments, measured: Array, *, is_new_study: bool) -> Moments:
    """Both have the same classes. ``measured`` marks the genes that the new samples have.

    A new study's offset is its mean difference in the classes that it shares, and is taken off.
    """
    sizes, is_old = old.sizes + new.sizes, old.sizes > 0
    pairs = old.sizes * new.sizes / sizes
    offset = pairs @ (new.means - old.means) / pairs.sum() if is_new_study else 0
    usual = np.where(is_old[:, None], old.means, old.means[is_old].mean(axis=0))
    shifts = np.where(measured, new.means - offset, usual) - old.means
    share = new.sizes.sum() / sizes.sum()
    variance = (1 - share) * old.within**2 + share * np.where(measured, new.within, old.within) ** 2
    within = np.sqrt(variance + pairs @ shifts**2 / sizes.sum())
    factors = np.hstack([(1 - share) ** 0.5 * old.factors, share**0.5 * new.factors * measured[:, None]])
    weighted = factors / floored(within, 1.0)[:, None]
    leading = np.linalg.eigh(weighted.T @ weighted)[1][:, -MOST_FACTORS:]
    means = old.means + (new.sizes / sizes)[:, None] * shifts
    return Moments(sizes, *(values.astype(np.float32) for values in (means, within, factors @ leading)))


def simulated(moments: Moments, genes: Array, sizes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Values (samples, genes) in a random order, and labels. Each class has exactly its mean."""
    labels, factors = rng.permutation(np.repeat(np.arange(len(sizes)), sizes)), moments.factors[genes]
    variance = moments.within[genes] ** 2
    values = rng.standard_normal((len(labels), len(genes)), np.float32)
    values *= np.sqrt(np.maximum(variance - np.square(factors).sum(axis=1), 0.1 * variance))
    values += rng.standard_normal((len(labels), factors.shape[1]), np.float32) @ factors.T
    for means, rows in zip(moments.means[:, genes], rows_by_class(labels), strict=True):
        values[rows] += means - values[rows].mean(axis=0)
    return values, labels
