"""Writing a store, in pieces that separate tasks can write at the same time."""

import re
import uuid
from typing import Any

import numpy as np
import pandas as pd
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from daskelm._core.arrays import Array
from daskelm._data.annotations import encode_column, has_ids
from daskelm._data.contents import Contents
from daskelm._data.stores.description import DENSE, DIMENSIONS, FORMAT_VERSION, MARKER, POSITIONS, SPARSE
from daskelm._data.stores.zarr_access import zarr_store
from daskelm._files import writing
from daskelm._version import __version__

CHUNK_VALUES = 2**19


def chunk_rows(n_genes: int) -> int:
    return max(2 * CHUNK_VALUES // n_genes, 1)


def create_arrays(location: str, contents: Contents, indptr: Array | None, rows_per_chunk: int) -> dict[str, Any]:
    """Write everything but the values, and return the description that will mark the store as complete."""
    group = zarr.create_group(zarr_store(location, read_only=False))
    matrix = contents.matrix
    dtype = np.dtype(np.uint8) if matrix.dtype == bool else matrix.dtype.newbyteorder("=")
    if indptr is None:
        _create(group, DENSE, matrix.shape, dtype, ("sample", "gene"), (rows_per_chunk, matrix.shape[1]))
    else:
        chunks = (min(CHUNK_VALUES, max(int(indptr[-1]), 1)),)
        _create(group, "data", (int(indptr[-1]),), dtype, ("entry",), chunks)
        _create(group, "indices", (int(indptr[-1]),), np.int32, ("entry",), chunks)
        _write_vector(group, "indptr", indptr.astype(np.int64), "row_boundary")
        for dimension, length in zip(DIMENSIONS, matrix.shape, strict=True):
            positions = np.arange(length, dtype=np.int32)
            _write_vector(group, POSITIONS[dimension], positions, dimension).attrs[MARKER] = {"of": length}
    taken = {DENSE, *SPARSE, "sample", "gene", "entry", "row_boundary"}
    # The arrays repeat what is said of them, since xarray clears the group's attributes when it appends a column.
    identity: dict[str, Any] = {"format_version": FORMAT_VERSION, "id": uuid.uuid4().hex}
    group[DENSE if indptr is None else SPARSE[0]].attrs[MARKER] = identity
    return identity | {
        "written_by": __version__,
        "layout": "dense" if indptr is None else "csr",
        "shape": list(matrix.shape),
        "sample": _write_annotations(group, contents.samples, "sample", taken),
        "gene": _write_annotations(group, contents.genes, "gene", taken),
    }


def write_values(location: str, name: str, start: int, values: Array) -> None:
    """Write whole chunks of one array. Two tasks must never share a chunk."""
    with writing(location):
        array = zarr.open_array(zarr_store(location, read_only=False), path=name, mode="r+")
        array.with_config({"write_empty_chunks": True})[start : start + len(values)] = values


def mark_complete(location: str, description: dict[str, Any]) -> None:
    zarr.open_group(zarr_store(location, read_only=False), mode="r+").attrs[MARKER] = description


def _create(group: Any, name: str, shape: Any, dtype: Any, dimensions: Any, chunks: Any, fill: Any = None) -> Any:
    # Shuffling helps lz4 with indices, which rise slowly, and hinders it with text and repetitive float counts.
    shuffle = dtype is not str and not (name == SPARSE[0] and dtype.kind == "f")
    return group.create_array(
        name,
        shape=shape,
        dtype=dtype,
        chunks=tuple(min(chunk, max(length, 1)) for chunk, length in zip(chunks, shape, strict=True)),
        fill_value=fill,
        dimension_names=dimensions,
        compressors=[BloscCodec(cname="lz4", shuffle="shuffle" if shuffle else "noshuffle"), Crc32cCodec()],
        # Only if every chunk is written can a missing one be told from one of zeros.
        config={"write_empty_chunks": True},
    )


def _write_vector(group: Any, name: str, values: Array, dimension: str) -> Any:
    is_text = values.dtype == object
    dtype = str if is_text else values.dtype
    # xarray, when it writes a column again, leaves out the chunks that hold only the fill value.
    if values.dtype == bool:
        fill: Any = not values.any()
    else:
        fill = "\ufffd" if is_text else (np.finfo if values.dtype.kind == "f" else np.iinfo)(values.dtype).max
    array = _create(group, name, values.shape, dtype, (dimension,), (2**17,), fill)
    array[:] = values
    return array


def _write_annotations(group: Any, table: pd.DataFrame, dimension: str, taken: set[str]) -> dict[str, Any]:
    if has_ids(table):
        _write_vector(group, dimension, table.index.to_numpy(object), dimension)
    columns = []
    for at, name in enumerate(table.columns):
        # A variable's name is also a folder's, on file systems that may ignore case.
        usable = re.fullmatch(r"[A-Za-z][\w.-]{0,99}", name, re.ASCII) and name.casefold() not in {*taken, "zarr.json"}
        variable = name if usable else f"_{dimension}_column_{at}"
        taken.add(variable.casefold())
        kind, values = encode_column(table[name])
        _write_vector(group, variable, values, dimension).attrs[MARKER] = {"name": name, "kind": kind, "place": at}
        columns.append({"name": name, "variable": variable, "kind": kind})
    return {"has_ids": has_ids(table), "columns": columns}
