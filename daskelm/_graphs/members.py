"""From the embeddings to a task for each member. Its samples are gathered for it, or else summed block by block."""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle
from typing import Any

from daskelm._core import streaming
from daskelm._core.arrays import Array, spans
from daskelm._core.batches import Corrections
from daskelm._core.elm import HiddenLayer
from daskelm._core.embedding import Embedding
from daskelm._core.fits import place_batches
from daskelm._core.members import Placed, coordinates_of, frame_of, merge_placed, place_samples, train_member
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Ref
from daskelm._graphs.reading import Reader
from daskelm._plan.memory import SUMS_FAN_IN
from daskelm._plan.plan import Plan


def add_gathered_members(
    reader: Reader, plan: Plan, fits: list[Ref], embeddings: list[list[Ref]]
) -> tuple[list[Ref], list[Ref]]:
    """The members, and the coordinates under each embedding."""
    graph, pool = reader.graph, plan.pool
    sent, roles = graph.send("plan", plan), graph.send("roles", plan.roles)
    distinct = list(dict.fromkeys(ref for by_fit in embeddings for ref in by_fit))
    graph.stage = "coordinates"
    blocks = reader.holding(plan.roles.gathered, distinct[0])
    corrections = [graph.call("corrections", getattr, fit, "corrections") for fit in fits if plan.batches]
    pieces = [graph.call("embed-block", _embed, *block, sent, distinct, corrections) for block in blocks]
    gathered, coordinates = graph.tree("gather-coordinates", merge_placed, pieces), []
    for by_fit in embeddings:
        frames = [graph.call("frame", frame_of, embedding, plan.layout.shape[1], pool) for embedding in by_fit]
        places = tuple(map(distinct.index, by_fit))
        coordinates.append(graph.milestone(graph.call("coordinates", coordinates_of, gathered, places, frames, roles)))
    graph.stage = "member"
    members = [
        graph.call("member", train_member, n, coordinates[n % len(coordinates)], pool) for n in range(pool.n_members)
    ]
    return list(map(graph.milestone, members)), coordinates


def add_streamed_members(reader: Reader, plan: Plan, embedding: Ref) -> list[Ref]:
    graph, pool, members = reader.graph, plan.pool, []
    sent, roles = graph.send("plan", plan), graph.send("roles", plan.roles)
    graph.stage = "member"

    def over(blocks: list[tuple[Ref, BlockSpan]], name: str, function: Callable[..., Any], *rest: Any) -> list[Ref]:
        """A task for each block, which takes the team's H: as kept from the first pass, or made anew."""
        return [
            graph.call(name, function, kept[block], block.start, block.stop, roles, pool, *rest)
            if kept
            else graph.call(name, _with_nodes, function, source, block, sent, embedding, layer, *rest)
            for source, block in blocks
        ]

    for team in (range(*numbers) for numbers in spans(pool.n_members, plan.team_size)):
        layer = graph.call("hidden-layers", streaming.team_layer, team, pool)
        blocks, kept = reader.one_pass(plan.labelled_blocks, layer), {}
        if graph.memory and graph.memory.keeps_nodes:
            kept = {b: graph.call("hidden-nodes", _nodes, source, b, sent, embedding, layer) for source, b in blocks}
        leaves = over(blocks, "least-squares", streaming.reduce_nodes)
        problems = graph.tree("merge-least-squares", streaming.merge_problems, leaves, SUMS_FAN_IN)
        solved = [
            graph.milestone(graph.call("member", streaming.solve_member, problems, at, plan.layout.dtype, pool))
            for at in range(len(team))
        ]
        outputs = graph.call("gather-outputs", list, solved)
        pieces = over(
            reader.holding(plan.roles.selection, outputs), "member-predictions", streaming.predict_nodes, outputs
        )
        predictions = graph.tree("gather-predictions", streaming.join_predictions, pieces)
        members += [
            graph.milestone(
                graph.call("prediction-vector", streaming.finish_member, predictions, at, n, solved[at], pool)
            )
            for at, n in enumerate(team)
        ]
    return members


def _embed(
    source: Matrix, block: BlockSpan, plan: Plan, embeddings: list[Embedding], by_fit: list[Corrections]
) -> list[Placed]:
    rows = block.among(plan.roles.gathered)
    scaled, labels = plan.scaled(block.read(source, rows), rows), plan.roles.labels[rows]
    if plan.batches is None:
        return [place_samples(scaled, labels, embedding) for embedding in embeddings]
    return [place_batches(scaled, rows, labels, e, plan.batches, c) for e, c in zip(embeddings, cycle(by_fit))]


def _nodes(source: Matrix, block: BlockSpan, plan: Plan, embedding: Embedding, layer: HiddenLayer) -> Array:
    return layer(embedding(plan.scale(block.read(source, plan.roles.labelled(block.start, block.stop)))))


def _with_nodes(
    function: Callable[..., Any],
    source: Matrix,
    block: BlockSpan,
    plan: Plan,
    embedding: Embedding,
    layer: HiddenLayer,
    *rest: Any,
) -> Any:
    nodes = _nodes(source, block, plan, embedding, layer)
    return function(nodes, block.start, block.stop, plan.roles, plan.pool, *rest)
