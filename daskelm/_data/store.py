"""The store's layout, and reading it. docs/formats.md specifies it."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from typing import Any

import numpy as np

from daskelm._core.arrays import Array, Block
from daskelm._data.chunk_files import chunk_files
from daskelm._data.chunks import CheckedArray, open_group
from daskelm._data.matrix import Matrix, read_compressed
from daskelm._errors import DataError
from daskelm._files import filesystem, reading

FORMAT_VERSION = 1
# The group attribute that marks a complete store and describes it.
MARKER = "daskelm"
DENSE = "expression"
SPARSE = ("data", "indices", "indptr")


def description_of(group: Any, location: str) -> dict[str, Any]:
    description = group.attrs.get(MARKER)
    if not isinstance(description, dict) or not isinstance(description.get("format_version"), int):
        raise DataError(f"{location} is not a complete daskelm store. Write it again with `daskelm convert`.")
    if description["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"{location} has store format version {description['format_version']}, and this daskelm reads up to "
            f"version {FORMAT_VERSION}. Upgrade daskelm."
        )
    return description


class StoreMatrix(Matrix):
    is_portable = True

    def __init__(self, location: str) -> None:
        group = open_group(location)
        description = description_of(group, location)
        self.location, self.store_id = location, description["id"]
        self.shape, self.is_sparse = tuple(description["shape"]), description["layout"] == "csr"
        arrays = [CheckedArray(group, name, location).array for name in self._names]
        self.dtype = arrays[0].dtype
        self._files = [chunk_files(array, location) for array in arrays]

    @property
    def _names(self) -> tuple[str, ...]:
        return SPARSE if self.is_sparse else (DENSE,)

    def read(self, start: int, stop: int) -> Block:
        if all(self._files):
            # After any fault zarr reads the rows again, and finds what to say.
            with suppress(OSError, ValueError):
                return self._read(self._files, start, stop)
        group = self._open()
        return self._read([CheckedArray(group, name, self.location) for name in self._names], start, stop)

    def _read(self, arrays: list[Any], start: int, stop: int) -> Block:
        if self.is_sparse:
            data, indices, indptr = arrays
            block = read_compressed(data, indices, indptr, start, stop, self.shape[1], self.location)
            block.has_canonical_format = True
        else:
            block = arrays[0][start:stop]
        # The store may have been replaced before its chunks were read, or meanwhile.
        self._open()
        return block

    def row_lengths(self, start: int, stop: int) -> Array:
        return np.diff(CheckedArray(self._open(), "indptr", self.location)[start : stop + 1])

    def fingerprint(self) -> str:
        """Digest the checksums that end the chunks, which spares reading the values."""
        fs, root = filesystem(self.location)
        with reading(self.location):
            chunks = [path for name in self._names for path in sorted(fs.find(f"{root}/{name}/c"))]
            checksums = fs.cat_ranges(chunks, [-4] * len(chunks), [None] * len(chunks), on_error="raise")
        return hashlib.sha256(repr(self.shape).encode() + b"".join(checksums)).hexdigest()

    def _open(self) -> Any:
        group = open_group(self.location)
        if description_of(group, self.location)["id"] != self.store_id:
            raise DataError(f"{self.location} has been rewritten since it was opened. Open it again.")
        return group
