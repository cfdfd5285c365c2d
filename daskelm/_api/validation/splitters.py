"""Folds that the user gives, by a scikit-learn splitter, by rows or by a column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, check_cv

from daskelm._api.training.fitting import Fitting
from daskelm._core.arrays import Array
from daskelm._errors import DataError, warn


@dataclass(frozen=True)
class Splits:
    rows: list[tuple[Array, Array]]  # each fold's labelled training and test samples
    n_repeats: int  # so many runs of folds each test the same samples


def given_splits(cv: Any, whole: Fitting, *, has_groups: bool) -> Splits:
    """``has_groups`` says that the user gave some. Copies of a sample form groups in any case."""
    labels, groups = whole.targets.labels, whole.targets.groups
    if whole.batching:
        raise DataError("Studies and batches are left out in turn, so they take no folds of your own. Leave out --cv.")
    if isinstance(cv, str):
        cv = PredefinedSplit(pd.factorize(whole.contents.column(cv), sort=True)[0])
    try:
        splits = check_cv(cv, labels, classifier=True).split(labels[:, None], labels, groups if has_groups else None)
        rows = [[np.intersect1d(np.arange(len(labels))[at], whole.targets.labelled) for at in x] for x in splits]
    except (ValueError, IndexError, TypeError) as error:
        raise DataError(f"--cv gives no folds for these {len(labels):,} samples: {error}") from None
    if not rows or not all(len(test) for _, test in rows):
        raise DataError("--cv must give at least one fold, each with a labelled sample to test.")
    units = np.arange(len(labels)) if groups is None else groups
    apart = [(training[~np.isin(units[training], units[test])], test) for training, test in rows]
    if n_dropped := sum(len(given[0]) - len(own[0]) for given, own in zip(rows, apart, strict=True)):
        warn(
            f"--cv puts a sample, its copy or its group in both training and test {n_dropped:,} times. Those are left "
            "out of training, or the scores would lean high."
        )
    n_repeats = getattr(cv, "n_repeats", 1)
    runs = np.array_split(np.arange(len(rows)), n_repeats)
    tested = {np.sort(np.concatenate([rows[at][1] for at in run])).tobytes() for run in runs}
    return Splits(apart, n_repeats if len(tested) == 1 and len(rows) % n_repeats == 0 else 1)
