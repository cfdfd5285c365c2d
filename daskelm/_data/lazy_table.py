"""A table of more samples than are worth loading. Its ids and columns are read a stretch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array, spans, within
from daskelm._errors import listing

# As many rows as a store's columns have in a chunk.
STRETCH = 2**17
# The values of a range of rows. It can be pickled.
Read = Callable[[int, int], Any]


class LazyVector:
    """Like an array, it takes a slice or sorted rows. Each process keeps the stretches that it read last."""

    def __init__(self, read: Read, length: int, stretch: int, n_kept: int) -> None:
        self._arguments = (read, length, stretch, n_kept)
        self.length, self.stretch, self._read = length, stretch, lru_cache(n_kept)(read)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyVector, self._arguments

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice | Array) -> Array:
        size = self.stretch
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.length)
            firsts = range(start - start % size, stop, size)
            pieces = [self._from(first)[max(start - first, 0) : stop - first] for first in firsts]
        else:
            starts = (np.unique(rows // size) * size).tolist()
            pieces = [self._from(first)[rows[within(rows, first, first + size)] - first] for first in starts]
        return np.concatenate(pieces or [self._from(0)[:0]])

    def _from(self, first: int) -> Array:
        return self._read(first, min(first + self.stretch, self.length))


@dataclass(frozen=True, eq=False)
class LazyTable:
    length: int
    read_ids: Read | None
    readers: dict[str, Read]  # by column
    load: Callable[[], pd.DataFrame]

    def __len__(self) -> int:
        return self.length

    @property
    def columns(self) -> pd.Index:
        return pd.Index(list(self.readers), dtype=object)

    @property
    def stretches(self) -> list[tuple[int, int]]:
        return spans(self.length, STRETCH)

    @cached_property
    def ids(self) -> LazyVector | None:
        return LazyVector(self.read_ids, self.length, STRETCH, 2) if self.read_ids else None

    @cached_property
    def whole(self) -> pd.DataFrame:
        return self.load()

    def pieces(self, name: str, stretches: list[tuple[int, int]] | None = None) -> Iterator[pd.Series]:
        """Read a column piece by piece: the given ranges of rows, or all of them."""
        return (pd.Series(self.readers[name](*stretch)) for stretch in stretches or self.stretches)


def ids_of(table: pd.DataFrame | LazyTable, start: int, stop: int) -> pd.Index:
    """Return the sample ids of a range of rows, or a RangeIndex where the table has none."""
    if isinstance(table, pd.DataFrame):
        return table.index[start:stop]
    if table.ids is None:
        return pd.RangeIndex(table.length)[start:stop]
    return pd.Index(table.ids[start:stop], dtype=object)


def some_ids(table: pd.DataFrame | LazyTable) -> str:
    if isinstance(ids := ids_of(table, 0, 3), pd.RangeIndex):
        return "none"
    return listing(ids) + (f" and {len(table) - 3:,} more" if len(table) > 3 else "")
