"""Refuse a file whose sizes, real or declared, are far above those of real data, before it fills memory or disk."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from daskelm._data.stores.description import chunk_grid, chunk_key
from daskelm._errors import DataError
from daskelm._files import filesystem
from daskelm._host import require_memory

LONGEST_LINE = 2**27
MOST_SAMPLES = 10**9
MOST_GENES = 10**8
# Tables of single-cell counts, nearly all zeros, pack up to a few hundredfold.
MOST_PACKING = 1000
ALWAYS_UNPACKED = 2**26
# What an id takes in memory, as a Python string in an index.
TEXT_BYTES = 120
LARGER_MACHINE = "Split the file, or use a machine with more memory."


def require_plausible_shape(n_samples: int, n_genes: int, source: str) -> None:
    if not (0 <= n_samples <= MOST_SAMPLES and 0 <= n_genes <= MOST_GENES):
        raise DataError(
            f"{source} declares {n_samples:,} samples x {n_genes:,} genes; the limit is {MOST_SAMPLES:,} x "
            f"{MOST_GENES:,}. It is probably damaged; export it again."
        )


def require_plausible_packing(unpacked: int, packed: int, source: str) -> None:
    if unpacked > max(ALWAYS_UNPACKED, MOST_PACKING * packed):
        raise DataError(
            f"{source} unpacks to more than {MOST_PACKING:,} times its size, which is the limit. "
            "If you trust it, unpack it yourself."
        )


def arrays_in(element: Any, depth: int = 3) -> Iterator[Any]:
    if hasattr(element, "dtype"):
        yield element
    elif depth and hasattr(element, "keys"):
        # Where folders cannot be listed, a table still names its columns.
        for name in list(element) or [element.attrs.get("_index", "codes"), *element.attrs.get("column-order", ())]:
            yield from arrays_in(element.get(name), depth - 1)


def require_loadable(arrays: list[Any], location: str, *, may_be_constant: bool = False) -> None:
    """Refuse arrays of annotations that are damaged, or too large to be loaded whole."""
    require_sound(arrays, location, may_be_constant=may_be_constant)
    n_texts = sum(_length(array) for array in arrays if _is_text(array))
    require_memory(_declared(arrays) + TEXT_BYTES * n_texts, f"The annotations of {location}", LARGER_MACHINE)


def require_sound(arrays: list[Any], location: str, *, may_be_constant: bool) -> None:
    """Refuse annotations that declare far more than they store, all together: a constant column may take no room."""
    for array in arrays:
        require_plausible_shape(_length(array), 0, location)
        _require_chunk_fits(array, location)
    if (declared := _declared(arrays)) > ALWAYS_UNPACKED and not may_be_constant:
        _require_stored(arrays, declared, sum(_stored_bytes(array, location) for array in arrays), location)


def require_readable(array: Any, location: str) -> None:
    """Refuse expression values that cannot be read in parts. A zarr array may soundly lack most of its chunks."""
    _require_chunk_fits(array, location)
    declared = _length(array) * array.dtype.itemsize
    if declared > ALWAYS_UNPACKED and _is_hdf5(array) and not _is_elsewhere(array):
        _require_stored([array], declared, array.file.id.get_filesize(), location)


def _require_stored(arrays: list[Any], declared: int, stored: int, location: str) -> None:
    if declared > MOST_PACKING * stored:
        largest = max(arrays, key=_length)
        raise DataError(
            f"{location} declares {_length(largest):,} values in {largest.name}, but stores only {stored:,} bytes for "
            "them. It is damaged or unfinished; export it again."
        )


def _require_chunk_fits(array: Any, location: str) -> None:
    n_bytes = math.prod(array.chunks or ()) * array.dtype.itemsize
    require_memory(n_bytes, f"One chunk of {array.name} in {location}", "Write it again in smaller chunks.")


def _stored_bytes(array: Any, location: str) -> int:
    if _is_hdf5(array):
        return array.nbytes if _is_elsewhere(array) else array.id.get_storage_size()
    # Not every store can be listed, so a middle chunk stands for them all.
    grid, (fs, root) = chunk_grid(array), filesystem(location)
    with suppress(FileNotFoundError, PermissionError):  # some web servers forbid what they lack
        middle = chunk_key(array, tuple((count - 1) // 2 for count in grid))
        return math.prod(grid) * (fs.size(f"{root}/{middle}") or 0)
    return 0


def _declared(arrays: list[Any]) -> int:
    return sum(_length(array) * max(array.dtype.itemsize, 16 * _is_text(array)) for array in arrays)


def _length(array: Any) -> int:
    return math.prod(array.shape or (0,))


def _is_text(array: Any) -> bool:
    return array.dtype.kind in "OSUTV"


def _is_hdf5(array: Any) -> bool:
    return hasattr(array, "id")


def _is_elsewhere(dataset: Any) -> bool:
    return bool(dataset.is_virtual or dataset.external)
