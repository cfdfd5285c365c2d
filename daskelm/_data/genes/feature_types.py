"""Keep measured genes apart from antibodies, guides and peaks, whose counts would spoil a cell's total."""

from __future__ import annotations

import numpy as np
import pandas as pd

from daskelm._core.arrays import stored
from daskelm._data import vocabulary as words
from daskelm._data.contents import Contents
from daskelm._errors import DataError, listing, require_choice

GENES = "Gene Expression"
# Cell Ranger's words. Other columns of this name hold biotypes, which are all genes.
KNOWN_TYPES = {GENES, "Antibody Capture", "CRISPR Guide Capture", "Multiplexing Capture", "Antigen Capture", "Peaks"}
# What other tools call the genes, and the rest.
GENE_WORDS = {"geneexpression", "gex", "rna", "mrna"}
OTHER_WORDS = {
    "adt",
    "hto",
    "atac",
    "protein",
    "antibody",
    "proteinexpression",
    *map(words.heading, KNOWN_TYPES),
} - GENE_WORDS
# CELLxGENE's mark on the genes that it set to zero in X, and left as they were in raw.
FILTERED = "feature_is_filtered"
ROWS_JUDGED = 256


def of_one_type(contents: Contents, wanted: str | None) -> Contents:
    return contents if wanted == "all" else _without_filtered(_of_type(contents, wanted))


def _without_filtered(contents: Contents) -> Contents:
    if FILTERED not in contents.genes:
        return contents
    is_filtered = contents.genes[FILTERED].astype(str).str.lower().isin(["true", "1", "1.0"]).to_numpy()
    if not is_filtered.any() or is_filtered.all():
        return contents
    # The mark stays on the genes when raw or a layer takes the place of X.
    marked = contents.with_genes(np.flatnonzero(is_filtered)).matrix
    if np.nan_to_num(stored(marked.read(0, min(ROWS_JUDGED, marked.shape[0])))).any():
        return contents
    return contents.with_genes(np.flatnonzero(~is_filtered)).noting(
        f"{is_filtered.sum():,} genes are marked {FILTERED} and hold no values, so they are left out. "
        "The raw matrix may have them (--layer=raw)."
    )


def _type_column(genes: pd.DataFrame) -> str | None:
    """Find the column that holds words for types of feature, whatever its name; or else one with the usual name."""
    for name in genes.columns:
        if not pd.api.types.is_numeric_dtype(genes[name]) and len(kinds := genes[name].astype(str).unique()) < 12:
            found = {words.heading(str(kind)) for kind in kinds}
            if not KNOWN_TYPES.isdisjoint(kinds) or (found & GENE_WORDS and found & OTHER_WORDS):
                return str(name)
    return next((name for name in genes.columns if words.heading(name) in ("featuretype", "featuretypes")), None)


def _of_type(contents: Contents, wanted: str | None) -> Contents:
    name = _type_column(contents.genes)
    if name is None:
        return contents
    types = contents.genes[name].astype(str).to_numpy()
    present = sorted(set(map(str, types)))
    if wanted is None:
        genes = [kind for kind in present if words.heading(kind) in GENE_WORDS]
        has_others = not OTHER_WORDS.isdisjoint(map(words.heading, present))
        if len(present) == 1 or not (has_others or GENES in present):
            return contents
        if len(genes) != 1:
            remedy = contents.of_a_file("Choose one with --feature-type") or "Keep the features of one"
            raise DataError(f"{contents.source} holds {listing(present)}. {remedy}.")
        wanted = genes[0]
    require_choice("feature_type", wanted, [*present, "all"])
    kept = np.flatnonzero(types == wanted)
    return contents.with_genes(kept).noting(
        f"Only the {len(kept):,} features of the type {wanted!r} are used, of {listing(present)} (--feature-type)."
    )
