"""Writing a store, in pieces that separate tasks can write at the same time."""

from __future__ import annotations

import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from daskelm._core.arrays import Array
from daskelm._data.chunks import zarr_store
from daskelm._data.store import DENSE, FORMAT_VERSION, MARKER, SPARSE
from daskelm._errors import DataError
from daskelm._files import beside, filesystem, is_remote, writing
from daskelm._version import __version__

if TYPE_CHECKING:
    import pandas as pd

    from daskelm._data.dataset import Contents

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
        # Shuffling helps lz4 with indices, which rise slowly, and hinders it with repetitive float counts.
        _create(group, "data", (int(indptr[-1]),), dtype, ("entry",), chunks, shuffle=dtype.kind != "f")
        _create(group, "indices", (int(indptr[-1]),), np.int32, ("entry",), chunks)
        _write_vector(group, "indptr", indptr.astype(np.int64), "row_boundary")
    taken = {DENSE, *SPARSE, "sample", "gene", "entry", "row_boundary"}
    return {
        "format_version": FORMAT_VERSION,
        "id": uuid.uuid4().hex,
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


def _create(
    group: Any, name: str, shape: Any, dtype: Any, dimensions: Any, chunks: Any, *, shuffle: bool = True
) -> Any:
    return group.create_array(
        name,
        shape=shape,
        dtype=dtype,
        chunks=tuple(min(chunk, max(length, 1)) for chunk, length in zip(chunks, shape, strict=True)),
        dimension_names=dimensions,
        compressors=[BloscCodec(cname="lz4", shuffle="shuffle" if shuffle else "noshuffle"), Crc32cCodec()],
        # Only if every chunk is written can a missing one be told from one of zeros.
        config={"write_empty_chunks": True},
    )


def _write_vector(group: Any, name: str, values: Array, dimension: str) -> None:
    is_text = values.dtype == object
    dtype = str if is_text else values.dtype
    _create(group, name, values.shape, dtype, (dimension,), (2**17,), shuffle=not is_text)[:] = values


def _write_annotations(group: Any, table: pd.DataFrame, dimension: str, taken: set[str]) -> dict[str, Any]:
    from daskelm._data.annotations import encode_column, has_ids

    if has_ids(table):
        _write_vector(group, dimension, table.index.to_numpy(object), dimension)
    columns = []
    for at, name in enumerate(table.columns):
        # A variable's name is also a folder's, on file systems that may ignore case.
        usable = re.fullmatch(r"[A-Za-z][\w.-]{0,99}", name, re.ASCII) and name.casefold() not in {*taken, "zarr.json"}
        variable = name if usable else f"_{dimension}_column_{at}"
        taken.add(variable.casefold())
        kind, values = encode_column(table[name])
        _write_vector(group, variable, values, dimension)
        columns.append({"name": name, "variable": variable, "kind": kind})
    return {"has_ids": has_ids(table), "columns": columns}


def check_replaceable(target: str, overwrite: bool) -> None:
    fs, path = filesystem(target)
    with writing(target):
        if not fs.exists(path) or (fs.isdir(path) and not fs.ls(path)):
            return
        if not fs.isfile(f"{path}/zarr.json") or f'"{MARKER}"'.encode() not in fs.cat_file(f"{path}/zarr.json"):
            raise DataError(f"{target} exists and is not a daskelm store. Remove it, or choose another output.")
    if not overwrite:
        raise DataError(f"The store {target} exists. Pass --overwrite to replace it, or choose another output.")


@contextmanager
def publishing(target: str) -> Iterator[str]:
    """A place to write a store, which becomes ``target`` only if the block ends without an error."""
    target = target if is_remote(target) else os.path.realpath(target)
    fs, path = filesystem(target)
    with writing(target):
        # An object store cannot rename. There a new store is written in place, and its marker comes last.
        staging = target if is_remote(target) and not fs.exists(path) else beside(target, "partial")
        try:
            yield staging
        except BaseException:
            _discard(staging)
            raise
        if not is_remote(target):
            _swap(staging, target)
        elif staging != target:
            _copy_over(fs, filesystem(staging)[1], path)


def _swap(staging: str, target: str) -> None:
    earlier = beside(target, "replaced")
    try:
        if os.path.exists(target):
            os.rename(target, earlier)
        os.rename(staging, target)
    finally:
        if os.path.exists(earlier) and not os.path.exists(target):
            os.rename(earlier, target)
        shutil.rmtree(staging, ignore_errors=True)
    shutil.rmtree(earlier, ignore_errors=True)


def _copy_over(fs: Any, staging: str, target: str) -> None:
    """The marker goes first and returns last, so a reader finds the old store, none, or the new one."""
    names = [path.removeprefix(f"{staging}/") for path in fs.find(staging) if path != f"{staging}/zarr.json"]
    fs.rm_file(f"{target}/zarr.json")
    fs.rm(target, recursive=True)
    fs.copy([f"{staging}/{name}" for name in names], [f"{target}/{name}" for name in names])
    fs.cp_file(f"{staging}/zarr.json", f"{target}/zarr.json")
    fs.rm(staging, recursive=True)


def _discard(staging: str) -> None:
    fs, path = filesystem(staging)
    # Tasks that were already running may still add a chunk or two after the first removal.
    for _ in range(10):
        with suppress(Exception):
            fs.rm(path, recursive=True)
        time.sleep(0.3)
        with suppress(Exception):
            if not fs.exists(path):
                return
