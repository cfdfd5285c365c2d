"""zarr writes no chunk that is all zeros. In another tool's store, tell such a chunk from a lost one."""

import math
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data.lazy_table import LazyVector
from daskelm._data.stores.description import chunk_grid, chunk_key, chunk_keys
from daskelm._data.stores.zarr_access import CheckedArray, is_stored
from daskelm._errors import DataError, listing, warn
from daskelm._files import filesystem, for_each, is_web, reading

Chunk = tuple[int, ...]

MOST_CHUNKS = 10**6
# The surprises at which a gap is worth a warning, and an error. Real values cluster, so the second is far above chance.
DOUBTFUL, LOST = 3, 30
# How many lines on either side of a gap, at least, show how often one is blank.
REACH = 256


def check_sparse(group: Any, location: str) -> None:
    """Offsets rise to the number of entries, and no row names a column twice. Lost chunks break one or the other."""
    data, indices, indptr = (CheckedArray(group, name, location) for name in ("data", "indices", "indptr"))
    offsets = indptr[:].astype(np.int64)
    omitted = _stretches(indptr.array, location)
    for key, (_, stop) in omitted.items():
        if offsets[:stop].any() or (data.shape[0] and not offsets[-1]):
            raise _lost(key, location)
    if omitted and offsets[-1]:
        # Had the leading rows held anything, the first row with entries would now hold theirs too.
        first_row = indices[: min(int(offsets[offsets > 0][0]), 2**24)]
        if len(np.unique(first_row)) < len(first_row):
            raise _lost(next(iter(omitted)), location)
    for key, (start, stop) in _stretches(indices.array, location).items():
        # Its entries would all be in column 0, so each must be in a row of its own.
        rows = np.searchsorted(offsets, np.arange(start, stop), "right")
        if start < offsets[-1] and len(np.unique(rows)) < len(rows):
            raise _lost(key, location)
    if offsets[-1] > 1 and (first := check_dense(data.array, location)):
        raise _lost(first, location)


def check_dense(array: Any, location: str) -> str | None:
    """Judge an array's gaps by what surrounds them. If it has no chunk at all, return the first's key."""
    omitted = _omitted(array, location)
    if omitted and len(omitted) == math.prod(chunk_grid(array)):
        return chunk_key(array, omitted[0])
    _judge(array, omitted, location)
    return None


def check_column(element: Any, location: str, *, is_distinct: bool = False) -> None:
    """Look for lost chunks in a column in any of anndata's encodings. Ids, being distinct, are never all empty."""
    if hasattr(element, "dtype"):
        omitted = _omitted(element, location) if element.ndim == 1 else []
        if omitted and is_distinct and (element.dtype.kind in "OSUT" or min(*element.shape, *element.chunks) > 1):
            raise _lost(chunk_key(element, omitted[0]), location)
        if omitted and len(omitted) < chunk_grid(element)[0] and not _is_sorted_by(element):
            _judge(element, omitted, location)
    elif "codes" in element and "categories" in element:
        codes, categories = element["codes"], element["categories"]
        has_several = getattr(categories, "shape", None) != (1,)
        check_column(categories, location, is_distinct=has_several)
        check_column(codes, location)
        if has_several and len(keys := list(_stretches(codes, location))) == chunk_grid(codes)[0]:
            _doubt(keys, location)
    elif "values" in element and "mask" in element:
        values, mask = element["values"], element["mask"]
        is_text = values.dtype.kind in "OSUT"
        # Text that is missing is both masked and empty, so each of the two arrays shows what the other has lost.
        if not is_text or any(np.any(values[slice(*span)] == "") for span in _stretches(mask, location).values()):
            check_column(mask, location)
        unmasked = [key for key, span in _stretches(values, location).items() if not mask[slice(*span)].all()]
        if unmasked and is_text:
            raise _lost(unmasked[0], location)
        if unmasked:
            check_column(values, location, is_distinct=is_distinct)


def _is_sorted_by(column: Any) -> bool:
    """Whether its values come in runs, with zeros in one alone. That one may well end where a chunk does."""
    values = column[:]
    is_blank, n_changes = ~differ(values, column.fill_value), np.count_nonzero(values[1:] != values[:-1])
    is_one_run = np.count_nonzero(np.diff(is_blank, prepend=False, append=False)) == 2
    return bool(is_one_run and 4 * n_changes < np.count_nonzero(~is_blank))


def _judge(array: Any, omitted: list[Chunk], location: str) -> None:
    gaps, doubtful = Gaps(array, omitted), []
    for chunk in omitted:
        with reading(location):
            surprise = gaps.surprise(chunk)
        if surprise > LOST:
            raise _lost(chunk_key(array, chunk), location)
        if surprise > DOUBTFUL:
            doubtful.append(chunk_key(array, chunk))
    if doubtful:
        _doubt(doubtful, location)


def _omitted(array: Any, location: str) -> list[Chunk]:
    grid, (fs, root) = chunk_grid(array), filesystem(location)
    if math.prod(grid) > MOST_CHUNKS:
        raise DataError(
            f"{location} declares {array.size:,} values in {array.name}, in {math.prod(grid):,} chunks. Export it "
            "again, in larger ones."
        )
    keys = {key.lstrip("/"): chunk for key, chunk in chunk_keys(array).items()}
    with reading(location):
        listed = set() if is_web(location) else set(fs.find(f"{root}/{array.path}"))
        unlisted = [key for key in keys if f"{root}/{key}" not in listed]
        is_there = for_each(lambda key: is_stored(location, key), unlisted)
    return [keys[key] for key, found in zip(unlisted, is_there, strict=True) if not found]


def _stretches(vector: Any, location: str) -> dict[str, tuple[int, int]]:
    """Return the range of positions that each missing chunk would hold, by its key."""
    (length,), (size,) = vector.shape, vector.shards or vector.chunks
    return {chunk_key(vector, (at,)): (at * size, min((at + 1) * size, length)) for (at,) in _omitted(vector, location)}


def _doubt(keys: list[str], location: str) -> None:
    warn(
        f"{location} lacks the chunks {listing(keys)}, which are read as zeros. That is right if it stored zeros "
        "there. Otherwise they are lost: copy the store again."
    )


def _lost(key: str, location: str) -> DataError:
    return DataError(
        f"{location}: the chunk {key} is missing. Restore it from a copy, or write the store again; if it held only "
        "zeros, with zarr's setting array.write_empty_chunks."
    )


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
