"""Merge the columns of a matrix that measure one gene, by a rule that their order does not change."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, stored, with_values
from daskelm._core.scale.detection import LOGS
from daskelm._core.scale.normalisation import undo_log
from daskelm._data.annotations import has_ids
from daskelm._data.contents import Contents
from daskelm._data.genes.matching import dates_among, gene_keys
from daskelm._data.matrix import Matrix, canonical
from daskelm._errors import DataError, listing


class MergedGenes(Matrix):
    """Counts of one gene add up, also where they arrive logged. Other measurements of it are averaged."""

    def __init__(self, whole: Matrix, merged: Array, scale: str) -> None:
        """``merged`` gives each column's new number, or -1 to leave it out."""
        self.whole, self.merged, self.scale = whole, merged, scale
        self.shape, self.dtype = (whole.shape[0], int(merged.max()) + 1), np.result_type(whole.dtype, np.float32)
        self.is_sparse, self.is_portable = whole.is_sparse, whole.is_portable
        self.chunk_edges = whole.chunk_edges

    def read(self, start: int, stop: int) -> Block:
        used = np.flatnonzero(self.merged >= 0)
        targets = self.merged[used]
        weights = np.ones(len(used)) if self.scale in ("counts", *LOGS) else 1 / np.bincount(targets)[targets]
        merge = sp.csr_array((weights.astype(self.dtype), (used, targets)), (len(self.merged), self.shape[1]))
        block = undo_log(self.whole.read(start, stop).astype(self.dtype), self.scale) @ merge
        if self.scale in LOGS:
            block = with_values(block, np.log1p(stored(block)) / LOGS[self.scale])
        return canonical(block) if self.is_sparse else block


def has_repeats(genes: pd.DataFrame) -> bool:
    keys = gene_keys(genes.index) if has_ids(genes) else []
    return None in keys or len(set(keys)) < len(keys)


def merge_repeats(contents: Contents, scale: str) -> Contents:
    genes = contents.genes
    merged, _ = pd.factorize(np.array(gene_keys(genes.index), object))
    if merged.max() < 0:
        advice = contents.of_a_file(", or choose the column that does (--id-column)")
        raise DataError(f"No gene of {contents.source} has a name. Name them{advice}.")
    # Of an id's versions the lowest is kept, whichever came first.
    order = np.lexsort((np.array(genes.index, str), merged))
    kept = order[np.searchsorted(merged[order], np.arange(merged.max() + 1))]
    return replace(contents, matrix=MergedGenes(contents.matrix, merged, scale), genes=genes.iloc[kept])


def describe_repeats(genes: pd.DataFrame) -> list[str]:
    keys, notes = gene_keys(genes.index) if has_ids(genes) else [], []
    if repeated := [key for key, count in Counter(keys).items() if key is not None and count > 1]:
        notes.append(
            f"{len(repeated):,} gene ids occur more than once ({listing(repeated, 3)}). Their values are added up if "
            "they are counts, and otherwise averaged."
        )
    if n_unknown := keys.count(None):
        notes.append(f"{n_unknown:,} genes have no name that identifies them, and are not used.")
    if n_copies := sum(key.endswith("_PAR_Y") for key in keys if key):
        notes.append(f"{n_copies:,} PAR_Y genes are kept apart from their twins on X.")
    return notes


def describe_dates(genes: pd.DataFrame) -> str:
    dates = dates_among(list(genes.index)) if has_ids(genes) else []
    return (
        f"{len(dates):,} gene names look like dates that a spreadsheet made of symbols: {listing(dates)}. They are "
        "never guessed: each matches only itself, and one that repeats is not used. Restore them."
        if dates
        else ""
    )
