"""The majority vote."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Record


@dataclass(frozen=True)
class Tally(Record):
    votes: Array  # (samples, classes) members that gave each label
    scores: Array  # (samples with scores, classes) the members' summed scores

    def winners(self, with_scores: Array | slice = slice(None)) -> Array:
        """The most frequent label; among equals that with the largest summed score, then the first class.

        ``with_scores`` says which samples the scores belong to, where they were kept for only some.
        """
        winners = self.votes.argmax(axis=1)
        votes = self.votes[with_scores]
        winners[with_scores] = np.where(votes == votes.max(axis=1, keepdims=True), self.scores, -np.inf).argmax(axis=1)
        return winners


def empty_tally(n_samples: int, n_with_scores: int, n_classes: int) -> Tally:
    return Tally(np.zeros((n_samples, n_classes), np.int16), np.zeros((n_with_scores, n_classes)))


def cast_vote(tally: Tally, labels: Array, scores: Array) -> None:
    """Add one member's labels and scores, in place."""
    tally.votes[np.arange(len(labels)), labels] += 1
    np.add(tally.scores, scores, out=tally.scores)


def merge_tallies(tallies: Sequence[Tally]) -> Tally:
    first, rest = tallies[0], tallies[1:]
    return Tally(sum((t.votes for t in rest), first.votes), sum((t.scores for t in rest), first.scores))


class GrowingVote:
    """A vote that members join one at a time, scored from their labels alone.

    A tie among k labels that include the true one counts as 1 / k of a hit.
    """

    def __init__(self, truth: Array, n_classes: int) -> None:
        self.truth = truth
        self._rows = np.arange(len(truth))
        self._votes = np.zeros((len(truth), n_classes), np.int16)
        self._most = np.zeros(len(truth), np.int16)
        self._n_leading = np.full(len(truth), n_classes, np.int16)
        sizes = np.bincount(truth)
        self._balance = 1 / (sizes[truth] * np.count_nonzero(sizes))

    def add(self, labels: Array) -> None:
        self._most, self._n_leading = self._lead_with(labels)
        self._votes[self._rows, labels] += 1

    def hits(self) -> Array:
        return (self._votes[self._rows, self.truth] == self._most) / self._n_leading

    def hits_with(self, candidates: Array) -> Array:
        """The hits (candidates, samples) if each one of these members were to join."""
        most, n_leading = self._lead_with(candidates)
        return (self._votes[self._rows, self.truth] + (candidates == self.truth) == most) / n_leading

    def balanced_accuracy(self) -> float:
        return float(self.hits() @ self._balance)

    def _lead_with(self, labels: Array) -> tuple[Array, Array]:
        votes = self._votes[self._rows, labels] + 1
        return np.maximum(votes, self._most), np.where(votes > self._most, 1, self._n_leading + (votes == self._most))


def score_by_size(labels: Array, truth: Array, n_classes: int) -> Array:
    """The balanced accuracy of the first member's vote, the first two's, and so on."""
    vote, scores = GrowingVote(truth, n_classes), []
    for member_labels in labels:
        vote.add(member_labels)
        scores.append(vote.balanced_accuracy())
    return np.array(scores)
