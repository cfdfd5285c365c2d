"""Scores of predicted probabilities (samples, classes), against the true class numbers."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from daskelm._core.arrays import Array


def brier_score(probabilities: Array, truth: Array) -> float:
    """Return the mean squared error, summed over the classes. Of two, only one counts, as is the custom."""
    squares = np.einsum("ij,ij->i", probabilities, probabilities, dtype=np.float64)
    errors = squares - 2 * probabilities[np.arange(len(truth)), truth] + 1
    return max(float(errors.mean()), 0.0) / (2 if probabilities.shape[1] == 2 else 1)


def calibration_slope(probabilities: Array, truth: Array) -> float:
    """Return the slope of a logistic regression of an outcome on the logit of its probability.

    Of two classes the outcome is the class; of more, whether the most probable one is right. The slope is NaN where
    the probabilities of the two outcomes do not overlap, for the likelihood then has no maximum.
    """
    named = np.ones(len(truth), int) if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    rounding, came_true = np.finfo(probabilities.dtype).eps, named == truth
    logits = logit(probabilities[np.arange(len(truth)), named].astype(np.float64).clip(rounding, 1 - rounding))
    yes, no = logits[came_true], logits[~came_true]
    if yes.min(initial=np.inf) >= no.max(initial=-np.inf) or no.min() >= yes.max():
        return np.nan
    design = np.column_stack([np.ones(len(logits)), (logits - logits.mean()) / logits.std()])

    def loss(weights: Array) -> tuple[float, Array]:
        fitted = design @ weights
        return np.mean(np.logaddexp(0, fitted) - came_true * fitted), (expit(fitted) - came_true) @ design / len(design)

    return float(minimize(loss, np.zeros(2), jac=True, tol=1e-9).x[1] / logits.std())
