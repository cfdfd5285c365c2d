"""Several matrices as one, on the genes that they share."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._core.arrays import Block, stack
from daskelm._data.annotations import has_ids
from daskelm._data.contents import ORIGIN, Contents
from daskelm._data.genes.matching import match_genes
from daskelm._data.matrix import Matrix
from daskelm._errors import DataError, listing, redact, warn


class StackedMatrix(Matrix):
    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts, self.starts = parts, np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()
        self.shape, self.dtype = (self.starts[-1], parts[0].shape[1]), np.result_type(*(part.dtype for part in parts))
        self.is_sparse, self.is_portable = all(p.is_sparse for p in parts), all(p.is_portable for p in parts)

    def read(self, start: int, stop: int) -> Block:
        blocks = [
            part.read(max(start, first) - first, min(stop, end) - first).astype(self.dtype, copy=False)
            for part, first, end in zip(self.parts, self.starts, self.starts[1:], strict=False)
            if start < end and first < stop
        ]
        return stack([block.toarray() if sp.issparse(block) and not self.is_sparse else block for block in blocks])


def combine(parts: list[Contents]) -> Contents:
    """Stack the files' samples, on the genes that all of them have. No part may name a gene twice."""
    origins, first = _origins([part.source for part in parts]), parts[0]
    for part in (part for part in parts if not has_ids(part.genes)):
        raise DataError(f"{part.source} does not name its genes, so it cannot be joined to others. Name them.")
    positions = [positions_in(part.genes, first.genes) for part in parts]
    is_shared = np.all(np.array(positions) >= 0, axis=0)
    if not is_shared.any():
        examples = "; ".join(f"{origin}: {listing(p.genes.index, 2)}" for origin, p in zip(origins, parts, strict=True))
        raise DataError(f"The files share no gene ({examples}). Name their genes alike, or give --gene-map.")
    n_shared = int(is_shared.sum())
    losses = [
        f"{o} loses {len(p.genes) - n_shared:,}" for o, p in zip(origins, parts, strict=True) if len(p.genes) > n_shared
    ]
    if losses:
        warn(f"The files share {n_shared:,} genes: {', '.join(losses)}.")
    parts = [
        part if np.array_equal(at[is_shared], np.arange(len(part.genes))) else part.with_genes(at[is_shared])
        for part, at in zip(parts, positions, strict=True)
    ]
    notes = (f"{origin}: {note}" for origin, part in zip(origins, parts, strict=True) for note in part.notes)
    return Contents(
        StackedMatrix([part.matrix for part in parts]),
        _samples(parts, origins),
        parts[0].genes,
        f"{first.source} and {len(parts) - 1} more",
        ", ".join(dict.fromkeys(part.format for part in parts)),
        (*notes, f"{len(parts)} files are joined on {n_shared:,} genes; the column {ORIGIN!r} names each sample's."),
    )


def _origins(locations: list[str]) -> list[str]:
    """Name each file by the shortest end of its path that tells the files apart."""
    paths = [redact(location).split("/") for location in locations]
    for depth in range(1, max(map(len, paths)) + 1):
        names = [os.path.join(*path[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    raise DataError(f"A file is given twice among {listing(locations)}. Give each once.")


def positions_in(genes: pd.DataFrame, wanted: pd.DataFrame) -> np.ndarray:
    """Return the position among ``genes`` of each of the ``wanted`` ones, or -1 where it is absent."""
    matches = match_genes(wanted, genes).genes
    # A gene that two of the part's match is ambiguous.
    is_sure = (matches >= 0) & (np.bincount(matches + 1)[matches + 1] == 1)
    positions = np.full(len(wanted), -1)
    positions[matches[is_sure]] = np.flatnonzero(is_sure)
    return positions


def _samples(parts: list[Contents], origins: list[str]) -> pd.DataFrame:
    tables = [
        part.samples.assign(**{ORIGIN: part.samples.get(ORIGIN, origin)})
        for part, origin in zip(parts, origins, strict=True)
    ]
    samples = pd.concat(tables)
    if all(map(has_ids, tables)) and samples.index.is_unique:
        return samples
    warn(
        "Sample ids repeat between the files, or are absent, so each is now FILE:ID. If one sample is in two files, "
        "remove a copy, or it will inflate every score."
    )
    ids = [f"{origin}:{name}" for origin, table in zip(origins, tables, strict=True) for name in table.index]
    return samples.set_axis(pd.Index(ids, dtype=object))
