"""Align a batch of cells to a reference, from a draw of them, and then apply that to each cell on its own.

Cell types lie far apart beside a batch's offset, so the mix of types is inferred. Neighbours within the batch average
out a cell's noise, both for its label and for the test of whether it is like its class.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from daskelm._core.align.aligner import Aligner, Alignment, Classifier
from daskelm._core.arrays import Array, Block, dense_columns, random_stream, spans
from daskelm._core.calls.novelty import cosines
from daskelm._core.embedding.directions import principal_directions
from daskelm._core.embedding.projection import Embedding
from daskelm._core.scale.detection import CENTRED, UNKNOWN
from daskelm._core.scale.normalisation import Scale, rank_shares
from daskelm._core.stats import ClassStats
from daskelm._core.transform import Project, Samples, Step, Transform

NEIGHBOURS = 15
DIRECTIONS = 30
# A class of this many cells has half a say in what the batch's offset is.
HALF_TRUSTED = 20
# A class is judged by the genes, so many, that a cell has most in excess of it.
MARKERS = 10


@dataclass(frozen=True)
class OnLevels(Step):
    """Give cells on any rising scale that keeps zeros the training cells' normalised counts of the same rank."""

    levels: Array

    def __call__(self, samples: Samples) -> Samples:
        block = sp.csr_array(samples.values, copy=True)
        block.eliminate_zeros()
        for values in np.split(block.data, block.indptr[1:-1]):
            values[:] = np.interp(rank_shares(values[None])[0], np.linspace(0, 1, len(self.levels)), self.levels)
        return replace(samples, values=block)


@dataclass(frozen=True)
class Uncentre(Step):
    """Give cells whose genes were standardised the reference's means and spreads. They show no silent genes."""

    is_dense = True

    mean: Array
    spread: Array  # 0 for a gene that is not used

    def __call__(self, samples: Samples) -> Samples:
        genes, values = np.flatnonzero(self.spread), np.zeros(samples.values.shape)
        scores = np.nan_to_num(dense_columns(samples.values, genes))
        scores /= np.maximum(np.sqrt(np.mean(scores**2, axis=1, keepdims=True)), 1e-30)
        values[:, genes] = self.mean[genes] + scores * self.spread[genes]
        return replace(samples, values=values, coverage=0 * samples.coverage)

    def restricted(self, present: Array) -> Self:
        return replace(self, spread=self.spread * present)


@dataclass(frozen=True)
class CellAlignment(Alignment):
    offset: Array  # (dimensions,)
    own_space: Embedding  # the draw's principal directions, in which neighbours are found
    n_neighbours: int
    places: Array  # (drawn, DIRECTIONS) of unit length
    reach: Array  # (drawn,) the cosine to a cell's farthest neighbour
    coordinates: Array  # (drawn, dimensions)
    remoteness: Array  # (drawn,) what takes the place of the angle over the class's typical one

    def __call__(self, samples: Samples) -> Samples:
        near, closeness = _nearest(_unit(samples.place(self.own_space).coordinates), self.places, self.n_neighbours)
        pooled = _pooled(np.hstack(samples.coordinates), self.coordinates, near, closeness >= self.reach[near])
        parts = _by_embedding(pooled - self.offset, samples)
        placed = [replace(own, coordinates=part) for own, part in zip(samples.placed, parts, strict=True)]
        return replace(samples, placed=placed, remoteness=self.remoteness[near].mean(axis=1))


class CellAligner(Aligner):
    name, fewest_samples, dtype = "cells", 20, np.float32

    def steps(self, scale: Scale, stats: ClassStats | None, given: str, *, is_stated: bool) -> list[Step]:
        if given == CENTRED and stats:
            return [Uncentre(stats.mean, stats.spread)]
        return [
            *[OnLevels(scale.levels)] * (given == UNKNOWN),
            *super().steps(scale, stats, given, is_stated=is_stated),
        ]

    def unmatched_scale(self, trained: Scale, *, is_signed: bool) -> str | None:
        return CENTRED if is_signed else UNKNOWN if len(trained.levels) else None

    def fit(
        self,
        draw: Block,
        alone: Samples,
        transform: Transform,
        classify: Classifier,
        prevalence: Array | None,
        typical: Array,
    ) -> Alignment | None:
        def probabilities(coordinates: Array) -> Array:
            return classify(_by_embedding(coordinates.astype(np.float32), alone))[1]

        scaled, embeddings = transform.before(Project, draw).values, transform.ready().step(Project).embeddings
        coordinates = np.hstack(alone.coordinates, dtype=np.float32)
        return _align(scaled, coordinates, embeddings, typical, probabilities, random_stream(0, "neighbours"))


