"""Targets from a column that is too long to hold: one pass counts it, and each task reads the labels that it needs."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data.labels.targets import Targets, encode_levels
from daskelm._data.lazy_table import LazyTable, LazyVector, Read
from daskelm._errors import DataError

# Counting a column of ids to its end would take the memory that is being spared.
MOST_LEVELS = 2**16
KEPT_STRETCHES = 16


@dataclass(frozen=True, eq=False)
class _Encoder:
    """Reads a stretch of the column as class numbers."""

    read: Read
    name: str
    numbers: dict[Any, int]  # of the column's distinct values
    classes: Array  # by those numbers, and last for a missing value
    checksums: dict[int, int]  # by a stretch's start

    def __call__(self, start: int, stop: int) -> Array:
        codes, levels = pd.factorize(self.read(start, stop))
        codes = np.array([*(self.numbers.get(level, -2) for level in np.asarray(levels).tolist()), -1], np.int32)[codes]
        # xarray can write a column again in a store that otherwise stays the same.
        if zlib.crc32(codes.tobytes()) != self.checksums[start]:
            raise DataError(f"{self.name} has been rewritten since it was counted. Run this again.")
        return self.classes[codes]


@dataclass(frozen=True)
class LabelledRows:
    """The numbers of the rows that have a label. Like an array of them, it has a length and takes sorted places."""

    labels: LazyVector
    before: Array  # how many precede each stretch, and the end

    def __len__(self) -> int:
        return int(self.before[-1])

    def __getitem__(self, places: Array) -> Array:
        size, stretches, rows = self.labels.stretch, np.searchsorted(self.before, places, "right") - 1, []
        for at in np.unique(stretches).tolist():
            labelled = at * size + np.flatnonzero(self.labels[at * size : (at + 1) * size] >= 0)
            rows.append(labelled[places[stretches == at] - self.before[at]])
        return np.concatenate(rows)


@dataclass(frozen=True, kw_only=True)
class LazyTargets(Targets):
    """Its ``labels`` can only be indexed, by a slice or by sorted rows."""

    counted: Array
    rows: LabelledRows

    @property
    def sizes(self) -> Array:
        return self.counted

    @property
    def labelled(self) -> Any:
        return self.rows

    def loaded(self) -> Targets:
        return Targets(self.classes, self.labels[:], self.groups, self.columns)


def lazy_targets(table: LazyTable, column: str, *, drop_rare: bool, name: str) -> LazyTargets:
    """Encode a column of labels as `encode_targets` does, without holding it in memory and without groups."""
    read, numbers, distinct, tallies, checksums = table.readers[column], dict[Any, int](), [], [], {}
    for start, stop in table.stretches:
        codes, levels = pd.factorize(read(start, stop))
        levels, n_known = np.asarray(levels), len(numbers)
        own = np.array([numbers.setdefault(level, len(numbers)) for level in levels.tolist()], np.int32)
        if len(numbers) > MOST_LEVELS:
            raise DataError(
                f"{name} looks like ids or measurements, and not like classes: it has {len(numbers):,} different "
                f"values in its first {stop:,} samples. Choose another column, or group the values into a few classes."
            )
        distinct.append(levels[own >= n_known])
        tallies.append((own, np.bincount(codes + 1)[1:]))
        checksums[start] = zlib.crc32(np.append(own, np.int32(-1))[codes].tobytes())
    counts = np.zeros(len(numbers), np.int64)
    for own, tally in tallies:
        counts[own] += tally
    of_levels, classes = encode_levels(np.concatenate(distinct), counts, len(table), drop_rare=drop_rare, name=name)
    encoder = _Encoder(read, name, numbers, np.append(of_levels, -1).astype(of_levels.dtype), checksums)
    labels = LazyVector(encoder, len(table), table.stretches[0][1], KEPT_STRETCHES)
    before = np.cumsum([0, *(tally[of_levels[own] >= 0].sum() for own, tally in tallies)])
    sizes = np.bincount(of_levels + 1, counts)[1:].astype(np.int64)
    return LazyTargets(classes, labels, None, counted=sizes, rows=LabelledRows(labels, before))


def distinct_pairs(targets: Targets, table: LazyTable, column: str) -> tuple[Targets, pd.Series]:
    """Reduce the samples to one for each class and value of the column that occur together."""
    pieces = zip(table.stretches, table.pieces(column), strict=True)
    each = (pd.DataFrame({"label": targets.labels[slice(*rows)], "value": values}) for rows, values in pieces)
    pairs = pd.concat(own.drop_duplicates().astype({"value": object}) for own in each).drop_duplicates()
    return Targets(targets.classes, pairs["label"].to_numpy(), None), pairs["value"]
