"""What cross-validation sets beside the model: a logistic regression, and other votes among the same pool."""

from __future__ import annotations

import threading
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from daskelm._core.arrays import Array, Block, Record, spans, stack
from daskelm._core.embedding.discriminant import nearest_centres
from daskelm._core.embedding.projection import Embedding
from daskelm._core.members.elm import Member
from daskelm._core.members.pool import TrainedMember
from daskelm._core.members.voting import cast_vote, empty_tally
from daskelm._core.pruning.diversity import Dissimilarity
from daskelm._core.pruning.rules import RULES, Pruning, prune
from daskelm._model.ensemble import Ensemble

# The rivals of a comparison, in the order in which they are counted.
PRUNED = tuple(rule for rule in RULES if rule != "none")
COMPARED = ("discriminant alone", "single ELM", "best member", "whole vote", *PRUNED)


@dataclass(frozen=True)
class Baseline(Record):
    genes: Array
    weights: Array  # (genes, classes)
    intercept: Array  # (classes,)

    def __call__(self, scaled: Block) -> Array:
        """Probabilities (samples, classes)."""
        return softmax(scaled[:, self.genes] @ self.weights + self.intercept, axis=1)


def fit_baseline(pieces: list[Block], labels: Array, genes: Array, n_classes: int) -> Baseline:
    from sklearn.linear_model import LogisticRegression

    values = stack(pieces)
    mean, spread = np.zeros(len(genes)), np.ones(len(genes))
    # Standardising is the custom for cohorts. For sparse counts it would only blow up the rarely seen genes.
    if not sp.issparse(values):
        mean, spread = values.mean(axis=0), values.std(axis=0)
        spread[spread <= 1e-6 * np.abs(mean)] = np.inf
        values = (values - mean) / spread
    classes = np.unique(labels)
    weights, intercept = np.zeros((len(genes), n_classes)), np.full(n_classes, -np.inf)
    intercept[classes] = 0
    if len(classes) > 1:
        with _QUIET_SOLVER:
            fitted = LogisticRegression(class_weight="balanced", max_iter=200).fit(values, labels)
        # With two classes scikit-learn scores only the second.
        scored = classes[-len(fitted.coef_) :]
        weights[:, scored] = (fitted.coef_ / spread).T
        intercept[scored] = fitted.intercept_ - mean @ weights[:, scored]
    return Baseline(genes, weights, intercept)


class _QuietSolver:
    """Threads that each used ``catch_warnings`` would restore each other's filters, so they share one use of it."""

    def __init__(self) -> None:
        self._lock, self._stack, self._n_inside = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        from sklearn.exceptions import ConvergenceWarning

        with self._lock:
            if not self._n_inside:
                self._stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", category=ConvergenceWarning, module=r"sklearn\.linear_model\._logis")
            self._n_inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if not self._n_inside:
                self._stack.close()


_QUIET_SOLVER = _QuietSolver()


@dataclass(frozen=True)
class OtherVotes(Record):
    """All of one fit's members, and the votes to hold among them: the first few of some order."""

    embeddings: list[Embedding]
    members: list[Member]
    orders: list[Array]
    sizes: list[Array]  # for each order, rising
    selection_scores: Array  # of those votes

    @property
    def n_members(self) -> Array:
        return np.concatenate(self.sizes)

    def __call__(self, coordinates: list[Array]) -> Array:
        """Labels (votes, samples)."""
        slabs = spans(len(coordinates[0]), max(2**22 // (len(self.members) * self.members[0].output.shape[1]), 8))
        return np.hstack([self._labels([own[start:stop] for own in coordinates]) for start, stop in slabs])

    def _labels(self, coordinates: list[Array]) -> Array:
        inputs = [embedding.inputs(own) for embedding, own in zip(self.embeddings, coordinates, strict=True)]
        scores = [member.scores(inputs[member.embedding]) for member in self.members]
        labels = []
        for order, sizes in zip(self.orders, self.sizes, strict=True):
            tally = empty_tally(len(scores[0]), *scores[0].shape)
            for size, number in enumerate(order[: sizes[-1]], 1):
                cast_vote(tally, scores[number].argmax(axis=1), scores[number])
                if size in sizes:
                    labels.append(tally.winners())
        return np.array(labels)


@dataclass(frozen=True)
class DiscriminantAlone(Record):
    """What the first embedding tells without any member: its mixture discriminant, or else the nearest centroid."""

    embedding: Embedding
    taught: Array  # the classes that had samples
    n_members = np.zeros(1, int)
    selection_scores = np.full(1, np.nan)

    @classmethod
    def of(cls, ensemble: Ensemble, class_sizes: Array) -> DiscriminantAlone:
        return cls(ensemble.embeddings[0], np.flatnonzero(class_sizes))

    def __call__(self, coordinates: list[Array]) -> Array:
        prototypes, own = self.embedding.prototypes, coordinates[0].astype(np.float32)
        if prototypes:
            return prototypes(own).argmax(axis=1)[None]
        return self.taught[nearest_centres(own, self.embedding.centroids[self.taught])][None]


def compared_votes(
    ensemble: Ensemble, trained: list[TrainedMember], matrices: Dissimilarity, n_keep: int | float | str, seed: int
) -> OtherVotes:
    kinds = np.array(ensemble.pool)
    whole, *pruned = (prune(matrices, rule, n_keep, kinds, seed) for rule in ("none", *PRUNED))
    best = prune(matrices, "g-mean", 1, kinds, seed)
    prunings = [replace(whole, n_kept=1), replace(best, n_kept=1), whole, *pruned]
    return _votes(ensemble, trained, prunings, [np.array([pruning.n_kept]) for pruning in prunings])


def swept_votes(ensemble: Ensemble, trained: list[TrainedMember]) -> OtherVotes:
    """Of every odd size, and of the whole pool."""
    sizes = np.union1d(np.arange(1, len(trained), 2), [len(trained)])
    return _votes(ensemble, trained, [ensemble.selection.pruning], [sizes])


def _votes(ensemble: Ensemble, trained: list[TrainedMember], prunings: list[Pruning], sizes: list[Array]) -> OtherVotes:
    members = [one.member for one in trained if one.member]
    scores = [pruning.score_by_size[of_order - 1] for pruning, of_order in zip(prunings, sizes, strict=True)]
    return OtherVotes(
        ensemble.embeddings, members, [pruning.order for pruning in prunings], sizes, np.concatenate(scores)
    )
