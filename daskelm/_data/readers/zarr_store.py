"""daskelm's own stores: their values, read by row range, and their annotations."""

import hashlib
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array, Block, spans
from daskelm._data.annotations import decode_column, table_of
from daskelm._data.contents import Contents, ReadOptions
from daskelm._data.lazy_table import LazyTable, Read
from daskelm._data.limits import require_loadable, require_plausible_shape, require_readable, require_sound
from daskelm._data.matrix import Matrix, are_positions, read_compressed, selected
from daskelm._data.stores import description as layout
from daskelm._data.stores.description import DENSE, DIMENSIONS, MARKER, POSITIONS, SPARSE
from daskelm._data.stores.omitted_chunks import check_column
from daskelm._data.stores.zarr_access import CheckedArray, chunk_files, open_group
from daskelm._errors import DataError
from daskelm._files import damage_as, filesystem, reading

# For a store whose parts disagree.
SAVED_SELECTION = "Write it again. If xarray saved it, pass xarray.open_zarr(...) of it in Python."
# A store of more samples than this leaves their ids and columns on disk.
LAZY_ABOVE = 2**21
UNSURE = "This older store cannot show a reordering that xarray saves. Convert it again before saving a selection."


class StoreMatrix(Matrix):
    is_portable = True

    def __init__(self, location: str, group: Any, description: dict[str, Any]) -> None:
        self.location, self.store_id = location, description["id"]
        self.shape, self.is_sparse = tuple(description["shape"]), description["layout"] == "csr"
        require_plausible_shape(*self.shape, location)
        self._names = SPARSE if self.is_sparse else (DENSE,)
        values, *_ = arrays = [CheckedArray(group, name, location) for name in self._names]
        shapes = [values.shape[:1], values.shape, (self.shape[0] + 1,)] if self.is_sparse else [self.shape]
        for checked, shape in zip(arrays, shapes, strict=True):
            require_shape(checked, shape)
            require_readable(checked.array, location)
            checked.require_last_chunk()
        if self.is_sparse:
            require_shape(values, (int(arrays[2][-1:][0]),))
        is_turned = not self.is_sparse and layout.dimensions_of(values.array) == DIMENSIONS[::-1]
        if is_turned or {"scale_factor", "add_offset"} & set(values.array.attrs):
            raise DataError(f"{location}: its values were transposed or packed. {SAVED_SELECTION}")
        self.dtype, self.n_entries = values.dtype, values.shape[0] if self.is_sparse else None
        self._files = [chunk_files(checked.array, location) for checked in arrays]

    def read(self, start: int, stop: int) -> Block:
        if all(self._files):
            # After any fault zarr reads the rows again, and finds what to say.
            with suppress(OSError, ValueError):
                return self._read(self._files, start, stop)
        group = self.open()
        return self._read([CheckedArray(group, name, self.location) for name in self._names], start, stop)

    def _read(self, arrays: list[Any], start: int, stop: int) -> Block:
        width = self.shape[1]
        block = read_stored(arrays, start, stop, width, self.location) if self.is_sparse else arrays[0][start:stop]
        # The store may have been replaced before its chunks were read, or meanwhile.
        self.open()
        return block

    def row_lengths(self, start: int, stop: int) -> Array:
        return np.diff(CheckedArray(self.open(), "indptr", self.location)[start : stop + 1])

    def fingerprint(self) -> str:
        """Digest the checksums that end the chunks, which spares reading the values."""
        fs, root = filesystem(self.location)
        group = self.open()
        chunks = [f"{root}/{key}" for name in self._names for key in sorted(layout.chunk_keys(group[name]))]
        with reading(self.location):
            ends = fs.cat_ranges(chunks, [-4] * len(chunks), [None] * len(chunks), on_error="raise")
        return hashlib.sha256(repr(self.shape).encode() + b"".join(ends)).hexdigest()

    def open(self) -> Any:
        """Open the store's group, and refuse it if the store has been rewritten meanwhile."""
        group = open_group(self.location)
        # xarray clears the group's attributes when it appends a column.
        marked = group if MARKER in group.attrs else CheckedArray(group, self._names[0], self.location).array
        if marked.attrs.get(MARKER, {}).get("id") != self.store_id:
            raise DataError(f"{self.location} has been rewritten since it was opened. Open it again.")
        return group


def read_stored(arrays: list[Any], start: int, stop: int, width: int, source: str) -> Block:
    """Read rows of a sparse store. They were written sorted, so one that is not may have taken another's entries."""
    block = read_compressed(arrays, start, stop, width, source)
    if not block.has_canonical_format:
        raise DataError(
            f"{source}: a row between {start:,} and {stop:,} names a gene twice or out of order, so its indices or "
            "offsets (indptr) are corrupt. Restore the store from a copy, or write it again."
        )
    return block


def require_shape(checked: CheckedArray, shape: tuple[int, ...]) -> None:
    if checked.shape != shape:
        raise DataError(
            f"{checked.location}: the array {checked.array.path!r} has the shape {checked.shape}, and the rest of the "
            f"store calls for {shape}. {SAVED_SELECTION}"
        )