def _by_embedding(coordinates: Array, like: Samples) -> list[Array]:
    return np.hsplit(coordinates, np.cumsum([own.shape[1] for own in like.coordinates[:-1]], dtype=int))


def _align(
    scaled: Block,
    coordinates: Array,
    embeddings: list[Embedding],
    typical: Array,
    probabilities: Callable[[Array], Array],
    rng: np.random.Generator,
) -> CellAlignment:
    embedding, centroids = embeddings[0], np.hstack([embedding.centroids for embedding in embeddings])
    weighted, profiles = embedding.weighted(scaled.astype(np.float32)), embedding.class_profiles().astype(np.float32)
    mean, offset = weighted.mean(axis=0), np.zeros(coordinates.shape[1], np.float32)
    for _ in range(3):
        offset = coordinates.mean(axis=0) - probabilities(coordinates - offset).mean(axis=0) @ centroids

    axes = principal_directions(weighted - mean, DIRECTIONS, rng)
    gain = np.where(embedding.gain > 0, embedding.gain, np.inf)
    centre, nothing = embedding.centre + mean / gain, np.zeros((0, axes.shape[1]), np.float32)
    own_space = Embedding(embedding.genes, centre, embedding.gain, nothing, axes)
    places = _unit((weighted - mean) @ axes)
    # An average class must fill several neighbourhoods.
    n_neighbours = int(np.clip(len(places) // (4 * len(profiles)), 1, NEIGHBOURS))
    near, closeness = _nearest(places, places, n_neighbours)
    reach = closeness.min(axis=1) - 1e-5
    labels = probabilities(_pooled(coordinates, coordinates, near, closeness >= reach[near]) - offset).argmax(axis=1)

    pooled = _sums(weighted, near, np.full(near.shape, 1 / n_neighbours))
    pooled -= _offsets_of_others(weighted, labels, profiles)[labels]
    ratios = (1 - cosines(pooled, profiles[labels])) / typical[labels]
    # A logged count's variance rises about as its mean does.
    spreads = (gain * np.sqrt(np.maximum(profiles / gain + embedding.centre, 0) + 0.5)).astype(np.float32)
    pooled -= profiles[labels]
    pooled /= spreads[labels]
    n_markers = min(MARKERS, pooled.shape[1])
    excess = np.partition(pooled, -n_markers, axis=1)[:, -n_markers:].mean(axis=1).clip(1e-12)
    remoteness = ratios * (excess / np.median(excess)) ** 1.5
    return CellAlignment(offset, own_space, n_neighbours, places, reach, coordinates, remoteness)


def _offsets_of_others(weighted: Array, labels: Array, profiles: Array) -> Array:
    """(classes, genes): the batch's offset as the other classes show it, so that no class can excuse itself."""
    belongs = np.eye(len(profiles), dtype=weighted.dtype)[labels]
    sizes = belongs.sum(axis=0)[:, None]
    says, shifts = sizes / (sizes + HALF_TRUSTED), (belongs.T @ weighted - sizes * profiles) / (sizes + HALF_TRUSTED)
    # The half is the say of "no offset".
    return (shifts.sum(axis=0) - shifts) / (says.sum() - says + 0.5)


def _pooled(own: Array, drawn: Array, near: Array, is_mutual: Array) -> Array:
    """At most halfway to the neighbours. Only mutual ones count, so a rare cell is not drawn into a common type."""
    weight = near.shape[1]
    return (weight * own + _sums(drawn, near, is_mutual)) / (weight + is_mutual.sum(axis=1, keepdims=True))


def _sums(values: Array, near: Array, weights: Array) -> Array:
    entries = (weights.ravel().astype(values.dtype), near.ravel(), np.arange(0, near.size + 1, near.shape[1]))
    return sp.csr_array(entries, (len(near), len(values))) @ values


def _nearest(places: Array, drawn: Array, count: int) -> tuple[Array, Array]:
    near, closeness = np.empty((len(places), count), np.int64), np.empty((len(places), count), np.float32)
    for rows in (slice(*rows) for rows in spans(len(places), 256)):
        to_all = places[rows] @ drawn.T
        near[rows] = np.argpartition(to_all, -count, axis=1)[:, -count:]
        closeness[rows] = np.take_along_axis(to_all, near[rows], axis=1)
    return near, closeness


def _unit(rows: Array) -> Array:
    return (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)).astype(np.float32)
