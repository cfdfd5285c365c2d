"""The one judgement of what scale a matrix is on, for training or for a model, with whatever speaks against it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskelm._core.align.aligner import Aligner
from daskelm._core.arrays import Array, Block, stored
from daskelm._core.scale.detection import (
    CENTRED,
    CENTRED_SHARE,
    FEW_GENES,
    LARGEST_LOG,
    LOGS,
    SCALES,
    UNKNOWN,
    Preview,
    Profile,
    are_scaled_cells,
)
from daskelm._core.scale.mixtures import Logged, Unlogged, two_scales, usual_samples
from daskelm._core.scale.normalisation import Scale

# Logs to the bases 2 and e differ by 1.44.
ALIKE = 1.3


@dataclass(frozen=True)
class Trained:
    """What a model knows of its training values."""

    scale: Scale
    profile: Profile
    was_stated: bool
    aligner: Aligner
    maps: bool  # whether it has a reference on to which this query's genes can be mapped
    likeness: Callable[[str], float]  # how well the preview then matches the classes, if it is read on a scale


@dataclass(frozen=True)
class Verdict:
    scale: str  # on which the values are read
    findings: dict[str, Any] = field(default_factory=dict)  # by name, in order, the facts that a message needs
    usual: Logged | Unlogged | None = None  # what the samples beyond the preview must be like
    are_whole_counts: bool = False  # among which a negative value is an error
    is_matched: bool = True  # whether they are read on the model's own scale, or else mapped by their ranks
    is_obeyed: bool = False  # whether that is the scale that the user stated


def judge_training(preview: Preview, stated: str | None, whole: Preview | None = None) -> Verdict:
    """The ``whole`` matrix shows its scale far better than a few chosen genes do."""
    scale, findings = stated or (whole or preview).scale, _mixture(preview.values, preview, stated)
    if not stated and are_scaled_cells(preview.values):
        findings["scaled cells"] = None
    return _with_signs(Verdict(scale, findings), preview, scale, is_stated=bool(stated))


def judge_query(preview: Preview, stated: str | None, matched: Array, trained: Trained) -> Verdict:
    """``matched`` lists the preview's genes that the model has."""
    shared, scale = Preview(preview.values[:, matched], preview.rows), trained.scale
    findings = _mixture(preview.values if len(matched) < FEW_GENES else shared.values, preview, stated)
    # A bulk sample on any scale can be mapped.
    takes_any = trained.maps and trained.aligner.maps_alone
    is_clash = bool(stated) and stated != scale.given and "none" in (scale.method, stated)
    if scale.method == "ranks" or (is_clash and takes_any):
        verdict = Verdict(scale.given, is_matched=False)
    elif stated:
        verdict = Verdict(stated, {"stated": stated} if is_clash else {}, is_obeyed=True)
    else:
        verdict = _inferred(preview, shared, trained)
    if trained.aligner.assumes_prevalence and _is_centred_on_itself(shared.values):
        findings["centred on itself"] = None
    verdict = replace(verdict, findings=findings | verdict.findings)
    return _with_signs(
        verdict, preview, stated or (preview.scale if takes_any else verdict.scale), is_stated=bool(stated)
    )


def _with_signs(verdict: Verdict, preview: Preview, scale: str, *, is_stated: bool) -> Verdict:
    """Add what the samples beyond the preview are held to, if the values are on this ``scale``."""
    usual = None if is_stated or scale in (CENTRED, UNKNOWN) else usual_samples(preview.values, scale)
    return replace(verdict, usual=usual, are_whole_counts=scale == "counts" and preview.profile.whole)


