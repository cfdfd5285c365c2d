"""From the embeddings to a task for each member. Its samples are gathered for it, or else summed block by block."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from daskelm._core.align.batches import Corrections
from daskelm._core.arrays import Array, by_batch, in_row_order, join_rows, spans
from daskelm._core.devices import open_device
from daskelm._core.embedding.projection import Embedding, Placed
from daskelm._core.members import streaming
from daskelm._core.members.elm import HiddenLayer
from daskelm._core.members.pool import coordinates_of, train_member
from daskelm._core.transform import Normalise, Project, Transform
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.embedding import Embeddings
from daskelm._graphs.graph import Ref
from daskelm._graphs.reading import Reader
from daskelm._plan.memory import FAN_IN, SUMS_FAN_IN
from daskelm._plan.plan import Plan

# Fewer rows are not worth a task of their own.
FEWEST_PLACED = 768


def add_gathered_members(reader: Reader, plan: Plan, embeddings: Embeddings) -> tuple[list[Ref], list[Ref]]:
    """Return the members, and each kind's gathered `Coordinates`."""
    graph, pool = reader.graph, plan.pool
    sent, roles = graph.send("plan", plan), graph.send("roles", plan.roles)
    distinct = list(dict.fromkeys(ref for by_fit in embeddings.by_kind for ref in by_fit))
    graph.stage, corrections = "coordinates", embeddings.corrections * len(pool.kinds)
    blocks, pieces = reader.holding(plan.roles.gathered, distinct[0]), []
    for source, block in blocks:
        # A block or two would leave workers idle, so their rows are divided.
        n_rows = len(block.among(plan.roles.gathered))
        for part in spans(n_rows, max(math.ceil(n_rows / max(FAN_IN // len(blocks), 1)), FEWEST_PLACED)):
            pieces.append(graph.call("embed-block", _place, source, block, slice(*part), sent, distinct, corrections))
    gathered, coordinates = graph.tree("gather-coordinates", join_rows, pieces), []
    for kind, by_fit in zip(pool.kinds, embeddings.by_kind, strict=True):
        arguments = (gathered, tuple(map(distinct.index, by_fit)), by_fit, kind, plan.layout.shape[1], roles, pool)
        coordinates.append(graph.milestone(graph.call("coordinates", coordinates_of, *arguments)))
    graph.stage = "member"
    members = [graph.call("member", train_member, n, coordinates[kind], pool) for n, kind in enumerate(pool.kind_of)]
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
        predictions = graph.tree("gather-predictions", join_rows, pieces)
        members += [
            graph.milestone(
                graph.call("prediction-vector", streaming.finish_member, predictions, at, n, solved[at], pool)
            )
            for at, n in enumerate(team)
        ]
    return members


def _place(
    source: Matrix,
    block: BlockSpan,
    part: slice,
    plan: Plan,
    embeddings: list[Embedding],
    corrections: list[Corrections],
) -> list[Placed]:
    """Place part of the gathered samples under each embedding, after its ``corrections`` if there are batches."""
    rows = block.among(plan.roles.gathered)[part]
    values, labels, pieces = block.read(source, rows), plan.roles.labels[rows], []
    for batch, at in by_batch(plan.batches_of(rows)):
        project = Project(embeddings)
        if plan.batches:
            own = [(x.gain[batch], x.shift[batch]) for x in corrections]
            project = project.restricted(plan.batches.has[batch]).after(own)
        steps = [Normalise(plan.scales[batch], plan.scale.unit), project]
        transform = Transform(steps, plan.layout.dtype, plan.layout.is_compiled)
        placed = transform(values if len(at) == len(rows) else values[at]).placed
        pieces.append((at, [replace(x, cosines=np.take_along_axis(x.cosines, labels[at, None], 1)) for x in placed]))
    return in_row_order(pieces)


def _nodes(source: Matrix, block: BlockSpan, plan: Plan, embedding: Embedding, layer: HiddenLayer) -> Array:
    inputs = embedding(plan.scale(block.read(source, plan.roles.labelled(block.start, block.stop))))
    device = open_device(plan.pool.device)
    return device.get(layer(device.put(inputs)))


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
