"""The graph of one cross-validation fold: train without its samples, then label them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskelm._core.arrays import Array, Block, Record, join_rows, random_stream
from daskelm._core.evidence.metrics import hits_by_class
from daskelm._core.splits import draw_rows
from daskelm._core.transform import Samples
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Graph, Ref
from daskelm._graphs.prediction import add_alignments
from daskelm._graphs.reading import Reader
from daskelm._graphs.training import add_training
from daskelm._model.ensemble import Ensemble
from daskelm._model.predictor import Alignments, Answers, Predictor
from daskelm._model.rivals import Baseline, DiscriminantAlone, OtherVotes, compared_votes, fit_baseline, swept_votes
from daskelm._plan.plan import Plan


@dataclass(frozen=True)
class Fold:
    plan: Plan
    truth: Array  # (samples,) the labels of its test samples, and -1 for the others
    sweep: list[Plan]  # one for each number of hidden nodes
    batch: int | None = None  # that of all the test samples, which is aligned as a query's would be
    precision: type | None = None  # in which the probabilities are wanted, if they are


@dataclass(frozen=True)
class Tested(Record):
    answers: Answers  # the model's, in row order
    hits: Array  # (votes, classes): the model's, the baseline's, then the other votes'
    called: Array  # (votes, classes) samples given each label
    baseline: Array  # its probabilities (samples, classes), or no columns
    alone: Answers | None = None  # of a left-out batch: the model's without alignment


@dataclass(frozen=True)
class Outcome(Record):
    """All that the client needs of a fold."""

    tested: Tested
    n_members: Array  # (votes,) 0 for the baseline
    selection_scores: Array  # (votes,) NaN for the model and the baseline


def add_fold(graph: Graph, matrix: Matrix, fold: Fold, *, baseline: bool, compare: bool) -> list[Ref]:
    """The parts of its `outcome_of`. Each block's go straight to the client, since they grow with the samples."""
    reader, parameters, votes = Reader(graph, matrix, fold.plan.layout), fold.plan.parameters, []
    model = add_training(graph, matrix, fold.plan)
    if compare:
        choice = (model.matrices, parameters.n_keep, parameters.random_state)
        votes.append(graph.call("other-votes", DiscriminantAlone.of, model.ensemble, fold.plan.class_sizes))
        votes.append(graph.call("other-votes", compared_votes, model.ensemble, model.members, *choice))
    trainings = [model, *(add_training(graph, matrix, plan) for plan in fold.sweep)]
    votes += [graph.call("other-votes", swept_votes, swept.ensemble, swept.members) for swept in trainings[1:]]
    linear = _add_baseline(reader, fold.plan, model.ensemble) if baseline else None
    graph.stage = "coordinates"
    plan, truth = graph.send("plan", fold.plan), graph.send("test-labels", fold.truth)
    predictor = graph.call("predictor", _predictor, model.ensemble, plan, fold.batch, bool(fold.precision))
    batches = np.where(fold.truth >= 0, 0, -1)
    alignments = [] if fold.batch is None else [add_alignments(reader, predictor, batches, None)[0]]
    blocks = reader.holding(np.flatnonzero(fold.truth >= 0), predictor)
    leaves = [
        graph.call("test-block", _test, *block, truth, plan, predictor, alignments, linear, votes, fold.precision)
        for block in blocks
    ]
    return [graph.call("fold", _describe_votes, predictor, votes, baseline), *leaves]


def outcome_of(parts: Sequence[Any]) -> Outcome:
    votes, *pieces = parts
    hits, called = np.sum([[piece.hits, piece.called] for piece in pieces], axis=0)
    answers, baseline = join_rows([p.answers for p in pieces]), np.concatenate([p.baseline for p in pieces])
    return Outcome(Tested(answers, hits, called, baseline, join_rows([p.alone for p in pieces])), *votes)


