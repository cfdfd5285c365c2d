"""The graph of the papers' recipes on large data, where every member trains on every sample.

Members go in batches, so that one read of a block and one wide product serve several. Each member's least-squares
problem is tree-summed over the blocks and solved in the member's own task; a second pass predicts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Record, spans, within
from daskelm._core.elm import HiddenLayer, LeastSquares, Member, least_squares, merge_least_squares, side_by_side, solve
from daskelm._core.embedding import Embedding, range_embedding
from daskelm._core.moments import Ranges, gene_ranges, merge_ranges
from daskelm._core.scale import Scale
from daskelm._data.matrix import Matrix
from daskelm._engine.blocks import BlockSpan
from daskelm._engine.embedded import draw_layer
from daskelm._engine.graph import SUMS_FAN_IN, Graph, Ref
from daskelm._engine.inputs import Inputs
from daskelm._engine.job import Job, Roles
from daskelm._engine.selection import TrainedMember

BATCH_VALUES = 2**23


@dataclass(frozen=True)
class Solved(Record):
    outputs: list[Array]  # by fit


def batch_size(job: Job) -> int:
    widest = max(job.layout.shape[1], job.layout.block_rows, 2 * job.recipe.n_hidden * job.n_fits)
    return int(np.clip(BATCH_VALUES // (widest * job.recipe.n_hidden), 1, job.settings.n_members))


def add_range_embedding(graph: Graph, inputs: Inputs) -> tuple[Ref, Ref]:
    """The map of each feature to [-1, 1], and the number of missing values. No label shapes it, so fits share it."""
    leaves = [
        graph.call("gene-ranges", range_block, *b, inputs.sent_roles, inputs.scale) for b in inputs.labelled_blocks
    ]
    ranges = graph.milestone(graph.tree("merge-ranges", merge_ranges, leaves))
    embedding = graph.call("embedding", embed_ranges, ranges, inputs.sent_roles, inputs.job)
    return embedding, graph.call("count-missing", getattr, ranges, "missing")


def add_streamed_members(graph: Graph, inputs: Inputs, embedding: Ref, *, keep_nodes: bool) -> list[Ref]:
    """With ``keep_nodes`` the first pass's H waits in memory for the second. The result is the same either way."""
    job, roles, trained = inputs.job, inputs.sent_roles, []
    predicted = {block.start for _, block in inputs.blocks_with(inputs.roles.selection)}
    for first, last in spans(job.settings.n_members, batch_size(job)):
        layer = graph.call("hidden-layers", draw_layers, first, last, job)
        leaves, nodes = [], {}
        for source, block in inputs.labelled_blocks:
            reading = (source, block, roles, inputs.scale, embedding, layer)
            if keep_nodes:
                nodes[block] = graph.call("hidden-nodes", hidden_nodes, *reading)
                leaves.append(graph.call("least-squares", reduce_nodes, nodes[block], block, roles, job))
            else:
                leaves.append(graph.call("least-squares", reduce_block, *reading, job))
        problems = graph.tree("merge-least-squares", merge_batches, leaves, SUMS_FAN_IN)
        solved = [graph.milestone(graph.call("member", solve_member, problems, at, job)) for at in range(last - first)]
        outputs = graph.call("gather-outputs", list, solved)
        pieces = [
            graph.call("member-predictions", predict_nodes, nodes[block], block, roles, outputs, job)
            if keep_nodes
            else graph.call(
                "member-predictions", predict_block, source, block, roles, inputs.scale, embedding, layer, outputs, job
            )
            for source, block in inputs.labelled_blocks
            if block.start in predicted
        ]
        predictions = graph.tree("gather-predictions", join_predictions, pieces)
        trained += [
            graph.milestone(
                graph.call("prediction-vector", finish_member, predictions, at, first + at, one, layer, job)
            )
            for at, one in enumerate(solved)
        ]
    return trained


def range_block(source: Matrix, block: BlockSpan, roles: Roles, scale: Scale) -> Ranges:
    return gene_ranges(block.read(source), roles.labels[block.start : block.stop], scale)


def embed_ranges(ranges: Ranges, roles: Roles, job: Job) -> Embedding:
    sizes, classes = np.bincount(roles.labels[roles.labels >= 0]), ranges.sums.groups
    means = np.tile(ranges.sums.totals.sum(axis=0) / sizes.sum(), (job.n_classes, 1))
    means[classes] = ranges.sums.totals / sizes[classes, None]
    return range_embedding(ranges.low, ranges.high, means)


