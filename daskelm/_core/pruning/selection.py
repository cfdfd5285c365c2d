"""What the members' predictions for the selection samples show: the matrices, the votes and the calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Array2D, Record, by_batch
from daskelm._core.calls.calibration import Calibration, cut_for, fit_calibration, fit_siblings
from daskelm._core.calls.novelty import Novelty, fit_novelty
from daskelm._core.evidence.contradictions import better_names
from daskelm._core.evidence.metrics import balanced_accuracy, confusion_matrix
from daskelm._core.members.elm import Member
from daskelm._core.members.pool import Coordinates, TrainedMember
from daskelm._core.members.voting import Tally, cast_vote, empty_tally, merge_tallies
from daskelm._core.pruning.diversity import Dissimilarity, dissimilarity_of_one, merge_dissimilarities, pool_diversity
from daskelm._core.pruning.rules import Pruning
from daskelm._core.splits import Roles


@dataclass(frozen=True)
class Selection(Record):
    method: str  # "folds" or "holdout"; or "training", "simulation" or "seeds", which give no estimate of accuracy
    score: float  # the whole pool's balanced accuracy
    disagreement: Array2D  # (members, members)
    double_fault: Array2D  # (members, members)
    hits: Array2D  # (members, classes)
    confusion: Array2D  # (true class, label) counts of the kept members' vote
    diversity: dict[str, float]
    pruning: Pruning

    @property
    def n_samples(self) -> int:
        return int(self.confusion.sum())

    @property
    def is_held_out(self) -> bool:
        return self.method in ("folds", "holdout")

    @property
    def samples(self) -> str:
        """The word for them."""
        return {"training": "training", "simulation": "simulated", "seeds": "seed"}.get(self.method, "selection")

    def describe(self) -> str:
        if self.method == "seeds":
            return "none: the model learned from seeds, which are the easiest cells and have no true label"
        meaning = {
            "folds": "selection score, on inner folds",
            "holdout": "selection score, on held-out samples",
            "simulation": "score on an update's simulated samples, which is no estimate of accuracy",
            "training": "training score, which is no estimate of accuracy",
        }[self.method]
        return f"{self.score:.3f} ({meaning}: the whole pool's balanced accuracy on {self.n_samples:,} samples)"


@dataclass(frozen=True)
class PoolAndKept(Record):
    """What some members add to the whole pool's vote and to the kept members'."""

    pool: Tally
    kept: Tally
    members: list[Member]  # those kept


def compare_members(trained: Sequence[TrainedMember], roles: Roles) -> Dissimilarity:
    truth, n_classes = roles.labels[roles.selection].astype(trained[0].labels.dtype), trained[0].scores.shape[1]
    return merge_dissimilarities([dissimilarity_of_one(one.labels, truth, n_classes) for one in trained])


def count_votes(trained: Sequence[TrainedMember], pruning: Pruning) -> PoolAndKept:
    shape = (len(trained[0].labels), *trained[0].scores.shape)
    result = PoolAndKept(empty_tally(*shape), empty_tally(*shape), [])
    for one in trained:
        assert one.member is not None
        cast_vote(result.pool, one.labels, one.scores)
        if one.member.number in pruning.kept:
            cast_vote(result.kept, one.labels, one.scores)
            result.members.append(one.member)
    return result


def merge_votes(votes: Sequence[PoolAndKept]) -> PoolAndKept:
    pool, kept = merge_tallies([vote.pool for vote in votes]), merge_tallies([vote.kept for vote in votes])
    return PoolAndKept(pool, kept, [member for vote in votes for member in vote.members])


def summarise(matrices: Dissimilarity, pruning: Pruning, votes: PoolAndKept, roles: Roles) -> Selection:
    return Selection(
        method=roles.method,
        score=balanced_accuracy(votes.pool.winners(roles.with_scores), matrices.truth),
        disagreement=matrices.disagreement,
        double_fault=matrices.double_fault,
        hits=matrices.hits,
        confusion=confusion_matrix(votes.kept.winners(roles.with_scores), matrices.truth, matrices.hits.shape[1]),
        diversity=pool_diversity(matrices),
        pruning=pruning,
    )


def contradictions(votes: PoolAndKept, roles: Roles, batches: Array | None) -> dict[int, list[list[int]]]:
    """Return the `better_names` of each batch that has any, on the selection samples."""
    labels, truth, found = votes.pool.winners(roles.with_scores), roles.labels[roles.selection], {}
    for batch, rows in by_batch(np.zeros(len(truth), int) if batches is None else batches[roles.selection]):
        confusion = confusion_matrix(labels[rows], truth[rows], votes.pool.votes.shape[1])
        found[batch] = better_names(confusion, np.unique(truth[rows]))
    return {batch: pairs for batch, pairs in found.items() if pairs}


def calibrate(
    votes: PoolAndKept, roles: Roles, families: Array | None, sensitivity: tuple[int, float] | None
) -> Calibration:
    """``sensitivity`` is a class, and the share of it to find."""
    tally = Tally(votes.kept.votes[roles.with_scores], votes.kept.scores)
    truth = roles.labels[roles.selection[roles.with_scores]]
    calibration = fit_calibration(tally, truth)
    calibration = calibration if families is None else fit_siblings(calibration, tally, truth, families)
    return replace(calibration, cut=sensitivity and cut_for(tally, truth, *sensitivity))


def held_out_novelty(coordinates: Coordinates, n_classes: int) -> Novelty:
    """Each selection sample is measured in the embedding that never saw it."""
    selection = coordinates.selection
    parts, angles, silent = coordinates.parts[selection], np.zeros(len(selection)), np.zeros(len(selection))
    for fit in np.unique(parts):
        placed, rows = coordinates.placed[fit], selection[parts == fit]
        angles[parts == fit], silent[parts == fit] = 1 - placed.cosines[rows, 0], placed.silent_share[rows]
    return fit_novelty(angles, silent, coordinates.labels[selection], n_classes)
