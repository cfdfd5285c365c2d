"""Scores of labels and probabilities with 95% intervals, and labels permuted for a test.

Every score is a function of sums over the samples, so a resample is a weighted sum. For the AUC that holds to first
order, through each sample's placement among those of the other classes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, random_stream
from daskelm._core.evidence.metrics import g_mean

N_RESAMPLES = 2_000
# More samples or groups than this are dealt at random into so many units, which leaves a sum's variance as it is.
MOST_UNITS = 2_000
# For each class: its samples and the others; those of each that got its label; and the sums of their placements.
OWN, OTHERS, HITS, FALSE, OWN_PLACES, OTHER_PLACES = range(6)


@dataclass(frozen=True)
class Resampled:
    """One method's sums, as they are and in each resample."""

    observed: Array  # (repeats, 6, classes)
    drawn: Array  # (resamples, repeats, 6, classes)
    extra: Array  # (resamples, 1, 1, 1) the weight of one imagined group
    together: Array  # (classes, classes) pairs of samples that share a group, counting each sample with itself

    def overall(self, *, is_right: bool | None = None, spread: Array | None = None) -> dict[str, Array]:
        """The scores as observed; or in each resample, with the imagined group right or wrong.

        For accuracy it is like the group of a random sample. For a mean over the classes it has this ``spread``.
        """
        is_present, spread = self.observed[0, OWN] > 0, self.spread(bool(is_right)) if spread is None else spread
        plain = self._with_group(self.together.sum(axis=0) / self.observed[0, OWN].sum(), is_right)
        sums = self._with_group(spread, is_right)
        sizes, hits, false = (sums[..., kind, :][..., is_present] for kind in (OWN, HITS, FALSE))
        # One class without a hit would hold a product at zero, however few samples it has.
        lifted = self._with_group(np.where(self.observed[:, HITS].all(axis=0), spread, self._group_sizes()), is_right)
        scores = {
            "accuracy": plain[..., HITS, :].sum(axis=-1) / plain[..., OWN, :].sum(axis=-1),
            "balanced_accuracy": (hits / sizes).mean(axis=-1),
            "g_mean": g_mean(self._mean(lifted, HITS, OWN)[..., is_present]),
            "macro_f1": (2 * hits / (sizes + hits + false)).mean(axis=-1),
            "auc": self._auc(sums)[..., is_present].mean(axis=-1),
        }
        return {name: by_repeat.mean(axis=-1) for name, by_repeat in scores.items()}

    def by_class(self, *, is_right: bool | None = None) -> dict[str, Array]:
        """Likewise, for each class against the rest."""
        own, pairs = self._group_sizes(), self.together
        others = (pairs.sum() - 2 * pairs.sum(axis=0) + np.diag(pairs)) / np.maximum(self.observed[0, OTHERS], 1)
        sums = self._sums(own, others, others, is_right)
        scores = {
            "sensitivity": self._mean(sums, HITS, OWN),
            "specificity": 1 - self._mean(sums, FALSE, OTHERS),
            "auc": self._auc(self._sums(own / 2, others / 2, others / 2, is_right)),
        }
        return {name: by_repeat.mean(axis=-2) for name, by_repeat in scores.items()}

    def spread(self, is_right: bool) -> Array:
        """Return the imagined samples by class: most for the classes whose recall one more group would move most.

        The classes' doubts then add up in squares, as independent errors do. None gets more than one group.
        """
        sizes, own = np.maximum(self.observed[0, OWN], 1), self._group_sizes()
        moves = np.abs(is_right - self.observed[:, HITS].mean(axis=0) / sizes) * own / (sizes + own)
        return np.minimum(moves / (np.linalg.norm(moves) or 1) / sizes @ self.together, own)

    def _group_sizes(self) -> Array:
        """For each class, how many of its samples are in the group of a random one of them."""
        return np.diag(self.together) / np.maximum(self.observed[0, OWN], 1)

    def _with_group(self, counts: Array, is_right: bool | None) -> Array:
        others = counts.sum() - counts
        return self._sums(counts, others, others / (len(counts) - 1), is_right)

    def _sums(self, own: Array, others: Array, false: Array, is_right: bool | None) -> Array:
        """Add so many imagined samples to each class and to its others, of which ``false`` get its label if wrong.

        Their placement is halfway from the mean to the best or the worst.
        """
        if is_right is None:
            return self.observed
        added, place = np.zeros_like(self.observed), (self._area() + is_right) / 2
        added[:, OWN], added[:, OTHERS] = own, others
        added[:, HITS], added[:, FALSE] = own * is_right, false * (not is_right)
        added[:, OWN_PLACES], added[:, OTHER_PLACES] = own * place, others * place
        return self.drawn + self.extra * added

    def _area(self) -> Array:
        return self.observed[:, OWN_PLACES] / np.maximum(self.observed[:, OWN], 1)

    def _auc(self, sums: Array) -> Array:
        return np.clip(self._mean(sums, OWN_PLACES, OWN) + self._mean(sums, OTHER_PLACES, OTHERS) - self._area(), 0, 1)

    def _mean(self, sums: Array, total: int, count: int) -> Array:
        """NaN where no such sample was observed."""
        return sums[..., total, :] / np.where(self.observed[:, count] > 0, sums[..., count, :], np.nan)


