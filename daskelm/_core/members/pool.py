"""Train the pool's members, and record what they say of the selection samples.

Each member is fitted several times. Fit k trains on every part of the samples but k, and predicts part k. The last fit
is the one that the model keeps; it may have no part to leave out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import SLAB_VALUES, Array, Block, Record, random_stream, spans
from daskelm._core.devices import open_device
from daskelm._core.embedding.projection import Embedding, common_frame
from daskelm._core.members.elm import HiddenLayer, Member, class_weights, needs_float64, reduce_samples, solve
from daskelm._core.splits import Roles, draw_rows


@dataclass(frozen=True)
class PoolDesign:
    """All that a member needs to know, but for its samples."""

    n_members: int
    n_embeddings: int  # which the members take in turn
    draw_layer: Callable[[str, int, int, np.random.Generator], HiddenLayer]
    activation: str
    n_inputs: int
    n_hidden: int
    ridge: float | str
    most_samples: int  # that one member trains on
    sizes: Array  # (fits, classes) training samples
    multipliers: Array | None  # (classes,) weights of a sample, or None for classes of equal weight
    predicts_training: bool
    seed: int
    device: str = "cpu"

    @property
    def n_fits(self) -> int:
        return len(self.sizes)

    @property
    def n_classes(self) -> int:
        return self.sizes.shape[1]

    def layer(self, number: int) -> HiddenLayer:
        """A member's random weights follow from the seed and its number."""
        return self.draw_layer(
            self.activation, self.n_inputs, self.n_hidden, random_stream(self.seed, "member", number)
        )

    def class_weights(self, fit: int, drawn: Array) -> Array:
        """A sample's weight by class, for a member that trains on ``drawn`` (classes,) of the fit's samples."""
        sizes = self.sizes[fit]
        if self.multipliers is None:
            return class_weights((sizes > 0) / np.count_nonzero(sizes), drawn)
        return class_weights(self.multipliers * sizes / sizes.sum(), drawn)

    def predicted(self, fit: int, parts: Array) -> Array:
        """The places of those selection samples, given their parts, that this fit predicts."""
        return np.flatnonzero((parts == fit) | self.predicts_training)


@dataclass(frozen=True)
class Placed(Record):
    """Labelled samples under one fit's embedding."""

    coordinates: Array  # (samples, dimensions)
    angles: Array  # to their own classes
    loudness: Array

    def __getitem__(self, rows: Array) -> Placed:
        return Placed(self.coordinates[rows], self.angles[rows], self.loudness[rows])


def place_samples(scaled: Block, labels: Array, embedding: Embedding) -> Placed:
    pieces = []
    for start, stop in spans(len(labels), max(SLAB_VALUES // max(len(embedding.genes), 1), 128)):
        coordinates, cosines = embedding.place(slab := scaled[start:stop])
        angles = 1 - cosines[np.arange(stop - start), labels[start:stop]]
        pieces.append(Placed(coordinates.astype(scaled.dtype, copy=False), angles, embedding.loudness(slab)))
    return join_placed(pieces)


def join_placed(pieces: Sequence[Placed]) -> Placed:
    return Placed(*map(np.concatenate, zip(*(vars(piece).values() for piece in pieces), strict=True)))


def merge_placed(pieces: Sequence[list[Placed]]) -> list[Placed]:
    """Each piece has the same samples under several embeddings."""
    return list(map(join_placed, zip(*pieces, strict=True)))


@dataclass(frozen=True)
class Coordinates(Record):
    """The gathered samples under one of the embeddings: all that a member's task needs."""

    by_fit: list[Placed]
    frames: list[Array | None]  # by fit, the axes (dimensions, the members' inputs); None where those are the same
    labels: Array
    parts: Array
    selection: Array  # places among these samples
    with_scores: Array  # places within selection


def coordinates_of(
    gathered: list[Placed],
    places: Sequence[int],
    embeddings: list[Embedding],
    n_genes: int,
    roles: Roles,
    pool: PoolDesign,
) -> Coordinates:
    """``places`` says for each fit which of the ``gathered`` is under its embedding."""
    rows = roles.gathered
    by_fit = [
        replace(gathered[at], coordinates=e.inputs(gathered[at].coordinates))
        for at, e in zip(places, embeddings, strict=True)
    ]
    frames = [None if e.basis is None else common_frame(e, n_genes, pool.n_inputs, pool.seed) for e in embeddings]
    selection = np.searchsorted(rows, roles.selection)
    return Coordinates(by_fit, frames, roles.labels[rows], roles.parts[rows], selection, roles.with_scores)


@dataclass(frozen=True)
class TrainedMember(Record):
    labels: Array  # (selection samples,) its prediction vector
    scores: Array  # (samples with scores, classes)
    member: Member | None = None  # None while the predictions are being collected

    @classmethod
    def blank(cls, n_samples: int, n_with_scores: int, n_classes: int) -> TrainedMember:
        labels = np.zeros(n_samples, np.min_scalar_type(-n_classes))
        return cls(labels, np.zeros((n_with_scores, n_classes), np.float32))

    def record(self, places: Array, scores: Array, with_scores: Array) -> None:
        """Enter the scores of the selection samples at these sorted places."""
        self.labels[places] = scores.argmax(axis=1)
        _, ours, theirs = np.intersect1d(with_scores, places, assume_unique=True, return_indices=True)
        self.scores[ours] = scores[theirs]


def train_member(number: int, coordinates: Coordinates, pool: PoolDesign) -> TrainedMember:
    """Fit one member to each fit's training samples, and predict the selection samples that the fit left out."""
    layer, selection, device = pool.layer(number), coordinates.selection, open_device(pool.device)
    result = TrainedMember.blank(len(selection), len(coordinates.with_scores), pool.n_classes)
    for fit, (placed, frame) in enumerate(zip(coordinates.by_fit, coordinates.frames, strict=True)):
        inputs, hidden = placed.coordinates, layer if frame is None else layer.in_frame(frame)
        available = np.where(coordinates.parts != fit, coordinates.labels, -1)
        rows = draw_rows(available, pool.most_samples, random_stream(pool.seed, "draw", number), power=0.5)
        labels = coordinates.labels[rows]
        weights = pool.class_weights(fit, np.bincount(labels, minlength=pool.n_classes))
        training = inputs[rows].astype(np.float64) if needs_float64(pool.ridge, len(rows)) else inputs[rows]
        output = solve(reduce_samples(hidden, training, labels, weights, device=device), pool.ridge)
        member = Member(number, number % pool.n_embeddings, hidden, output.astype(training.dtype))
        predicted = pool.predicted(fit, coordinates.parts[selection])
        for start, stop in spans(len(predicted), 1024):
            places = predicted[start:stop]
            scores = member.scores(device.put(inputs[selection[places]].astype(training.dtype, copy=False)))
            result.record(places, device.get(scores), coordinates.with_scores)
    return replace(result, member=member)
