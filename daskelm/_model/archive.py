"""A nested document of plain values and arrays, as a zip of JSON and .npy entries. Nothing in it is pickled."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from typing import IO, Any

import numpy as np

from daskelm._core.arrays import Array
from daskelm._host import ALWAYS_FITS, require_memory

DOCUMENT = "daskelm.json"
# Arrays are stored as they are, and lists of genes pack about tenfold.
MOST_PACKING = 100
# What reading a damaged archive can raise.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, ValueError, TypeError, RuntimeError)


def write_archive(file: IO[bytes], document: dict[str, Any]) -> None:
    arrays: dict[str, Array] = {}

    def to_json(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[f"arrays{path}.npy"] = value
            return {"$array": f"arrays{path}.npy"}
        if isinstance(value, dict):
            return {key: to_json(item, f"{path}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [item if type(item) is str else to_json(item, f"{path}/{at}") for at, item in enumerate(value)]
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, bytes):
            return {"$bytes": value.decode("latin-1")}
        return {"$float": repr(value)} if isinstance(value, float) and not math.isfinite(value) else value

    text = json.dumps(to_json(document, ""), allow_nan=False)
    # ZipInfo's fixed date makes the same document the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text, zipfile.ZIP_DEFLATED, compresslevel=1)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=array.nbytes > 2**30) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def read_archive(file: IO[bytes], check: Callable[[dict[str, Any]], None] | None = None) -> dict[str, Any]:
    """``check`` sees the bare JSON before any array is read."""
    size = file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        declared = sum(entry.file_size for entry in archive.infolist())
        if declared > max(ALWAYS_FITS, MOST_PACKING * size):
            raise ValueError(f"it declares {declared:,} bytes, and has {size:,}")
        require_memory(declared, "The model", "Use a machine with more memory.")

        def read(name: str) -> bytes:
            # Asked for everything, zipfile would unpack past the declared size.
            with archive.open(name) as entry:
                return entry.read(archive.getinfo(name).file_size + 1)

        @cache
        def array_of(name: str) -> Array:
            # Reading the entry whole checks its CRC before NumPy believes its header.
            return _read_array(read(name))

        def from_json(value: dict[str, Any]) -> Any:
            if value.keys() == {"$array"}:
                return array_of(value["$array"])
            if value.keys() == {"$bytes"}:
                return value["$bytes"].encode("latin-1")
            return float(value["$float"]) if value.keys() == {"$float"} else value

        text = read(DOCUMENT)
        if check:
            check(json.loads(text))
        return json.loads(text, object_hook=from_json)


def _read_array(stored: bytes) -> Array:
    file, npy = io.BytesIO(stored), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if math.prod(shape) * max(dtype.itemsize, 1) > len(stored):
        raise ValueError(f"an array declares the shape {shape}, and has {len(stored):,} bytes")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
