"""The graph of one cross-validation fold: train without its samples, then label them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Block, Record, random_stream
from daskelm._core.calibration import Calibration
from daskelm._core.metrics import hits_by_class
from daskelm._core.splits import draw_rows
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Graph, Ref
from daskelm._graphs.reading import Reader
from daskelm._graphs.training import add_training
from daskelm._model.ensemble import Ensemble
from daskelm._model.predictor import Answers, Predictor, join_answers, predictor_for, vote
from daskelm._model.rivals import OtherVotes, compared_votes, fit_baseline, swept_votes
from daskelm._plan.plan import Plan


@dataclass(frozen=True)
class Fold:
    plan: Plan
    truth: Array  # (samples,) the labels of its test samples, and -1 for the others
    sweep: list[Plan]  # one for each number of hidden nodes


@dataclass(frozen=True)
class Tested(Record):
    answers: Answers  # the model's, in row order
    hits: Array  # (votes, classes): the model's, the baseline's, then the other votes'
    called: Array  # (votes, classes) samples given each label


@dataclass(frozen=True)
class Outcome(Record):
    """All that the client needs of a fold."""

    tested: Tested
    calibration: Calibration
    n_members: Array  # (votes,) 0 for the baseline
    selection_scores: Array  # (votes,) NaN for the model and the baseline


def add_fold(graph: Graph, matrix: Matrix, fold: Fold, *, baseline: bool, compare: bool) -> Ref:
    reader, settings, votes = Reader(graph, matrix, fold.plan.layout), fold.plan.settings, []
    model = add_training(graph, matrix, fold.plan)
    if compare:
        choice = (model.matrices, settings.n_keep, settings.seed)
        votes.append(graph.call("other-votes", compared_votes, model.ensemble, model.members, *choice))
    for swept in (add_training(graph, matrix, plan) for plan in fold.sweep):
        votes.append(graph.call("other-votes", swept_votes, swept.ensemble, swept.members))
    rivals = [_add_baseline(reader, fold.plan, model.ensemble), *votes] if baseline else votes
    graph.stage = "coordinates"
    predictor, truth = graph.call("predictor", predictor_for, model.ensemble), graph.send("test-labels", fold.truth)
    blocks = reader.holding(np.flatnonzero(fold.truth >= 0), predictor)
    leaves = [graph.call("test-block", _test, *block, truth, predictor, rivals) for block in blocks]
    return graph.call("fold", _conclude, graph.tree("merge-tests", _merge_tests, leaves), predictor, votes, baseline)


def _add_baseline(reader: Reader, plan: Plan, ensemble: Ref) -> Ref:
    graph, labels = reader.graph, plan.roles.labels
    n_samples, width = plan.baseline_size(int(plan.class_sizes.sum()))
    rows = draw_rows(labels, n_samples, random_stream(plan.settings.seed, "baseline"), power=0.5)
    graph.stage = "baseline"
    if width < plan.layout.row_values:
        genes = graph.call("baseline-genes", _embedded_genes, ensemble)
    else:
        genes = graph.call("baseline-genes", np.arange, plan.layout.shape[1])
    sent = graph.send("plan", plan), graph.send("baseline-rows", rows), genes
    pieces = [graph.call("baseline-samples", _scaled_rows, *block, *sent) for block in reader.holding(rows, genes)]
    scale, labels_of_rows = graph.send("scale", plan.scale), graph.send("baseline-labels", labels[rows])
    return graph.call("baseline", fit_baseline, pieces, labels_of_rows, genes, scale, plan.pool.n_classes)


def _embedded_genes(ensemble: Ensemble) -> Array:
    return ensemble.embeddings[0].genes


def _scaled_rows(source: Matrix, block: BlockSpan, plan: Plan, rows: Array, genes: Array) -> Block:
    scaled = plan.scale(block.read(source, rows))
    return scaled if len(genes) == scaled.shape[1] else scaled[:, genes]


def _test(
    source: Matrix, block: BlockSpan, truth: Array, predictor: Predictor, rivals: list[Callable[[Block], Array]]
) -> Tested:
    rows = block.start + np.flatnonzero(truth[block.start : block.stop] >= 0)
    values, n_classes = block.read(source, rows), predictor.n_classes
    embedded = predictor.embed(values)
    answers = predictor.answer(embedded, vote(range(len(predictor.members)), predictor, embedded))
    votes = np.vstack([answers.labels, *(rival(values) for rival in rivals)])
    hits = np.array([hits_by_class(labels, truth[rows], n_classes) for labels in votes])
    return Tested(answers, hits, np.array([np.bincount(labels, minlength=n_classes) for labels in votes]))


def _merge_tests(pieces: Sequence[Tested]) -> Tested:
    hits, called = np.sum([[piece.hits, piece.called] for piece in pieces], axis=0)
    return Tested(join_answers([piece.answers for piece in pieces]), hits, called)


def _conclude(tested: Tested, predictor: Predictor, others: list[OtherVotes], baseline: bool) -> Outcome:
    sizes = [np.array([len(predictor.members)] + [0] * baseline), *(sizes for votes in others for sizes in votes.sizes)]
    scores = [np.full(1 + baseline, np.nan), *(votes.selection_scores for votes in others)]
    return Outcome(tested, predictor.calibration, np.concatenate(sizes), np.concatenate(scores))
