"""Order the members from best to worst, and choose how many to keep.

A rule takes ``Predictions`` and returns every member's number once. To add one, write it and list it in ``RULES``.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Array1D, Record, random_stream
from daskelm._core.evidence.metrics import g_mean, recalls
from daskelm._core.members.voting import GrowingVote, score_by_size
from daskelm._core.pruning.diversity import Dissimilarity, kappa
from daskelm._core.splits import draw_rows
from daskelm._errors import DataError

# The agreement of fewer members says little.
FEWEST_KEPT = 13
MOST_SAMPLES_FOR_SEARCH = 5_000
MOST_SAMPLES_FOR_SIZE = 30_000
MARGIN = 0.075
# A user's rule: from the members' labels (members, samples) and the true ones, an order of the members.
OwnRule = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Predictions:
    matrices: Dissimilarity
    labels: Array  # (members, samples) a bounded part of the prediction vectors, for the rules that search
    truth: Array
    kinds: Array  # (members,) a name or a number for each one's kind
    seed: int

    @property
    def n_classes(self) -> int:
        return self.matrices.hits.shape[1]

    def with_others(self, matrix: Array) -> Array:
        """Return each member's mean entry with the others, in which every kind of member counts alike.

        Members of one kind resemble each other, so a plain mean would hold it against a kind that it is numerous.
        """
        is_of_kind = self.kinds[:, None] == np.unique(self.kinds)
        is_other = ~np.eye(len(matrix), dtype=bool) | (is_of_kind @ is_of_kind.sum(axis=0) == 1)
        return ((matrix * is_other) @ is_of_kind / (is_other.astype(int) @ is_of_kind)).mean(axis=1).round(9)


def by_double_fault(predictions: Predictions) -> Array:
    """DF-D-ELM, reconstructed: fewest errors shared with the other members first."""
    return np.argsort(predictions.with_others(predictions.matrices.double_fault), kind="stable")


def by_disagreement(predictions: Predictions) -> Array:
    """D-D-ELM, reconstructed: among mostly right members the outliers go last, among mostly wrong ones first."""
    matrices = predictions.matrices
    mostly_right = matrices.hits.sum(axis=1).mean() > len(matrices.truth) / 2
    means = predictions.with_others(matrices.disagreement)
    return np.argsort(means if mostly_right else -means, kind="stable")


def by_g_mean(predictions: Predictions) -> Array:
    """VELM_AP (Shukla and Yadav 2015): falling G-mean, then falling balanced accuracy."""
    recall = recalls(predictions.matrices.hits, predictions.matrices.class_sizes)
    return np.lexsort((-recall.mean(axis=1).round(12), -g_mean(recall).round(12)))


def by_kappa(predictions: Predictions) -> Array:
    """Whole pairs, by rising Cohen's kappa."""
    first, second = np.triu_indices(len(predictions.labels), 1)
    pairs = np.argsort(kappa(predictions.matrices)[first, second].round(12), kind="stable")
    mentions = np.append(np.column_stack([first, second])[pairs], 0)
    return mentions[np.sort(np.unique(mentions, return_index=True)[1])]


def by_reduced_error(predictions: Predictions) -> Array:
    """Next, the member that leaves the vote with the fewest errors."""
    vote = GrowingVote(predictions.truth, predictions.n_classes)
    return _greedily(predictions, lambda left: vote.hits_with(predictions.labels[left]).sum(axis=1), vote.add)


def by_complementariness(predictions: Predictions) -> Array:
    """Next, the member that is right on most of the samples that the vote gets wrong."""
    vote = GrowingVote(predictions.truth, predictions.n_classes)
    right = (predictions.labels == predictions.truth).astype(np.float64)
    return _greedily(predictions, lambda left: (right @ (1 - vote.hits()))[left], vote.add)


def by_margin_distance(predictions: Predictions) -> Array:
    """Next, the member that brings the summed signatures nearest to a small margin on every sample."""
    signatures = np.where(predictions.labels == predictions.truth, 1.0, -1.0)
    gap = np.full(len(predictions.truth), MARGIN * len(signatures))

    def join(labels: Array) -> None:
        gap[:] -= np.where(labels == predictions.truth, 1, -1)

    # Signatures all have one length, so the nearest to the gap is the one most aligned with it.
    return _greedily(predictions, lambda left: (signatures @ gap)[left], join)


def at_random(predictions: Predictions) -> Array:
    """The control."""
    return random_stream(predictions.seed, "pruning").permutation(len(predictions.labels))


def unpruned(predictions: Predictions) -> Array:
    return np.arange(len(predictions.labels))


def _greedily(predictions: Predictions, merit: Callable[[list[int]], Array], join: Callable[[Array], None]) -> Array:
    left, order = list(range(len(predictions.labels))), []
    while left:
        order.append(left.pop(int(np.argmax(merit(left).round(6)))))
        join(predictions.labels[order[-1]])
    return np.array(order)


RULES: dict[str, Callable[[Predictions], Array]] = {
    "double-fault": by_double_fault,
    "disagreement": by_disagreement,
    "g-mean": by_g_mean,
    "reduce-error": by_reduced_error,
    "complementariness": by_complementariness,
    "kappa": by_kappa,
    "margin-distance": by_margin_distance,
    "random": at_random,
    "none": unpruned,
}


@dataclass(frozen=True)
class Pruning(Record):
    order: Array1D  # (members,) best first
    score_by_size: Array1D  # (members,) the selection score of the first 1, 2, ... in that order
    n_kept: int

    @property
    def kept(self) -> Array:
        return np.sort(self.order[: self.n_kept])


def prune(matrices: Dissimilarity, rule: str | OwnRule, n_keep: int | float | str, kinds: Array, seed: int) -> Pruning:
    """``n_keep`` is a count, a share of the pool, or "auto"."""
    labels, truth = matrices.labels, matrices.truth
    if callable(rule):
        order = np.asarray(rule(labels.astype(int), truth.astype(int)))
        if order.dtype.kind not in "iu" or order.ndim != 1 or sorted(order) != list(range(len(labels))):
            raise DataError(
                f"The pruning function gave {order}. It must list each of the {len(labels)} members' numbers once, "
                "best first."
            )
    else:
        searched = draw_rows(truth, MOST_SAMPLES_FOR_SEARCH, random_stream(seed, "search"), power=1)
        order = RULES[rule](Predictions(matrices, labels[:, searched], truth[searched], kinds, seed))
    scored = draw_rows(truth, MOST_SAMPLES_FOR_SIZE, random_stream(seed, "size"), power=0.5)
    scores = score_by_size(labels[:, scored][order], truth[scored], matrices.hits.shape[1])
    return Pruning(order, scores, n_kept(rule, n_keep, len(order)))


def n_kept(rule: str | OwnRule, n_keep: int | float | str, n_members: int) -> int:
    if rule == "none" or (isinstance(n_keep, float) and n_keep == 1):
        return n_members
    if isinstance(n_keep, str):
        return max(_odd_at_most(n_members / 2), min(FEWEST_KEPT, n_members))
    return min(n_keep, n_members) if isinstance(n_keep, int) else _odd_at_most(n_keep * n_members)


def _odd_at_most(size: float) -> int:
    return max((int(size + 1e-9) - 1) | 1, 1)
