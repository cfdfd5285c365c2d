"""Align a batch of cells to a reference, from a draw of them, and then apply that to each cell on its own.

Cell types lie far apart beside a batch's offset, so the mix of types is inferred. Neighbours within the batch average
out a cell's noise, both for its label and for its match.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from daskelm._core.align.aligner import Aligner, Alignment, Classifier, Draw, Reference, Site
from daskelm._core.arrays import Array, column_sums, dense_columns, random_stream, spans
from daskelm._core.calls.limits import Limits
from daskelm._core.calls.markers import Markers
from daskelm._core.embedding.directions import principal_directions
from daskelm._core.embedding.projection import Embedding
from daskelm._core.scale.detection import CENTRED, UNKNOWN
from daskelm._core.scale.normalisation import rank_shares
from daskelm._core.transform import Project, Samples, Step, Transform

NEIGHBOURS = 15
DIRECTIONS = 30
# This sets only the speed of the search for neighbours, which is exact.
CELLS_PER_GROUP = 16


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
    supersedes = (Markers,)

    own_space: Embedding  # the draw's principal directions, in which neighbours are found
    n_neighbours: int
    places: Array  # (drawn, DIRECTIONS) of unit length
    reach: Array  # (drawn,) the cosine to a cell's farthest neighbour
    coordinates: Array  # (drawn, dimensions) of all the embeddings side by side
    match: Array  # (drawn, classes)
    least_match: float
    tolerance: float  # how much wider than held-out cells' the batch's angles to their classes are
    offset: Array  # (dimensions,)
    shift: Array  # (genes,) the same offset, to be added

    def __call__(self, samples: Samples) -> Samples:
        near, closeness = _nearest(_unit(samples.place(self.own_space).coordinates), self.places, self.n_neighbours)
        pooled = _pooled(np.hstack(samples.coordinates), self.coordinates, near, closeness >= self.reach[near])
        parts = _by_embedding(pooled - self.offset, samples)
        return replace(
            samples,
            placed=[replace(own, coordinates=part) for own, part in zip(samples.placed, parts, strict=True)],
            match=np.column_stack([_median(of_class[near]) for of_class in np.ascontiguousarray(self.match.T)]),
            least_match=np.full(len(near), self.least_match),
            tolerance=self.tolerance * samples.tolerance,
        )

    def as_site(self) -> Site:
        """The neighbours are samples, so a model cannot keep them."""
        return Site(np.ones_like(self.shift), self.shift)


class CellAligner(Aligner):
    name, fewest_samples, dtype = "cells", 20, np.float32

    def steps(self, reference: Reference, given: str, *, is_stated: bool) -> list[Step]:
        stats = reference.stats
        assert stats is not None
        if given == CENTRED:
            return [Uncentre(stats.mean, stats.spread), Markers(stats)]
        on_levels = [OnLevels(reference.scale.levels)] * (given == UNKNOWN)
        return [*on_levels, *super().steps(reference, given, is_stated=is_stated), Markers(stats)]

    def fit(
        self, draw: Draw, transform: Transform, classify: Classifier, typical: Array, limits: Limits
    ) -> Alignment | None:
        def probabilities(coordinates: Array) -> Array:
            return classify(_by_embedding(coordinates.astype(np.float32), draw.alone))[1]

        scaled, embeddings = transform.before(Markers, draw.values).values, transform.ready().step(Project).embeddings
        own_space, places = _own_space(embeddings[0], scaled)
        # An average class must fill several neighbourhoods.
        n_neighbours = int(np.clip(len(places) // (4 * len(typical)), 1, NEIGHBOURS))
        near, closeness = _nearest(places, places, n_neighbours)
        coordinates, reach = np.hstack(draw.alone.coordinates, dtype=np.float32), closeness.min(axis=1) - 1e-5
        centroids, rows = np.hstack([embedding.centroids for embedding in embeddings]), np.arange(len(places))
        pooled = _pooled(coordinates, coordinates, near, closeness >= reach[near])
        before, offset, is_kept = probabilities(pooled).argmax(axis=1), 0 * coordinates[0], True
        if draw.labels is None:
            for _ in range(3):
                mix = probabilities(coordinates - offset).mean(axis=0)
                offset = coordinates.mean(axis=0) - mix @ centroids
            # The offset is a guess, and it is kept only if cells then have more of their labels' markers.
            after, match = probabilities(pooled - offset).argmax(axis=1), np.nan_to_num(draw.alone.match).clip(0, 1)
            is_kept = match[rows, after].sum() >= match[rows, before].sum()
        else:
            mix = np.bincount(draw.labels, minlength=len(typical)) / len(rows)
            offset = coordinates.mean(axis=0) - mix @ centroids
        shift, read = np.zeros(scaled.shape[1], np.float32), np.unique(np.concatenate([x.genes for x in embeddings]))
        shift[read] = (mix @ transform.step(Markers).stats.means - column_sums(scaled) / len(rows))[read]
        tolerance = float(np.median((1 - draw.alone.placed[0].cosines[rows, before]) / typical[before]))
        neighbourhood = (own_space, n_neighbours, places, reach, coordinates, draw.alone.match)
        return CellAlignment(*neighbourhood, limits.match_in_batch, tolerance, offset * is_kept, shift * is_kept)


def _own_space(embedding: Embedding, scaled: Array) -> tuple[Embedding, Array]:
    """Return the cells' own principal directions over the embedding's genes, and their places there."""
    weighted = embedding.weighted(scaled.astype(np.float32))
    weighted -= (mean := weighted.mean(axis=0))
    axes = principal_directions(weighted, DIRECTIONS, random_stream(0, "neighbours"))
    centre = embedding.centre + mean / np.where(embedding.gain > 0, embedding.gain, np.inf)
    nothing = np.zeros((0, axes.shape[1]), np.float32)
    return Embedding(embedding.genes, centre, embedding.gain, nothing, axes), _unit(weighted @ axes)


def _by_embedding(coordinates: Array, like: Samples) -> list[Array]:
    return np.hsplit(coordinates, np.cumsum([own.shape[1] for own in like.coordinates[:-1]], dtype=int))


def _pooled(own: Array, drawn: Array, near: Array, is_mutual: Array) -> Array:
    """At most halfway to the neighbours. Only mutual ones count, so a rare cell is not drawn into a common type."""
    weight = near.shape[1]
    entries = (is_mutual.ravel().astype(drawn.dtype), near.ravel(), np.arange(0, near.size + 1, weight))
    sums = sp.csr_array(entries, (len(near), len(drawn))) @ drawn
    return (weight * own + sums) / (weight + is_mutual.sum(axis=1, keepdims=True))


def _median(rows: Array) -> Array:
    """NumPy sorts short rows several times faster than it finds their medians."""
    rows.sort()
    return (rows[:, (rows.shape[1] - 1) // 2] + rows[:, rows.shape[1] // 2]) / 2


def _nearest(places: Array, drawn: Array, count: int) -> tuple[Array, Array]:
    """Return the nearest drawn cells and their cosines. They all lie in the ``count`` groups whose best are best."""
    near, closeness = np.empty((len(places), count), np.int64), np.empty((len(places), count), np.float32)
    n_groups = max(-(-len(drawn) // CELLS_PER_GROUP), count)
    room = np.full((128, CELLS_PER_GROUP * n_groups), -np.inf, np.float32)
    for start, stop in spans(len(places), len(room)):
        to_all, rows = room[: stop - start], np.arange(stop - start)[:, None]
        np.matmul(places[start:stop], drawn.T, out=to_all[:, : len(drawn)])
        groups = np.argpartition(to_all.reshape(len(rows), -1, n_groups).max(axis=1), -count)[:, -count:]
        cells = (groups[:, :, None] + n_groups * np.arange(CELLS_PER_GROUP)).reshape(len(rows), -1)
        best = np.argpartition(cosines := to_all.take(cells + rows * room.shape[1]), -count)[:, -count:]
        near[start:stop], closeness[start:stop] = cells[rows, best], cosines[rows, best]
    return near, closeness


def _unit(rows: Array) -> Array:
    return (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)).astype(np.float32)
