"""The whole training graph."""

from __future__ import annotations

from dataclasses import dataclass

from daskelm._core.calibration import Calibration
from daskelm._core.embedding import Embedding
from daskelm._core.scale import Scale
from daskelm._data.matrix import Matrix
from daskelm._engine.blocks import add_blocks
from daskelm._engine.embedded import add_coordinates, add_members, held_out_similarities
from daskelm._engine.embedding import add_embeddings
from daskelm._engine.graph import Graph, Ref
from daskelm._engine.inputs import Inputs
from daskelm._engine.job import Training
from daskelm._engine.memory import MemoryPlan
from daskelm._engine.selection import Vote, add_matrices, add_vote, calibrate, prune_pool, summarise
from daskelm._engine.streamed import add_range_embedding, add_streamed_members
from daskelm._model.ensemble import Ensemble, Selection


@dataclass(frozen=True)
class TrainingRefs:
    ensemble: Ref
    ballots: Ref
    members: list[Ref]
    inputs: Inputs


def add_training(graph: Graph, matrix: Matrix, training: Training, *, keep_nodes: bool = False) -> TrainingRefs:
    job = training.job
    roles, scale = graph.send("labels", training.roles), graph.send("scale", training.scale)
    inputs = Inputs(job, training.roles, roles, scale, add_blocks(graph, matrix, job.layout, job.layout.blocks))
    if job.recipe.name == "paper":
        embedding, n_missing = add_range_embedding(graph, inputs)
        embeddings = [[embedding] * job.n_fits]
    else:
        embeddings, n_missing = add_embeddings(graph, inputs)
    final_embeddings = [graph.milestone(by_fit[-1]) for by_fit in embeddings]
    coordinates = [] if job.is_streamed else add_coordinates(graph, inputs, embeddings)
    if job.is_streamed:
        members = add_streamed_members(graph, inputs, final_embeddings[0], keep_nodes=keep_nodes)
    else:
        members = add_members(graph, job, coordinates)
    ballots = add_matrices(graph, members, roles, job)
    pruning = graph.call("prune", prune_pool, ballots, job)
    votes = add_vote(graph, members, pruning)
    selection = graph.call("selection-score", summarise, ballots, pruning, votes, roles, job)
    can_judge_novelty = job.recipe.name != "paper" and job.selection != "training"
    similarities = (
        graph.call("similarities", held_out_similarities, coordinates, votes, job) if can_judge_novelty else None
    )
    calibration = graph.call("calibrate", calibrate, votes, similarities, roles)
    ensemble = graph.call("ensemble", assemble, scale, final_embeddings, votes, selection, calibration, n_missing)
    return TrainingRefs(ensemble, ballots, members, inputs)


def training_graph(matrix: Matrix, training: Training, memory: MemoryPlan) -> tuple[Graph, Ref]:
    graph = Graph(memory.task_bytes, memory.budget)
    return graph, add_training(graph, matrix, training, keep_nodes=memory.keep_nodes).ensemble


def assemble(
    scale: Scale,
    embeddings: list[Embedding],
    votes: Vote,
    selection: Selection,
    calibration: Calibration,
    n_missing: int,
) -> Ensemble:
    return Ensemble(scale, list(embeddings), votes.members, selection, calibration, n_missing)
