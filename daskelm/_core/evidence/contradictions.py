"""Find classes whose labels a model contradicts far more often than chance would."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from daskelm._core.arrays import Array

# Another naming must raise the recalls by so many standard errors.
LEAST_Z = 3.0


def better_names(confusion: Array, candidates: Array) -> list[list[int]]:
    """Return pairs of a given class and the one among ``candidates`` that its samples are taken for instead.

    No two classes get one name, so a class that is merely lost in its neighbour is no contradiction.
    """
    sizes = confusion.sum(axis=1)
    given = np.flatnonzero(sizes)
    rates = confusion[given] / sizes[given, None]
    names = candidates[linear_sum_assignment(rates[:, candidates], maximize=True)[1]]
    gains = rates[np.arange(len(given)), names] - rates[np.arange(len(given)), given]
    moved = names != given
    # A difference of two shares of n samples has a variance of at most 1 / n.
    is_clear = gains.sum() > max(LEAST_Z * np.sqrt(np.sum(1 / sizes[given[moved]])), moved.sum() / 3)
    return np.column_stack([given, names])[moved & (gains > 0) & is_clear].tolist()
