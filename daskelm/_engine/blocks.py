"""The row ranges that tasks work on. They follow from the values alone, so storage cannot change a result."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, dense, spans, stack, stored, with_values
from daskelm._core.mixing import Logged, Unlogged
from daskelm._data.matrix import Matrix, MemoryMatrix, read_rows
from daskelm._engine.graph import Graph, Parcel, Ref
from daskelm._errors import DataError

BLOCK_VALUES = 2**22
# Kernels work on slabs of about this many values, which stay in the processor's cache between passes.
SLAB_VALUES = 2**19
MOST_BLOCK_ROWS = 8192
SPARSE_BELOW = 0.25
PROBE_VALUES = 2**24
PROBE_RUNS = 16


class BadValue(DataError):
    """A value that no scale can use. Tasks know only its place; the client adds the names."""

    def __init__(self, problem: str, sample: int, gene: int) -> None:
        super().__init__(problem)
        self.problem, self.sample, self.gene = problem, sample, gene

    def __reduce__(self) -> tuple[type, tuple[str, int, int]]:
        return BadValue, (self.problem, self.sample, self.gene)


class OddSample(DataError):
    """A sample that is on another scale than the probe's."""

    def __init__(self, problem: str, sample: int) -> None:
        super().__init__(problem)
        self.problem, self.sample = problem, sample

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return OddSample, (self.problem, self.sample)


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, int]
    is_sparse: bool  # the kernels, whatever the storage
    row_values: int  # that a typical row holds in that form
    dtype: type = np.float32
    nonnegative: bool = False
    usual: Logged | Unlogged | None = None  # what every sample must be like

    @property
    def block_rows(self) -> int:
        return int(np.clip(BLOCK_VALUES // self.row_values, 16, MOST_BLOCK_ROWS))

    @property
    def slab_rows(self) -> int:
        return max(SLAB_VALUES // self.row_values, 1)

    @property
    def blocks(self) -> list[tuple[int, int]]:
        return spans(self.shape[0], self.block_rows)


def layout_of(shape: tuple[int, int], probe: Block) -> Layout:
    if sp.issparse(probe):
        return Layout(shape, True, max(probe.nnz // probe.shape[0], 1))
    return Layout(shape, False, shape[1])


def probe_rows(matrix: Matrix, rows: Array | None = None) -> Array:
    """A few hundred of the given rows, in runs spread evenly over them."""
    n_rows = matrix.shape[0] if rows is None else len(rows)
    run = int(np.clip(PROBE_VALUES // matrix.shape[1] // PROBE_RUNS, 1, 24))
    if n_rows > run * PROBE_RUNS:
        places = (np.linspace(0, n_rows - run, PROBE_RUNS).astype(np.int64)[:, None] + np.arange(run)).ravel()
    else:
        places = np.arange(n_rows)
    return places if rows is None else rows[places]


def read_probe(matrix: Matrix, rows: Array | None = None) -> Block:
    """The values of `probe_rows`, as float32; sparse if mostly zeros."""
    chosen = probe_rows(matrix, rows)
    probe = _cast(read_rows(matrix, chosen), np.float32)
    require_usable(probe, chosen, nonnegative=False)
    if np.count_nonzero(stored(probe)) >= SPARSE_BELOW * len(chosen) * matrix.shape[1]:
        return np.ascontiguousarray(dense(probe))
    probe = sp.csr_array(probe)
    probe.eliminate_zeros()
    return probe


@dataclass(frozen=True)
class BlockSpan:
    """One block's place."""

    layout: Layout
    start: int
    stop: int

    def read(self, source: Matrix, rows: Array | None = None) -> Block:
        """The block, or some of its sorted ``rows`` (numbered as in the matrix), checked and in the layout's form."""
        start, stop = (self.start, self.stop) if rows is None else (int(rows[0]), int(rows[-1]) + 1)
        # Dense storage of sparse values is far larger than the block that it becomes.
        step = source.rows_per_read if self.layout.is_sparse and not source.is_sparse else stop - start
        pieces = []
        for first, last in spans(stop - start, step):
            piece = source.read(start + first, start + last)
            if rows is not None and len(rows) < stop - start:
                piece = piece[rows[(rows >= start + first) & (rows < start + last)] - start - first]
            piece = _cast(piece, self.layout.dtype)
            pieces.append(sp.csr_array(piece) if self.layout.is_sparse else np.ascontiguousarray(dense(piece)))
        block = stack(pieces)
        samples, usual = np.arange(start, stop) if rows is None else rows, self.layout.usual
        require_usable(block, samples, nonnegative=self.layout.nonnegative)
        if usual and len(odd := usual.strangers(block)):
            looks, rest = ("unlogged", "logged") if isinstance(usual, Logged) else ("logged", "unlogged")
            raise OddSample(f"looks {looks}, but the values were taken for {rest} ones", int(samples[odd[0]]))
        return block


def add_blocks(
    graph: Graph, matrix: Matrix, layout: Layout, blocks: list[tuple[int, int]]
) -> list[tuple[Ref, BlockSpan]]:
    """For each block, what to read it from and its place.

    Workers read a portable matrix themselves. Any other is sent to a cluster block by block, once for all its fits.
    """
    places = [BlockSpan(layout, start, stop) for start, stop in blocks]
    if matrix.is_portable:
        location = graph.once(matrix, "matrix-location", Parcel(lambda: matrix))
        return [(location, place) for place in places]
    return [
        (graph.once((matrix, place), "input-block", Parcel(partial(_pack, matrix, place), matrix)), place)
        for place in places
    ]


def _pack(matrix: Matrix, place: BlockSpan) -> Matrix:
    return MemoryMatrix(place.read(matrix), place.start)


def _cast(block: Block, dtype: type) -> Block:
    if block.dtype == dtype:
        return block
    # What overflows becomes an infinity, which is then refused.
    with np.errstate(over="ignore"):
        return with_values(block, stored(block).astype(dtype))


def require_usable(block: Block, samples: Array, *, nonnegative: bool) -> None:
    values = stored(block)
    if not values.size:
        return
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if np.isinf(low) or np.isinf(high):
        bad = np.isinf(values)
        problem = "is infinite, or too large. Replace it with a number or NA; a log of zero is the usual cause"
    elif nonnegative and low < 0:
        bad = values < 0
        problem = "is negative, though the values were taken for counts. Correct it, or set the scale (--scale)"
    else:
        return
    rows, genes = with_values(block, bad).nonzero()
    raise BadValue(problem, int(samples[rows[0]]), int(genes[0]))
