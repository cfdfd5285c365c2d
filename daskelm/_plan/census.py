"""Count the classes block by block, and choose the bounded set of samples that the rest of a plan is drawn from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskelm._core.arrays import Array, Record
from daskelm._core.splits import quotas

MOST_CANDIDATES = 2**18
FEWEST_BLOCKS = 32


def census(labels: Any, blocks: list[tuple[int, int]], n_classes: int) -> Array:
    """Counts (blocks, classes). ``labels`` need only be sliceable."""
    counts = np.empty((len(blocks), n_classes), np.int32)
    for at, (start, stop) in enumerate(blocks):
        counts[at] = np.bincount(labels[start:stop] + 1, minlength=n_classes + 1)[1:]
    return counts


def candidates(labels: Any, blocks: list[tuple[int, int]], counts: Array, n_tempered: int) -> tuple[Array, Array]:
    """Sorted rows and their labels: whole blocks spread over the matrix, so that reading them is a small part of a
    pass; and from other blocks whatever a class lacks for its share of a tempered draw of ``n_tempered``."""
    occupied = np.flatnonzero(counts.any(axis=1))
    # In golden-ratio order, any number of first blocks is spread evenly.
    order = occupied[np.argsort(np.arange(len(occupied)) * 0.6180339887 % 1)]
    n_whole = max(int(np.searchsorted(np.cumsum(counts[order].sum(axis=1)), MOST_CANDIDATES)) + 1, FEWEST_BLOCKS)
    wanted, taken, found = quotas(counts.sum(axis=0), n_tempered, 0.5), {}, []
    for turn, block in enumerate(order):
        is_taken = (counts[block] > 0) & ((wanted > 0) | (turn < n_whole))
        if is_taken.any():
            taken[block], wanted = is_taken, wanted - counts[block] * is_taken
    # In order, so that labels on disk are read once.
    for block in sorted(taken):
        start, stop = blocks[block]
        rows = np.flatnonzero(np.append(taken[block], False)[own := labels[start:stop]])
        found.append((start + rows, own[rows]))
    rows, of_rows = map(np.concatenate, zip(*found, strict=True))
    return rows, of_rows


@dataclass(frozen=True)
class Column(Record):
    """A value for each of more samples than are worth holding. Like an array, it takes a slice or sorted rows."""

    rows: Array  # whose values are held
    values: Array
    others: Any  # one number for the rest, or what they are read from

    def __getitem__(self, rows: slice | Array) -> Array:
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        places = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        values, is_other = self.values[places], self.rows[places] != rows
        if is_other.any():
            values[is_other] = self.others if isinstance(self.others, int) else self.others[rows[is_other]]
        return values
