"""Which scale a query's values are on, and whether a model can take them."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block
from daskelm._core.scale.detection import FEW_GENES, LARGEST_LOG, LOGS, SCALES, Preview, Profile
from daskelm._errors import DataError, require_choice, warn
from daskelm._model.ensemble import Model

# Logs to the bases 2 and e differ by 1.44.
ALIKE = 1.3
CENTRED = 0.15


def query_scale(
    model: Model, preview: Preview, matched: Array, stated: str | None, source: str, *, maps: bool
) -> str | None:
    """``matched`` lists the preview's genes that the model has. None is for a query that the model ``maps`` instead."""
    trained = model.ensemble.scale
    if stated is not None and stated != "auto":
        require_choice("scale", stated, SCALES)
        if stated != trained.given and "none" in (trained.method, stated):
            raise DataError(
                f"The model was trained on the scale {trained.given!r}, to which {stated!r} cannot be brought. "
                "Process the query as the training data was, or train again with the estimator's --scale."
            )
        return stated
    whole = preview.profile
    if whole.largest == 0:
        return trained.given
    on_model_genes = Preview(preview.values[:, matched], preview.rows)
    shared = on_model_genes.profile
    is_alike = _is_alike(model.profile, shared) or _is_alike(model.profile, whole)
    if is_alike and model.parameters.scale != "auto":
        return trained.given
    if shared.largest <= LARGEST_LOG < whole.largest and not shared.whole:
        # What the model does not use may be no gene at all, but ages or totals.
        preview, whole = on_model_genes, shared
    elif model.n_genes >= FEW_GENES and not sp.issparse(preview.values):
        _require_no_stray_values(on_model_genes.values, source)
    is_covered = len(matched) > max(model.n_genes / 2, FEW_GENES)
    if trained.of_counts:
        given = _scale_of_counts(preview.scale, whole, trained.given if is_alike else None)
    elif trained.method == "asinh":
        is_small = shared.largest <= LARGEST_LOG < model.profile.high
        is_rescaled = is_covered and _ratio(model.profile.median, shared.median) > 4
        given = None if is_small or is_rescaled else trained.given
    else:
        given = None if model.n_genes >= FEW_GENES and _clashes(model.profile, shared) else trained.given
    if given is None and not (maps and (len(trained.levels) or not model.ensemble.of_cells or shared.negative)):
        raise DataError(_refusal(model, shared, source))
    if is_covered and not trained.of_counts and (not maps or model.ensemble.of_cells) and given:
        _warn_of_drift(model.profile, shared, source)
    return given


def warn_of_zeros(model: Model, on_model_genes: Block, source: str) -> None:
    """This needs no more than one sample."""
    if model.profile.zero >= 0.3 or model.n_genes < FEW_GENES:
        return
    shared = Profile.of(on_model_genes)
    if shared.largest and shared.zero > model.profile.zero + 0.3:
        warn(
            f"{shared.zero:.0%} of the values are zero in {source}, and {model.profile.zero:.0%} in the training data. "
            "If zeros stand for genes that were not measured, remove those genes."
        )


def _require_no_stray_values(values: Array, source: str) -> None:
    largest = np.fmax.reduce(values, axis=1)
    is_fractional = np.any(np.nan_to_num(values) % 1 != 0, axis=1)
    is_logged, is_large = is_fractional & (largest < LARGEST_LOG / 2), largest > 10 * LARGEST_LOG
    if is_large.any() and is_logged.mean() > 0.25:
        raise DataError(
            f"{source} seems to mix scales: of {len(values)} samples, {is_logged.sum()} look logged, and "
            f"{is_large.sum()} have values of up to {largest[is_large].max():,.0f}. Look for a stray value, or a "
            "column that is no sample; or name the scale with --scale."
        )


def _ratio(first: float, second: float) -> float:
    return max(first, second) / max(min(first, second), 1e-30)


def _is_alike(trained: Profile, query: Profile) -> bool:
    tolerance = 10 if min(trained.largest, query.largest) > LARGEST_LOG else ALIKE
    same_kind = trained.whole == query.whole and (query.negative > 0) <= (trained.negative > 0)
    return same_kind and _ratio(trained.high, query.high) < tolerance


def _scale_of_counts(detected: str, query: Profile, fallback: str | None) -> str | None:
    if query.negative > 0:
        return None
    if detected == "counts" or detected in LOGS:
        return detected
    # A few genes or a deep library hide the signs of counts, but no log is whole or large.
    return "counts" if query.whole or query.largest > LARGEST_LOG else fallback


def _clashes(trained: Profile, query: Profile) -> bool:
    if query.largest == 0:
        return False
    is_centred_alone = (
        min(trained.negative, query.negative) < 0.002 and abs(trained.negative - query.negative) > CENTRED
    )
    is_logged_alone = (trained.largest > LARGEST_LOG) != (query.largest > LARGEST_LOG) and _ratio(
        trained.high, query.high
    ) > 10
    are_counts_alone = query.whole and not trained.whole and not query.negative and query.zero < 0.999
    return is_centred_alone or is_logged_alone or (are_counts_alone and query.largest > 2)


def _warn_of_drift(trained: Profile, query: Profile, source: str) -> None:
    is_logged = trained.largest <= LARGEST_LOG and not trained.negative and not query.negative
    if _ratio(trained.median, query.median) > (ALIKE if is_logged else 2):
        warn(
            f"A typical value is {query.median:.3g} in {source} and {trained.median:.3g} in the training data. If they "
            "were logged or normalised differently, the calls cannot be trusted."
        )


def _describe(profile: Profile) -> str:
    kind = "whole numbers" if profile.whole else "values"
    return f"{kind} of up to {profile.largest:.3g}, {profile.negative:.0%} of them negative"


def _refusal(model: Model, query: Profile, source: str) -> str:
    trained = model.ensemble.scale
    if trained.method == "none":
        remedy = (
            "Process it as the training data was; or train again on counts, or with the estimator's --scale naming "
            "their log; or, if you know that the scales agree, give --scale=none"
        )
    elif trained.method == "asinh":
        remedy = (
            "Give it as the training data was; or name its scale with --scale; or, if the training data was counts, "
            "train again with the estimator's --scale=counts"
        )
    elif query.negative:
        remedy = (
            "Z-scores and other centred values cannot be turned back. Give the unscaled values, which an h5ad often "
            "keeps in raw or a layer (--layer)"
        )
    else:
        remedy = f"Give the unlogged values, or name their scale with --scale={'|'.join(('counts', *LOGS))}"
    return (
        f"{source} is on a scale that cannot be matched to the model's. It holds {_describe(query)}; the model was "
        f"trained on {_describe(model.profile)} ({trained.describe()}). {remedy}."
    )
