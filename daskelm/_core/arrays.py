"""Array types, and operations that treat dense and sparse blocks alike."""

import copy
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A saved field declares its array's dimensions, which are checked when a model is read.
Array1D: TypeAlias = Annotated[Array, 1]
Array2D: TypeAlias = Annotated[Array, 2]
# The metadata of a field that a model's file leaves out.
UNSAVED = {"saved": False}
# Samples x genes: an ndarray or a csr_array. SciPy ships no types, so a union would check nothing.
Block: TypeAlias = Any

# Kernels work on slabs of about this many values, which stay in the processor's cache between passes.
SLAB_VALUES = 2**19


class Record:
    """Base of the dataclasses that travel between tasks: it lets Dask see how much memory they hold."""

    def __sizeof__(self) -> int:
        return nbytes(list(vars(self).values()))


def nbytes(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, sp.csr_array):
        return nbytes([value.data, value.indices, value.indptr])
    if isinstance(value, Record):
        return value.__sizeof__()
    if isinstance(value, list | tuple):
        return sum(map(nbytes, value))
    return 8


def roughly(value: float | np.floating) -> float:
    """Round to three digits. A quantile is often one sample's own value, by which a model's file would show it."""
    return float(f"{value:.3g}")


def spans(length: int, step: int) -> list[tuple[int, int]]:
    """Consecutive (start, stop) ranges that cover ``length``."""
    return [(start, min(start + step, length)) for start in range(0, length, step)]


def within(rows: Array, start: int, stop: int) -> slice:
    """The stretch of the sorted ``rows`` that lies in [start, stop)."""
    first, last = np.searchsorted(rows, [start, stop])
    return slice(int(first), int(last))


def stored(block: Block) -> Array:
    """The values that a block holds: all of a dense one, the explicit ones of a sparse one."""
    return block.data if sp.issparse(block) else block


def with_values(block: Block, values: Array) -> Block:
    """A block of the same pattern whose stored values are replaced."""
    if not sp.issparse(block):
        return values
    # SciPy's constructor would check the pattern again, which takes longer than most kernels on a slab.
    block = copy.copy(block)
    block.data = values
    return block


def dense(block: Block) -> Array:
    return block.toarray() if sp.issparse(block) else block


def dense_columns(block: Block, columns: Array) -> Array:
    """A new dense array of the given distinct columns."""
    if not sp.issparse(block):
        return block.take(columns, axis=1)
    # Sending the other columns to one spare column takes one pass, where SciPy's column index takes three.
    position = np.full(block.shape[1], len(columns), block.indices.dtype)
    position[columns] = np.arange(len(columns))
    shape = (block.shape[0], len(columns) + 1)
    return sp.csr_array((block.data, position.take(block.indices), block.indptr), shape=shape).toarray()[:, :-1]


def column_sums(block: Block) -> Array:
    """Sums over the samples in float64, taken in row order."""
    if sp.issparse(block):
        return with_values(block, block.data.astype(np.float64, copy=False)).T @ np.ones(block.shape[0])
    return block.sum(axis=0, dtype=np.float64)


def row_sums(block: Block) -> Array:
    return block @ np.ones(block.shape[1], block.dtype) if sp.issparse(block) else block.sum(axis=1)


def stack(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return sp.vstack(blocks, format="csr") if sp.issparse(blocks[0]) else np.concatenate(blocks)


def join_rows(pieces: Sequence[Any]) -> Any:
    """Join blocks; or records or lists, each of whose arrays has a row for each sample."""
    first = pieces[0]
    if isinstance(first, Record):
        return type(first)(*map(join_rows, zip(*(vars(piece).values() for piece in pieces), strict=True)))
    if isinstance(first, list):
        return list(map(join_rows, zip(*pieces, strict=True)))
    return None if first is None else stack(pieces)


def take_rows(whole: Any, rows: Array | int) -> Any:
    """Index whatever `join_rows` can join."""
    if isinstance(whole, Record):
        return type(whole)(*(take_rows(field, rows) for field in vars(whole).values()))
    if isinstance(whole, list):
        return [take_rows(item, rows) for item in whole]
    return None if whole is None else whole[rows]


def by_batch(codes: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(codes, kind="stable")
    batches, starts = np.unique(codes[order], return_index=True)
    return zip(batches.tolist(), np.split(order, starts[1:]), strict=False)


def in_row_order(pieces: Sequence[tuple[Array, Any]]) -> Any:
    """Join results that were made batch by batch, each given with its rows."""
    rows, results = zip(*pieces, strict=True)
    return results[0] if len(results) == 1 else take_rows(join_rows(results), np.argsort(np.concatenate(rows)))


def slabs(block: Block, rows: Array, most: int) -> Iterator[Block]:
    """Copies of the given rows, at most ``most`` at a time."""
    for start, stop in spans(len(rows), most):
        yield block[rows[start:stop]]


def random_stream(seed: int, purpose: str, *numbers: int) -> np.random.Generator:
    """A generator that depends on these arguments alone, and is independent of every other one."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(*purpose.encode(), 256, *numbers)))
