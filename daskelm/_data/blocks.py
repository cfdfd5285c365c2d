"""Read a matrix's preview and its blocks, check their values, and name the place of a bad one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, dense, spans, stack, stored, with_values, within
from daskelm._core.layout import Layout
from daskelm._core.scale.detection import Preview
from daskelm._core.scale.mixtures import Logged
from daskelm._data.contents import Contents
from daskelm._data.lazy_table import LazyTable, ids_of
from daskelm._data.matrix import Matrix, MemoryMatrix, read_rows
from daskelm._errors import DataError

SPARSE_BELOW = 0.25
PREVIEW_VALUES = 2**24
PREVIEW_RUNS = 16


class BadValue(DataError):
    """A task knows only the place. The client adds the names, for {sample} and {gene} in the ``problem``."""

    def __init__(self, problem: str, sample: int, gene: int = 0) -> None:
        super().__init__(problem.format(source="X", sample=f"number {sample + 1}", gene=f"number {gene + 1}"))
        self.problem, self.sample, self.gene = problem, sample, gene

    def __reduce__(self) -> tuple[type, tuple[str, int, int]]:
        return BadValue, (self.problem, self.sample, self.gene)


@contextmanager
def naming_bad_values(contents: Contents) -> Iterator[None]:
    try:
        yield
    except BadValue as bad:
        sample, gene = name_of(contents.table, bad.sample), name_of(contents.genes, bad.gene)
        raise DataError(bad.problem.format(source=contents.source, sample=sample, gene=gene)) from None


def name_of(table: pd.DataFrame | LazyTable, at: int) -> str:
    ids = ids_of(table, at, at + 1)
    return f"number {at + 1}" if isinstance(ids, pd.RangeIndex) else repr(ids[0])


def preview_of(contents: Contents, among: Array | None = None) -> Preview:
    """A few hundred of the given rows, in runs spread evenly over them."""
    matrix = contents.matrix
    n_rows = matrix.shape[0] if among is None else len(among)
    run = int(np.clip(PREVIEW_VALUES // matrix.shape[1] // PREVIEW_RUNS, 1, 24))
    firsts = np.linspace(0, n_rows - run, PREVIEW_RUNS).astype(np.int64)
    places = (firsts[:, None] + np.arange(run)).ravel() if n_rows > run * PREVIEW_RUNS else np.arange(n_rows)
    rows = places if among is None else among[places]
    values = _cast(read_rows(matrix, rows), np.float32)
    with naming_bad_values(contents):
        require_usable(values, rows, nonnegative=False)
    if np.count_nonzero(stored(values)) >= SPARSE_BELOW * len(rows) * matrix.shape[1]:
        return Preview(np.ascontiguousarray(dense(values)), rows)
    values = sp.csr_array(values)
    values.eliminate_zeros()
    return Preview(values, rows)


@dataclass(frozen=True)
class BlockSpan:
    """One block's place."""

    layout: Layout
    start: int
    stop: int

    def among(self, rows: Array) -> Array:
        return rows[within(rows, self.start, self.stop)]

    def read(self, source: Matrix, rows: Array | None = None) -> Block:
        """The block, or those of some sorted ``rows`` that lie in it, checked."""
        rows = np.arange(self.start, self.stop) if rows is None else self.among(rows)
        block, usual = self.load(source, rows), self.layout.usual
        require_usable(block, rows, nonnegative=self.layout.nonnegative)
        # Whole numbers are never logs.
        is_plain = source.dtype.kind in "iu" and not isinstance(usual, Logged)
        if usual and not is_plain and len(odd := usual.strangers(block)):
            looks, rest = ("unlogged", "logged") if isinstance(usual, Logged) else ("logged", "unlogged")
            raise BadValue(
                f"{{source}} seems to mix scales: sample {{sample}} looks {looks}, but the values were taken for "
                f"{rest} ones. Bring all its samples to one scale, and look for a stray value; or, if they are on one, "
                "name it with --scale.",
                int(rows[odd[0]]),
            )
        return block

    def load(self, source: Matrix, rows: Array) -> Block:
        """In the layout's form."""
        start, stop, pieces = int(rows[0]), int(rows[-1]) + 1, []
        # Dense storage of sparse values is far larger than the block that it becomes.
        is_shrinking = self.layout.is_sparse and not source.is_sparse and source.chunk_edges is None
        for first, last in spans(stop - start, source.rows_per_read if is_shrinking else stop - start):
            piece = source.read(start + first, start + last)
            if len(rows) < stop - start:
                piece = piece[rows[within(rows, start + first, start + last)] - start - first]
            piece = _cast(piece, self.layout.dtype)
            pieces.append(sp.csr_array(piece) if self.layout.is_sparse else np.ascontiguousarray(dense(piece)))
        return stack(pieces)


class Stretch(Matrix):
    """Rows of a matrix that only this process can read. A copy for another process holds their values."""

    def __init__(self, whole: Matrix, place: BlockSpan) -> None:
        self.whole, self.place = whole, place
        self.shape, self.dtype, self.is_sparse = whole.shape, whole.dtype, whole.is_sparse

    def read(self, start: int, stop: int) -> Block:
        return self.whole.read(start, stop)

    def packed(self) -> MemoryMatrix:
        return MemoryMatrix(self.place.load(self.whole, np.arange(self.place.start, self.place.stop)), self.place.start)

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryMatrix, (self.packed().values, self.place.start)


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
        problem = "is negative, which no whole count can be. Correct it, or make it missing (NA)"
    else:
        return
    rows, genes = with_values(block, bad).nonzero()
    problem = f"{{source}}: the value for sample {{sample}} and gene {{gene}} {problem}."
    raise BadValue(problem, int(samples[rows[0]]), int(genes[0]))
