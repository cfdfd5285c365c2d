"""The object that `open_dataset` returns."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._api.describing.summary import Summary, summarise_data, summarise_suitability
from daskelm._core.arrays import Array, Block, spans, stack
from daskelm._data.annotations import has_ids, text_of
from daskelm._data.contents import Contents, Routine, UnclearOrientation
from daskelm._data.lazy_table import some_ids
from daskelm._data.matrix import Matrix, SampleSubset
from daskelm._data.read_options import Hints
from daskelm._errors import DataError, listing, printable, recording_warnings, redact, worded
from daskelm._host import require_memory
from daskelm._html import card

if TYPE_CHECKING:
    from anndata import AnnData
    from xarray import DataArray

    from daskelm._api.estimator import ELMEnsembleClassifier

logger = logging.getLogger(__name__)


class Dataset:
    """Expression values with their sample and gene annotations, as returned by `open_dataset`.

    Large values stay on disk and are read a block at a time.
    """

    def __init__(self, _load: Callable[[Hints], Contents], _hints: Hints) -> None:
        self._load = _load
        self._loaded: Contents | None = None
        self._warnings: list[str] = []  # of reading it, for a report
        with suppress(UnclearOrientation):
            self._contents(_hints)

    def _contents(self, hints: Hints | None = None) -> Contents:
        if self._loaded is None:
            with recording_warnings() as self._warnings:
                self._loaded = self._load(hints or Hints())
            for note in self._loaded.notes:
                level = logging.DEBUG if isinstance(note, Routine) else logging.INFO
                logger.log(level, "%s: %s", printable(os.path.basename(redact(self._loaded.source))), worded(note))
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

    def summary(self, model: ELMEnsembleClassifier | None = None, *, scale: str = "auto") -> Summary:
        """Say what the data holds and what was inferred; and whether a fitted ``model`` takes it, on this ``scale``."""
        return Summary(summarise_data(self._contents()), **summarise_suitability(model, self, scale) if model else {})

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

    def to_xarray(self) -> DataArray:
        """The values as a lazy (sample, gene) array of dense Dask chunks, with the annotations as coordinates."""
        from daskelm._api.data.xarrays import xarray_of

        return xarray_of(self._contents())

    def __len__(self) -> int:
        """The number of samples."""
        return self.shape[0]

    def __getitem__(self, mask: Any) -> Dataset:
        """The samples that an array or Series of booleans marks, or a slice of their positions. No values are read."""
        contents = self._contents()
        rows = _sliced(mask, len(self)) if isinstance(mask, slice) else _marked(mask, contents.samples)
        if not len(rows):
            what = "slice leaves out" if isinstance(mask, slice) else "mask is False for"
            raise DataError(f"The {what} all {len(self):,} samples, and a dataset cannot be empty.")
        samples = contents.samples.iloc[rows]
        samples = samples if has_ids(contents.samples) else samples.reset_index(drop=True)
        part = replace(contents, matrix=SampleSubset(contents.matrix, rows), table=samples, notes=())
        return Dataset(lambda _: part, Hints())

    def _repr_html_(self) -> str:
        if (contents := self._loaded) is None:
            return card("Dataset", {"orientation": "not settled yet"})
        n_samples, n_genes = self.shape
        facts = {"source": f"{redact(contents.source)} ({contents.format})"}
        for name, table in (("sample", contents.table), ("gene", contents.genes)):
            facts[f"{name} ids"] = some_ids(table)
            facts[f"{name} columns"] = listing(table.columns, 12)
        facts["inferred"] = worded(" ".join(contents.notes)) or "nothing"
        return card(f"Dataset of {n_samples:,} samples x {n_genes:,} genes", facts)

    def __repr__(self) -> str:
        if self._loaded is None:
            return "<Dataset whose orientation is not settled yet>"
        n_samples, n_genes = self.shape
        return (
            f"<Dataset {printable(redact(self._loaded.source))}: {n_samples:,} samples x {n_genes:,} genes; "
            f"sample columns: {listing(self._loaded.table.columns, 8)}>"
        )


def _sliced(part: slice, length: int) -> Array:
    try:
        return np.arange(*part.indices(length))
    except (TypeError, ValueError):
        raise DataError(f"A dataset is sliced by position, as in dataset[10:20], and not with {part}.") from None


def _marked(mask: Any, samples: pd.DataFrame) -> Array:
    wanted = f"A dataset is indexed with a slice, or with True or False for each of its {len(samples):,} samples."
    if len(getattr(mask, "dims", ())) == 1:
        mask = mask.to_series()
    if isinstance(mask, pd.Series) and (mask := _aligned(mask, samples)) is None:
        raise DataError(
            f"{wanted} The mask's index does not name each of them once. Index it like dataset.samples; or, if it is "
            "in their order, pass mask.to_numpy()."
        )
    is_boolean = np.shape(mask) == (len(samples),) and pd.api.types.infer_dtype(mask, skipna=False) == "boolean"
    if not is_boolean or np.any(pd.isna(mask)):
        raise DataError(wanted)
    return np.flatnonzero(mask)


def _aligned(mask: pd.Series, samples: pd.DataFrame) -> pd.Series | None:
    """In the samples' order. None if its index cannot be matched with theirs."""
    counts_rows = mask.index.equals(pd.RangeIndex(len(samples)))
    if mask.index.equals(samples.index) or (counts_rows and isinstance(mask.index, pd.RangeIndex)):
        return mask
    ours, theirs = (pd.Index(list(map(text_of, index)), dtype=object) for index in (samples.index, mask.index))
    single = mask.set_axis(theirs)[~theirs.duplicated(keep=False)]
    # A selection numbers its rows anew, so more row numbers than it has are those of another dataset.
    if ours.isin(single.index).all() and (has_ids(samples) or len(mask) == len(samples)):
        return single.reindex(ours)
    return mask if counts_rows or ours.equals(theirs) else None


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
