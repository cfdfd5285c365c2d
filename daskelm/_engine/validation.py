"""The graph of one cross-validation fold: train without its samples, then label them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Block, Record
from daskelm._core.calibration import Calibration
from daskelm._core.diversity import Ballots
from daskelm._core.metrics import hits_by_class
from daskelm._core.pruning import RULES, Pruning
from daskelm._core.voting import cast_vote, empty_tally
from daskelm._data.matrix import Matrix
from daskelm._engine.baseline import add_baseline
from daskelm._engine.blocks import BlockSpan
from daskelm._engine.graph import Graph, Ref
from daskelm._engine.job import Job, Training
from daskelm._engine.selection import TrainedMember, prune_pool
from daskelm._engine.training import TrainingRefs, add_training
from daskelm._model.ensemble import Ensemble
from daskelm._model.predictor import Answers, Predictor, join_answers, predictor_for

# The rivals of a comparison, in the order in which they are counted.
COMPARED = ("single ELM", "whole vote", *(rule for rule in RULES if rule != "none"))


@dataclass(frozen=True)
class Fold:
    training: Training
    truth: Array  # (samples,) the labels of its test samples, and -1 for the others
    sweep: list[Training]  # one for each number of hidden nodes


@dataclass(frozen=True)
class Pool(Record):
    """All of one fit's members, and the votes to hold among them: the first few of some order."""

    predictor: Predictor
    orders: list[Array]
    sizes: list[Array]  # for each order, rising
    selection_scores: Array  # of those votes

    def __call__(self, block: Block) -> Array:
        """Labels (votes, samples)."""
        predictor = self.predictor
        slabs = predictor.slabs(block, len(predictor.members) * predictor.n_classes // 4)
        return np.hstack([self._labels(predictor.coordinates(linear)) for linear in slabs])

    def _labels(self, coordinates: list[Array]) -> Array:
        scores = [member.scores(coordinates[member.embedding]) for member in self.predictor.members]
        labels = []
        for order, sizes in zip(self.orders, self.sizes, strict=True):
            tally = empty_tally(len(scores[0]), *scores[0].shape)
            for size, number in enumerate(order[: sizes[-1]], 1):
                cast_vote(tally, scores[number].argmax(axis=1), scores[number])
                if size in sizes:
                    labels.append(tally.winners())
        return np.array(labels)


@dataclass(frozen=True)
class Tested(Record):
    answers: Answers  # the model's, in row order
    hits: Array  # (votes, classes): the model's, the baseline's, then each pool's
    called: Array  # (votes, classes) samples given each label


@dataclass(frozen=True)
class Outcome(Record):
    """All that the client needs of a fold."""

    tested: Tested
    calibration: Calibration
    n_members: Array  # (votes,) 0 for the baseline
    selection_scores: Array  # (votes,) NaN for the model and the baseline


def add_fold(graph: Graph, matrix: Matrix, fold: Fold, *, baseline: bool, compare: bool) -> Ref:
    refs = add_training(graph, matrix, fold.training)
    pools = [_add_pool(graph, refs, compared_pool)] if compare else []
    pools += [_add_pool(graph, add_training(graph, matrix, training), swept_pool) for training in fold.sweep]
    rivals = [add_baseline(graph, refs), *pools] if baseline else pools
    predictor, truth = graph.call("predictor", predictor_for, refs.ensemble), graph.send("test-labels", fold.truth)
    blocks = refs.inputs.blocks_with(np.flatnonzero(fold.truth >= 0))
    leaves = [graph.call("test-block", label_block, *block, truth, predictor, rivals) for block in blocks]
    return graph.call("fold", conclude, graph.tree("merge-tests", merge_tests, leaves), predictor, pools, baseline)


def _add_pool(graph: Graph, refs: TrainingRefs, make: Callable[..., Pool]) -> Ref:
    return graph.call("pool", make, refs.ensemble, refs.members, refs.ballots, refs.inputs.job)


def compared_pool(ensemble: Ensemble, trained: list[TrainedMember], ballots: Ballots, job: Job) -> Pool:
    def pruned(rule: str) -> Pruning:
        n_keep = job.settings.n_keep
        n_keep = min(n_keep, len(trained)) if isinstance(n_keep, int) else n_keep
        return prune_pool(ballots, replace(job, settings=replace(job.settings, pruning=rule, n_keep=n_keep)))

    prunings = [replace(pruned("none"), n_kept=1), pruned("none"), *map(pruned, COMPARED[2:])]
    return _pool(ensemble, trained, prunings, [np.array([pruning.n_kept]) for pruning in prunings])


def swept_pool(ensemble: Ensemble, trained: list[TrainedMember], ballots: Ballots, job: Job) -> Pool:
    return _pool(ensemble, trained, [ensemble.selection.pruning], [swept_sizes(len(trained))])


def swept_sizes(n_members: int) -> Array:
    """Every odd size, and the whole pool."""
    return np.union1d(np.arange(1, n_members, 2), [n_members])


def _pool(ensemble: Ensemble, trained: list[TrainedMember], prunings: list[Pruning], sizes: list[Array]) -> Pool:
    predictor = replace(predictor_for(ensemble), members=[one.member for one in trained if one.member])
    scores = [pruning.score_by_size[of_order - 1] for pruning, of_order in zip(prunings, sizes, strict=True)]
    return Pool(predictor, [pruning.order for pruning in prunings], sizes, np.concatenate(scores))


def label_block(
    source: Matrix, block: BlockSpan, truth: Array, predictor: Predictor, rivals: list[Callable[[Block], Array]]
) -> Tested:
    rows = block.start + np.flatnonzero(truth[block.start : block.stop] >= 0)
    values, n_classes = block.read(source, rows), predictor.n_classes
    answers = predictor(values)
    votes = np.vstack([answers.labels, *(rival(values) for rival in rivals)])
    hits = np.array([hits_by_class(labels, truth[rows], n_classes) for labels in votes])
    return Tested(answers, hits, np.array([np.bincount(labels, minlength=n_classes) for labels in votes]))


def merge_tests(pieces: Sequence[Tested]) -> Tested:
    return Tested(
        join_answers([piece.answers for piece in pieces]),
        np.sum([piece.hits for piece in pieces], axis=0),
        np.sum([piece.called for piece in pieces], axis=0),
    )


def conclude(tested: Tested, predictor: Predictor, pools: list[Pool], baseline: bool) -> Outcome:
    sizes = [np.array([len(predictor.members)] + [0] * baseline), *(sizes for pool in pools for sizes in pool.sizes)]
    scores = [np.full(1 + baseline, np.nan), *(pool.selection_scores for pool in pools)]
    return Outcome(tested, predictor.calibration, np.concatenate(sizes), np.concatenate(scores))
