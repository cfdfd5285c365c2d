"""A Dask array as a matrix, and a matrix as a Dask array."""

from typing import Any

import cloudpickle
import numpy as np
import scipy.sparse as sp
from dask.array.utils import meta_from_array
from dask.utils import key_split

from daskelm._core.arrays import Array, Block, dense
from daskelm._core.layout import Layout
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix, canonical, well_formed
from daskelm._graphs.graph import Graph
from daskelm._graphs.reading import Reader

MOST_GRAPH_BYTES = 2**25


class Computed:
    """A Dask array whose slices are values. They are computed in the calling thread, unless a cluster holds them."""

    def __init__(self, array: Any) -> None:
        from distributed import futures_of

        self.array, self.shape, self._is_on_cluster = array, array.shape, bool(futures_of(array))
        self.is_portable = not self._is_on_cluster and _is_small_recipe(array)

    def __getitem__(self, rows: slice) -> Any:
        return self.array[rows].compute(scheduler=None if self._is_on_cluster else "synchronous")


class DaskMatrix(Matrix):
    """Each read computes its own rows. Were the array's chunks part of our graph, they would all be kept in memory
    from the first pass over the data to the last."""

    def __init__(self, array: Any) -> None:
        like = meta_from_array(array)
        self.shape, self.dtype, self.is_sparse = array.shape, array.dtype, sp.issparse(like)
        self.chunk_edges = np.unique(np.cumsum([0, *array.chunks[0]]))
        if key_split(array.name) in ("array", "from-zarr") and max(array.chunks[0]) > self.rows_per_read:
            # Dask reads just a slice of a wrapped array, so its long chunks need not be held whole.
            self.chunk_edges = np.union1d(self.chunk_edges, np.arange(0, self.shape[0], self.rows_per_read))
        elif self.is_sparse:
            # Dask would slice and join the chunks before a read could check them.
            array = array.map_blocks(well_formed, meta=like)
        self.values = Computed(array)
        self.is_portable = self.values.is_portable

    def read(self, start: int, stop: int) -> Block:
        block = self.values[start:stop]
        return canonical(sp.csr_array(well_formed(block))) if self.is_sparse else np.asarray(dense(block))


def _is_small_recipe(array: Any) -> bool:
    """Whether the array can be pickled, and is then instructions rather than values."""
    size = 0

    class Measure:
        def write(self, part: Any) -> None:
            nonlocal size
            size += memoryview(part).nbytes
            if size > MOST_GRAPH_BYTES:
                raise OverflowError

    try:
        cloudpickle.dump(array, Measure(), protocol=5)
    except Exception:  # each object has its own way to refuse
        return False
    return True


def dask_array_of(matrix: Matrix) -> Any:
    """Its chunks are dense, since xarray cannot select from SciPy's sparse ones."""
    graph, layout = Graph(), Layout(matrix.shape, matrix.is_sparse, matrix.shape[1], matrix.dtype.type)
    chunks = [graph.call("read", _dense, *block) for block in Reader(graph, matrix, layout).one_pass(layout.blocks)]
    like = np.empty((0, matrix.shape[1]), matrix.dtype)
    return graph.arrays({"values": chunks}, [stop - start for start, stop in layout.blocks], {"values": like})["values"]


def _dense(source: Matrix, block: BlockSpan) -> Array:
    return dense(source.read(block.start, block.stop))