def draw_layers(first: int, last: int, job: Job) -> HiddenLayer:
    return side_by_side([draw_layer(number, job) for number in range(first, last)])


def hidden_nodes(
    source: Matrix, block: BlockSpan, roles: Roles, scale: Scale, embedding: Embedding, layer: HiddenLayer
) -> Array:
    """A batch's H for the block's labelled samples."""
    return layer(embedding(scale(block.read(source, _labelled(block, roles)))))


def reduce_nodes(nodes: Array, block: BlockSpan, roles: Roles, job: Job) -> list[list[LeastSquares]]:
    """The block's share of each problem, by member and fit."""
    rows = _labelled(block, roles)
    by_fit = []
    for fit in range(job.n_fits):
        training = roles.parts[rows] != fit
        of_fit, labels = nodes if training.all() else nodes[training], roles.labels[rows[training]]
        weights = job.class_weights(fit, job.sizes[fit])
        by_fit.append([least_squares(of_member, labels, weights) for of_member in _by_member(of_fit, job)])
    return [list(of_member) for of_member in zip(*by_fit, strict=True)]


def reduce_block(
    source: Matrix, block: BlockSpan, roles: Roles, scale: Scale, embedding: Embedding, layer: HiddenLayer, job: Job
) -> list[list[LeastSquares]]:
    return reduce_nodes(hidden_nodes(source, block, roles, scale, embedding, layer), block, roles, job)


def merge_batches(partials: Sequence[list[list[LeastSquares]]]) -> list[list[LeastSquares]]:
    return [
        [merge_least_squares(of_fit) for of_fit in zip(*of_member, strict=True)]
        for of_member in zip(*partials, strict=True)
    ]


def solve_member(problems: list[list[LeastSquares]], place: int, job: Job) -> Solved:
    return Solved([solve(problem, job.settings.ridge).astype(job.layout.dtype) for problem in problems[place]])


def predict_nodes(nodes: Array, block: BlockSpan, roles: Roles, outputs: list[Solved], job: Job) -> list[TrainedMember]:
    """Each member's predictions for the block's selection samples."""
    places = within(roles.selection, block.start, block.stop)
    selection = roles.selection[places]
    with_scores = roles.with_scores[within(roles.with_scores, places.start, places.stop)] - places.start
    rows = np.searchsorted(_labelled(block, roles), selection)
    results = []
    for of_member, solved in zip(_by_member(nodes, job), outputs, strict=True):
        results.append(TrainedMember.blank(len(selection), len(with_scores), job.n_classes))
        for fit, output in enumerate(solved.outputs):
            predicted = np.flatnonzero(job.predicts(fit, roles.parts[selection]))
            if len(predicted):
                results[-1].record(predicted, (of_member @ output)[rows[predicted]], with_scores)
    return results


def predict_block(
    source: Matrix,
    block: BlockSpan,
    roles: Roles,
    scale: Scale,
    embedding: Embedding,
    layer: HiddenLayer,
    outputs: list[Solved],
    job: Job,
) -> list[TrainedMember]:
    return predict_nodes(hidden_nodes(source, block, roles, scale, embedding, layer), block, roles, outputs, job)


def join_predictions(pieces: Sequence[list[TrainedMember]]) -> list[TrainedMember]:
    return [
        TrainedMember(np.concatenate([p.labels for p in of_member]), np.concatenate([p.scores for p in of_member]))
        for of_member in zip(*pieces, strict=True)
    ]


def finish_member(
    predictions: list[TrainedMember], place: int, number: int, solved: Solved, layer: HiddenLayer, job: Job
) -> TrainedMember:
    nodes = slice(place * job.recipe.n_hidden, (place + 1) * job.recipe.n_hidden)
    hidden = replace(layer, weights=layer.weights[:, nodes].copy(), bias=layer.bias[nodes].copy())
    return replace(predictions[place], member=Member(number, 0, hidden, solved.outputs[-1]))


def _labelled(block: BlockSpan, roles: Roles) -> Array:
    return block.start + np.flatnonzero(roles.labels[block.start : block.stop] >= 0)


def _by_member(nodes: Array, job: Job) -> list[Array]:
    return [nodes[:, start:stop] for start, stop in spans(nodes.shape[1], job.recipe.n_hidden)]
