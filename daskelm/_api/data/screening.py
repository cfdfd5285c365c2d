"""Look in a matrix's preview for what would spoil a result silently: genes padded with zeros, and empty classes."""

import numpy as np

from daskelm._core.arrays import Array
from daskelm._core.scale.detection import FEW_GENES, Preview
from daskelm._core.scale.normalisation import Scale, undo_log
from daskelm._core.scale.padding import Padding, padded_counts, padded_in_training, padded_levels
from daskelm._data.blocks import name_of
from daskelm._data.contents import Contents
from daskelm._errors import listing, text_of, warn
from daskelm._model.ensemble import Model


def warn_of_padded_training(contents: Contents, preview: Preview, labels: Array, scale: Scale) -> None:
    rows, linear = preview.rows, undo_log(preview.values, scale.given)
    padding = padded_in_training(linear, labels[rows], preview.profile, of_counts=scale.of_counts)
    if padding:
        warn(
            f"{_describe(contents, padding, rows)}, though other samples of the same classes have them. If zeros stand "
            "for genes that were not measured, as after an outer join, the model will learn the source. Keep only the "
            "genes that every sample has (an inner join, or --genes), or make those values missing (NaN)."
        )


def warn_of_padded_query(model: Model, contents: Contents, preview: Preview, given: str, matches: Array) -> None:
    """Each gene is held to the class that has least of it, since a query may be of that class alone."""
    if model.profile.is_centred or preview.profile.is_centred:
        # Scaling leaves a gene that a cell type lacks at zero, which is its mean.
        return
    scale, alike = model.ensemble.scale, np.zeros(len(preview.rows), int)
    means = scale.fill.astype(np.float64)
    least = model.ensemble.class_means.min(axis=0)
    if scale.of_counts:
        lowered = np.expm1(np.maximum(least, 0)) / np.maximum(np.expm1(means), 1e-30)
        shares, floors = (np.append(x, 0)[matches] for x in (scale.share, scale.share * np.minimum(lowered, 1)))
        padding = padded_counts(undo_log(preview.values, given), shares[None], alike, floors[None])
    else:
        typical = 1.0 if scale.method == "asinh" else model.profile.median
        is_high = (least > typical / 2) & (model.profile.zero < 0.6) | (model.profile.zero < 0.01)
        padding = padded_levels(preview.values, np.append(is_high, False)[None, matches], alike)
    if padding:
        warn(
            f"{_describe(contents, padding, preview.rows)}, though every class had them in training. If zeros stand "
            "for genes that were not measured, as after an outer join or with a probe panel, the calls cannot be "
            "trusted. Remove those genes, from each source's samples apart, and they are estimated from the others."
        )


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
    if (model.n_genes < FEW_GENES and not ensemble.scale.of_counts) or profile.is_centred:
        return
    blanks = np.array([np.zeros(model.n_genes), *[ensemble.scale.fill] * bool(ensemble.n_missing)], np.float32)
    distances = np.linalg.norm(embedding.centroids[:, None] - embedding(blanks), axis=2).min(axis=1)
    if (is_empty := distances < 5e-3 * np.linalg.norm(embedding.centroids, axis=1).max()).any():
        warn(
            f"These classes have only zeros or missing values: {listing(map(text_of, model.classes[is_empty]), 8)}. "
            "Check that their samples were measured, or leave them out."
        )
