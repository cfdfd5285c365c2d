"""daskelm's own stores."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array, spans
from daskelm._data.annotations import decode_column, table_of
from daskelm._data.contents import Contents
from daskelm._data.lazy_table import LazyTable, Read
from daskelm._data.limits import require_loadable, require_sound
from daskelm._data.matrix import are_positions, selected
from daskelm._data.read_options import ReadOptions
from daskelm._data.stores.description import (
    DIMENSIONS,
    MARKER,
    POSITIONS,
    description_of,
    require_known_order,
    vectors_of,
)
from daskelm._data.stores.matrix import SAVED_SELECTION, StoreMatrix, require_shape
from daskelm._data.stores.omitted_chunks import check_column
from daskelm._data.stores.zarr_access import CheckedArray, open_group
from daskelm._errors import DataError
from daskelm._files import damage_as

# A store of more samples than this leaves their ids and columns on disk.
LAZY_ABOVE = 2**21
UNSURE = "This older store cannot show a reordering that xarray saves. Convert it again before saving a selection."


def read_store(location: str, options: ReadOptions) -> Contents:
    group = open_group(location)
    faults = (LookupError, TypeError, ValueError, AttributeError, RuntimeError)
    with damage_as(faults, f"{location}: its description is damaged", "Write the store again."):
        description = description_of(group, location)
        whole = StoreMatrix(location, group, description)
        require_known_order(group, location)
        # xarray leaves out the chunks of zeros of the columns that it appends, or selects from.
        lenient = open_group(location, strict=False)
        positions = [_positions(group, lenient, whole, axis) for axis in (0, 1)]
        matrix, vectors = selected(whole, *positions), vectors_of(lenient, location)
        samples, gene_table = (
            _annotations(group, lenient, whole, name, description[name], length, vectors[name], kept is not None)
            for name, length, kept in zip(DIMENSIONS, matrix.shape, positions, strict=True)
        )
        is_unsure = whole.is_sparse and POSITIONS["sample"] not in group
        table, format = samples if len(samples) > LAZY_ABOVE else samples.whole, description["format_version"]
        return Contents(
            matrix, table, gene_table.whole, location, f"daskelm store, format {format}", (UNSURE,) * is_unsure
        )


def _positions(group: Any, lenient: Any, whole: StoreMatrix, axis: int) -> Array | None:
    """Which of the values' rows or columns the annotations belong to, if xarray has saved a selection."""
    name, length = POSITIONS[DIMENSIONS[axis]], whole.shape[axis]
    if not whole.is_sparse or name not in group:
        return None
    checked = CheckedArray(group, name, whole.location)
    if checked.shape == (1,) and not checked.array.fill_value:
        checked = CheckedArray(lenient, name, whole.location)
    else:
        checked.require_last_chunk()
    require_sound([checked.array], whole.location, may_be_constant=True)
    is_of_whole = checked.array.attrs.get(MARKER, {}).get("of", length) == length
    if is_of_whole and length > LAZY_ABOVE and checked.shape == (length,) and _counts_up(checked):
        return None
    require_loadable([checked.array], whole.location, may_be_constant=True)
    positions = checked[:]
    if not is_of_whole or not are_positions(positions, length):
        raise DataError(f"{whole.location}: {name!r} does not suit its shape {whole.shape}. Write the store again.")
    return None if np.array_equal(positions, np.arange(length)) else positions


def _counts_up(checked: CheckedArray) -> bool:
    return all(np.array_equal(checked[slice(*rows)], np.arange(*rows)) for rows in spans(checked.shape[0], 2**21))


def _annotations(
    group: Any,
    lenient: Any,
    store: StoreMatrix,
    dimension: str,
    described: Any,
    length: int,
    present: dict[str, Any],
    is_selection: bool,
) -> LazyTable:
    location, variables = store.location, [column["variable"] for column in described["columns"]]
    variables += [dimension] * (described["has_ids"] or dimension in present)
    arrays = {variable: CheckedArray(group, variable, location) for variable in variables}
    # Where the fill value is not zero or empty, it was chosen so that no column holds it.
    thinned = {name for name in arrays if is_selection and name != dimension and not arrays[name].array.fill_value}
    arrays |= {name: CheckedArray(lenient, name, location) for name in thinned}
    for name, checked in arrays.items():
        require_shape(checked, (length,))
        if name not in thinned:
            checked.require_last_chunk()
    appended = {name: array for name, array in present.items() if name not in (*arrays, POSITIONS[dimension])}
    for name, array in appended.items():
        if array.shape != (length,):
            raise DataError(f"{location}: {name!r} has {array.shape[0]:,} values, not {length:,}. {SAVED_SELECTION}")
    everything = [*(checked.array for checked in arrays.values()), *appended.values()]
    # Without ids, sound columns may take next to no room.
    require_sound(everything, location, may_be_constant=dimension not in arrays)
    for array in (*(arrays[name].array for name in thinned), *appended.values()):
        check_column(array, location)
    readers: dict[str, Read] = {
        c["name"]: partial(_read_column, store, c["variable"], c["kind"], c["variable"] not in thinned)
        for c in described["columns"]
    }
    readers |= {name: partial(_read_column, store, name, None, False) for name in appended}

    def load() -> pd.DataFrame:
        require_loadable(everything, location, may_be_constant=True)
        columns = {c["name"]: decode_column(c["kind"], arrays[c["variable"]][:]) for c in described["columns"]}
        ids = arrays[dimension][:].tolist() if dimension in arrays else length
        columns |= {name: _decode_appended(array, array[:]) for name, array in appended.items()}
        store.open()
        return table_of(ids, columns)

    return LazyTable(length, partial(_read_ids, store, dimension) if dimension in arrays else None, readers, load)


def _read_ids(store: StoreMatrix, dimension: str, start: int, stop: int) -> Array:
    ids = CheckedArray(store.open(), dimension, store.location)[start:stop]
    store.open()
    return np.array(list(map(str, ids.tolist())), object)


def _read_column(store: StoreMatrix, variable: str, kind: str | None, is_strict: bool, start: int, stop: int) -> Any:
    """A column of no ``kind`` is one that xarray appended."""
    checked = CheckedArray(open_group(store.location, strict=is_strict), variable, store.location)
    values = checked[start:stop]
    # The store may have been replaced meanwhile.
    store.open()
    return decode_column(kind, values) if kind else _decode_appended(checked.array, values)


def _decode_appended(array: Any, values: Array) -> Any:
    """Decode a column that xarray wrote, whose attributes may say how to read it."""
    import xarray as xr

    # zarr's format 3 has xarray encode this attribute. Missing floats are NaN anyway.
    attributes = {key: value for key, value in array.attrs.items() if (key, type(value)) != ("_FillValue", str)}
    if values.dtype.kind in "OTU":
        return decode_column("text", values)
    return xr.decode_cf(xr.Dataset({"column": ("row", values, attributes)}))["column"].values
