"""The whole training graph."""

from dataclasses import dataclass
from typing import Any

from daskelm._core.align.batches import Pooled
from daskelm._core.arrays import Record
from daskelm._core.calls.tissue import Tissue
from daskelm._core.embedding.projection import Embedding
from daskelm._core.pruning import selection
from daskelm._core.pruning.diversity import merge_dissimilarities
from daskelm._core.pruning.rules import prune
from daskelm._core.stats import ClassStats, Survey
from daskelm._data.matrix import Matrix
from daskelm._graphs.embedding import add_embeddings, add_ranges
from daskelm._graphs.graph import Graph, Ref, few_at_a_time
from daskelm._graphs.growth import add_training_variation
from daskelm._graphs.members import add_gathered_members, add_streamed_members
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
    reader, roles, sent = Reader(graph, matrix, plan.layout), graph.send("roles", plan.roles), graph.send("plan", plan)
    graph.stage = "sums"
    embeddings = add_ranges(reader, plan) if plan.recipe.is_published else add_embeddings(reader, plan)
    if plan.is_streamed:
        final, coordinates = embeddings.by_kind[0][-1:], list[Ref]()
        members = add_streamed_members(reader, plan, final[0])
    else:
        members, coordinates = add_gathered_members(reader, plan, embeddings)
        graph.stage = "coordinates"
        final = [graph.call("final-embedding", getattr, own, "embedding") for own in coordinates]
    graph.milestones += final
    graph.stage, stats, variation = "sums" if plan.recipe.is_published else "embedding", None, None
    if embeddings.whole:
        stats = graph.milestone(graph.call("reference", _reference, embeddings.whole, final, sent))
        if plan.parameters.updatable:
            variation = graph.milestone(add_training_variation(reader, plan, stats, final[0]))
    graph.stage = "selection"
    leaves = [graph.call("count-matrices", selection.compare_members, few, roles) for few in few_at_a_time(members)]
    matrices, parameters = graph.tree("merge-matrices", merge_dissimilarities, leaves), plan.parameters
    pruning = graph.call(
        "prune", prune, matrices, parameters.rule, parameters.n_keep, plan.pool.kind_of, parameters.random_state
    )
    votes = graph.vote(selection.count_votes, selection.merge_votes, members, pruning)
    scored = graph.call("selection-score", selection.summarise, matrices, pruning, votes, roles)
    calibration = graph.call("calibrate", selection.calibrate, votes, roles, plan.families, plan.sensitivity)
    novelty = None
    if plan.judges_novelty:
        novelty = graph.call("novelty", selection.held_out_novelty, coordinates[0], plan.pool.n_classes)
    kept = graph.call("kept-members", getattr, votes, "members")
    n_missing, value_sum = (graph.call("totals", getattr, embeddings.survey, x) for x in ("n_missing", "value_sum"))
    tissue = graph.call("tissue", _tissue, embeddings.survey, sent) if plan.batches else None
    ensemble = graph.call(
        "ensemble", _ensemble, sent, final, kept, scored, calibration, n_missing, stats, novelty, variation, tissue
    )
    batches = graph.send("batches", plan.batches.codes) if plan.batches else None
    contradicted = graph.call("contradictions", selection.contradictions, votes, roles, batches)
    return Training(graph.call("outcome", Trained, ensemble, value_sum, contradicted), ensemble, matrices, members)


def _reference(pooled: Pooled, embeddings: list[Embedding], plan: Plan) -> ClassStats:
    """A panel's labels must depend on no other gene, so its reference has no others."""
    return pooled.stats.compact(embeddings[0].genes if plan.parameters.panel_size else None)


def _tissue(survey: Survey, plan: Plan) -> Tissue | None:
    return plan.recipe.aligner.tissue(survey, plan.batches) if plan.batches else None


def _ensemble(plan: Plan, embeddings: list[Embedding], *parts: Any) -> Ensemble:
    members, scored, calibration, n_missing, *optional = parts
    kinds = {kind.name: kind.describe(embedding) for kind, embedding in zip(plan.pool.kinds, embeddings, strict=True)}
    pool = [plan.pool.kinds[kind].name for kind in plan.pool.kind_of]
    recipe = plan.recipe.aligner.name, plan.recipe.limits
    return Ensemble(plan.scale, embeddings, members, scored, calibration, n_missing, kinds, pool, *recipe, *optional)
