"""zarr writes no chunk that is all zeros. In another tool's store, tell such a chunk from a lost one."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskelm._data.stores.description import chunk_grid, chunk_key
from daskelm._data.stores.zarr_access import CheckedArray
from daskelm._errors import DataError, listing, warn
from daskelm._files import filesystem, for_each, is_web, reading

MOST_CHUNKS = 10**6


def check_omitted_chunks(root: Any, path: str, location: str) -> None:
    """Offsets rise to the number of entries, and no row names a column twice. Lost chunks break one or the other."""
    data, indices, indptr = (CheckedArray(root, f"{path}/{name}", location) for name in ("data", "indices", "indptr"))
    offsets = indptr[:].astype(np.int64)
    omitted = _omitted(indptr, location)
    for key, (_, stop) in omitted.items():
        if offsets[:stop].any() or (data.shape[0] and not offsets[-1]):
            raise _lost(key, location)
    if omitted and offsets[-1]:
        # Had the leading rows held anything, the first row with entries would now hold theirs too.
        first_row = indices[: min(int(offsets[offsets > 0][0]), 2**24)]
        if len(np.unique(first_row)) < len(first_row):
            raise _lost(next(iter(omitted)), location)
    for key, (start, stop) in _omitted(indices, location).items():
        # Its entries would all be in column 0, so each must be in a row of its own.
        if (
            start < offsets[-1]
            and len(np.unique(np.searchsorted(offsets, np.arange(start, stop), "right"))) < stop - start
        ):
            raise _lost(key, location)
    doubtful = [key for key, span in _omitted(data, location).items() if not _borders_on_zeros(data, *span)]
    if doubtful:
        warn(
            f"{location} lacks the chunks {listing(doubtful)}, which are read as zeros. That is right if the matrix "
            "stored zeros there. Otherwise they are lost: copy the store again."
        )


def require_all_ids(frame: Any, location: str) -> None:
    """Ids are never all empty, so a chunk of them that is not there is lost."""
    ids = frame.get(frame.attrs.get("_index", "_index"))
    if getattr(ids, "ndim", 0) == 1 and ids.dtype.kind in "OSUT":
        for key in _omitted(CheckedArray(frame, ids.basename, location), location):
            raise _lost(key, location)


def _borders_on_zeros(data: CheckedArray, start: int, stop: int) -> bool:
    """Whether the stored chunks on either side show that a run of zeros goes through this one."""
    size = stop - start
    sides = [(data[max(start - size, 0) : start], -1), (data[stop : stop + size], 0)]
    return any(side.any() and side[edge] == 0 for side, edge in sides)


def _omitted(checked: CheckedArray, location: str) -> dict[str, tuple[int, int]]:
    """The key of each chunk that is not there, and the stretch that it would hold."""
    array, (fs, root) = checked.array, filesystem(location)
    (length,), (size,) = array.shape, array.shards or array.chunks
    if length // size > MOST_CHUNKS:
        raise DataError(
            f"{location} declares {length:,} values in {array.name}, in chunks of {size:,}. Export it again."
        )
    keys = [chunk_key(array, (at,)) for at in range(chunk_grid(array)[0])]
    with reading(location):
        listed = set() if is_web(location) else set(fs.find(f"{root}/{array.path}"))
        is_there = for_each(lambda key: f"{root}/{key}" in listed or fs.exists(f"{root}/{key}"), keys)
    return {key: (at * size, min((at + 1) * size, length)) for at, key in enumerate(keys) if not is_there[at]}


def _lost(key: str, location: str) -> DataError:
    return DataError(f"{location}: the chunk {key} is missing. Restore it from a copy, or write the store again.")