def _predictor(ensemble: Ensemble, plan: Plan, batch: int | None, with_probabilities: bool) -> Predictor:
    given, matches = None, None
    if plan.batches and batch is not None:
        has = plan.batches.has[batch]
        given, matches = plan.scales[batch].given, np.where(has, np.arange(len(has)), -1)
    return Predictor(
        ensemble, [ensemble.transform(given, matches).ready()], with_probabilities, device=plan.pool.device
    )


def _add_baseline(reader: Reader, plan: Plan, ensemble: Ref) -> Ref:
    graph, labels = reader.graph, plan.roles.labels[0 : plan.layout.shape[0]]
    n_samples, width = plan.baseline_size(int(plan.class_sizes.sum()))
    rows = draw_rows(labels, n_samples, random_stream(plan.parameters.random_state, "baseline"), power=0.5)
    graph.stage = "baseline"
    if width < plan.layout.row_values:
        genes = graph.call("baseline-genes", _embedded_genes, ensemble)
    else:
        genes = graph.call("baseline-genes", np.arange, plan.layout.shape[1])
    sent = graph.send("plan", plan), graph.send("baseline-rows", rows), genes
    pieces = [graph.call("baseline-samples", _scaled_rows, *block, *sent) for block in reader.holding(rows, genes)]
    labels_of_rows = graph.send("baseline-labels", labels[rows])
    return graph.call("baseline", fit_baseline, pieces, labels_of_rows, genes, plan.pool.n_classes)


def _embedded_genes(ensemble: Ensemble) -> Array:
    return ensemble.embeddings[0].genes


def _scaled_rows(source: Matrix, block: BlockSpan, plan: Plan, rows: Array, genes: Array) -> Block:
    scaled = _for_baseline(block.read(source, rows), block.among(rows), plan)
    return scaled if len(genes) == scaled.shape[1] else scaled[:, genes]


def _for_baseline(values: Block, rows: Array, plan: Plan) -> Block:
    """As is the custom, each cohort's genes are centred on their own means."""
    scaled, batches = plan.scaled(values, rows), plan.batches
    if batches is None or not plan.recipe.aligner.is_dense:
        return scaled
    means, codes = np.array([scale.fill for scale in batches.scales]), batches.codes[rows]
    return (scaled - means[codes]) * batches.has[codes]


def _test(
    source: Matrix,
    block: BlockSpan,
    truth: Array,
    plan: Plan,
    predictor: Predictor,
    alignments: Alignments,
    linear: Baseline | None,
    others: list[OtherVotes],
    precision: type | None,
) -> Tested:
    rows = block.start + np.flatnonzero(truth[block.start : block.stop] >= 0)
    values, n_classes = block.read(source, rows), plan.pool.n_classes
    embedded = predictor.embed(values, 0, alignments)
    answers = _answers(predictor, embedded, precision)
    # Permutations want no probabilities, and only the aligned labels.
    alone = _answers(predictor, predictor.embed(values), precision) if alignments and precision else None
    baseline = linear(_for_baseline(values, rows, plan)).astype(np.float32) if linear else np.empty((len(rows), 0))
    rivals = [baseline.argmax(axis=1)] if linear else []
    votes = np.vstack([answers.labels, *rivals, *(other(embedded.coordinates) for other in others)])
    hits = np.array([hits_by_class(labels, truth[rows], n_classes) for labels in votes])
    called = np.array([np.bincount(labels, minlength=n_classes) for labels in votes])
    return Tested(answers, hits, called, baseline, alone)


def _answers(predictor: Predictor, embedded: Samples, precision: type | None) -> Answers:
    answers = predictor.answer(embedded, predictor.tally(embedded.coordinates))
    return replace(answers, probabilities=answers.probabilities.astype(precision))


def _describe_votes(predictor: Predictor, others: list[OtherVotes], baseline: bool) -> tuple[Array, Array]:
    sizes = [np.array([len(predictor.ensemble.members)] + [0] * baseline), *(votes.n_members for votes in others)]
    scores = [np.full(1 + baseline, np.nan), *(votes.selection_scores for votes in others)]
    return np.concatenate(sizes), np.concatenate(scores)
