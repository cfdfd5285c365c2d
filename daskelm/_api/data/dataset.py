"""Open files as a Dataset."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._api.describing.summary import Summary, summarise_data, summarise_suitability
from daskelm._core.arrays import Array, Block, spans, stack
from daskelm._core.scale.detection import LOGS, Preview
from daskelm._data.annotations import has_ids
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents, Hints, ReadOptions, Routine, UnclearOrientation
from daskelm._data.genes import describe_dates, describe_repeats, merge_repeats
from daskelm._data.labels.files import join_labels, read_label_file
from daskelm._data.lazy_table import some_ids
from daskelm._data.matrix import Matrix, SampleSubset
from daskelm._data.readers.formats import read_contents
from daskelm._data.studies import combine
from daskelm._data.tables.lists import rename_genes
from daskelm._errors import DataError, listing, printable, recording_warnings, redact, text_of, warn, worded
from daskelm._files import Location, resolve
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
        """The numbers of samples and of genes."""
        return self._contents().matrix.shape

    @property
    def samples(self) -> pd.DataFrame:
        """A copy of the sample annotations, indexed by sample id."""
        return self._contents().samples.copy()

    @property
    def genes(self) -> pd.DataFrame:
        """A copy of the gene annotations, indexed by gene id."""
        return self._contents().genes.copy()

    def summary(self, model: ELMEnsembleClassifier | None = None, *, scale: str = "auto") -> Summary:
        """Say what the data holds and what was inferred; and whether a fitted ``model`` takes it, on this ``scale``."""
        return Summary(summarise_data(self._contents()), **summarise_suitability(model, self, scale) if model else {})

    def to_anndata(self) -> AnnData:
        """Load all the values, as given, into an AnnData."""
        from anndata import AnnData

        contents = self._contents()
        obs, var = (table.copy().set_axis(table.index.astype(str)) for table in (contents.samples, contents.genes))
        return AnnData(_loaded(contents.matrix, contents.source), obs=obs, var=var)

    def to_xarray(self) -> DataArray:
        """Return the values as a lazy (sample, gene) array of dense Dask chunks, with annotations as coordinates."""
        from daskelm._api.data.xarrays import xarray_of

        return xarray_of(self._contents())

    def __len__(self) -> int:
        """Return the number of samples."""
        return self.shape[0]

    def __getitem__(self, mask: Any) -> Dataset:
        """Return the samples that an array or Series of booleans marks, or a slice of them. No values are read.

        A Series is aligned with `samples` by its index, and refused if that lacks a sample. One with the default index
        goes by position.

        Examples
        --------
        >>> import daskelm
        >>> cells = daskelm.simulate(100, 50, 3)
        >>> cells[10:20].shape
        (10, 50)
        >>> cells[cells.samples["label"] == "class1"].samples["label"].nunique()
        1
        """
        contents = self._contents()
        rows = _marked(mask, contents.samples)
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


def _marked(mask: Any, samples: pd.DataFrame) -> Array:
    if isinstance(mask, slice):
        try:
            return np.arange(*mask.indices(len(samples)))
        except (TypeError, ValueError):
            raise DataError(f"A dataset is sliced by position, as in dataset[10:20], and not with {mask}.") from None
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
    what = f"Loading the values of {source}"
    remedy = "Pass the Dataset itself to fit or predict, which read it in parts."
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


def open_dataset(
    path: Location | Sequence[Location],
    *,
    labels: Location | Sequence[Location] | None = None,
    genes: str | None = None,
    gene_map: Location | None = None,
    layer: str | None = None,
    feature_type: str | None = None,
    strand: str | None = None,
    format: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
    id_column: str | None = None,
    annotations: str | Sequence[str] | None = None,
    keep_summaries: bool = False,
    labels_id: str | None = None,
    labels_sheet: str | None = None,
    cls_order: str | None = None,
    sample_columns: str | Sequence[str] = (),
    known_genes: Iterable[str] | ELMEnsembleClassifier = (),
) -> Dataset:
    """Open an expression matrix. Its format is told from its content, and large values stay on disk.

    What is left as None is inferred, and logged at the level INFO.

    Parameters
    ----------
    path
        A file, a folder, a store, or an fsspec URL such as ``s3://bucket/cells.zarr``. Several are joined on the genes
        that they share, with each sample's file in the column ``source_file``.
    labels
        A table of sample annotations, joined by sample id; a CLS file; a GEO series matrix; or several of these.
    genes
        ``"rows"`` or ``"columns"``.
    gene_map
        A table that gives the genes other names, such as symbols for probes, or current symbols for previous ones.
    layer
        ``"X"``, ``"raw"`` or a layer of an AnnData; a layer of a loom file; a genome of an old 10x file.
    feature_type
        Which of a 10x run's features to use: ``"Gene Expression"``, another type, or ``"all"``. Of a MuData, the
        modality.
    strand
        Which of STAR's counts to use: ``"unstranded"``, ``"forward"`` or ``"reverse"``.
    format, sheet, encoding, separator, decimal
        The reader's name, the workbook's sheet, and how the text is written.
    header_line
        The number of a table's header line, from 1; or 0 if it has none.
    id_column
        The column that names a table's rows, or an AnnData's genes.
    annotations
        The columns of numbers that hold no expression values. None are then guessed from their names.
    keep_summaries
        Keep rows and columns with names such as ``Total`` and ``__no_feature``.
    labels_id, labels_sheet
        The labels file's column of sample ids, and its sheet.
    cls_order
        Whether a CLS file's class names go with the labels by ``"number"`` or by first ``"appearance"``.
    sample_columns, known_genes
        The sample columns that you will use, and genes that the data may have, or a fitted model whose genes they are.
        They show which way a table lies, and which of its columns hold ids.

    Raises
    ------
    DataError
        If the file cannot be read without guessing.

    Examples
    --------
    >>> import daskelm
    >>> from pathlib import Path
    >>> _ = Path("counts.csv").write_text("gene,P1,P2\\nTP53,10,0\\nMYC,3,25\\nEGFR,7,1\\n")
    >>> _ = Path("clinical.csv").write_text("patient,subtype\\nP2,basal\\nP1,luminal\\n")
    >>> data = daskelm.open_dataset("counts.csv", labels="clinical.csv")
    >>> data.shape, data.samples["subtype"].to_dict()
    ((2, 3), {'P1': 'luminal', 'P2': 'basal'})
    """
    given: dict[str, Any] = locals() | {"annotations": None if annotations is None else _names(annotations)}
    options = ReadOptions(**{field.name: given[field.name] for field in fields(ReadOptions) if field.name in given})
    locations, mapping = _locations(path), resolve(gene_map) if gene_map else None
    if not locations:
        raise DataError("No file was given. Give at least one.")
    label_files = [read_label_file(location, options) for location in _locations(labels or ())]
    sample_ids = frozenset().union(*(file.possible_ids() for file in label_files))

    def load(hints: Hints) -> Contents:
        hinted = replace(options, hints=replace(hints, sample_ids=sample_ids))
        parts = [_named(read_contents(location, hinted), mapping) for location in locations]
        contents = parts[0] if len(parts) == 1 else combine(_comparable(parts))
        for file in label_files:
            contents = join_labels(contents, file, options.labels_id if file is label_files[0] else None)
        return contents

    gene_ids = frozenset(_names(known_genes)) if isinstance(known_genes, Iterable) else known_genes._model.gene_names
    return Dataset(load, Hints(gene_ids=gene_ids, columns=_names(sample_columns)))


def _names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _locations(given: Location | Sequence[Location]) -> list[str]:
    paths = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise DataError(f"Expected a path or a list of paths, not {type(given).__name__}. Pass data in memory to fit.")
    return list(map(resolve, paths))


def _named(read: Contents, gene_map: str | None) -> Contents:
    contents = rename_genes(read, gene_map) if gene_map else read
    if (dates := describe_dates(contents.genes)) and describe_dates(read.genes):
        warn(f"{os.path.basename(read.source)}: {dates} Or give them names with --gene-map.")
    elif dates:
        warn(f"In {contents.gene_map}, {dates}")
    return contents.noting(*describe_repeats(contents.genes))


def _comparable(parts: list[Contents]) -> list[Contents]:
    previews = list(map(preview_of, parts))
    kinds = list(map(_kind, previews))
    for part, kind in zip(parts, kinds, strict=True):
        if kind != kinds[0]:
            raise DataError(
                f"{parts[0].source} holds {kinds[0]} and {part.source} holds {kind}, so a model would learn the file. "
                "Bring them to one scale first."
            )
    return [merge_repeats(part, preview.scale) for part, preview in zip(parts, previews, strict=True)]


def _kind(preview: Preview) -> str:
    if preview.scale != "none":
        return f"{preview.scale if preview.scale in LOGS else 'unlogged'} values"
    return "centred values" if preview.profile.is_centred else "logged or other values"
