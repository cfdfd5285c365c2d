"""Writing a matrix to a store in parallel. Each task writes whole chunks of its own."""

import numpy as np

from daskelm._core.arrays import Array, spans
from daskelm._data.blocks import require_usable
from daskelm._data.matrix import Matrix
from daskelm._data.stores import writer as store_writer
from daskelm._data.stores.description import DENSE
from daskelm._graphs.graph import Graph, Ref

CHUNKS_PER_TASK = 8


def add_row_lengths(graph: Graph, matrix: Matrix) -> list[Ref]:
    source = graph.send("matrix-location", matrix)
    return [
        graph.call("row-lengths", row_lengths, source, *rows) for rows in spans(matrix.shape[0], matrix.rows_per_read)
    ]


def add_writing(graph: Graph, matrix: Matrix, indptr: Array | None, location: str) -> list[Ref]:
    source, writes = graph.send("matrix-location", matrix), []
    if indptr is None:
        ranges = spans(matrix.shape[0], store_writer.chunk_rows(matrix.shape[1]) * CHUNKS_PER_TASK // 2)
        writes = [graph.call("write-chunks", write_dense, source, *rows, location) for rows in ranges]
    else:
        for first, last in spans(int(indptr[-1]), store_writer.CHUNK_VALUES * CHUNKS_PER_TASK):
            start, stop = int(np.searchsorted(indptr, first, "right")) - 1, int(np.searchsorted(indptr, last))
            place = (start, stop, first - int(indptr[start]), first, last)
            writes.append(graph.call("write-chunks", write_sparse, source, *place, location))
    return [graph.tree("count-chunks", len, writes, fan_in=64)] if writes else []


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
