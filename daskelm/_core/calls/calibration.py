"""How far to trust an answer: probabilities from a vote."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from daskelm._core.arrays import Array, Array1D, Array2D, Record
from daskelm._core.members.voting import Tally

# Nearly all of a small cohort's votes are unanimous, so a free weight on them would flatten every confidence.
VOTE_PENALTY = 10.0
# By this share the vote's winner leads a class that the calibration alone would have put level or ahead.
LEAD = 1e-6


@dataclass(frozen=True)
class Calibration(Record):
    """softmax(score_weight * the members' mean score + vote_weight * their share of the votes)."""

    score_weight: float
    vote_weight: float
    reliability: Array2D  # of the samples that it was fitted on
    # With a hierarchy: each class's family, whose probability its classes share as their own to the ``sibling_power``.
    families: Array1D = field(default_factory=lambda: np.empty(0, np.int64))
    sibling_power: float = 1.0
    cut: float | None = None  # of two classes, the second is given where its `margins` are above this

    def labels(self, tally: Tally) -> Array:
        return tally.winners() if self.cut is None else (margins(tally) > self.cut).astype(np.intp)

    def probabilities(self, tally: Tally, trust: Array | float = 1.0, confusion: Array | None = None) -> Array:
        """(samples, classes). The largest is always the vote's winner's. ``confusion`` spreads each class's on."""
        scores, shares = _evidence(tally)
        logits = trust * (self.score_weight * scores + self.vote_weight * shares)
        probabilities = softmax(logits, axis=1)
        for family in np.flatnonzero(np.bincount(self.families) > 1):
            own = self.families == family
            within = softmax(self.sibling_power * logits[:, own], axis=1)
            probabilities[:, own] = probabilities[:, own].sum(axis=1, keepdims=True) * within
        return _led_by(probabilities if confusion is None else probabilities @ confusion, tally.winners())


def fit_calibration(tally: Tally, truth: Array) -> Calibration:
    """Maximise the likelihood of held-out labels. Every sample of the tally must have scores."""
    evidence = np.array(_evidence(tally))
    n_samples, n_classes = tally.votes.shape
    # Targets short of 1 (Platt 1999) keep a few samples that were all labelled rightly from implying certainty.
    doubt = 1 / (n_samples + 2)
    targets = np.full((n_samples, n_classes), doubt / (n_classes - 1))
    targets[np.arange(n_samples), truth] = 1 - doubt

    def loss(weights: Array) -> tuple[float, Array]:
        logs = log_softmax(np.tensordot(weights, evidence, 1), axis=1)
        pull, slopes = weights * [0, VOTE_PENALTY], np.tensordot(evidence, np.exp(logs) - targets)
        return (pull @ weights / 2 - np.vdot(targets, logs)) / n_samples, (slopes + pull) / n_samples

    weights = minimize(loss, [1.0, 0.0], jac=True, method="L-BFGS-B", bounds=[(0, 100)] * 2).x
    calibration = Calibration(float(weights[0]), float(weights[1]), np.empty(0))
    confidence = calibration.probabilities(tally).max(axis=1)
    return replace(calibration, reliability=reliability(confidence, tally.winners() == truth))


def fit_siblings(calibration: Calibration, tally: Tally, truth: Array, families: Array) -> Calibration:
    """Siblings are harder to tell apart than other classes, so one temperature for all is too sure among them."""
    scores, shares = _evidence(tally)
    is_kin = families[truth, None] == families
    rows = np.flatnonzero(is_kin.sum(axis=1) > 1)
    if not len(rows):
        return calibration
    logits = calibration.score_weight * scores + calibration.vote_weight * shares
    power = fit_power(np.where(is_kin, logits, -np.inf)[rows], truth[rows])
    calibration = replace(calibration, families=families, sibling_power=power)
    confidence = calibration.probabilities(tally).max(axis=1)
    return replace(calibration, reliability=reliability(confidence, tally.winners() == truth))


def fit_power(logits: Array, truth: Array) -> float:
    """Return the power of the probabilities that best foretells the truth.

    It is never above 1, or a few samples that were all labelled rightly would imply certainty.
    """

    def loss(power: float) -> float:
        return -float(log_softmax(power * logits, axis=1)[np.arange(len(truth)), truth].mean())

    return float(minimize_scalar(loss, bounds=(0.05, 1), method="bounded").x)


def margins(tally: Tally) -> Array:
    """The members' mean lead of the second of two classes over the first."""
    return (tally.scores[:, 1] - tally.scores[:, 0]) / tally.votes.sum(axis=1)


def cut_for(tally: Tally, truth: Array, label: int, sensitivity: float) -> float:
    """A new sample of the class falls among the n held-out ones at random, so k of n + 1 are missed by the k-th."""
    sign = 1 if label else -1
    own = sign * margins(tally)[truth == label]
    return sign * float(np.quantile(own, 1 - sensitivity, method="weibull")) if len(own) else 0.0


def reliability(confidence: Array, is_right: Array) -> Array:
    """Rows of (samples, mean confidence, accuracy), for up to ten equal bins of rising confidence."""
    bins = np.array_split(np.argsort(confidence, kind="stable"), int(np.clip(len(confidence) // 10, 1, 10)))
    return np.array([(len(rows), confidence[rows].mean(), is_right[rows].mean()) for rows in bins])


def calibration_error(bins: Array) -> float:
    """The mean gap between confidence and accuracy in the rows of ``reliability``."""
    return float(np.average(np.abs(bins[:, 1] - bins[:, 2]), weights=bins[:, 0]))


def _evidence(tally: Tally) -> tuple[Array, Array]:
    n_members = tally.votes.sum(axis=1, keepdims=True)
    # Scores aim at -1 and +1. One far outside is extrapolation, and no reason for more confidence.
    return np.clip(tally.scores / n_members, -2, 2), tally.votes / n_members


def _led_by(probabilities: Array, winners: Array) -> Array:
    """Level the winner with every class that is ahead of it, and give it a small lead."""
    rows = np.arange(len(winners))
    ahead = probabilities >= probabilities[rows, winners, None]
    level = (probabilities * ahead).sum(axis=1, keepdims=True) / ahead.sum(axis=1, keepdims=True)
    probabilities = np.where(ahead, level, probabilities)
    probabilities[rows, winners] *= 1 + LEAD
    return probabilities / probabilities.sum(axis=1, keepdims=True)
