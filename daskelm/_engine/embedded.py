"""The graph from blocks to members that train on embedded samples: the default recipe, and small paper recipes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from daskelm._core.arrays import Array, Record, dense_columns, random_stream, spans, within
from daskelm._core.calibration import similarity
from daskelm._core.elm import HiddenLayer, Member, fit_output, gaussian_layer, needs_float64, uniform_layer
from daskelm._core.embedding import Embedding, common_frame, fit_embedding
from daskelm._core.moments import ClassSums, class_sums, merge_class_sums, sums_without
from daskelm._core.relevance import GeneScores, score_genes
from daskelm._core.scale import Scale
from daskelm._core.splits import draw_rows
from daskelm._data.matrix import Matrix
from daskelm._engine.blocks import SLAB_VALUES, BlockSpan
from daskelm._engine.graph import Graph, Ref
from daskelm._engine.job import Job, Roles
from daskelm._engine.selection import TrainedMember, Vote

# Class sums are the largest partial results, and a merge holds all its inputs at once.
SUMS_FAN_IN = 4
# This many samples give a class's mean to within 1% of its spread, and summing more would be most of a large run.
MOST_SUMMED_OF_A_CLASS = 2**14


@dataclass(frozen=True)
class Inputs:
    """The client's part of a training graph."""

    job: Job
    roles: Roles
    sent_roles: Ref
    scale: Ref
    blocks: list[tuple[Ref, BlockSpan]]

    def blocks_with(self, rows: Array) -> list[tuple[Ref, BlockSpan]]:
        return [self.blocks[at] for at in np.unique(rows // self.job.layout.block_rows)]

    @property
    def labelled_blocks(self) -> list[tuple[Ref, BlockSpan]]:
        return [(source, at) for source, at in self.blocks if self.roles.labels[at.start : at.stop].max() >= 0]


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


def add_embeddings(graph: Graph, inputs: Inputs) -> tuple[list[list[Ref]], Ref]:
    """The embeddings by power and fit, and the number of missing values."""
    job, roles, scale = inputs.job, inputs.sent_roles, inputs.scale
    leaves = [graph.call("class-sums", sum_block, *block, roles, scale, job) for block in inputs.labelled_blocks]
    sums = graph.milestone(graph.tree("merge-sums", merge_class_sums, leaves, SUMS_FAN_IN))
    scores = [graph.call("rank-genes", rank_genes, sums, fit, job) for fit in range(job.n_fits)]
    genes = graph.call("choose-genes", chosen_genes, scores)
    blocks = inputs.blocks_with(inputs.roles.basis)
    pieces = [graph.call("basis-samples", basis_samples, *block, roles, scale, genes) for block in blocks]
    # One task takes all the pieces: they are small, and a tree would copy them at every level.
    values = graph.call("gather-basis-samples", np.concatenate, pieces)
    embeddings = [
        [
            graph.call("embedding", embed_genes, scores[fit], genes, values, roles, fit, power, job)
            for fit in range(job.n_fits)
        ]
        for power in job.recipe.powers
    ]
    return embeddings, graph.call("count-missing", attrgetter("missing"), sums)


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


def sum_block(source: Matrix, block: BlockSpan, roles: Roles, scale: Scale, job: Job) -> ClassSums:
    rng, sizes = random_stream(job.settings.seed, "sums", block.start), job.sizes.max(axis=0)

    def draw(label: int, rows: Array) -> Array:
        if sizes[label] <= MOST_SUMMED_OF_A_CLASS:
            return rows
        return np.sort(rng.choice(rows, math.ceil(len(rows) * MOST_SUMMED_OF_A_CLASS / sizes[label]), replace=False))

    labels, parts = (of_sample[block.start : block.stop] for of_sample in (roles.labels, roles.parts))
    return class_sums(block.read(source), labels, parts, job.n_classes, scale, job.layout.slab_rows, draw)


def rank_genes(sums: ClassSums, fit: int, job: Job) -> GeneScores:
    by_class, squares = sums_without(sums, fit, job.n_classes)
    return score_genes(by_class, squares, job.sizes[fit], floor=job.recipe.floor, most=job.recipe.n_genes)


def chosen_genes(scores: Sequence[GeneScores]) -> Array:
    return np.unique(np.concatenate([of_fit.genes for of_fit in scores]))


def basis_samples(source: Matrix, block: BlockSpan, roles: Roles, scale: Scale, genes: Array) -> Array:
    return dense_columns(scale(block.read(source, roles.basis[within(roles.basis, block.start, block.stop)])), genes)


def embed_genes(
    scores: GeneScores, genes: Array, values: Array, roles: Roles, fit: int, power: float, job: Job
) -> Embedding:
    training, columns = np.flatnonzero(roles.parts[roles.basis] != fit), np.searchsorted(genes, scores.genes)
    values = values[training] if len(columns) == len(genes) else values.take(columns, axis=1)[training]
    return fit_embedding(scores, values, power, job.recipe.n_components, random_stream(job.settings.seed, "basis"))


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
