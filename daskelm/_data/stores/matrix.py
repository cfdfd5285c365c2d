"""A store's values, read by row range."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from typing import Any

import numpy as np

from daskelm._core.arrays import Array, Block
from daskelm._data.limits import require_plausible_shape, require_readable
from daskelm._data.matrix import Matrix, read_compressed
from daskelm._data.stores.description import DENSE, DIMENSIONS, MARKER, SPARSE, chunk_keys, dimensions_of
from daskelm._data.stores.direct_reading import chunk_files
from daskelm._data.stores.zarr_access import CheckedArray, open_group
from daskelm._errors import DataError
from daskelm._files import filesystem, reading

# For a store whose parts disagree.
SAVED_SELECTION = "Write it again. If xarray saved it, pass xarray.open_zarr(...) of it in Python."


class StoreMatrix(Matrix):
    is_portable = True

    def __init__(self, location: str, group: Any, description: dict[str, Any]) -> None:
        self.location, self.store_id = location, description["id"]
        self.shape, self.is_sparse = tuple(description["shape"]), description["layout"] == "csr"
        require_plausible_shape(*self.shape, location)
        arrays = [CheckedArray(group, name, location) for name in self._names]
        self._require_as_declared(arrays)
        self.dtype, self.n_entries = arrays[0].dtype, arrays[0].shape[0] if self.is_sparse else None
        self._files = [chunk_files(checked.array, location) for checked in arrays]

    def _require_as_declared(self, arrays: list[CheckedArray]) -> None:
        values = arrays[0]
        shapes = [values.shape[:1], values.shape, (self.shape[0] + 1,)] if self.is_sparse else [self.shape]
        for checked, shape in zip(arrays, shapes, strict=True):
            require_shape(checked, shape)
            require_readable(checked.array, self.location)
            checked.require_last_chunk()
        if self.is_sparse:
            require_shape(values, (int(arrays[2][-1:][0]),))
        is_turned = not self.is_sparse and dimensions_of(values.array) == DIMENSIONS[::-1]
        if is_turned or {"scale_factor", "add_offset"} & set(values.array.attrs):
            raise DataError(f"{self.location}: its values were transposed or packed. {SAVED_SELECTION}")

    @property
    def _names(self) -> tuple[str, ...]:
        return SPARSE if self.is_sparse else (DENSE,)

    def read(self, start: int, stop: int) -> Block:
        if all(self._files):
            # After any fault zarr reads the rows again, and finds what to say.
            with suppress(OSError, ValueError):
                return self._read(self._files, start, stop)
        group = self.open()
        return self._read([CheckedArray(group, name, self.location) for name in self._names], start, stop)

    def _read(self, arrays: list[Any], start: int, stop: int) -> Block:
        if self.is_sparse:
            data, indices, indptr = arrays
            block = read_stored(data, indices, indptr, start, stop, self.shape[1], self.location)
        else:
            block = arrays[0][start:stop]
        # The store may have been replaced before its chunks were read, or meanwhile.
        self.open()
        return block

    def row_lengths(self, start: int, stop: int) -> Array:
        return np.diff(CheckedArray(self.open(), "indptr", self.location)[start : stop + 1])

    def fingerprint(self) -> str:
        """Digest the checksums that end the chunks, which spares reading the values."""
        fs, root = filesystem(self.location)
        group = self.open()
        chunks = [f"{root}/{key}" for name in self._names for key in sorted(chunk_keys(group[name]))]
        with reading(self.location):
            ends = fs.cat_ranges(chunks, [-4] * len(chunks), [None] * len(chunks), on_error="raise")
        # A web server may send the whole file.
        checksums = [end[-4:] for end in ends]
        return hashlib.sha256(repr(self.shape).encode() + b"".join(checksums)).hexdigest()

    def open(self) -> Any:
        """Open the store's group, and refuse it if the store has been rewritten meanwhile."""
        group = open_group(self.location)
        # xarray clears the group's attributes when it appends a column.
        marked = group if MARKER in group.attrs else CheckedArray(group, self._names[0], self.location).array
        if marked.attrs.get(MARKER, {}).get("id") != self.store_id:
            raise DataError(f"{self.location} has been rewritten since it was opened. Open it again.")
        return group


def read_stored(data: Any, indices: Any, indptr: Any, start: int, stop: int, width: int, source: str) -> Block:
    """Read rows of a sparse store. They were written sorted, so one that is not may have taken another's entries."""
    block = read_compressed(data, indices, indptr, start, stop, width, source)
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
