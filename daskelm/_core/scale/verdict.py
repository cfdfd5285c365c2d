"""The one judgement of what scale a matrix is on, for training or for a model, with whatever speaks against it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskelm._core.align.aligner import Aligner
from daskelm._core.arrays import Array, Block, stored, with_values
from daskelm._core.scale.detection import (
    CENTRED,
    FEW_GENES,
    LARGEST_LOG,
    LOGS,
    UNKNOWN,
    Preview,
    Profile,
    are_scaled_cells,
)
from daskelm._core.scale.mixtures import Logged, Unlogged, two_scales, usual_samples
from daskelm._core.scale.normalisation import Scale

# Logs to the bases 2 and e differ by 1.44.
ALIKE = 1.3
# Centred values and background-corrected intensities have a larger share and number of negative ones.
STRAY_SHARE, FEWEST_NEGATIVES = 1e-3, 3


@dataclass(frozen=True)
class Trained:
    """What a model knows of its training values."""

    scale: Scale
    profile: Profile
    was_stated: bool
    aligner: Aligner
    maps: bool  # whether it has a reference on to which this query's genes can be mapped


@dataclass(frozen=True)
class Verdict:
    scale: str  # on which the values are read
    findings: dict[str, Any] = field(default_factory=dict)  # by name, in order, the facts that a message needs
    usual: Logged | Unlogged | None = None  # what the samples beyond the preview must be like
    is_signed: bool = False  # whether negative values are of the scale, and no errors
    is_matched: bool = True  # whether they are read on the model's own scale, or else mapped by their ranks


def judge_training(preview: Preview, stated: str | None, whole: Preview | None = None) -> Verdict:
    """The ``whole`` matrix shows its scale far better than a few chosen genes do."""
    scale, findings = stated or (whole or preview).scale, _mixture(preview.values, preview, stated)
    if stated in ("counts", *LOGS) or (not stated and _has_stray_negatives(preview, None)):
        findings["nonnegative"] = None
    if not stated and are_scaled_cells(preview.values):
        findings["scaled cells"] = None
    return Verdict(scale, findings, None if stated else usual_samples(preview.values, scale))


def judge_query(preview: Preview, stated: str | None, matched: Array, trained: Trained) -> Verdict:
    """``matched`` lists the preview's genes that the model has."""
    shared = Preview(preview.values[:, matched], preview.rows)
    # A bulk sample on any scale is mapped, unless its scale is insisted on.
    takes_any = trained.maps and trained.aligner.maps_alone and (not stated or trained.scale.method == "ranks")
    findings: dict[str, Any] = {}
    if _has_stray_negatives(preview, None if takes_any and not stated else trained.scale.of_counts):
        findings["nonnegative"] = None
    findings |= _mixture(preview.values if len(matched) < FEW_GENES else shared.values, preview, stated)
    if trained.scale.method == "ranks":
        verdict = Verdict(trained.scale.given, is_matched=False)
    elif stated:
        is_clash = stated != trained.scale.given and "none" in (trained.scale.method, stated)
        verdict = Verdict(stated, {"stated": stated} if is_clash else {})
    else:
        verdict = _inferred(preview, shared, trained)
    own = preview.scale if takes_any else verdict.scale
    usual = None if stated or own in (CENTRED, UNKNOWN) else usual_samples(preview.values, own)
    is_signed = own == CENTRED or (takes_any and own in ("none", "intensity"))
    return replace(verdict, findings=findings | verdict.findings, usual=usual, is_signed=is_signed)


