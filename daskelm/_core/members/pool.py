"""Train the pool's members, and record what they say of the selection samples.

Each member is fitted several times. Fit k trains on every part of the samples but k, and predicts part k. The last fit
is the one that the model keeps; it may have no part to leave out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskelm._core.arrays import Array, Record, random_stream, spans
from daskelm._core.devices import open_device
from daskelm._core.embedding.projection import Embedding, Placed
from daskelm._core.members.elm import HiddenLayer, Member, class_weights, needs_float64, reduce_samples, rounded, solve
from daskelm._core.members.kinds import Kind, Published, deal
from daskelm._core.splits import Roles, draw_rows


@dataclass(frozen=True)
class PoolDesign:
    """All that a member needs to know, but for its samples."""

    n_members: int
    kinds: tuple[Kind, ...]  # each with its own embedding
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

    @property
    def n_hidden(self) -> int:
        return max(kind.n_hidden for kind in self.kinds)

    @cached_property
    def kind_of(self) -> Array:
        return deal(self.kinds, self.n_members)

    def layer(self, number: int) -> HiddenLayer:
        """A member's random weights follow from the seed and its number."""
        kind = self.kind_of[number]
        turn = int(np.count_nonzero(self.kind_of[:number] == kind))
        return self.kinds[kind].layer(turn, random_stream(self.seed, "member", number))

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
class Coordinates(Record):
    """The gathered samples under one kind's embeddings: all that a member's task needs."""

    embedding: Embedding  # the last fit's
    placed: list[Placed]  # by fit; the coordinates are the members' inputs, and the one cosine is to the sample's class
    frames: list[Array | None]  # by fit, from `Kind.frame`
    labels: Array
    parts: Array
    selection: Array  # places among these samples
    with_scores: Array  # places within selection


def coordinates_of(
    gathered: list[Placed],
    places: Sequence[int],
    embeddings: list[Embedding],
    kind: Kind,
    n_genes: int,
    roles: Roles,
    pool: PoolDesign,
) -> Coordinates:
    """Finish one kind's ``embeddings``, by fit. ``places`` says which of the ``gathered`` is under each."""
    labels, parts, finished, inputs = roles.labels[roles.gathered], roles.parts[roles.gathered], [], []
    for fit, (embedding, placed) in enumerate(zip(embeddings, (gathered[at] for at in places), strict=True)):
        rows = parts != fit
        finished.append(kind.finish(embedding, placed.coordinates[rows], labels[rows], pool.sizes[fit], pool.seed))
        inputs.append(replace(placed, coordinates=finished[-1].inputs(placed.coordinates)))
    frames = [kind.frame(embedding, n_genes, pool.seed) for embedding in embeddings]
    selection = np.searchsorted(roles.gathered, roles.selection)
    return Coordinates(finished[-1], inputs, frames, labels, parts, selection, roles.with_scores)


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
    kind = int(pool.kind_of[number])
    for fit, (placed, frame) in enumerate(zip(coordinates.placed, coordinates.frames, strict=True)):
        inputs, hidden = placed.coordinates, layer if frame is None else layer.in_frame(frame)
        available = np.where(coordinates.parts != fit, coordinates.labels, -1)
        rows = draw_rows(available, pool.most_samples, random_stream(pool.seed, "draw", number), power=0.5)
        labels = coordinates.labels[rows]
        weights = pool.class_weights(fit, np.bincount(labels, minlength=pool.n_classes))
        training = inputs[rows].astype(np.float64) if needs_float64(pool.ridge, len(rows)) else inputs[rows]
        output = solve(problem := reduce_samples(hidden, training, labels, weights, device=device), pool.ridge)
        output = output if isinstance(pool.kinds[kind], Published) else rounded(output, problem)
        member = Member(number, kind, hidden, output.astype(training.dtype))
        predicted = pool.predicted(fit, coordinates.parts[selection])
        for start, stop in spans(len(predicted), 1024):
            places = predicted[start:stop]
            scores = member.scores(device.put(inputs[selection[places]].astype(training.dtype, copy=False)))
            result.record(places, device.get(scores), coordinates.with_scores)
    return replace(result, member=member)
