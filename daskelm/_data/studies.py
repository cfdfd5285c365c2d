"""Several matrices as one: files on the genes that they share, and studies on all the genes that any of them has."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, stack
from daskelm._data.annotations import distinct_names, has_ids, table_of
from daskelm._data.contents import ORIGIN, Contents
from daskelm._data.genes import loose_names, match_genes
from daskelm._data.matrix import Matrix, canonical
from daskelm._errors import DataError, listing, redact, warn

# With fewer genes in common than this, a study is more likely to name its genes in another way.
LEAST_SHARED = 3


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


class SpreadGenes(Matrix):
    """A matrix whose genes are some of a longer list. The others read as zeros."""

    def __init__(self, part: Matrix, positions: Array, n_genes: int) -> None:
        self.part, self.positions, self.shape, self.dtype = part, positions, (part.shape[0], n_genes), part.dtype
        self.is_sparse, self.is_portable = part.is_sparse, part.is_portable

    def read(self, start: int, stop: int) -> Block:
        block, shape = self.part.read(start, stop), (stop - start, self.shape[1])
        if self.is_sparse:
            return canonical(
                sp.csr_array((block.data, self.positions.astype(np.int32)[block.indices], block.indptr), shape)
            )
        spread = np.zeros(shape, self.dtype)
        spread[:, self.positions] = block
        return spread


def study_names(parts: list[Contents]) -> list[str]:
    """Name each study after its file, with the folder where names clash. Studies in memory are numbered."""
    paths = [redact(part.source) for part in parts]
    names = [os.path.basename(path) for path in paths]
    names = names if len(set(names)) == len(names) else ["/".join(path.split("/")[-2:]) for path in paths]
    return distinct_names(
        f"study {at}" if p.format == "in memory" else n for at, (p, n) in enumerate(zip(parts, names, strict=True), 1)
    )


def side_by_side(parts: list[Contents], names: list[str]) -> tuple[Contents, Array]:
    """Stack the studies, and mark which genes each has (studies, genes). No study may name a gene twice."""
    genes, positions = _union(parts, names)
    has = np.zeros((len(parts), len(genes)), bool)
    for row, places in zip(has, positions, strict=True):
        row[places] = True
    for at in np.flatnonzero((has & (has.sum(axis=0) > 1)).sum(axis=1) < min(LEAST_SHARED, *has.sum(axis=1))):
        raise DataError(
            f"{names[at]} ({parts[at].first_genes()}) shares next to no gene with the other studies "
            f"({parts[at - 1].first_genes()}). Name their genes alike{parts[at].of_a_file(' (--gene-map)')}."
        )
    matrix = StackedMatrix(
        [SpreadGenes(p.matrix, places, len(genes)) for p, places in zip(parts, positions, strict=True)]
    )
    ids = parts[0].samples.index.append([part.samples.index for part in parts[1:]])
    if not (all(has_ids(part.samples) for part in parts) and ids.is_unique):
        ids = [f"{name}:{sample}" for name, part in zip(names, parts, strict=True) for sample in part.samples.index]
    formats = ", ".join(dict.fromkeys(part.format for part in parts))
    return Contents(matrix, table_of(ids), genes, f"{names[0]} and {len(parts) - 1} more", formats), has


def _union(parts: list[Contents], names: list[str]) -> tuple[pd.DataFrame, list[Array]]:
    genes, positions = parts[0].genes, [np.arange(len(parts[0].genes))]
    if not all(has_ids(part.genes) for part in parts):
        if any(has_ids(part.genes) or len(part.genes) != len(genes) for part in parts):
            unnamed = [name for name, part in zip(names, parts, strict=True) if not has_ids(part.genes)]
            raise DataError(f"The genes of {listing(unnamed)} have no names, so they cannot be matched. Name them.")
        return genes, positions * len(parts)
    n_first, by_key = len(genes), defaultdict[str, set[int]](set)
    for part in parts[1:]:
        # The union grows with the studies, so a study is compared only with those of its genes that it could match.
        # The first study is always there whole, since only a whole list shows whether its ids are row numbers.
        keys = loose_names(part.genes)
        near = np.array(sorted(set(range(n_first)).union(*(by_key.get(key, ()) for key in chain(*keys)))))
        places, found = np.full(len(part.genes), -1), positions_in(part.genes, genes.iloc[near])
        places[found[found >= 0]] = near[found >= 0]
        new = np.flatnonzero(places < 0)
        places[new] = len(genes) + np.arange(len(new))
        for at in new:
            for key in keys[at]:
                by_key[key].add(places[at])
        genes = pd.concat([genes.astype(object), part.genes.iloc[new].astype(object)])
        # A name that is taken though it did not match is ambiguous, and must not be merged with its namesake.
        if not genes.index.is_unique:
            genes.index = pd.Index(distinct_names(genes.index), dtype=object)
        positions.append(places)
    return genes, positions
