"""The whole training graph."""

from __future__ import annotations

from dataclasses import dataclass

from daskelm._core.arrays import Record
from daskelm._core.pruning import selection
from daskelm._core.pruning.diversity import merge_dissimilarities
from daskelm._core.pruning.rules import prune
from daskelm._data.matrix import Matrix
from daskelm._graphs.embedding import add_projections, add_ranges
from daskelm._graphs.graph import Graph, Ref, few_at_a_time
from daskelm._graphs.growth import add_training_moments
from daskelm._graphs.members import add_gathered_members, add_shards, add_streamed_members
from daskelm._graphs.reading import Reader
from daskelm._model.ensemble import Ensemble
from daskelm._plan.plan import Plan


@dataclass(frozen=True)
class Trained(Record):
    """An ensemble, and what was seen of its data on the way."""

    ensemble: Ensemble
    value_sum: int
    contradictions: dict[int, list[list[int]]]  # by batch


@dataclass(frozen=True)
class Training:
    outcome: Ref  # a `Trained`
    ensemble: Ref
    matrices: Ref
    members: list[Ref]


def add_training(graph: Graph, matrix: Matrix, plan: Plan) -> Training:
    reader, roles, projection = (
        Reader(graph, matrix, plan.layout),
        graph.send("roles", plan.roles),
        plan.recipe.projection,
    )
    graph.stage = "sums"
    sums, fits, embeddings = add_projections(reader, plan, projection) if projection else add_ranges(reader, plan)
    n_missing = graph.call("count-missing", getattr, sums, "missing")
    reference = (
        graph.milestone(graph.call("reference", getattr, fits[-1], "reference"))
        if fits and not plan.parameters.panel_size
        else None
    )
    moments = graph.milestone(add_training_moments(reader, plan, sums, fits[-1])) if plan.parameters.updatable else None
    if plan.is_streamed:
        final, coordinates = [embeddings[0][-1]], list[Ref]()
        members = add_streamed_members(reader, plan, final[0])
    else:
        members, coordinates, final = add_gathered_members(reader, plan, fits, embeddings)
    graph.milestones += final

    graph.stage = "selection"
    leaves = [graph.call("count-matrices", selection.compare_members, few, roles) for few in few_at_a_time(members)]
    matrices, parameters = graph.tree("merge-matrices", merge_dissimilarities, leaves), plan.parameters
    pruning = graph.call(
        "prune", prune, matrices, parameters.pruning, parameters.n_keep, len(final), parameters.random_state
    )
    votes = graph.vote(selection.count_votes, selection.merge_votes, members, pruning)
    scored = graph.call("selection-score", selection.summarise, matrices, pruning, votes, roles)
    calibration, novelty = (
        graph.call("calibrate", selection.calibrate, votes, roles, plan.families, plan.sensitivity),
        None,
    )
    if plan.judges_novelty:
        novelty = graph.call("novelty", selection.held_out_novelty, coordinates, plan.pool.n_classes)
    kept, scale = graph.call("kept-members", getattr, votes, "members"), graph.send("scale", plan.scale)
    if plan.is_sharded:
        kept = add_shards(reader, plan, fits[-1], final, kept)
    parts = (scale, final, kept, scored, calibration, n_missing, reference, novelty, plan.recipe.of_cells, moments)
    ensemble, value_sum = graph.call("ensemble", Ensemble, *parts), graph.call("value-sum", getattr, sums, "value_sum")
    batches = graph.send("batches", plan.batches.codes) if plan.batches else None
    contradicted = graph.call("contradictions", selection.contradictions, votes, roles, batches)
    return Training(graph.call("outcome", Trained, ensemble, value_sum, contradicted), ensemble, matrices, members)
