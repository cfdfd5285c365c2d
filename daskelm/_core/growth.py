"""What a model keeps of its training samples in order to grow, and the simulated samples that stand in for them.

Each class is a mixture of Gaussians, its states. All share one covariance, of a few factors and each gene's own noise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Array1D, Array2D, Record
from daskelm._core.embedding.directions import extended, principal_directions
from daskelm._core.embedding.discriminant import k_means, nearest_centres
from daskelm._core.reference import Reference, floored
from daskelm._core.splits import rows_by_class

# Far fewer factors than samples, so that they do not span any sample.
MOST_FACTORS, SAMPLES_PER_FACTOR = 50, 4
# No state is the mean of so few samples that it would show one of them.
SAMPLES_PER_STATE, FEWEST_IN_STATE, MOST_STATES = 25, 10, 256


@dataclass(frozen=True)
class States(Record):
    """Of the classes that had samples enough to split."""

    classes: Array1D  # (states,)
    sizes: Array1D  # (states,) the samples that each stands for
    offsets: Array2D  # (states, genes) from the class's mean

    def joined(self, other: States) -> States:
        """The largest of both."""
        both = [np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)]
        kept = np.argsort(-both[1], kind="stable")[:MOST_STATES]
        return States(*(values[kept] for values in both))


@dataclass(frozen=True)
class Moments(Record):
    sizes: Array1D  # (classes,)
    means: Array2D  # (classes, genes)
    within: Array1D  # (genes,) standard deviation within classes
    factors: Array2D  # (genes, factors) whose outer product is the genes' covariance within states, off its diagonal
    states: States

    @property
    def reference(self) -> Reference:
        return Reference(self.means, self.within, self.sizes / self.sizes.sum())

    def among(self, places: Array, n_classes: int) -> Moments:
        """With its classes at these places among more."""
        sizes, means = np.zeros(n_classes, np.int64), np.zeros((n_classes, self.means.shape[1]), np.float32)
        sizes[places], means[places] = self.sizes, self.means
        return replace(self, sizes=sizes, means=means, states=replace(self.states, classes=places[self.states.classes]))

    def only(self, kept: Array) -> Moments:
        """Of these classes, which are in order."""
        states, is_kept = self.states, np.isin(self.states.classes, kept)
        states = States(np.searchsorted(kept, states.classes[is_kept]), states.sizes[is_kept], states.offsets[is_kept])
        return replace(self, sizes=self.sizes[kept], means=self.means[kept], states=states)


def moments_of(
    reference: Reference, sizes: Array, genes: Array, drawn: list[Array], strata: Array, rng: np.random.Generator
) -> Moments:
    """``drawn`` are pieces of some samples' values on ``genes``. A stratum is a batch * classes + a class."""
    residuals = np.concatenate(drawn, dtype=np.float32)
    for rows in filter(len, rows_by_class(strata)):
        residuals[rows] -= residuals[rows].mean(axis=0)
    spread = residuals.std(axis=0)
    weights = 1 / floored(spread, 1.0)
    residuals *= weights
    n_free = len(residuals) - len(np.unique(strata))
    # A class's odd samples often lie towards another class, so the states are sought along those directions too.
    axes = extended(_leading(residuals, n_free, rng), (reference.means - reference.mean)[:, genes] * weights)
    states = _take_states(residuals, residuals @ axes, strata % len(sizes), sizes, rng)
    n_free -= len(states.classes)
    directions = _leading(residuals, n_free, rng)
    variances = (residuals @ directions).var(axis=0)
    # Noise alone gives a direction about the mean of the remaining variances.
    noise = (residuals.var(axis=0).sum() - variances.sum()) / max(min(n_free, len(genes)) - len(variances), 1)

    def on_all_genes(rows: Array) -> Array:
        values = np.zeros((len(rows), len(reference.within)), np.float32)
        values[:, genes] = rows * (reference.within[genes] * (spread > 0) / np.maximum(spread * weights, 1e-12))
        return values

    factors = on_all_genes((directions * np.sqrt(np.maximum(variances - noise, 0))).T).T
    states = replace(states, offsets=on_all_genes(states.offsets))
    return Moments(sizes, reference.means, reference.within, np.ascontiguousarray(factors), states)


def _leading(residuals: Array, n_free: int, rng: np.random.Generator) -> Array:
    count = min(MOST_FACTORS, n_free // SAMPLES_PER_FACTOR, residuals.shape[1] // 2)
    return principal_directions(residuals, count, rng) if count else np.zeros((residuals.shape[1], 0), np.float32)


def _take_states(residuals: Array, points: Array, labels: Array, sizes: Array, rng: np.random.Generator) -> States:
    """Split each class by its ``points``, and take each state's mean off its samples' ``residuals``."""
    classes, counts, offsets = [], [], [residuals[:0]]
    for label, rows in enumerate(rows_by_class(labels)):
        if len(rows) >= 2 * SAMPLES_PER_STATE:
            centres, shares = k_means(points[rows], len(rows) // SAMPLES_PER_STATE, rng)
            nearest = nearest_centres(points[rows], centres[shares * len(rows) >= FEWEST_IN_STATE])
            for own in (rows[places] for places in rows_by_class(nearest) if len(places) >= FEWEST_IN_STATE):
                classes.append(label)
                counts.append(sizes[label] * len(own) / len(rows))
                offsets.append(residuals[own].mean(axis=0, keepdims=True))
                residuals[own] -= offsets[-1]
    return States(np.array(classes, np.int64), np.array(counts, float), np.concatenate(offsets))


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
    means, within, factors = (values.astype(np.float32) for values in (means, within, factors @ leading))
    states = old.states.joined(replace(new.states, offsets=new.states.offsets * measured))
    return Moments(sizes, means, within, factors, states)


def simulated(moments: Moments, genes: Array, sizes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Values (samples, genes) in a random order, and labels. Each class has exactly its mean."""
    labels, factors = rng.permutation(np.repeat(np.arange(len(sizes)), sizes)), moments.factors[genes]
    states, offsets, variance = moments.states, moments.states.offsets[:, genes], moments.within[genes] ** 2
    explained = np.square(factors).sum(axis=1) + states.sizes @ np.square(offsets) / moments.sizes.sum()
    values = rng.standard_normal((len(labels), len(genes)), np.float32)
    values *= np.sqrt(np.maximum(variance - explained, 0.1 * variance))
    values += rng.standard_normal((len(labels), factors.shape[1]), np.float32) @ factors.T
    for label, rows in enumerate(rows_by_class(labels)):
        # Each state gets its share of the rows. Those left over stand for samples that were not split.
        own = np.flatnonzero(states.classes == label)
        ends = np.rint(np.cumsum(states.sizes[own]) * len(rows) / moments.sizes[label]).astype(int)
        for state, of_state in zip(own, np.split(rows, ends), strict=False):
            values[of_state] += offsets[state]
        values[rows] += moments.means[label, genes] - values[rows].mean(axis=0)
    return values, labels
