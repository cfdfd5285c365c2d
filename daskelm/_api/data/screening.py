"""Look in a matrix's preview for what would spoil a result silently: two scales, stray negatives, padded genes."""

from __future__ import annotations

import numpy as np

from daskelm._core.arrays import Array, Block, stored, with_values
from daskelm._core.scale.detection import FEW_GENES, LOGS, Preview, are_scaled_cells
from daskelm._core.scale.mixtures import two_scales
from daskelm._core.scale.normalisation import Scale, undo_log
from daskelm._core.scale.padding import Padding, least_class_means, padded_counts, padded_in_training, padded_levels
from daskelm._data.annotations import text_of
from daskelm._data.blocks import name_of, naming_bad_values, require_usable
from daskelm._data.contents import Contents
from daskelm._errors import DataError, listing, warn
from daskelm._model.ensemble import Model

# Centred values and background-corrected intensities have a larger share of negative ones.
STRAY_NEGATIVES = 1e-3
FEW = 3


def require_one_scale(contents: Contents, preview: Block, rows: Array, *, is_stated: bool) -> None:
    """``rows`` are the preview's. A scale that the user has stated is insisted on."""
    if not (scales := two_scales(preview)):
        return
    found = " and ".join(f"sample {name_of(contents.table, rows[row])} looks {name}" for name, row in scales.items())
    message = f"{contents.source} seems to mix scales: {found}. Bring all its samples to one scale"
    if not is_stated:
        raise DataError(f"{message}; or, if they are on one, name it with --scale.")
    warn(f"{message}, for all are read alike.")


def require_no_stray_negatives(contents: Contents, preview: Preview, *, of_counts: bool | None) -> None:
    """A few negative values among counts are errors, and no sign of another scale. None asks if they are counts."""
    values = stored(preview.values)
    n_negative = np.count_nonzero(values < 0)
    if not 0 < n_negative <= max(STRAY_NEGATIVES * np.count_nonzero(values), FEW):
        return
    if of_counts is None or (of_counts and n_negative > FEW):
        of_counts = Preview(with_values(preview.values, np.maximum(values, 0)), preview.rows).scale in ("counts", *LOGS)
    with naming_bad_values(contents):
        require_usable(preview.values, preview.rows, nonnegative=of_counts)


def screen_training(contents: Contents, preview: Preview, stated: str) -> None:
    require_one_scale(contents, preview.values, preview.rows, is_stated=stated != "auto")
    if stated == "auto":
        require_no_stray_negatives(contents, preview, of_counts=None)
        if are_scaled_cells(preview.values):
            warn(
                f"{contents.source} looks like single cells whose genes were centred, as by scanpy's scale. A model of "
                "such values suits no other data. Train on the counts, which an AnnData often keeps in raw or a layer "
                "(--layer)."
            )
    with naming_bad_values(contents):
        require_usable(preview.values, preview.rows, nonnegative=stated in ("counts", *LOGS))


def warn_of_padded_training(contents: Contents, preview: Preview, labels: Array, scale: Scale) -> None:
    rows, linear = preview.rows, undo_log(preview.values, scale.given)
    padding = padded_in_training(linear, labels[rows], preview.profile, of_counts=scale.of_counts)
    if padding:
        warn(
            f"{_describe(contents, padding, rows)}, though other samples of the same classes have them. If zeros stand "
            "for genes that were not measured, as after an outer join, the model will learn the source. Keep only the "
            "genes that every sample has (an inner join, or --genes), or make those values missing (NaN)."
        )


def warn_of_padded_query(
    model: Model, contents: Contents, preview: Block, rows: Array, given: str, matches: Array
) -> bool:
    """Each gene is held to the class that has least of it, since a query may be of that class alone."""
    scale, alike = model.ensemble.scale, np.zeros(len(rows), int)
    means = scale.fill.astype(np.float64)
    reference = model.ensemble.reference
    least = reference.means.min(axis=0) if reference else least_class_means(model.ensemble.embeddings[0], means)
    if scale.of_counts:
        lowered = np.expm1(np.maximum(least, 0)) / np.maximum(np.expm1(means), 1e-30)
        shares, floors = (np.append(x, 0)[matches] for x in (scale.share, scale.share * np.minimum(lowered, 1)))
        padding = padded_counts(undo_log(preview, given), shares[None], alike, floors[None])
    else:
        typical = 1.0 if scale.method == "asinh" else model.profile.median
        is_high = (least > typical / 2) & (model.profile.zero < 0.6) | (model.profile.zero < 0.01)
        padding = padded_levels(preview, np.append(is_high, False)[None, matches], alike)
    if padding:
        warn(
            f"{_describe(contents, padding, rows)}, though every class had them in training. If zeros stand for genes "
            "that were not measured, as after an outer join or with a probe panel, the calls cannot be trusted. "
            "Remove those genes, from each source's samples apart, and they are estimated from the others."
        )
    return padding is not None


def _describe(contents: Contents, padding: Padding, rows: Array) -> str:
    genes = ", ".join(name_of(contents.genes, gene) for gene in padding.genes[:3])
    samples = f"all {len(rows):,} samples examined"
    if len(padding.samples) < len(rows):
        first = name_of(contents.table, rows[padding.samples[0]])
        samples = f"at least {len(padding.samples):,} of the {len(rows):,} samples examined (the first is {first})"
    return (
        f"{contents.source} seems padded with zeros: {padding.share:.0%} of the genes that should show, such as "
        f"{genes}, are zero in {samples}"
    )


def warn_of_empty_classes(model: Model) -> None:
    """Judged by the classes' means, which unlike a preview cover every class."""
    ensemble, profile = model.ensemble, model.profile
    embedding = ensemble.embeddings[0]
    if not embedding.centroids.any():
        what = "zero or missing" if profile.largest == 0 else "alike in all classes"
        warn(f"The training values are {what}, so the model has learned nothing. Check the matrix, and --layer.")
        return
    # A class may well lie at the origin of a few features, or of values that were centred on it.
    if (model.n_genes < FEW_GENES and not ensemble.scale.of_counts) or (profile.negative and not profile.zero):
        return
    blanks = np.array([np.zeros(model.n_genes), *[ensemble.scale.fill] * bool(ensemble.n_missing)], np.float32)
    distances = np.linalg.norm(embedding.centroids[:, None] - embedding(blanks), axis=2).min(axis=1)
    if (is_empty := distances < 5e-3 * np.linalg.norm(embedding.centroids, axis=1).max()).any():
        warn(
            f"These classes have only zeros or missing values: {listing(map(text_of, model.classes[is_empty]), 8)}. "
            "Check that their samples were measured, or leave them out."
        )
