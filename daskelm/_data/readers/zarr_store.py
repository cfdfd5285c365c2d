"""daskelm's own stores."""

from __future__ import annotations

from typing import Any

import pandas as pd

from daskelm._data.annotations import decode_column, table_of
from daskelm._data.chunks import CheckedArray, open_group
from daskelm._data.dataset import Contents
from daskelm._data.read_options import ReadOptions
from daskelm._data.store import StoreMatrix, description_of
from daskelm._errors import DataError


def read_store(location: str, options: ReadOptions) -> Contents:
    group = open_group(location)
    description = description_of(group, location)
    try:
        matrix = StoreMatrix(location)
        samples, genes = (
            _read_annotations(group, location, dimension, description[dimension], length)
            for dimension, length in zip(("sample", "gene"), matrix.shape, strict=True)
        )
    except (KeyError, TypeError) as error:
        raise DataError(f"{location}: its description is damaged ({error!r}). Write the store again.") from None
    return Contents(matrix, samples, genes, location, f"daskelm store, format {description['format_version']}")


def _read_annotations(group: Any, location: str, dimension: str, described: Any, length: int) -> pd.DataFrame:
    columns = {
        column["name"]: decode_column(column["kind"], CheckedArray(group, column["variable"], location)[:])
        for column in described["columns"]
    }
    return table_of(CheckedArray(group, dimension, location)[:].tolist() if described["has_ids"] else length, columns)
