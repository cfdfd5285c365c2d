"""Temporary files that turn a matrix which arrives in the wrong order into one that can be read by row."""

import io
import tempfile
import threading
import weakref
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, spans, stack
from daskelm._data.lazy_table import Read
from daskelm._data.matrix import READ_VALUES, Matrix, MemoryMatrix, canonical
from daskelm._files import failing_as

# A spool stays in memory up to this size.
IN_MEMORY_BYTES = 2**27
BUCKET_VALUES = 2**20
BATCH_VALUES = 2**22


class Scratch:
    """Arrays appended to a file that has no name, so that nothing is left behind however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, array: Array) -> Read:
        """Write an array, and return a function that reads a range of its rows back."""
        with self._lock, failing_as(f"Cannot write to {tempfile.gettempdir()}", "Set TMPDIR to a folder with room."):
            offset = self._file.seek(0, io.SEEK_END)
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self._file.flush()
        return partial(self._load, offset, np.dtype((array.dtype, array.shape[1:])))

    def _load(self, offset: int, row: np.dtype[Any], start: int, stop: int) -> Array:
        array = np.empty(stop - start, row)
        with self._lock:
            self._file.seek(offset + start * row.itemsize)
            self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array


class SparseSpool(Matrix):
    """Entries added in any order, filed in buckets of neighbouring rows. Its type widens to hold them."""

    is_sparse = True

    def __init__(self, shape: tuple[int, int], dtype: Any, n_entries: int) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        # Bucket numbers fit 16 bits, which NumPy sorts in linear time.
        self._bucket_rows = max(BUCKET_VALUES * shape[0] // max(n_entries, 1), shape[0] // 2**15 + 1)
        self._n_buckets = shape[0] // self._bucket_rows + 1
        self._scratch, self._batches = Scratch(), list[tuple[Read, Array]]()

    def add(self, rows: Array, columns: Array, values: Array) -> None:
        self.dtype = np.result_type(self.dtype, values.dtype)
        buckets = (rows.astype(np.int64) // self._bucket_rows).astype(np.uint16)
        order = np.argsort(buckets, kind="stable")
        entries = self._entries(len(rows))
        entries["row"], entries["column"], entries["value"] = rows[order], columns[order], values[order]
        bounds = np.append(0, np.cumsum(np.bincount(buckets, minlength=self._n_buckets)))
        self._batches.append((self._scratch.keep(entries), bounds))

    def _entries(self, count: int) -> Array:
        return np.empty(count, [("row", np.int32), ("column", np.int32), ("value", self.dtype)])

    def read(self, start: int, stop: int) -> Block:
        buckets = range(start // self._bucket_rows, (max(stop, start + 1) - 1) // self._bucket_rows + 1)
        return canonical(stack([self._read_bucket(bucket, start, stop) for bucket in buckets]))

    def _read_bucket(self, bucket: int, start: int, stop: int) -> Block:
        start, stop = max(start, bucket * self._bucket_rows), min(stop, (bucket + 1) * self._bucket_rows)
        entries = np.concatenate(
            [self._entries(0), *(load(*ends[bucket : bucket + 2]) for load, ends in self._batches)]
        )
        entries = entries[(entries["row"] >= start) & (entries["row"] < stop)]
        places = (entries["row"] - start, np.ascontiguousarray(entries["column"]))
        return sp.csr_array((np.ascontiguousarray(entries["value"]), places), shape=(stop - start, self.shape[1]))


class DenseSpool(Matrix):
    """A table's rows as they are read, kept in batches that are each laid out by sample."""

    def __init__(self, width: int, genes_in_rows: bool) -> None:
        self.n_added, self._width, self._genes_in_rows = 0, width, genes_in_rows
        # How many rows to add at a time. As text they take many times the room of their values.
        self.rows_at_once = max(BATCH_VALUES // 32 // max(width, 1), 1)
        self._scratch, self._n_filed, self._n_nonzero, self.dtype = Scratch(), 0, 0, np.dtype(np.float32)
        self._pending: list[Array] = []
        self._batches: list[tuple[int, int, Read]] = []  # each with its first row and its end

    def add(self, rows: Array) -> None:
        self._pending.append(_narrowest(rows))
        self.n_added += len(rows)
        if (self.n_added - self._n_filed) * self._width >= BATCH_VALUES:
            self._file_batch()

    def finished(self) -> Matrix:
        if self._pending:
            self._file_batch()
        self.shape = (self._width, self.n_added) if self._genes_in_rows else (self.n_added, self._width)
        self.is_sparse = self._n_nonzero < self.n_added * self._width / 4 and len(self._batches) > 1
        return self if len(self._batches) > 1 else MemoryMatrix(self.read(0, self.shape[0]))

    @property
    def rows_per_read(self) -> int:
        return max(READ_VALUES // self.shape[1], 1)

    def read(self, start: int, stop: int) -> Block:
        return stack([self._read(start + a, start + b) for a, b in spans(stop - start, self.rows_per_read)])

    def _read(self, start: int, stop: int) -> Block:
        if self._genes_in_rows:
            block = np.hstack([load(start, stop) for *_, load in self._batches])
        else:
            held = ((first, end, load) for first, end, load in self._batches if start < end and first < stop)
            block = np.vstack([load(max(start, first) - first, min(stop, end) - first) for first, end, load in held])
        return (_compressed(block) if self.is_sparse else block).astype(self.dtype, copy=False)

    def _file_batch(self) -> None:
        batch, self._pending = np.concatenate(self._pending), []
        self._n_nonzero += int(np.count_nonzero(batch))
        load = self._scratch.keep(batch.T if self._genes_in_rows else batch)
        self._batches.append((self._n_filed, self.n_added, load))
        self._n_filed, self.dtype = self.n_added, np.result_type(self.dtype, batch.dtype)


def _compressed(block: Array) -> Block:
    """Convert a dense block to CSR, for which SciPy takes three times as long."""
    (n_rows, width), places = block.shape, np.flatnonzero(block != 0)
    offsets = np.searchsorted(places, np.arange(n_rows + 1) * width).astype(np.int32)
    return sp.csr_array((block.ravel()[places], (places % width).astype(np.int32), offsets), block.shape)


def _narrowest(values: Array) -> Array:
    """Return the values in the smallest type that holds them exactly. Counts mostly take a byte or two."""
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in (np.uint8, np.uint16, np.float32):
            # The first row mostly shows that a type will not do.
            if all(np.array_equal(part.astype(dtype), part, dtype is np.float32) for part in (values[:1], values)):
                return values.astype(dtype)
    return values.astype(np.float64, copy=False)
