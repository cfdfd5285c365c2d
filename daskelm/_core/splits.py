"""The roles of samples: stratified draws, and folds that keep groups whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskelm._core.arrays import Array, Record

# Of a class, where its members are not to be fitted again.
FEWEST_HELD_OUT = 3


@dataclass(frozen=True)
class Roles(Record):
    """What each sample is for. Row numbers are sorted."""

    method: str  # of selection: "folds", "holdout" or "training"
    # These two have a value for each sample, but on large data can only be indexed, by a slice or by sorted rows.
    labels: Any  # class numbers, -1 for a sample that is left out
    parts: Any
    selection: Array  # rows
    with_scores: Array  # places within selection, for which members report scores as well as labels
    gathered: Array  # rows from which members draw, and selection; none where members are streamed
    basis: Array  # rows that are gathered for the principal directions and the embedding's covariance
    gram: Array  # rows whose Gram matrix gives the principal directions instead, where there are many

    def labelled(self, start: int, stop: int) -> Array:
        return start + np.flatnonzero(self.labels[start:stop] >= 0)


def rows_by_class(labels: Array) -> list[Array]:
    """For each class code up to the largest, its rows in order. Negative labels belong to none."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(int(labels.max(initial=0)) + 1)))[1:]


def quotas(sizes: Array, total: int, power: float) -> Array:
    """Share about ``total`` rows among classes in proportion to size ** power, at least one and at most all of each."""
    if sizes.sum() <= total:
        return sizes
    weights = np.where(sizes > 0, sizes.astype(np.float64) ** power, 0)
    whole = np.zeros(len(sizes), bool)
    while True:
        shares = (total - sizes[whole].sum()) * weights / weights[~whole].sum()
        exhausted = ~whole & (shares > sizes)
        if not exhausted.any():
            return np.where(whole, sizes, np.minimum(np.maximum(np.rint(shares), 1), sizes)).astype(np.int64)
        whole |= exhausted


def draw_rows(labels: Array, total: int, rng: np.random.Generator, *, power: float) -> Array:
    """Sorted rows of a stratified draw. Power 1 keeps the class shares; 0.5 tempers them in favour of rare classes."""
    if np.count_nonzero(labels >= 0) <= total:
        return np.flatnonzero(labels >= 0)
    by_class = rows_by_class(labels)
    wanted = quotas(np.array([len(rows) for rows in by_class]), total, power)
    return np.sort(np.concatenate([rng.choice(r, n, replace=False) for r, n in zip(by_class, wanted, strict=True)]))


def assign_folds(labels: Array, groups: Array | None, n_folds: int, rng: np.random.Generator) -> Array:
    """Each sample's fold, with every class spread as evenly as whole groups allow; -1 for negative labels."""
    folds = np.full(len(labels), -1, np.int32)
    if groups is None:
        # Dealing straight on from class to class also evens out the folds' sizes.
        dealt = np.concatenate([rng.permutation(rows) for rows in rows_by_class(labels)])
        folds[dealt] = np.arange(len(dealt)) % n_folds
        return folds
    used = labels >= 0
    _, codes = np.unique(groups[used], return_inverse=True)
    folds[used] = _fold_of_groups(labels[used], codes, n_folds, rng)[codes]
    return folds


def _fold_of_groups(labels: Array, groups: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """Place the largest groups first, each in the fold that has least of its classes."""
    class_sizes = np.bincount(labels)
    members = rows_by_class(groups)
    order = rng.permutation(len(members))
    # Sizes within a factor of two count as equal, so that another seed gives other folds.
    order = order[np.argsort(-np.log2(np.bincount(groups)[order]).astype(int), kind="stable")]
    filled = np.zeros((n_folds, len(class_sizes)))
    fold_of = np.empty(len(members), np.int32)
    for placed, group in enumerate(order):
        shares = np.bincount(labels[members[group]], minlength=len(class_sizes)) / np.maximum(class_sizes, 1)
        fold_of[group] = placed if placed < n_folds else np.lexsort((filled.sum(axis=1), filled @ shares))[0]
        filled[fold_of[group]] += shares
    return fold_of


def hold_out(labels: Array, groups: Array | None, size: int, rng: np.random.Generator) -> Array:
    """A mask of about ``size`` samples to hold out: whole groups, or else a stratified draw."""
    if groups is not None:
        used = labels >= 0
        n_folds = int(np.clip(round(np.count_nonzero(used) / size), 2, min(len(np.unique(groups[used])), 1000)))
        folds = assign_folds(labels, groups, n_folds, rng)
        sizes = np.bincount(labels[used])
        held = np.array([np.bincount(labels[rows], minlength=len(sizes)) for rows in rows_by_class(folds)])
        # The fold that takes the fewest classes out of training, then scores the most, then costs the fewest samples.
        n_lost = ((held == sizes) & (sizes > 0)).sum(axis=1)
        return folds == np.lexsort((held.sum(axis=1), -(held > 0).sum(axis=1), n_lost))[0]
    held = np.zeros(len(labels), bool)
    by_class = rows_by_class(labels)
    sizes = np.array([len(rows) for rows in by_class])
    # A rare class gives a few more than its share, or its recall would be a coin toss.
    wanted = np.maximum(quotas(sizes, size, 1), np.clip(sizes // 7, FEWEST_HELD_OUT * (sizes >= 10), 20))
    for rows, count in zip(by_class, np.minimum(wanted, sizes // 2), strict=True):
        held[rng.choice(rows, count, replace=False)] = True
    return held
