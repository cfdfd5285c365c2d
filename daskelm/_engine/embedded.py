"""The graph from embeddings to members that train on embedded samples: the default recipe, and small paper recipes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Record, random_stream, spans, within
from daskelm._core.calibration import similarity
from daskelm._core.elm import HiddenLayer, Member, fit_output, gaussian_layer, needs_float64, uniform_layer
from daskelm._core.embedding import Embedding, common_frame
from daskelm._core.scale import Scale
from daskelm._core.splits import draw_rows
from daskelm._data.matrix import Matrix
from daskelm._engine.blocks import SLAB_VALUES, BlockSpan
from daskelm._engine.graph import Graph, Ref
from daskelm._engine.inputs import Inputs
from daskelm._engine.job import Job, Roles
from daskelm._engine.selection import TrainedMember, Vote


@dataclass(frozen=True)
class Frame(Record):
    """The small part of an embedding that goes with its coordinates."""

    axes: Array  # (dimensions, frame width)
    centroids: Array  # (classes, dimensions)


@dataclass(frozen=True)
class Coordinates(Record):
    """The embedded samples under one of the embeddings: all that a member's task needs."""

    by_fit: list[Array]  # each (samples, dimensions)
    frames: list[Frame]  # by fit; none in the papers' recipes
    labels: Array
    parts: Array
    selection: Array  # places among these samples
    with_scores: Array  # places within selection


def add_coordinates(graph: Graph, inputs: Inputs, embeddings: list[list[Ref]]) -> list[Ref]:
    distinct = list(dict.fromkeys(ref for by_fit in embeddings for ref in by_fit))
    pieces = [
        graph.call("embed-block", embed_block, *block, inputs.sent_roles, inputs.scale, distinct)
        for block in inputs.blocks_with(inputs.roles.embedded)
    ]
    joined = graph.tree("gather-coordinates", join_pieces, pieces)
    coordinates = []
    for by_fit in embeddings:
        places = tuple(map(distinct.index, by_fit))
        has_basis = inputs.job.recipe.name != "paper"
        frames = [graph.call("frame", frame_of, embedding, inputs.job) for embedding in by_fit] if has_basis else []
        coordinates.append(graph.call("coordinates", coordinates_of, joined, places, frames, inputs.sent_roles))
    return [graph.milestone(ref) for ref in coordinates]


def add_members(graph: Graph, job: Job, coordinates: list[Ref]) -> list[Ref]:
    return [
        graph.milestone(graph.call("member", train_member, number, coordinates[number % len(coordinates)], job))
        for number in range(job.settings.n_members)
    ]


def embed_block(
    source: Matrix, block: BlockSpan, roles: Roles, scale: Scale, embeddings: list[Embedding]
) -> list[Array]:
    scaled = scale(block.read(source, roles.embedded[within(roles.embedded, block.start, block.stop)]))
    slab_rows = max(SLAB_VALUES // len(embeddings[0].genes), 128)
    slabs = (scaled[start:stop] for start, stop in spans(scaled.shape[0], slab_rows))
    return join_pieces([[embedding(slab) for embedding in embeddings] for slab in slabs])


def join_pieces(pieces: Sequence[list[Array]]) -> list[Array]:
    return [np.concatenate(of_embedding) for of_embedding in zip(*pieces, strict=True)]


def frame_of(embedding: Embedding, job: Job) -> Frame:
    return Frame(
        common_frame(embedding, job.layout.shape[1], _frame_width(job), job.settings.seed), embedding.centroids
    )


def coordinates_of(joined: list[Array], places: tuple[int, ...], frames: list[Frame], roles: Roles) -> Coordinates:
    rows = roles.embedded
    selection = np.searchsorted(rows, roles.selection)
    by_fit = [joined[at] for at in places]
    return Coordinates(by_fit, list(frames), roles.labels[rows], roles.parts[rows], selection, roles.with_scores)


def draw_layer(number: int, job: Job) -> HiddenLayer:
    """A member's random weights follow from the seed and its number."""
    rng, recipe = random_stream(job.settings.seed, "member", number), job.recipe
    if recipe.name == "paper":
        return uniform_layer(recipe.activation, job.layout.shape[1], recipe.n_hidden, rng)
    return gaussian_layer(recipe.activation, _frame_width(job), recipe.n_hidden, rng)


def train_member(number: int, coordinates: Coordinates, job: Job) -> TrainedMember:
    """Fit one member to each fit's training samples, and predict the selection samples that the fit left out."""
    layer, ridge = draw_layer(number, job), job.settings.ridge
    selection = coordinates.selection
    result = TrainedMember.blank(len(selection), len(coordinates.with_scores), job.n_classes)
    for fit, inputs in enumerate(coordinates.by_fit):
        hidden = layer.in_frame(coordinates.frames[fit].axes) if coordinates.frames else layer
        available = np.where(coordinates.parts != fit, coordinates.labels, -1)
        rows = draw_rows(available, job.n_member_samples, random_stream(job.settings.seed, "draw", number), power=0.5)
        labels = coordinates.labels[rows]
        weights = job.class_weights(fit, np.bincount(labels, minlength=job.n_classes))
        training = inputs[rows].astype(np.float64) if needs_float64(ridge, len(rows)) else inputs[rows]
        output = fit_output(hidden, training, labels, weights, ridge)
        member = Member(number, number % job.recipe.n_embeddings, hidden, output.astype(training.dtype))
        predicted = np.flatnonzero(job.predicts(fit, coordinates.parts[selection]))
        for start, stop in spans(len(predicted), 1024):
            places = predicted[start:stop]
            scores = member.scores(inputs[selection[places]].astype(training.dtype, copy=False))
            result.record(places, scores, coordinates.with_scores)
    return replace(result, member=member)


def held_out_similarities(coordinates: list[Coordinates], votes: Vote, job: Job) -> Array:
    """Each selection sample's similarity to the class that it was given, in the embeddings that never saw it."""
    labels = votes.kept.winners(coordinates[0].with_scores)
    cosines = np.zeros((len(coordinates), len(labels)))
    for at, one in enumerate(coordinates):
        for fit in range(job.n_held_parts):
            places = np.flatnonzero(one.parts[one.selection] == fit)
            inputs = one.by_fit[fit][one.selection[places]]
            cosines[at, places] = similarity(inputs, one.frames[fit].centroids, labels[places])
    return cosines.mean(axis=0)


def _frame_width(job: Job) -> int:
    return 2 * job.n_dimensions
