"""zarr writes no chunk that is all zeros. In another tool's store, tell such a chunk from a lost one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from daskelm._data.stores.description import chunk_grid, chunk_key, chunk_keys
from daskelm._data.stores.gaps import Chunk, Gaps, differ
from daskelm._data.stores.zarr_access import CheckedArray, is_stored
from daskelm._errors import DataError, listing, warn
from daskelm._files import filesystem, for_each, is_web, reading

MOST_CHUNKS = 10**6
# The surprises at which a gap is worth a warning, and an error. Real values cluster, so the second is far above chance.
DOUBTFUL, LOST = 3, 30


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
        if (
            start < offsets[-1]
            and len(np.unique(np.searchsorted(offsets, np.arange(start, stop), "right"))) < stop - start
        ):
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
