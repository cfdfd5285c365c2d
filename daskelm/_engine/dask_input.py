"""A Dask array as a matrix."""

from __future__ import annotations

import pickle
from typing import Any

import cloudpickle

from daskelm._data.matrix import SlicedMatrix

MOST_GRAPH_BYTES = 2**25


class DaskMatrix(SlicedMatrix):
    """Each read computes its own rows. Were the array's chunks part of our graph, they would all be kept in memory
    from the first pass over the data to the last."""

    def __init__(self, array: Any) -> None:
        from distributed import futures_of

        self._is_on_cluster = bool(futures_of(array))
        super().__init__(array)
        self.is_portable = not self._is_on_cluster and _is_small_recipe(array)

    def _load(self, start: int, stop: int) -> Any:
        return self.array[start:stop].compute(scheduler=None if self._is_on_cluster else "synchronous")


def _is_small_recipe(array: Any) -> bool:
    """Whether the array can be pickled, and is then instructions rather than values."""
    buffers: list[pickle.PickleBuffer] = []
    size = 0

    class Measure:
        def write(self, part: bytes) -> None:
            nonlocal size
            size += len(part)
            if size > MOST_GRAPH_BYTES:
                raise OverflowError

    try:
        cloudpickle.dump(array, Measure(), protocol=5, buffer_callback=buffers.append)
    except (TypeError, OverflowError, pickle.PicklingError):
        return False
    return size + sum(memoryview(buffer).nbytes for buffer in buffers) <= MOST_GRAPH_BYTES
