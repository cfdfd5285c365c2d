"""What a reader is told, and what it returns: a matrix with its sample and gene annotations."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array, dense
from daskelm._data.annotations import has_ids
from daskelm._data.lazy_table import LazyTable
from daskelm._data.matrix import Matrix, selected
from daskelm._errors import DataError, listing, redact, require_choice, suggestion

SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
STRANDS = ("unstranded", "forward", "reverse")
CHOICES = {"genes": ("rows", "columns"), "decimal": ".,", "strand": STRANDS, "cls_order": ("number", "appearance")}
# The sample column that says which of several files a sample came from.
ORIGIN = "source_file"


@dataclass(frozen=True)
class Hints:
    """What the caller knows that can help to make sense of a table."""

    sample_ids: frozenset[str] = frozenset()
    gene_ids: frozenset[str] = frozenset()
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReadOptions:
    """``open_dataset`` documents these."""

    genes: str | None = None
    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    id_column: str | None = None
    annotations: tuple[str, ...] | None = None
    keep_summaries: bool = False
    sheet: str | None = None
    layer: str | None = None
    strand: str | None = None
    feature_type: str | None = None
    labels_id: str | None = None
    labels_sheet: str | None = None
    cls_order: str | None = None
    hints: Hints = field(default_factory=Hints)

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), choices)
        if self.separator is not None and self.separator not in SEPARATORS.values():
            require_choice("separator", self.separator, SEPARATORS)
        if self.header_line is not None and not (isinstance(self.header_line, int) and self.header_line >= 0):
            raise DataError(f"header_line is {self.header_line!r}; it must be a line's number, or 0 for no header.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise DataError(f"encoding is {self.encoding!r}, which is unknown. Try utf-8 or cp1252.") from None


class Routine(str):
    """A note that `inspect` lists, but that is not worth a line on every run."""


@dataclass(frozen=True)
class Contents:
    """What a reader returns. A table's index holds text ids, or is a RangeIndex where there are none."""

    matrix: Matrix
    table: pd.DataFrame | LazyTable  # of the samples
    genes: pd.DataFrame
    source: str  # how messages refer to it
    format: str = "in memory"
    notes: tuple[str, ...] = ()  # each thing that was inferred, with the way to override it
    unread: dict[str, str] = field(default_factory=dict)  # each sample column that could not be read, and why
    # So that a fault is laid to the file that has it: the labels file that gave each sample column, and the gene map.
    label_files: dict[str, str] = field(default_factory=dict)
    gene_map: str = ""

    @property
    def name(self) -> str:
        """The source without its folder or any password, as a model may keep it."""
        return os.path.basename(redact(self.source))

    @property
    def samples(self) -> pd.DataFrame:
        """Return the whole table of the samples, which for a large store must first be loaded."""
        return self.table.whole if isinstance(self.table, LazyTable) else self.table

    def column(self, name: str) -> pd.Series:
        """Return one sample column. That of a large store comes without the sample ids."""
        if isinstance(self.table, LazyTable):
            return pd.Series(self.table.readers[name](0, len(self.table)), name=name)
        return self.table[name]

    def source_of(self, column: str) -> str:
        return self.label_files.get(column, self.source)

    def first_genes(self) -> str:
        return listing(self.genes.index, 3) + (self.gene_map and f" after {self.gene_map}")

    def of_a_file(self, advice: str) -> str:
        """Return advice on how to read a file, or nothing for data in memory, where it is of no use."""
        return "" if self.format == "in memory" else advice

    def noting(self, *notes: str) -> Contents:
        return replace(self, notes=(*self.notes, *notes))

    def with_genes(self, genes: Array) -> Contents:
        return replace(self, matrix=selected(self.matrix, None, genes), genes=self.genes.iloc[genes])

    def with_columns(self, names: Iterable[str]) -> Contents:
        """Make sure that these are sample columns. One that was read as a gene stops being one, or it would leak."""
        contents = self
        for name in names:
            is_it, is_column = np.asarray(contents.genes.index == name), name in contents.table.columns
            if is_it.sum() != 1:
                if is_column:
                    continue
                raise self._lacking(name)
            values = dense(contents.with_genes(np.flatnonzero(is_it)).matrix.read(0, len(self.table))).ravel()
            if not is_column:
                contents = replace(contents, table=contents.samples.assign(**{name: values}))
            # A real gene may share a column's name, as ESR1 does with its status, but is no recoding of it.
            if not is_column or _is_recoding(values, contents.column(name)):
                contents = contents.with_genes(np.flatnonzero(~is_it))
        return contents

    def _lacking(self, name: str) -> DataError:
        if name in self.unread:
            return unreadable(self.source, name, self.unread[name])
        files, columns = " with ".join(dict.fromkeys(self.label_files.values())), self.table.columns
        advice = "" if files else self.of_a_file(", or give a labels file (--labels)")
        return DataError(
            f"{files[:1].upper() + files[1:] or self.source} has no sample column {name!r}. There are: "
            f"{listing(columns, 12)}.{suggestion(name, columns) or f' Name one of them{advice}.'}"
        )


def unreadable(source: str, column: str, reason: str) -> DataError:
    return DataError(f"{source}: the column {column!r} cannot be read, as {reason}. Upgrade anndata and zarr.")


def _is_recoding(values: Array, column: pd.Series) -> bool:
    known = column.notna().to_numpy()
    return np.array_equal(pd.factorize(values[known])[0], pd.factorize(column[known])[0])


class UnclearOrientation(DataError):
    """Raised only once the values are needed, because a model's genes or a label's name may still settle it."""


def ids_naming(values: Any, contents: Contents) -> pd.Index | None:
    """The index of a pandas or xarray object, as text, where it may be of the samples' ids.

    Numbers are ids only if they are the samples' own, and neither side merely counts its rows.
    """
    index = values.indexes.get(values.dims[0]) if len(getattr(values, "dims", ())) else getattr(values, "index", None)
    if not isinstance(index, pd.Index) or isinstance(index, pd.RangeIndex) or not has_ids(contents.samples):
        return None
    if index.dtype.kind not in "iu":
        return index.astype(str) if pd.api.types.infer_dtype(index) in ("string", "categorical") else None
    ours, ids, rows = contents.samples.index, index.astype(str), pd.RangeIndex(len(contents.samples)).astype(str)
    return None if ids.equals(rows) or ours.equals(rows) or not ours.isin(ids).all() else ids
