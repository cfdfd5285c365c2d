"""Keep genes apart from antibodies, guides and peaks, whose counts would spoil a cell's total."""

from __future__ import annotations

import numpy as np

from daskelm._data.dataset import Contents
from daskelm._errors import DataError, listing, require_choice

GENES = "Gene Expression"
# Cell Ranger's words. Other columns of this name hold biotypes, which are all genes.
KNOWN_TYPES = {GENES, "Antibody Capture", "CRISPR Guide Capture", "Multiplexing Capture", "Antigen Capture", "Peaks"}


def of_one_type(contents: Contents, wanted: str | None) -> Contents:
    name = next((name for name in ("feature_type", "feature_types") if name in contents.genes), None)
    if name is None or wanted == "all":
        return contents
    types = contents.genes[name].astype(str).to_numpy()
    present = sorted(set(map(str, types)))
    if wanted is None:
        if len(present) == 1 or KNOWN_TYPES.isdisjoint(present):
            return contents
        if GENES not in present:
            raise DataError(f"{contents.source} holds {listing(present)}. Choose one with --feature-type.")
    wanted = wanted or GENES
    require_choice("feature_type", wanted, [*present, "all"])
    kept = np.flatnonzero(types == wanted)
    return contents.with_genes(kept).noting(
        f"Only the {len(kept):,} features of the type {wanted!r} are used, of {listing(present)} (--feature-type)."
    )
