"""Writing a matrix to a store in parallel. Each task writes whole chunks of its own."""

from __future__ import annotations

import numpy as np

from daskelm._core.arrays import Array, spans
from daskelm._data import store_writer
from daskelm._data.dataset import Contents
from daskelm._data.matrix import Matrix
from daskelm._data.publishing import check_replaceable, publishing
from daskelm._data.store_description import DENSE
from daskelm._engine.blocks import require_usable
from daskelm._engine.graph import Graph
from daskelm._engine.runner import Runner, ThreadRunner

CHUNKS_PER_TASK = 8


def write_store(runner: Runner, contents: Contents, target: str, *, overwrite: bool = False) -> None:
    matrix = contents.matrix
    check_replaceable(target, overwrite)
    if not matrix.is_portable:
        # Sending the values to workers would cost more than writing them from here.
        progress, runner = runner.progress, ThreadRunner()
        runner.progress = progress
    indptr = _offsets(runner, matrix) if matrix.is_sparse else None
    rows_per_chunk = store_writer.chunk_rows(matrix.shape[1])
    with publishing(target, overwrite) as location:
        description = store_writer.create_arrays(location, contents, indptr, rows_per_chunk)
        graph = Graph()
        source = graph.send("matrix-location", matrix)
        if indptr is None:
            ranges = spans(matrix.shape[0], rows_per_chunk * CHUNKS_PER_TASK // 2)
            writes = [graph.call("write-chunks", write_dense, source, *rows, location) for rows in ranges]
        else:
            writes = []
            for first, last in spans(int(indptr[-1]), store_writer.CHUNK_VALUES * CHUNKS_PER_TASK):
                start, stop = int(np.searchsorted(indptr, first, "right")) - 1, int(np.searchsorted(indptr, last))
                place = (start, stop, first - int(indptr[start]), first, last)
                writes.append(graph.call("write-chunks", write_sparse, source, *place, location))
        if writes:
            runner.compute(graph, [graph.tree("count-chunks", len, writes, fan_in=64)])
        store_writer.mark_complete(location, description)


def _offsets(runner: Runner, matrix: Matrix) -> Array:
    """Where each row's entries go, which must be known before tasks can own chunks of entries."""
    graph = Graph()
    source = graph.send("matrix-location", matrix)
    ranges = spans(matrix.shape[0], matrix.rows_per_read)
    lengths = runner.compute(graph, [graph.call("row-lengths", row_lengths, source, *rows) for rows in ranges])
    return np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)


def row_lengths(matrix: Matrix, start: int, stop: int) -> Array:
    return matrix.row_lengths(start, stop)


def write_dense(matrix: Matrix, start: int, stop: int, location: str) -> None:
    block = matrix.read(start, stop)
    require_usable(block, np.arange(start, stop), nonnegative=False)
    store_writer.write_values(location, DENSE, start, block)


def write_sparse(matrix: Matrix, start: int, stop: int, skip: int, first: int, last: int, location: str) -> None:
    """Write the entries from ``first`` to ``last``, which begin ``skip`` entries into these rows."""
    block = matrix.read(start, stop)
    require_usable(block, np.arange(start, stop), nonnegative=False)
    ours = slice(skip, skip + last - first)
    store_writer.write_values(location, "data", first, block.data[ours])
    store_writer.write_values(location, "indices", first, block.indices[ours])
