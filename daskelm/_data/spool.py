"""Temporary files that turn a matrix which arrives in the wrong order into one that can be read by row."""

from __future__ import annotations

import tempfile
import threading
import weakref
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, stack
from daskelm._data.matrix import Matrix, canonical
from daskelm._files import failing_as

# A spool stays in memory up to this size.
IN_MEMORY_BYTES = 2**27
BUCKET_VALUES = 2**20


class Scratch:
    """Arrays appended to a file that has no name, so that nothing is left behind however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        self._size = 0
        weakref.finalize(self, self._file.close)

    def append(self, array: Array) -> int:
        """Returns the array's offset in bytes."""
        with self._lock, failing_as(f"Cannot write to {tempfile.gettempdir()}", "Set TMPDIR to a folder with room."):
            offset = self._size
            self._file.seek(offset)
            self._size += self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            return offset

    def load(self, offset: int, count: int, dtype: Any) -> Array:
        array = np.empty(count, dtype)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.view(np.uint8).data)
        return array


class SparseSpool(Matrix):
    """Entries added in any order, filed in buckets of neighbouring rows."""

    is_sparse = True

    def __init__(self, shape: tuple[int, int], dtype: Any, n_entries: int) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        # Bucket numbers fit 16 bits, which NumPy sorts in linear time.
        self._bucket_rows = max(BUCKET_VALUES * shape[0] // max(n_entries, 1), shape[0] // 2**15 + 1)
        self._n_buckets = shape[0] // self._bucket_rows + 1
        self._entry = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])
        self._scratch = Scratch()
        self._batches: list[tuple[int, Array]] = []

    def add(self, rows: Array, columns: Array, values: Array) -> None:
        buckets = (rows.astype(np.int64) // self._bucket_rows).astype(np.uint16)
        order = np.argsort(buckets, kind="stable")
        entries = np.empty(len(rows), self._entry)
        entries["row"], entries["column"], entries["value"] = rows[order], columns[order], values[order]
        bounds = np.append(0, np.cumsum(np.bincount(buckets, minlength=self._n_buckets)))
        self._batches.append((self._scratch.append(entries), bounds))

    def read(self, start: int, stop: int) -> Block:
        buckets = range(start // self._bucket_rows, (max(stop, start + 1) - 1) // self._bucket_rows + 1)
        return canonical(stack([self._read_bucket(bucket, start, stop) for bucket in buckets]))

    def _read_bucket(self, bucket: int, start: int, stop: int) -> Block:
        start, stop = max(start, bucket * self._bucket_rows), min(stop, (bucket + 1) * self._bucket_rows)
        pieces = [
            self._scratch.load(at + ends[bucket] * self._entry.itemsize, ends[bucket + 1] - ends[bucket], self._entry)
            for at, ends in self._batches
        ]
        entries = np.concatenate(pieces) if pieces else np.empty(0, self._entry)
        entries = entries[(entries["row"] >= start) & (entries["row"] < stop)]
        places = (entries["row"] - start, np.ascontiguousarray(entries["column"]))
        return sp.csr_array((np.ascontiguousarray(entries["value"]), places), shape=(stop - start, self.shape[1]))