def read_store(location: str, options: ReadOptions) -> Contents:
    group = open_group(location)
    faults = (LookupError, TypeError, ValueError, AttributeError, RuntimeError)
    with damage_as(faults, f"{location}: its description is damaged", "Write the store again."):
        description = layout.description_of(group, location)
        whole = StoreMatrix(location, group, description)
        layout.require_known_order(group, location)
        # xarray leaves out the chunks of zeros of the columns that it appends, or selects from.
        lenient = open_group(location, strict=False)
        vectors = layout.vectors_of(lenient, location)
        (rows, samples), (columns, genes) = (
            _annotations(group, lenient, whole, axis, description[name], vectors[name])
            for axis, name in enumerate(DIMENSIONS)
        )
        table, format = samples if len(samples) > LAZY_ABOVE else samples.whole, description["format_version"]
        notes = (UNSURE,) if whole.is_sparse and POSITIONS["sample"] not in group else ()
        matrix = selected(whole, rows, columns)
        return Contents(matrix, table, genes.whole, location, f"daskelm store, format {format}", notes)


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
    counts_up = (np.array_equal(checked[slice(*rows)], np.arange(*rows)) for rows in spans(length, 2**21))
    if is_of_whole and length > LAZY_ABOVE and checked.shape == (length,) and all(counts_up):
        return None
    require_loadable([checked.array], whole.location, may_be_constant=True)
    positions = checked[:]
    if not is_of_whole or not are_positions(positions, length):
        raise DataError(f"{whole.location}: {name!r} does not suit its shape {whole.shape}. Write the store again.")
    return None if np.array_equal(positions, np.arange(length)) else positions


def _annotations(
    group: Any, lenient: Any, store: StoreMatrix, axis: int, described: Any, present: dict[str, Any]
) -> tuple[Array | None, LazyTable]:
    """Return the positions of any selection along an axis, and its table. ``present`` holds the arrays along it."""
    location, dimension, kept = store.location, DIMENSIONS[axis], _positions(group, lenient, store, axis)
    length = store.shape[axis] if kept is None else len(kept)
    kinds = {column["variable"]: column["kind"] for column in described["columns"]}
    kinds |= {dimension: "id"} if described["has_ids"] or dimension in present else {}
    arrays = {variable: CheckedArray(group, variable, location) for variable in kinds}
    # Where the fill value is not zero or empty, it was chosen so that no column holds it.
    strict = {name for name in arrays if kept is None or name == dimension or arrays[name].array.fill_value}
    appended = [name for name in present if name not in (*kinds, POSITIONS[dimension])]
    arrays |= {name: CheckedArray(lenient, name, location) for name in kinds if name not in strict}
    for name, checked in arrays.items():
        require_shape(checked, (length,))
        if name in strict:
            checked.require_last_chunk()
    for name in appended:
        arrays[name] = CheckedArray(present, name, location)
        if (found := present[name].shape[0]) != length:
            raise DataError(f"{location}: {name!r} has {found:,} values, not {length:,}. {SAVED_SELECTION}")
    everything = [checked.array for checked in arrays.values()]
    # Without ids, sound columns may take next to no room.
    require_sound(everything, location, may_be_constant=dimension not in arrays)
    for name in (name for name in arrays if name not in strict):
        check_column(arrays[name].array, location)
    variables = {column["name"]: column["variable"] for column in described["columns"]} | {x: x for x in appended}
    readers: dict[str, Read] = {x: partial(_read_column, store, x, kinds.get(x), x in strict) for x in arrays}

    def load() -> pd.DataFrame:
        require_loadable(everything, location, may_be_constant=True)
        values = {name: _decoded(checked, kinds.get(name), slice(None)) for name, checked in arrays.items()}
        store.open()
        return table_of(values.get(dimension, length), {name: values[x] for name, x in variables.items()})

    return kept, LazyTable(length, readers.get(dimension), {name: readers[x] for name, x in variables.items()}, load)


def _read_column(store: StoreMatrix, variable: str, kind: str | None, is_strict: bool, start: int, stop: int) -> Any:
    checked = CheckedArray(open_group(store.location, strict=is_strict), variable, store.location)
    values = _decoded(checked, kind, slice(start, stop))
    # The store may have been replaced before the chunks were read, or meanwhile.
    store.open()
    return values


def _decoded(checked: CheckedArray, kind: str | None, rows: slice) -> Any:
    """A column of no ``kind`` is one that xarray appended, and its attributes may say how to read it."""
    values = checked[rows]
    if kind == "id":
        return np.array(list(map(str, values.tolist())), object)
    if kind or values.dtype.kind in "OTU":
        return decode_column(kind or "text", values)
    import xarray as xr

    # zarr's format 3 has xarray encode this attribute. Missing floats are NaN anyway.
    attributes = {key: x for key, x in checked.array.attrs.items() if (key, type(x)) != ("_FillValue", str)}
    return xr.decode_cf(xr.Dataset({"column": ("row", values, attributes)}))["column"].values
