"""The store's layout, and the description that marks a store as complete. docs/formats.md specifies them."""

import itertools
import json
import math
import warnings
from typing import Any

from daskelm._errors import DataError
from daskelm._files import filesystem, reading

FORMAT_VERSION = 1
# The attribute under which the group and its arrays describe themselves.
MARKER = "daskelm"
# What the description of a store that `predict` wrote says that it holds.
CALLS = "calls"
DENSE = "expression"
SPARSE = ("data", "indices", "indptr")
DIMENSIONS = ("sample", "gene")
# A sparse store's values lack these dimensions, so only such variables show what xarray has selected along them.
POSITIONS = {dimension: f"_{dimension}_position" for dimension in DIMENSIONS}
KINDS = {"b": "boolean", "i": "integer", "u": "integer", "f": "floating"}


def description_of(group: Any, location: str) -> dict[str, Any]:
    description = group.attrs.get(MARKER) or _from_arrays(group, location)
    if not isinstance(description, dict) or not isinstance(description.get("format_version"), int):
        raise DataError(f"{location} is not a complete daskelm store. Write it again with `daskelm convert`.")
    if description.get("holds") == CALLS:
        raise DataError(f"{location} holds calls, and no expression values. Open it with xarray.open_zarr.")
    if description["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"{location} has store format version {description['format_version']}, and this daskelm reads up to "
            f"version {FORMAT_VERSION}. Upgrade daskelm."
        )
    return description


def require_known_order(group: Any, location: str) -> None:
    """xarray moves a sparse store's ids and columns, and not its values. Only the positions record how."""
    if SPARSE[0] not in group or all(name in group for name in POSITIONS.values()):
        return
    fs, root = filesystem(location)
    with reading(location):
        is_consolidated = json.loads(fs.cat_file(f"{root}/zarr.json")).get("consolidated_metadata")
    # Values that describe themselves were written with positions. The other two marks are xarray's, and its
    # appending, which moves nothing, clears the group's attributes.
    if {MARKER, "_FillValue"} & set(group[SPARSE[0]].attrs) or (is_consolidated and MARKER in group.attrs):
        raise DataError(
            f"{location} is a sparse store that was saved again without {' and '.join(POSITIONS.values())}, so which "
            "values belong to which sample and gene cannot be told. Convert the original with `daskelm convert`, and "
            "select from that."
        )


def vectors_of(group: Any, location: str) -> dict[str, dict[str, Any]]:
    """For each dimension, the arrays along it. A web server that lists no folders shows none."""
    # zarr warns of every other file that lies in the folder.
    with reading(location), warnings.catch_warnings(action="ignore"):
        arrays = dict(sorted(group.arrays()))
    return {
        dimension: {name: array for name, array in arrays.items() if dimensions_of(array) == (dimension,)}
        for dimension in DIMENSIONS
    }


def dimensions_of(array: Any) -> tuple[str, ...] | None:
    return getattr(array.metadata, "dimension_names", None)


def chunk_grid(array: Any) -> list[int]:
    """How many files a zarr array has along each axis. A shard is one."""
    return [math.ceil(length / size) for length, size in zip(array.shape, array.shards or array.chunks, strict=True)]


def chunk_key(array: Any, chunk: tuple[int, ...]) -> str:
    return f"{array.path}/{array.metadata.encode_chunk_key(chunk)}"


def chunk_keys(array: Any) -> dict[str, tuple[int, ...]]:
    """Return each chunk's place in the grid, by its key."""
    return {chunk_key(array, chunk): chunk for chunk in itertools.product(*map(range, chunk_grid(array)))}


def _from_arrays(group: Any, location: str) -> dict[str, Any] | None:
    """Rebuild the description from the arrays, since xarray clears the group's attributes when it appends a column."""
    vectors = vectors_of(group, location)
    values = group.get(DENSE if DENSE in group else SPARSE[0])
    is_appended_to = not all(_is_ours(array) for arrays in vectors.values() for array in arrays.values())
    if values is None or not _is_ours(values) or not is_appended_to or not (values.ndim == 2 or vectors["gene"]):
        return None
    if values.ndim == 2:
        shape = values.shape
    else:
        genes = vectors["gene"].get(POSITIONS["gene"], next(iter(vectors["gene"].values())))
        shape = group["indptr"].shape[0] - 1, genes.attrs.get(MARKER, {}).get("of", genes.shape[0])
    return {
        "format_version": 1,
        "id": None,
        "layout": "dense" if values.ndim == 2 else "csr",
        "shape": shape,
        **values.attrs.get(MARKER, {}),
        **{dimension: _described(vectors[dimension], dimension) for dimension in DIMENSIONS},
    }


def _described(arrays: dict[str, Any], dimension: str) -> dict[str, Any]:
    columns = [
        {"name": name, "variable": name, "kind": KINDS.get(array.dtype.kind, "text")} | array.attrs.get(MARKER, {})
        for name, array in arrays.items()
        if _is_ours(array) and name not in (dimension, POSITIONS[dimension])
    ]
    return {"has_ids": dimension in arrays, "columns": sorted(columns, key=lambda column: column.get("place", 0))}


def _is_ours(array: Any) -> bool:
    return [codec["name"] for codec in array.metadata.to_dict().get("codecs", ())][1:] == ["blosc", "crc32c"]
