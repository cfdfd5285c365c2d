"""What a model keeps of its training samples in order to grow, and the simulated samples that stand in for them.

Each class is a mixture of Gaussians, its states. All share one covariance, of a few factors and each gene's own noise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.align.batches import pool
from daskelm._core.arrays import Array, Array1D, Array2D, Record, by_batch, random_stream
from daskelm._core.embedding.directions import extended, shared_directions, tempered_residuals
from daskelm._core.embedding.discriminant import k_means, nearest_centres
from daskelm._core.splits import rows_by_class
from daskelm._core.stats import ClassStats, Survey, floored

MOST_FACTORS = 50
# No state is the mean of so few samples that it would show one of them.
SAMPLES_PER_STATE, FEWEST_IN_STATE, MOST_STATES = 25, 10, 256
# A ridge that holds a batch's offset at zero.
RIGID = 1e18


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
class Variation(Record):
    """How samples vary about their classes' means."""

    factors: Array2D  # (genes, factors) whose outer product is the genes' covariance within states, off its diagonal
    states: States

    def renumbered(self, numbers: Array) -> Variation:
        """Return it with each class under its new number. One whose number is -1 is left out."""
        states, kept = self.states, numbers[self.states.classes] >= 0
        return replace(self, states=States(numbers[states.classes[kept]], states.sizes[kept], states.offsets[kept]))


def variation_of(stats: ClassStats, genes: Array, drawn: list[Array], strata: Array) -> Variation:
    """``drawn`` are pieces of some samples' values on ``genes``. A stratum is a batch * classes + a class."""
    sizes, rng = stats.counts, random_stream(0, "factors")
    residuals = tempered_residuals(np.concatenate(drawn, dtype=np.float32), strata)
    spread = residuals.std(axis=0)
    weights = 1 / floored(spread, 1.0)
    residuals *= weights
    n_free = len(residuals) - len(np.unique(strata))
    # A class's odd samples often lie towards another class, so the states are sought along those directions too.
    most, labels = min(MOST_FACTORS, len(genes) // 2), strata % len(sizes)
    axes = extended(shared_directions(residuals, labels, most, rng), (stats.means - stats.mean)[:, genes] * weights)
    states = _take_states(residuals, residuals @ axes, labels, sizes, rng)
    n_free -= len(states.classes)
    directions = shared_directions(residuals, labels, most, rng)
    variances = (residuals @ directions).var(axis=0)
    # Noise alone gives a direction about the mean of the remaining variances.
    noise = (residuals.var(axis=0).sum() - variances.sum()) / max(min(n_free, len(genes)) - len(variances), 1)

    def on_all_genes(rows: Array) -> Array:
        values = np.zeros((len(rows), len(stats.within)), np.float32)
        values[:, genes] = rows * (stats.within[genes] * (spread > 0) / np.maximum(spread * weights, 1e-12))
        return values

    factors = on_all_genes((directions * np.sqrt(np.maximum(variances - noise, 0))).T).T
    states = replace(states, offsets=on_all_genes(states.offsets))
    return Variation(np.ascontiguousarray(factors), states)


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


def merged(
    old_stats: ClassStats,
    old: Variation,
    survey: Survey,
    new: Variation,
    measured: Array,
    kept: Array,
    n_classes: int,
    *,
    has_offsets: bool,
) -> tuple[ClassStats, Variation]:
    """Pool the old samples with a ``survey`` of new batches, which have the ``measured`` genes (batches, genes).

    The old samples keep their level. Only the ``kept`` classes are returned.
    """
    batches = {0: old_stats} | {1 + batch: stats for batch, stats in survey.by_batch().items()}
    has = np.vstack([np.ones(measured.shape[1], bool), measured])
    stiffness = np.array([RIGID * (batch == 0 or not has_offsets) for batch in batches])
    stats = pool(batches, has, n_classes, stiffness=stiffness).stats
    # A gene that was constant stays so, unless several of the new samples differ in it.
    stats = stats.where(old_stats.spread > 0, stats.without_rare(old_stats.mean))
    share, is_measured = 1 - old_stats.counts.sum() / stats.counts.sum(), measured.min(axis=0)
    factors = np.hstack([(1 - share) ** 0.5 * old.factors, share**0.5 * new.factors * is_measured[:, None]])
    weighted = factors / floored(stats.within, 1.0)[:, None]
    leading = np.linalg.eigh(weighted.T @ weighted)[1][:, -MOST_FACTORS:]
    states = old.states.joined(replace(new.states, offsets=new.states.offsets * is_measured))
    numbers = np.where(np.isin(stats.classes, kept), np.searchsorted(kept, stats.classes), -1)
    variation = Variation((factors @ leading).astype(np.float32), states).renumbered(numbers)
    return ClassStats.of(stats.counts[kept], stats.means[kept].astype(np.float32), stats.within), variation


def put_real(values: Array, labels: Array, real: Array, of_real: Array, batches: Array, measured: Array) -> Array:
    """In place, give some simulated samples the deviations that ``real`` ones have from their class in their batch.

    ``of_real`` are their classes, and ``measured`` is (batches, genes). Return each one's place, or -1 for none.
    """
    places = np.full(len(real), -1)
    for label, rows in by_batch(of_real):
        own = np.flatnonzero(labels == label)
        mean, rows = values[own].mean(axis=0), rows[: len(own)]
        places[rows] = own[: len(rows)]
        deviations = tempered_residuals(real[rows], batches[rows])
        values[places[rows]] = np.where(measured[batches[rows]], mean + deviations, values[places[rows]])
        values[own] += mean - values[own].mean(axis=0)
    return places


def simulated(
    stats: ClassStats, variation: Variation, genes: Array, sizes: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return values (samples, genes) in a random order, and labels. Each class has exactly its mean."""
    labels, factors = rng.permutation(np.repeat(np.arange(len(sizes)), sizes)), variation.factors[genes]
    states, offsets, variance = variation.states, variation.states.offsets[:, genes], stats.within[genes] ** 2
    explained = np.square(factors).sum(axis=1) + states.sizes @ np.square(offsets) / stats.counts.sum()
    means = stats.on(genes).means
    values = rng.standard_normal((len(labels), len(genes)), np.float32)
    values *= np.sqrt(np.maximum(variance - explained, 0.1 * variance))
    values += rng.standard_normal((len(labels), factors.shape[1]), np.float32) @ factors.T
    for label, rows in enumerate(rows_by_class(labels)):
        # Each state gets its share of the rows. Those left over stand for samples that were not split.
        own = np.flatnonzero(states.classes == label)
        ends = np.rint(np.cumsum(states.sizes[own]) * len(rows) / stats.counts[label]).astype(int)
        for state, of_state in zip(own, np.split(rows, ends), strict=False):
            values[of_state] += offsets[state]
        values[rows] += means[label] - values[rows].mean(axis=0)
    return values, labels
