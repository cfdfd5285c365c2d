"""Tell from a few samples what kind of values a matrix holds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskelm._core.arrays import Array, Block, column_sums, dense, roughly, row_sums, stored, with_values

# Each logged scale with the natural logarithm of its base.
LOGS = {"log1p": 1.0, "log2p1": float(np.log(2)), "log10p1": float(np.log(10))}
SCALES = ("counts", *LOGS, "intensity", "none")
# In place of a query's scale: one that is not known, and one on which each gene's mean has been taken off.
UNKNOWN, CENTRED = "unknown", "centred"

# A table this narrow holds clinical or derived features, and a row's total means nothing.
FEW_GENES = 40
# No logged expression value comes near this.
LARGEST_LOG = 40
# Values are taken to be centred, by gene or by sample, where more than this share of them is negative.
CENTRED_SHARE = 0.15


@dataclass(frozen=True)
class Profile:
    """The shape of a matrix's distribution of values. Shares are of all values that are not missing."""

    zero: float
    negative: float
    small: float  # magnitudes of at most 5, zero included
    whole: bool
    median: float  # of the non-zero magnitudes, like the next two
    high: float  # 99th percentile
    largest: float

    @classmethod
    def of(cls, preview: Block) -> Profile:
        values = stored(preview).ravel()
        values = values[values != 0]
        missing = np.isnan(values)
        values = values[~missing]
        if not len(values):
            return cls(zero=1.0, negative=0.0, small=1.0, whole=True, median=1.0, high=0.0, largest=0.0)
        nonzero = len(values) / (preview.shape[0] * preview.shape[1] - int(missing.sum()))
        largest = float(np.abs(values).max())
        values = values[:: len(values) // 200_000 | 1]
        sizes = np.abs(values)
        median, high = np.quantile(sizes, [0.5, 0.99])
        return cls(
            zero=1 - nonzero,
            negative=nonzero * float(np.mean(values < 0)),
            small=1 - nonzero * float(np.mean(sizes > 5)),
            whole=bool(np.all(values == np.rint(values))),
            median=roughly(median),
            high=roughly(high),
            largest=roughly(largest),
        )

    @property
    def is_centred(self) -> bool:
        return self.negative > CENTRED_SHARE


@dataclass(frozen=True)
class Preview:
    """A few hundred samples, by which a matrix is judged."""

    values: Block  # float32, and sparse if mostly zeros
    rows: Array

    @cached_property
    def profile(self) -> Profile:
        return Profile.of(self.values)

    @cached_property
    def scale(self) -> str:
        return detect_scale(self.values, self.profile)


def detect_scale(preview: Block, profile: Profile) -> str:
    """Which of ``SCALES`` the values are on."""
    if preview.shape[1] < FEW_GENES or profile.largest == 0:
        return "none"
    negative = bool(np.any(stored(preview) < 0))
    if negative and profile.negative < profile.zero / 2 and not profile.is_centred:
        # A correction for batches has moved a few of many zeros. Arrays have hardly a zero beside their negatives.
        preview, negative = with_values(preview, np.maximum(stored(preview), 0)), False
    if profile.largest > LARGEST_LOG and profile.high > 3 * profile.median:
        # Filtered, deep libraries have no small counts, but differ in depth as normalised arrays do not.
        count_like = profile.zero >= 0.01 or (profile.whole and (profile.small >= 0.005 or _differ_in_depth(preview)))
        if not negative and (count_like or _is_per_million(preview)):
            return "counts"
        # Scaled sparse data has a few large values too, but a typical one is below 1.
        return "intensity" if profile.median > 2 or not negative else "none"
    if negative:
        return "none"
    if profile.whole:
        # Genotypes, flags and scores stop at a small value that is common; counts thin out.
        thins_out = profile.largest > max(2, profile.high)
        return "counts" if thins_out and profile.small >= 0.005 else "none"
    return _counts_behind(preview, profile)


def _counts_behind(preview: Block, profile: Profile) -> str:
    """The scale on which small fractional values turn out to be normalised counts, or "none"."""
    candidates = ("counts", *LOGS) if profile.largest <= LARGEST_LOG else ("counts",)
    spreads = sorted((_spread_of_totals(_unlogged(preview, name)), name) for name in candidates)
    # Quantile normalisation makes the totals agree on every scale, which shows none to be the right one.
    (least, name), *others = spreads
    if least < min(2e-3, _chance_spread(_unlogged(preview, name)) / 4) and all(x > 5 * least + 1e-5 for x, _ in others):
        return name
    if profile.zero > 0 and not _is_rounded(preview):
        distance, name = min((_distance_from_multiples(_unlogged(preview, name)), name) for name in candidates)
        if distance < 0.05:
            return name
    # A few large values among dense logs are more likely a stray column, such as ages, than counts.
    is_unlogged = profile.largest > LARGEST_LOG and (profile.high > LARGEST_LOG / 2 or profile.zero > 0.6)
    return "counts" if is_unlogged and profile.zero >= 0.01 else "none"


def _unlogged(preview: Block, scale: str) -> Block:
    """In float64, with zeros for missing values. It works in place, for a wide matrix's preview is large."""
    values = stored(preview).astype(np.float64)
    values[np.isnan(values)] = 0
    if scale in LOGS:
        values *= LOGS[scale]
        np.expm1(values, out=values)
    return with_values(preview, values)


def _totals(preview: Block) -> Array:
    return row_sums(with_values(preview, np.nan_to_num(stored(preview))))


def _is_per_million(preview: Block) -> bool:
    """Dropping the weak genes afterwards takes a little off each total."""
    totals = _totals(preview)
    return bool(np.all((totals > 0.9e6) & (totals < 1.001e6)))


def _differ_in_depth(preview: Block) -> bool:
    totals = _totals(preview)
    return len(totals) >= 5 and bool(totals.std() > 0.2 * totals.mean())


def _is_rounded(preview: Block) -> bool:
    """Whether the lowest value is a last decimal place, of which rounding makes all the others multiples."""
    exponent = np.log10(stored(preview)[stored(preview) > 0].min())
    return bool(exponent < -0.5 and abs(exponent - np.rint(exponent)) < 1e-5)


def _spread_of_totals(block: Block) -> float:
    """Near 0 where every sample was normalised to one total."""
    totals = row_sums(block)
    totals = totals[totals > 0]
    if len(totals) >= 5:
        return float(totals.std() / totals.mean())
    # A few totals can agree by chance, but are not all a power of ten by chance.
    return float(np.abs(np.log10(totals) - np.rint(np.log10(totals))).max()) * np.log(10)


def _chance_spread(block: Block) -> float:
    """Return what `_spread_of_totals` would be if the genes varied independently. Over many genes that is small too."""
    n_samples, means = block.shape[0], column_sums(block) / block.shape[0]
    variance = np.vdot(stored(block), stored(block)) / n_samples - means @ means
    return float(np.sqrt(max(variance, 0)) / means.sum()) if n_samples >= 5 else np.inf


def _distance_from_multiples(block: Block) -> float:
    """Near 0 where a sample's low values are whole multiples of its lowest, as scaled counts are; else about 0.25."""
    distances = []
    for row in range(0, block.shape[0], max(block.shape[0] // 24, 1)):
        values: Array = dense(block[[row]]).ravel()
        levels, repeats = np.unique(values[values > 0], return_counts=True)
        ratios = levels[1:40] / levels[:1]
        ratios = ratios[ratios < 200]
        if len(ratios) >= 2 and repeats[0] >= max(3, repeats.max() / 2):
            distances.append(np.abs(ratios - np.rint(ratios)).mean())
    return float(np.median(distances)) if distances else np.inf


def are_scaled_cells(values: Block) -> bool:
    """Centring turns a gene's many zeros into one negative value, and another for each gene."""
    if not isinstance(values, np.ndarray) or min(values.shape) < FEW_GENES:
        return False
    least = values.min(axis=0)
    is_floor = (least < 0) & (np.mean(values == least, axis=0) > 0.5)
    return len(np.unique(least[is_floor])) > 0.25 * len(least)
