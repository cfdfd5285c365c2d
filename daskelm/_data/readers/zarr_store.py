"""daskelm's own stores."""

from __future__ import annotations

from typing import Any

import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data.annotations import decode_column, table_of
from daskelm._data.contents import Contents
from daskelm._data.limits import require_loadable
from daskelm._data.matrix import are_positions, selected
from daskelm._data.read_options import ReadOptions
from daskelm._data.stores.description import DIMENSIONS, MARKER, POSITIONS, description_of, vectors_of
from daskelm._data.stores.matrix import SAVED_SELECTION, StoreMatrix, require_shape
from daskelm._data.stores.zarr_access import CheckedArray, open_group
from daskelm._errors import DataError
from daskelm._files import damage_as


def read_store(location: str, options: ReadOptions) -> Contents:
    group = open_group(location)
    faults = (LookupError, TypeError, ValueError, AttributeError)
    with damage_as(faults, f"{location}: its description is damaged", "Write the store again."):
        description = description_of(group, location)
        whole = StoreMatrix(location, group, description)
        rows, genes = (_positions(group, whole, axis) for axis in (0, 1))
        matrix = selected(whole, rows, genes)
        # xarray leaves out the chunks of zeros of a column that it appends.
        vectors = vectors_of(open_group(location, strict=False), location)
        tables = [
            _read_annotations(group, location, dimension, description[dimension], length, vectors[dimension])
            for dimension, length in zip(DIMENSIONS, matrix.shape, strict=True)
        ]
    return Contents(matrix, tables[0], tables[1], location, f"daskelm store, format {description['format_version']}")


def _positions(group: Any, whole: StoreMatrix, axis: int) -> Array | None:
    """Which of the values' rows or columns the annotations belong to, if xarray may have saved a selection."""
    name, length = POSITIONS[DIMENSIONS[axis]], whole.shape[axis]
    if not whole.is_sparse or name not in group:
        return None
    checked = CheckedArray(group, name, whole.location)
    checked.require_last_chunk()
    require_loadable([checked.array], whole.location, may_be_constant=True)
    positions = checked[:]
    if checked.array.attrs.get(MARKER, {}).get("of", length) != length or not are_positions(positions, length):
        raise DataError(f"{whole.location}: {name!r} does not suit its shape {whole.shape}. Write the store again.")
    return positions


def _read_annotations(
    group: Any, location: str, dimension: str, described: Any, length: int, present: dict[str, Any]
) -> pd.DataFrame:
    variables = [column["variable"] for column in described["columns"]]
    variables += [dimension] * (described["has_ids"] or dimension in present)
    arrays = {variable: CheckedArray(group, variable, location) for variable in variables}
    for checked in arrays.values():
        require_shape(checked, (length,))
        checked.require_last_chunk()
    appended = {name: array for name, array in present.items() if name not in (*arrays, POSITIONS[dimension])}
    for name, array in appended.items():
        if array.shape != (length,):
            raise DataError(f"{location}: {name!r} has {array.shape[0]:,} values, not {length:,}. {SAVED_SELECTION}")
    everything = [*(checked.array for checked in arrays.values()), *appended.values()]
    # Without ids, sound columns may take next to no room.
    require_loadable(everything, location, may_be_constant=dimension not in arrays)
    columns = {
        column["name"]: decode_column(column["kind"], arrays[column["variable"]][:]) for column in described["columns"]
    }
    ids = arrays[dimension][:].tolist() if dimension in arrays else length
    return table_of(ids, columns | {name: _read_appended(array) for name, array in appended.items()})


def _read_appended(array: Any) -> Any:
    """A column that xarray wrote, whose attributes may say how to read it."""
    import xarray as xr

    # zarr's format 3 has xarray encode this attribute. Missing floats are NaN anyway.
    attributes = {key: value for key, value in array.attrs.items() if (key, type(value)) != ("_FillValue", str)}
    values = array[:]
    if values.dtype.kind in "OTU":
        return decode_column("text", values)
    return xr.decode_cf(xr.Dataset({"column": ("row", values, attributes)}))["column"].values
