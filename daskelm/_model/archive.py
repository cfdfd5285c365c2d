"""A nested document of plain values and arrays, as a zip of JSON and .npy entries. Nothing in it is pickled."""

from __future__ import annotations

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from daskelm._core.arrays import Array

DOCUMENT = "daskelm.json"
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
    with zipfile.ZipFile(file) as archive:

        def from_json(value: dict[str, Any]) -> Any:
            if value.keys() == {"$array"}:
                # Reading the entry whole checks its CRC before NumPy believes its header.
                return np.lib.format.read_array(io.BytesIO(archive.read(value["$array"])), allow_pickle=False)
            return float(value["$float"]) if value.keys() == {"$float"} else value

        text = archive.read(DOCUMENT)
        if check:
            check(json.loads(text))
        return json.loads(text, object_hook=from_json)
