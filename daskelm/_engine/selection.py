"""The graph from the members' prediction vectors to the matrices, the pruning and the vote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Record
from daskelm._core.calibration import Calibration, fit_calibration
from daskelm._core.diversity import Ballots, ballots_of_one, merge_ballots, pool_diversity
from daskelm._core.elm import Member
from daskelm._core.metrics import balanced_accuracy, confusion_matrix
from daskelm._core.pruning import Pruning, prune
from daskelm._core.voting import Tally, cast_vote, empty_tally, merge_tallies
from daskelm._engine.graph import Graph, Ref, batches
from daskelm._engine.job import Job, Roles
from daskelm._model.ensemble import Selection


@dataclass(frozen=True)
class TrainedMember(Record):
    labels: Array  # (selection samples,) its prediction vector
    scores: Array  # (samples with scores, classes)
    member: Member | None = None  # None while the predictions are being collected

    @classmethod
    def blank(cls, n_samples: int, n_with_scores: int, n_classes: int) -> TrainedMember:
        labels = np.zeros(n_samples, np.min_scalar_type(-n_classes))
        return cls(labels, np.zeros((n_with_scores, n_classes), np.float32))

    def record(self, places: Array, scores: Array, with_scores: Array) -> None:
        """Enter the scores of the selection samples at these sorted places."""
        self.labels[places] = scores.argmax(axis=1)
        _, ours, theirs = np.intersect1d(with_scores, places, assume_unique=True, return_indices=True)
        self.scores[ours] = scores[theirs]


@dataclass(frozen=True)
class Vote(Record):
    """What some members add to the whole pool's vote and to the kept members'."""

    pool: Tally
    kept: Tally
    members: list[Member]  # those kept


def add_matrices(graph: Graph, members: list[Ref], roles: Ref, job: Job) -> Ref:
    leaves = [graph.call("count-matrices", count_members, few, roles, job) for few in batches(members)]
    return graph.tree("merge-matrices", merge_ballots, leaves)


def add_vote(graph: Graph, members: list[Ref], pruning: Ref) -> Ref:
    return graph.tree("merge-votes", merge_votes, [graph.call("vote", vote, few, pruning) for few in batches(members)])


def count_members(trained: Sequence[TrainedMember], roles: Roles, job: Job) -> Ballots:
    truth = roles.labels[roles.selection].astype(trained[0].labels.dtype)
    return merge_ballots([ballots_of_one(one.labels, truth, job.n_classes) for one in trained])


def prune_pool(ballots: Ballots, job: Job) -> Pruning:
    settings = job.settings
    embeddings = np.arange(settings.n_members) % job.recipe.n_embeddings
    return prune(ballots, settings.pruning, settings.n_keep, embeddings, settings.seed)


def vote(trained: Sequence[TrainedMember], pruning: Pruning) -> Vote:
    shape = (len(trained[0].labels), *trained[0].scores.shape)
    result = Vote(empty_tally(*shape), empty_tally(*shape), [])
    for one in trained:
        assert one.member is not None
        cast_vote(result.pool, one.labels, one.scores)
        if one.member.number in pruning.kept:
            cast_vote(result.kept, one.labels, one.scores)
            result.members.append(one.member)
    return result


def merge_votes(votes: Sequence[Vote]) -> Vote:
    return Vote(
        merge_tallies([vote.pool for vote in votes]),
        merge_tallies([vote.kept for vote in votes]),
        [member for vote in votes for member in vote.members],
    )


def summarise(ballots: Ballots, pruning: Pruning, votes: Vote, roles: Roles, job: Job) -> Selection:
    return Selection(
        method=job.selection,
        score=balanced_accuracy(votes.pool.winners(roles.with_scores), ballots.truth),
        disagreement=ballots.disagreement,
        double_fault=ballots.double_fault,
        hits=ballots.hits,
        confusion=confusion_matrix(votes.kept.winners(roles.with_scores), ballots.truth, job.n_classes),
        diversity=pool_diversity(ballots),
        pruning=pruning,
    )


def calibrate(votes: Vote, similarities: Array | None, roles: Roles) -> Calibration:
    tally = Tally(votes.kept.votes[roles.with_scores], votes.kept.scores)
    truth = roles.labels[roles.selection[roles.with_scores]]
    return fit_calibration(tally, truth, np.empty(0) if similarities is None else similarities)
