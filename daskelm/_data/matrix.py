"""A samples x genes matrix that is read by row range, wherever it lives."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, nbytes, spans, stack
from daskelm._errors import DataError
from daskelm._host import require_memory

# How much of a matrix of unknown density is read at once.
READ_VALUES = 2**23


class Matrix(ABC):
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    is_sparse: bool
    # Whether a pickled copy is a mere location, from which a worker can read the values itself.
    is_portable = False
    # How many values a sparse matrix stores, where that is known without reading it.
    n_entries: int | None = None
    # The first row of each chunk, and the end, where reading any row of a chunk costs as much as reading them all.
    chunk_edges: Array | None = None

    @abstractmethod
    def read(self, start: int, stop: int) -> Block:
        """Return the rows as given: an ndarray, or a csr_array with sorted, distinct indices. Do not write to it."""

    def row_lengths(self, start: int, stop: int) -> Array:
        """Count the values that each row of a sparse matrix stores."""
        return np.diff(self.read(start, stop).indptr)

    def fingerprint(self) -> str:
        """A digest of the values."""
        digest = hashlib.sha256(repr((self.shape, self.dtype.str)).encode())
        for start, stop in spans(self.shape[0], self.rows_per_read):
            block = self.read(start, stop)
            for part in (block.data, block.indices, block.indptr) if self.is_sparse else (block,):
                digest.update(np.ascontiguousarray(part).data)
        return digest.hexdigest()

    @property
    def rows_per_read(self) -> int:
        return max(READ_VALUES * (8 if self.is_sparse else 1) // max(self.shape[1], 1), 1)


class MemoryMatrix(Matrix):
    """Values in memory, or a dense array that loads the rows that are sliced from it, as xarray's lazy ones do.

    With an ``offset`` they are one stretch of a larger matrix, and keep its row numbers.
    """

    def __init__(self, values: Any, offset: int = 0) -> None:
        self.is_sparse = sp.issparse(values)
        self.values = canonical(sp.csr_array(values)) if self.is_sparse else values
        self.shape, self.dtype, self.offset = values.shape, values.dtype, offset

    def __sizeof__(self) -> int:
        return nbytes(self.values)

    def read(self, start: int, stop: int) -> Block:
        values, start, stop = self.values, start - self.offset, stop - self.offset
        if not self.is_sparse:
            return np.asarray(values[start:stop])
        # SciPy's own slicing and constructor would copy what can be a view.
        block = sp.csr_array((stop - start, self.shape[1]), dtype=self.dtype)
        first, last = values.indptr[[start, stop]]
        block.data, block.indices = values.data[first:last], values.indices[first:last]
        block.indptr = values.indptr[start : stop + 1] - first
        block.has_canonical_format = True
        return block


class MappedGenes(Matrix):
    """Another matrix, each of whose blocks passes through a function that selects, merges or spreads its columns."""

    def __init__(self, whole: Matrix, convert: Callable[[Block], Block], n_genes: int, dtype: Any = None) -> None:
        self.whole, self.convert = whole, convert
        self.shape, self.dtype = (whole.shape[0], n_genes), whole.dtype if dtype is None else dtype
        self.is_sparse, self.is_portable, self.chunk_edges = whole.is_sparse, whole.is_portable, whole.chunk_edges

    def read(self, start: int, stop: int) -> Block:
        ranges = spans(stop - start, self.whole.rows_per_read if self.chunk_edges is None else stop - start)
        block = stack([self.convert(self.whole.read(start + first, start + last)) for first, last in ranges])
        return canonical(block) if self.is_sparse else block


class SampleSubset(Matrix):
    """Some rows of another matrix, in any order and with any repeats."""

    def __init__(self, whole: Matrix, rows: Array) -> None:
        self.whole, self.rows = whole, np.asarray(rows, np.int64)
        self.shape, self.dtype = (len(rows), whole.shape[1]), whole.dtype
        self.is_sparse, self.is_portable = whole.is_sparse, whole.is_portable

    def __sizeof__(self) -> int:
        return self.rows.nbytes

    @property
    def rows_per_read(self) -> int:
        return self.whole.rows_per_read

    def read(self, start: int, stop: int) -> Block:
        rows = self.rows[start:stop]
        if not len(rows):
            return (sp.csr_array if self.is_sparse else np.empty)((0, self.shape[1]), dtype=self.dtype)
        distinct, order = np.unique(rows, return_inverse=True)
        block = read_rows(self.whole, distinct)
        return block if np.array_equal(distinct, rows) else block[order]


def selected(matrix: Matrix, rows: Array | None, genes: Array | None) -> Matrix:
    """Select rows and genes by position, without reading any. None stands for all of them."""
    if rows is not None and not _is_everything(rows, matrix.shape[0]):
        matrix = SampleSubset(matrix, rows)
    if genes is not None and not _is_everything(genes, matrix.shape[1]):
        matrix = MappedGenes(matrix, itemgetter(np.s_[:, genes]), len(genes))
    return matrix


def _is_everything(positions: Array, length: int) -> bool:
    return len(positions) == length and np.array_equal(positions, np.arange(length))


def are_positions(values: Array, length: int) -> bool:
    return values.ndim == 1 and values.dtype.kind in "iu" and bool(np.all((values >= 0) & (values < length)))


def well_formed(values: Any) -> Any:
    """Check another program's sparse matrix before any kernel, SciPy's or ours, follows its indices blindly."""
    if not sp.issparse(values):
        return values
    try:
        if values.format in ("csr", "csc", "bsr"):
            # SciPy's check passes over the offsets where the last is zero, and alters the object that it checks.
            if _decrease(values.indptr) or {values.indptr.dtype.kind, values.indices.dtype.kind} - {"i", "u"}:
                raise ValueError("its offsets (indptr) decrease, or its indices are not whole numbers")
            copy.copy(values).check_format()
        elif values.format == "coo":
            sp.coo_array((values.data, values.coords), values.shape)
        elif values.format == "dia":
            sp.dia_array((values.data, values.offsets), values.shape)
        elif values.format == "lil":
            if len(values.rows) != values.shape[0] or list(map(len, values.rows)) != list(map(len, values.data)):
                raise ValueError("its rows and its data differ in length")
            values.tocsr().check_format()
    except ValueError as error:
        raise DataError(f"X is a malformed sparse matrix ({error}). Build it again from its source.") from None
    return values


def _decrease(offsets: Array) -> bool:
    """Tell whether the offsets ever decrease. They are compared, since a difference could overflow."""
    return bool(np.any(offsets[1:] < offsets[:-1]))


def _are_whole(values: Array) -> bool:
    """Tell whether all are whole numbers. Some programs write offsets and indices as floats."""
    kind = values.dtype.kind
    return kind in "iu" or (kind == "f" and bool(np.all(np.isfinite(values) & (values == np.floor(values)))))


def canonical(block: Block) -> Block:
    """Sort a CSR block's indices and sum its repeated entries, so that storage order changes no sum."""
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return block


