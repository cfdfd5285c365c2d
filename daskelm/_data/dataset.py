"""A matrix with its sample and gene annotations."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, dense, spans, stack
from daskelm._data.annotations import has_ids
from daskelm._data.matrix import GeneSubset, Matrix
from daskelm._data.read_options import Hints
from daskelm._errors import DataError, listing, redact, suggestion, worded
from daskelm._html import card
from daskelm._memory import require_memory

if TYPE_CHECKING:
    from anndata import AnnData

logger = logging.getLogger(__name__)

# The sample column that says which of several files a sample came from.
ORIGIN = "source_file"


class Routine(str):
    """A note that `inspect` lists, but that is not worth a line on every run."""


@dataclass(frozen=True)
class Contents:
    """What a reader returns. A table's index holds text ids, or is a RangeIndex where there are none."""

    matrix: Matrix
    samples: pd.DataFrame
    genes: pd.DataFrame
    source: str  # how messages refer to it
    format: str = "in memory"
    notes: tuple[str, ...] = ()  # each thing that was inferred, with the way to override it

    def noting(self, *notes: str) -> Contents:
        return replace(self, notes=(*self.notes, *notes))

    def with_genes(self, genes: Array) -> Contents:
        return replace(self, matrix=GeneSubset(self.matrix, genes), genes=self.genes.iloc[genes])

    def with_columns(self, names: Iterable[str]) -> Contents:
        """Make sure that these are sample columns. One that was read as a gene stops being one, or it would leak."""
        contents = self
        for name in names:
            is_it, is_column = np.asarray(contents.genes.index == name), name in contents.samples.columns
            if is_it.sum() != 1:
                if is_column:
                    continue
                raise DataError(
                    f"{self.source} has no sample column {name!r}. It has: {listing(self.samples.columns, 12)}."
                    + (suggestion(name, self.samples.columns) or " Name one of them, or give a labels file (--labels).")
                )
            column = GeneSubset(contents.matrix, np.flatnonzero(is_it))
            values = dense(column.read(0, column.shape[0])).ravel()
            if not is_column:
                contents = replace(contents, samples=contents.samples.assign(**{name: values}))
            # A real gene may share a column's name, as ESR1 does with its status, but is no recoding of it.
            if not is_column or _is_recoding(values, contents.samples[name]):
                contents = contents.with_genes(np.flatnonzero(~is_it))
        return contents


def _loaded(matrix: Matrix, source: str) -> Block:
    """A copy of all the values."""
    what, remedy = (
        f"Loading the values of {source}",
        "Pass the Dataset itself to fit or predict, which read it in parts.",
    )
    ranges = spans(matrix.shape[0], matrix.rows_per_read)
    if not matrix.is_sparse:
        require_memory(matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize, what, remedy)
        values = np.empty(matrix.shape, matrix.dtype)
        for start, stop in ranges:
            values[start:stop] = matrix.read(start, stop)
        return values
    # The blocks and their join are held at once.
    entry_bytes, blocks, n_read = 2 * (matrix.dtype.itemsize + 4), [], 0
    for rows in ranges:
        require_memory(entry_bytes * max(matrix.n_entries or 0, n_read), what, remedy)
        blocks.append(matrix.read(*rows))
        n_read += blocks[-1].nnz
    return sp.csr_matrix(stack(blocks), copy=len(blocks) == 1)


def _is_recoding(values: Array, column: pd.Series) -> bool:
    known = column.notna().to_numpy()
    return np.array_equal(pd.factorize(values[known])[0], pd.factorize(column[known])[0])


class UnclearOrientation(DataError):
    """Raised only once the values are needed, because a model's genes or a label's name may still settle it."""


class Dataset:
    """Expression values with their sample and gene annotations, as returned by `open_dataset`.

    Large values stay on disk and are read a block at a time.
    """

    def __init__(self, _load: Callable[[Hints], Contents], _hints: Hints) -> None:
        self._load = _load
        self._loaded: Contents | None = None
        with suppress(UnclearOrientation):
            self._contents(_hints)

    def _contents(self, hints: Hints | None = None) -> Contents:
        if self._loaded is None:
            self._loaded = self._load(hints or Hints())
            for note in self._loaded.notes:
                level = logging.DEBUG if isinstance(note, Routine) else logging.INFO
                logger.log(level, "%s: %s", os.path.basename(redact(self._loaded.source)), worded(note))
        return self._loaded

    @property
    def shape(self) -> tuple[int, int]:
        """Samples, genes."""
        return self._contents().matrix.shape

    @property
    def samples(self) -> pd.DataFrame:
        """The sample annotations, indexed by sample id."""
        return self._contents().samples.copy()

    @property
    def genes(self) -> pd.DataFrame:
        """The gene annotations, indexed by gene id."""
        return self._contents().genes.copy()

    def to_anndata(self) -> AnnData:
        """Load all the values, as given, into an AnnData."""
        from anndata import AnnData

        contents = self._contents()
        matrix = contents.matrix
        values = _loaded(matrix, contents.source)
        obs, var = (
            table.copy() if has_ids(table) else table.set_axis(table.index.astype(str))
            for table in (contents.samples, contents.genes)
        )
        return AnnData(values, obs=obs, var=var)

    def _repr_html_(self) -> str:
        if (contents := self._loaded) is None:
            return card("Dataset", {"orientation": "not settled yet"})
        n_samples, n_genes = self.shape
        facts = {"source": f"{redact(contents.source)} ({contents.format})"}
        for name, table in (("sample", contents.samples), ("gene", contents.genes)):
            facts[f"{name} ids"] = listing(table.index, 3) if has_ids(table) else "none"
            facts[f"{name} columns"] = listing(table.columns, 12)
        facts["inferred"] = worded(" ".join(contents.notes)) or "nothing"
        return card(f"Dataset of {n_samples:,} samples x {n_genes:,} genes", facts)

    def __repr__(self) -> str:
        if self._loaded is None:
            return "<Dataset whose orientation is not settled yet>"
        n_samples, n_genes = self.shape
        return (
            f"<Dataset {self._loaded.source}: {n_samples:,} samples x {n_genes:,} genes; "
            f"sample columns: {listing(self._loaded.samples.columns, 8)}>"
        )
