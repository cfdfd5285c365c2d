"""A store's local chunks, decoded in the caller's thread and straight into the result.

zarr takes more processor time, and spends it on threads of its own, which compete with the other workers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google_crc32c import value as crc32c
from numcodecs import Blosc

from daskelm._core.arrays import Array
from daskelm._files import is_remote


@dataclass(frozen=True)
class ChunkFiles:
    """An array that is sliced along its first axis. Any fault is an OSError or ValueError, which explains nothing."""

    folder: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        first, last = start // self.chunk_rows, math.ceil(stop / self.chunk_rows)
        chunks = np.empty((last - first, self.chunk_rows, *self.shape[1:]), self.dtype)
        for number, chunk in enumerate(chunks, first):
            stored = self.folder.joinpath("c", str(number), *"0" * (len(self.shape) - 1)).read_bytes()
            packed = stored[:-4]
            # Blosc's header gives the unpacked size. It would fill only a part of the chunk without complaint.
            if _number(stored[-4:]) != crc32c(packed) or _number(packed[4:8]) != chunk.nbytes:
                raise ValueError
            Blosc().decode(packed, chunk)
        return chunks.reshape(-1, *self.shape[1:])[start - first * self.chunk_rows : stop - first * self.chunk_rows]


def chunk_files(array: Any, location: str) -> ChunkFiles | None:
    """Return a direct reader, or None if the array is remote or another program has encoded or chunked it."""
    described = array.metadata.to_dict()
    codecs = described.get("codecs", ())
    is_as_written = (
        [codec["name"] for codec in codecs] == ["bytes", "blosc", "crc32c"]
        and codecs[0].get("configuration", {}).get("endian", "little") == "little"
        and described["chunk_key_encoding"] == {"name": "default", "configuration": {"separator": "/"}}
        and array.chunks[1:] == array.shape[1:]
    )
    if is_remote(location) or not is_as_written:
        return None
    return ChunkFiles(Path(location, array.path), array.shape, array.dtype.newbyteorder("<"), array.chunks[0])


def _number(field: bytes) -> int:
    return int.from_bytes(field, "little")