def resample(truth: Array, groups: Array | None, labels: Array, probabilities: Array, seed: int) -> Resampled:
    """``labels`` are (repeats, samples), and ``probabilities`` (repeats, samples, classes).

    Each sample or group gets an exponential weight (the Bayesian bootstrap), so no resample lacks a class. One seed
    gives every method the same weights.
    """
    rng = random_stream(seed, "intervals")
    units = np.arange(len(truth)) if groups is None else np.unique(groups, return_inverse=True)[1]
    counts = sp.csr_array((np.ones(len(truth)), (units, truth)), (units.max() + 1, probabilities.shape[2]))
    if units.max() >= MOST_UNITS:
        units = (rng.permutation(units.max() + 1) % MOST_UNITS)[units]
    sums = np.stack([_unit_sums(truth, units, *pair) for pair in zip(labels, probabilities, strict=True)], axis=1)
    weights = rng.standard_exponential((N_RESAMPLES, len(sums)))
    extra = rng.standard_exponential((N_RESAMPLES, 1, 1, 1))
    return Resampled(sums.sum(axis=0), np.tensordot(weights, sums, 1), extra, (counts.T @ counts).toarray())


def intervals(scores: Callable[..., dict[str, Array]]) -> dict[str, Array]:
    """By score, (..., 3): the estimate, and its low and high limits.

    The low limit imagines one more group that is wrong, and the high one that is right. For a share of independent
    samples that is the Clopper-Pearson interval, and a perfect score on a few samples does not seem certain.
    """
    estimates, worse, better = scores(is_right=None), scores(is_right=False), scores(is_right=True)
    limits = {}
    for name, estimate in estimates.items():
        low, high = np.quantile(worse[name], 0.025, axis=0), np.quantile(better[name], 0.975, axis=0)
        limits[name] = np.stack([estimate, np.minimum(low, estimate), np.maximum(high, estimate)], axis=-1)
    return limits


def differences(ours: Resampled, theirs: Resampled) -> dict[str, Array]:
    """The `intervals` of our scores less theirs. Whatever we get wrong of the imagined group, they get right."""

    def scores(*, is_right: bool | None) -> dict[str, Array]:
        other = theirs.overall(is_right=None if is_right is None else not is_right, spread=ours.spread(bool(is_right)))
        return {name: score - other[name] for name, score in ours.overall(is_right=is_right).items()}

    return intervals(scores)


def permuted_labels(labels: Array, groups: Array | None, batches: Array | None, rng: np.random.Generator) -> Array:
    """Within each batch, groups of one class swap their labels whole, and other groups shuffle their own.

    Negative labels stay in place.
    """
    rows, permuted = np.flatnonzero(labels >= 0), labels.copy()
    known, strata = labels[rows], np.zeros(len(rows), int) if batches is None else batches[rows]
    _, first, units = np.unique(rows if groups is None else groups[rows], return_index=True, return_inverse=True)
    is_pure = np.bincount(units, known != known[first][units]) == 0
    of_unit = known[first]
    of_unit[is_pure] = _shuffled_within(of_unit[is_pure], strata[first][is_pure], rng)
    permuted[rows] = np.where(is_pure[units], of_unit[units], _shuffled_within(known, units, rng))
    return permuted


def permutation_p_value(observed: float, permuted: list[float]) -> float:
    return (1 + sum(score >= observed - 1e-12 for score in permuted)) / (1 + len(permuted))


def _shuffled_within(values: Array, strata: Array, rng: np.random.Generator) -> Array:
    shuffled = np.empty_like(values)
    shuffled[np.argsort(strata, kind="stable")] = values[np.lexsort((rng.random(len(values)), strata))]
    return shuffled


def _unit_sums(truth: Array, units: Array, labels: Array, probabilities: Array) -> Array:
    """(units, 6, classes)."""
    sums = np.zeros((units.max() + 1, 6, probabilities.shape[1]))
    # Two classes have one curve, though rounding may tie samples in only one of their columns.
    columns = probabilities.T if probabilities.shape[1] != 2 else (-probabilities[:, 1], probabilities[:, 1])
    for label, column in enumerate(columns):
        is_own, is_called = truth == label, labels == label
        own, others = column[is_own], column[~is_own]
        of_own = {OWN: None, HITS: is_called[is_own], OWN_PLACES: _share_below(own, others)}
        of_others = {OTHERS: None, FALSE: is_called[~is_own], OTHER_PLACES: 1 - _share_below(others, own)}
        for at, terms in ((units[is_own], of_own), (units[~is_own], of_others)):
            for kind, values in terms.items():
                sums[:, kind, label] = np.bincount(at, values, len(sums))
    return sums


def _share_below(values: Array, among: Array) -> Array:
    """A tie counts for half."""
    among = np.sort(among)
    return (np.searchsorted(among, values, "left") + np.searchsorted(among, values, "right")) / max(2 * len(among), 1)
