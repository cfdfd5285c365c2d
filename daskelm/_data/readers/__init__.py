"""Choose a reader by a file's content, and join the labels to what it reads."""

from __future__ import annotations

import importlib
from collections.abc import Callable

from daskelm._data.dataset import Contents, ReadOptions
from daskelm._errors import DataError
from daskelm._files import filesystem, open_binary, reading


def read_contents(location: str, options: ReadOptions) -> Contents:
    module, function = _reader_for(location).split(":")
    reader: Callable[[str, ReadOptions], Contents] = getattr(importlib.import_module(f"{__name__}.{module}"), function)
    return reader(location, options)


def _reader_for(location: str) -> str:
    fs, path = filesystem(location)
    with reading(location):
        if fs.isfile(f"{path}/zarr.json") and b'"daskelm"' in fs.cat_file(f"{path}/zarr.json"):
            return "zarr_store:read_store"
        if fs.isdir(f"{path}/obs"):
            return "anndata_file:read_anndata_zarr"
        if fs.isdir(path):
            raise DataError(f"{location} is not a complete store. Write it again with `daskelm convert`.")
    with open_binary(location) as file:
        return "anndata_file:read_h5ad" if file.read(4) == b"\x89HDF" else "delimited:read_delimited"
