"""The store's layout, and reading it. docs/formats.md specifies it."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from daskelm._core.arrays import Array, Block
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
        self.dtype = CheckedArray(group, self._names[0], location).dtype

    @property
    def _names(self) -> tuple[str, ...]:
        return SPARSE if self.is_sparse else (DENSE,)

    def read(self, start: int, stop: int) -> Block:
        group = self._open()
        arrays = [CheckedArray(group, name, self.location) for name in self._names]
        if self.is_sparse:
            data, indices, indptr = arrays
            block = read_compressed(data, indices, indptr, start, stop, self.shape[1], self.location)
            block.has_canonical_format = True
        else:
            block = arrays[0][start:stop]
        # Once more, in case the store was replaced while its chunks were being read.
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
