"""Labels files, and joining them to a matrix's samples."""

from __future__ import annotations

from dataclasses import replace

import pandas as pd

from daskelm._data.annotations import require_distinct, table_of, typed
from daskelm._data.dataset import Contents
from daskelm._data.readers.delimited import read_rows
from daskelm._errors import DataError, listing


def read_labels(location: str) -> pd.DataFrame:
    header, *rows = read_rows(location)
    ids, *columns = zip(*rows, strict=True)
    table = table_of(ids, {name: typed(cells) for name, cells in zip(header[1:], columns, strict=True)})
    require_distinct(table.index, location)
    return table


def join_labels(contents: Contents, labels: pd.DataFrame, location: str) -> Contents:
    samples = contents.samples
    if not samples.index.isin(labels.index).any():
        raise DataError(
            f"No sample id of {contents.source} ({listing(samples.index, 3)}) is in {location} "
            f"({listing(labels.index, 3)}). Put the same ids in the labels file's first column."
        )
    return replace(contents, samples=samples.drop(columns=labels.columns, errors="ignore").join(labels))
