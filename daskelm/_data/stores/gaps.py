"""How surprising it would be for a chunk that a zarr array lacks to be truly blank, going by those around it."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data.lazy_table import LazyVector
from daskelm._data.stores.description import chunk_grid

Chunk = tuple[int, ...]
# How many lines on either side of a gap, at least, show how often one is blank.
REACH = 256


class Gaps:
    """The missing chunks of an array. A line is a row or a column, and a band is a run of chunks along one axis."""

    def __init__(self, array: Any, omitted: list[Chunk]) -> None:
        self.array, self.sizes = array, array.shards or array.chunks
        self.is_stored = np.ones(chunk_grid(array), bool)
        self.is_stored[tuple(np.transpose(omitted))] = False
        self._filled, self._along = cache(self._read_band), cache(self._surprise_along)

    def surprise(self, chunk: Chunk) -> float:
        """Return how unlikely it is, in nats, that the chunk was blank. It need be plausible along only one axis."""
        grid, around = self.is_stored.shape, [self._stored_around(chunk, axis) for axis in range(len(chunk))]
        if len(chunk) == 1:
            return self._along(0, *around[0], (0,), ())
        # A copy that fails does not lose the same genes from each of several chunks of samples.
        if around[0] == (-1, grid[0]) and grid[0] > 1:
            return 0
        found: list[float] = []
        for axis, across in ((0, 1), (1, 0)):
            if around[axis] != (-1, grid[axis]) and all(found):
                others = tuple(at for at in around[across] if 0 <= at < grid[across])
                # A gap that goes right across the matrix is one gap.
                bands = (chunk[across],) if others else tuple(range(grid[across]))
                found.append(self._along(axis, *around[axis], bands, others))
        return min(found, default=0)

    def _stored_around(self, chunk: Chunk, axis: int) -> tuple[int, int]:
        """Find the nearest stored chunks on either side along the axis, or the places beyond its ends."""
        band, at = np.moveaxis(self.is_stored, axis, -1)[chunk[:axis] + chunk[axis + 1 :]], chunk[axis]
        return at - _leading_blanks(band[:at][::-1]) - 1, at + _leading_blanks(band[at:])

    def _surprise_along(self, axis: int, before: int, after: int, bands: Chunk, others: Chunk) -> float:
        """Return the surprise of so many blank lines by chance, or zero if they run on into the stored chunks."""
        size, sides = self.sizes[axis], []
        start, stop, reach = (before + 1) * size, min(after * size, self.array.shape[axis]), max(2 * size, REACH)
        for part, step in ((slice(max(start - reach, 0), start), -1), (slice(stop, stop + reach), 1)):
            here, there = (np.any([self._filled(axis, at)[part] for at in some], axis=0) for some in (bands, others))
            # A line that is blank in the bands beyond too, such as a silent gene, says nothing of this one.
            sides.append((here[here | there] if others else here)[::step])
        beyond = np.concatenate([side[_leading_blanks(side) :] for side in sides])
        chance = _chance_of_blank(beyond, 1)
        # A real run of zeros may end anywhere in a chunk, whereas beside a lost chunk only chance prolongs it.
        if chance ** sum(map(_leading_blanks, sides)) < 1 / (2 * size):
            return 0
        return (start - stop) * math.log(max(_chance_of_blank(side, chance) for side in sides))

    def _read_band(self, axis: int, band: int) -> LazyVector:
        """Tell, for each line, whether it holds anything within this band."""
        across = [slice(band * size, (band + 1) * size) for at, size in enumerate(self.sizes) if at != axis]

        def read(start: int, stop: int) -> Array:
            values = self.array[(*across[:axis], slice(start, stop), *across[axis:])]
            return np.asarray(differ(values, self.array.fill_value).any(axis=(1 - axis,) if across else ()))

        return LazyVector(read, self.array.shape[axis], self.sizes[axis], 4 * REACH // self.sizes[axis] + 8)


def differ(values: Array, fill: Any) -> Array:
    """Which values are not what a missing chunk reads as."""
    if fill is None:
        return values.astype(bool)
    return pd.notna(values) if pd.isna(fill) else values != fill


def _leading_blanks(filled: Array) -> int:
    return int(np.argmax(np.append(filled, True)))


def _chance_of_blank(filled: Array, prior: float) -> float:
    return (int(np.count_nonzero(~filled)) + prior) / (len(filled) + 1)
