"""Several matrices as one: files on the genes that they share, and studies on all the genes that any of them has."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, stack
from daskelm._data.annotations import distinct_names, has_ids, table_of
from daskelm._data.contents import ORIGIN, Contents
from daskelm._data.genes import loose_names, match_genes
from daskelm._data.matrix import MappedGenes, Matrix, selected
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
    if len({redact(part.source) for part in parts}) < len(parts):
        raise DataError(f"A file is given twice among {listing(part.source for part in parts)}. Give each once.")
    for part in (part for part in parts if not has_ids(part.genes)):
        raise DataError(f"{part.source} does not name its genes, so it cannot be joined to others. Name them.")
    files = dict(zip(study_names(parts), parts, strict=True))
    positions = np.array([positions_in(part.genes, parts[0].genes) for part in parts])
    positions = positions[:, (positions >= 0).all(axis=0)]
    if not (n_shared := positions.shape[1]):
        examples = "; ".join(f"{name}: {listing(part.genes.index, 2)}" for name, part in files.items())
        raise DataError(f"The files share no gene ({examples}). Name their genes alike, or give --gene-map.")
    if losses := [f"{name} loses {n:,}" for name, part in files.items() if (n := len(part.genes) - n_shared)]:
        warn(f"The files share {n_shared:,} genes: {', '.join(losses)}.")
    matrices = [selected(part.matrix, None, at) for part, at in zip(parts, positions, strict=True)]
    whole = _stacked(files, matrices, parts[0].genes.iloc[positions[0]], parts[0].source)
    samples = pd.concat(part.samples.assign(**{ORIGIN: part.samples.get(ORIGIN, name)}) for name, part in files.items())
    if not samples.index.equals(whole.samples.index):
        warn(
            "Sample ids repeat between the files, or are absent, so each is now FILE:ID. If one sample is in two "
            "files, remove a copy, or it will inflate every score."
        )
    return replace(whole, table=samples.set_axis(whole.samples.index)).noting(
        *(f"{name}: {note}" for name, part in files.items() for note in part.notes),
        f"{len(parts)} files are joined on {n_shared:,} genes; the column {ORIGIN!r} names each sample's.",
    )


def _stacked(parts: dict[str, Contents], matrices: list[Matrix], genes: pd.DataFrame, first: str) -> Contents:
    """The samples keep their ids if all have one of their own. Otherwise each id begins with its part's name."""
    ids = [sample for part in parts.values() for sample in part.samples.index]
    if not all(has_ids(part.samples) for part in parts.values()) or len(set(ids)) < len(ids):
        ids = [f"{name}:{sample}" for name, part in parts.items() for sample in part.samples.index]
    formats = ", ".join(dict.fromkeys(part.format for part in parts.values()))
    return Contents(StackedMatrix(matrices), table_of(ids), genes, f"{first} and {len(parts) - 1} more", formats)


def positions_in(genes: pd.DataFrame, wanted: pd.DataFrame) -> np.ndarray:
    """Return the position among ``genes`` of each of the ``wanted`` ones, or -1 where it is absent."""
    matches = match_genes(wanted, genes).genes
    # A gene that two of the part's match is ambiguous.
    is_sure = (matches >= 0) & (np.bincount(matches + 1)[matches + 1] == 1)
    positions = np.full(len(wanted), -1)
    positions[matches[is_sure]] = np.flatnonzero(is_sure)
    return positions


def _spread(positions: Array, n_genes: int, block: Block) -> Block:
    """Put a block's genes at these positions of a longer list. The others are zeros."""
    shape = (block.shape[0], n_genes)
    if sp.issparse(block):
        return sp.csr_array((block.data, positions.astype(np.int32)[block.indices], block.indptr), shape)
    spread = np.zeros(shape, block.dtype)
    spread[:, positions] = block
    return spread


def study_names(parts: list[Contents]) -> list[str]:
    """Name each file by the shortest end of its path that tells the files apart. Studies in memory are numbered."""
    paths = [redact(p.source) if p.format != "in memory" else f"study {at}" for at, p in enumerate(parts, 1)]
    ends = (["/".join(path.split("/")[-depth:]) for path in paths] for depth in count(1))
    return distinct_names(next(names for names in ends if len(set(names)) == len(set(paths))))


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
    spreads = [partial(_spread, places, len(genes)) for places in positions]
    matrices: list[Matrix] = [MappedGenes(p.matrix, f, len(genes)) for p, f in zip(parts, spreads, strict=True)]
    return _stacked(dict(zip(names, parts, strict=True)), matrices, genes, names[0]), has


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