def _inferred(preview: Preview, shared: Preview, trained: Trained) -> Verdict:
    scale, theirs, ours, n_genes = trained.scale, trained.profile, shared.profile, len(trained.scale.fill)
    findings: dict[str, Any] = {}
    if theirs.zero < 0.3 and n_genes >= FEW_GENES and ours.largest and ours.zero > theirs.zero + 0.3:
        findings["zeros"] = ours
    is_alike = _is_alike(theirs, ours) or _is_alike(theirs, preview.profile)
    if preview.profile.largest == 0 or (is_alike and trained.was_stated):
        return Verdict(scale.given, findings)
    is_signed = preview.profile.negative > 0
    if ours.largest <= LARGEST_LOG < preview.profile.largest and not ours.whole:
        # What the model does not use may be no gene at all, but ages or totals.
        preview = shared
    elif n_genes >= FEW_GENES and (strays := _stray_values(shared.values)):
        return Verdict(scale.given, {"stray values": strays})
    is_covered = shared.values.shape[1] > max(n_genes / 2, FEW_GENES)
    if scale.of_counts:
        given = _scale_of_counts(preview, scale.given if is_alike else None)
    elif scale.method == "asinh":
        is_small = ours.largest <= LARGEST_LOG < theirs.high
        given = None if is_small or (is_covered and _ratio(theirs.median, ours.median) > 4) else scale.given
    else:
        given = None if n_genes >= FEW_GENES and _clashes(theirs, ours) else scale.given
    if given is None:
        given = trained.aligner.unmatched_scale(scale, is_signed=is_signed) if trained.maps else None
        findings = {"refused": ours} if given is None else dict.fromkeys({given} & {CENTRED, UNKNOWN})
        return Verdict(given or scale.given, findings, is_matched=False)
    is_logged = theirs.largest <= LARGEST_LOG and not theirs.negative and not ours.negative
    is_unchecked = is_covered and not scale.of_counts and not (trained.maps and trained.aligner.maps_alone)
    if is_unchecked and _ratio(theirs.median, ours.median) > (ALIKE if is_logged else 2):
        findings["drift"] = ours
    return Verdict(given, findings)


def _mixture(values: Block, preview: Preview, stated: str | None) -> dict[str, Any]:
    rows = {name: preview.rows[row] for name, row in two_scales(values).items()}
    return {"read alike" if stated else "mixture": rows} if rows else {}


def _has_stray_negatives(preview: Preview, of_counts: bool | None) -> bool:
    """A few negative values among counts are errors, and no sign of another scale. None asks if they are counts."""
    values = stored(preview.values)
    n_negative = np.count_nonzero(values < 0)
    if not 0 < n_negative <= max(STRAY_SHARE * np.count_nonzero(values), FEWEST_NEGATIVES):
        return False
    if of_counts is None or (of_counts and n_negative > FEWEST_NEGATIVES):
        return Preview(with_values(preview.values, np.maximum(values, 0)), preview.rows).scale in ("counts", *LOGS)
    return of_counts


def _stray_values(values: Block) -> tuple[int, int, int, float] | None:
    """Return the numbers of samples, of those that look logged and of those with large values, and the largest."""
    if sp.issparse(values):
        return None
    largest = np.fmax.reduce(values, axis=1)
    is_fractional = np.any(np.nan_to_num(values) % 1 != 0, axis=1)
    is_logged, is_large = is_fractional & (largest < LARGEST_LOG / 2), largest > 10 * LARGEST_LOG
    if not is_large.any() or is_logged.mean() <= 0.25:
        return None
    return len(values), int(is_logged.sum()), int(is_large.sum()), float(largest[is_large].max())


def _ratio(first: float, second: float) -> float:
    return max(first, second) / max(min(first, second), 1e-30)


def _is_alike(trained: Profile, query: Profile) -> bool:
    tolerance = 10 if min(trained.largest, query.largest) > LARGEST_LOG else ALIKE
    same_kind = trained.whole == query.whole and (query.negative > 0) <= (trained.negative > 0)
    return same_kind and _ratio(trained.high, query.high) < tolerance


def _scale_of_counts(preview: Preview, fallback: str | None) -> str | None:
    if preview.profile.negative > 0:
        return None
    if preview.scale in ("counts", *LOGS):
        return preview.scale
    # A few genes or a deep library hide the signs of counts, but no log is whole or large.
    return "counts" if preview.profile.whole or preview.profile.largest > LARGEST_LOG else fallback


def _clashes(trained: Profile, query: Profile) -> bool:
    if query.largest == 0:
        return False
    is_centred_alone = (
        trained.is_centred != query.is_centred and min(trained.negative, query.negative) < 2 * STRAY_SHARE
    )
    is_logged_alone = (trained.largest > LARGEST_LOG) != (query.largest > LARGEST_LOG)
    are_counts_alone = query.whole and not trained.whole and not query.negative and query.zero < 0.999
    return (
        is_centred_alone
        or (is_logged_alone and _ratio(trained.high, query.high) > 10)
        or (are_counts_alone and query.largest > 2)
    )