def _inferred(preview: Preview, shared: Preview, trained: Trained) -> Verdict:
    scale, theirs, ours, n_genes = trained.scale, trained.profile, shared.profile, len(trained.scale.fill)
    is_alike = _is_alike(theirs, ours) or _is_alike(theirs, preview.profile)
    if preview.profile.largest == 0 or (is_alike and trained.was_stated):
        return Verdict(scale.given)
    if ours.largest <= LARGEST_LOG < preview.profile.largest and not ours.whole:
        # What the model does not use may be no gene at all, but ages or totals.
        preview = shared
    elif n_genes >= FEW_GENES and (strays := _stray_values(shared.values)):
        return Verdict(scale.given, {"stray values": strays})
    is_covered = shared.values.shape[1] > max(n_genes / 2, FEW_GENES)
    takes_any = trained.maps and trained.aligner.maps_alone
    if scale.of_counts:
        given = _scale_of_counts(preview)
        if given is None and trained.maps and not takes_any:
            given = CENTRED if _is_balanced(shared.values) else max(_candidates(preview, scale), key=trained.likeness)
            return Verdict(given, dict.fromkeys({given} & {CENTRED, UNKNOWN}), is_matched=given in SCALES)
        given = given or (scale.given if is_alike and not ours.is_centred else None)
    elif scale.method == "asinh":
        is_small = ours.largest <= LARGEST_LOG < theirs.high
        given = None if is_small or (is_covered and _ratio(theirs.median, ours.median) > 4) else scale.given
    else:
        given = None if n_genes >= FEW_GENES and _clashes(theirs, ours) else scale.given
    if given is None:
        return Verdict(scale.given, {} if takes_any else {"refused": ours}, is_matched=False)
    is_logged = theirs.largest <= LARGEST_LOG and not theirs.negative and not ours.negative
    has_drifted = _ratio(theirs.median, ours.median) > (ALIKE if is_logged else 2)
    return Verdict(given, {"drift": ours} if has_drifted and is_covered and not (scale.of_counts or takes_any) else {})


def _candidates(preview: Preview, scale: Scale) -> list[str]:
    """Return the scales that cells may be on, where no exact sign names one."""
    logs = list(LOGS) if preview.profile.largest <= LARGEST_LOG else []
    return ["counts", *logs, *[UNKNOWN] * bool(len(scale.levels) and not preview.profile.negative)]


def _is_balanced(values: Block) -> bool:
    """Say whether the negative values weigh about as much as the others. A correction for batches leaves small ones."""
    values = np.nan_to_num(stored(values))
    return bool(-2 * values[values < 0].sum() > values[values > 0].sum())


def _is_centred_on_itself(values: Block) -> bool:
    """Say whether the genes' means or medians are nearer to zero than chance would leave them.

    Chance leaves each about two thirds of its standard error away. Dropping a sample in ten afterwards leaves a fifth.
    """
    if sp.issparse(values) or np.count_nonzero(values < 0) <= CENTRED_SHARE * np.count_nonzero(~np.isnan(values)):
        return False
    values = np.nan_to_num(values[np.nan_to_num(values).any(axis=1)])
    values = values[:, np.ptp(values, axis=0) > 0]
    if len(values) < 3 or values.shape[1] < FEW_GENES:
        return False
    errors = values.std(axis=0) / len(values) ** 0.5
    return any(np.median(np.abs(centre(values, axis=0)) / errors) < 0.3 for centre in (np.mean, np.median))


def _mixture(values: Block, preview: Preview, stated: str | None) -> dict[str, Any]:
    rows = {name: preview.rows[row] for name, row in two_scales(values).items()}
    return {"read alike" if stated else "mixture": rows} if rows else {}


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


def _scale_of_counts(preview: Preview) -> str | None:
    if preview.scale in ("counts", *LOGS):
        return preview.scale
    # A few genes or a deep library hide the signs of counts, but no log is whole or large.
    profile = preview.profile
    return "counts" if not profile.negative and (profile.whole or profile.largest > LARGEST_LOG) else None


def _clashes(trained: Profile, query: Profile) -> bool:
    if query.largest == 0:
        return False
    is_centred_alone = trained.is_centred != query.is_centred and not min(trained.negative, query.negative) > 2e-3
    is_logged_alone = (trained.largest > LARGEST_LOG) != (query.largest > LARGEST_LOG)
    are_counts_alone = query.whole and not trained.whole and not query.negative and query.zero < 0.999
    return (
        is_centred_alone
        or (is_logged_alone and _ratio(trained.high, query.high) > 10)
        or (are_counts_alone and query.largest > 2)
    )