def read_compressed(arrays: list[Any], start: int, stop: int, width: int, source: str) -> Block:
    """Rows of a CSR matrix from its three sliceable arrays, checked because SciPy would follow bad offsets blindly."""
    data, indices, indptr = arrays
    offsets = np.asarray(indptr[start : stop + 1])
    first, last = map(int, offsets[[0, -1]]) if len(offsets) and _are_whole(offsets) else (-1, -1)
    is_within = (first >= 0 if start else first == 0) and last <= data.shape[0]
    if len(offsets) != stop - start + 1 or not is_within or _decrease(offsets):
        raise DataError(
            f"{source}: the sparse matrix's offsets (indptr) decrease or overrun between rows {start:,} and {stop:,}. "
            "It is corrupt, perhaps from a 32-bit overflow; write it again from its source."
        )
    require_memory(16 * (last - first), f"Rows {start:,} to {stop:,} of {source}", "Check its offsets (indptr).")
    columns = np.asarray(indices[first:last])
    is_outside = len(columns) and not (_are_whole(columns) and columns.min() >= 0 and columns.max() < width)
    if len(columns) != last - first or is_outside:
        raise DataError(
            f"{source}: the sparse matrix has an index outside 0 to {width - 1:,} between rows {start:,} and {stop:,}. "
            "It is corrupt; write it again from its source."
        )
    index_type = np.int32 if max(last - first, width) < 2**31 else np.int64
    values = np.asarray(data[first:last])
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    pattern = columns.astype(index_type, copy=False), (offsets - first).astype(index_type)
    return sp.csr_array((values, *pattern), shape=(stop - start, width))


def read_rows(matrix: Matrix, rows: Array) -> Block:
    """Read the given sorted rows. Runs of neighbours are read together, and the gaps between them not at all."""
    step, pieces, at = matrix.rows_per_read, [], 0
    ends_of_runs = np.append(np.flatnonzero(np.diff(rows) > max(step // 16, 1)) + 1, len(rows))
    if matrix.chunk_edges is not None:
        step, ends_of_runs = matrix.shape[0], np.searchsorted(rows, matrix.chunk_edges)
    while at < len(rows):
        end = min(np.searchsorted(rows, rows[at] + step), ends_of_runs[np.searchsorted(ends_of_runs, at, "right")])
        pieces.append(matrix.read(int(rows[at]), int(rows[end - 1]) + 1)[rows[at:end] - rows[at]])
        at = int(end)
    return stack(pieces)
