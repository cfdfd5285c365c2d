"""Strict reading of zarr arrays: a chunk that is missing or damaged is an error that names it."""

import asyncio
import itertools
import math
import re
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from google_crc32c import value as crc32c
from numcodecs import Blosc
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from daskelm._core.arrays import Array
from daskelm._data.stores.description import chunk_grid, chunk_key
from daskelm._errors import DataError
from daskelm._files import damage_as, filesystem, is_remote, is_web, note_input, reading

METADATA_FILES = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")
METADATA_FAULTS = (ValueError, KeyError, TypeError)


class _MissingChunk(Exception):
    pass


class _StrictStore(WrapperStore[Any]):
    """zarr reads a missing chunk as zeros, and before version 3.2 has no setting against that."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return self._require(key, await super().get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        return self._require(key, super().get_sync(key, **options))  # type: ignore[misc]

    @staticmethod
    def _require(key: str, value: Any) -> Any:
        if value is None and not key.endswith(METADATA_FILES):
            raise _MissingChunk
        return value


class _WebStore(FsspecStore):
    """A static web server may list no folders, and may call a file that is not there forbidden."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        with reading(self.path):
            with suppress(PermissionError):
                return await super().get(key, prototype, byte_range)
            is_there = await asyncio.to_thread(is_stored, self.path, key)
            return await super().get(key, prototype, byte_range) if is_there else None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        fs, folder = filesystem(f"{self.path}/{prefix}".rstrip("/") + "/")
        with reading(self.path), suppress(FileNotFoundError, PermissionError):
            # Of a page's links, only those to subfolders can be arrays.
            for link in await asyncio.to_thread(fs.ls, folder, detail=False):
                if name := re.fullmatch(r"([^/?#]+)/", link.removeprefix(folder)):
                    yield unquote(name[1])


def is_stored(location: str, key: str) -> bool:
    """Whether a store has this chunk or metadata file. One that is withheld is an error, and never called absent."""
    fs, root = filesystem(location)
    try:
        fs.info(f"{root}/{key}")
    except FileNotFoundError:
        return False
    except PermissionError as error:
        # Only a web server's refusal has this number.
        if error.errno != HTTPStatus.FORBIDDEN or not _may_be_absent(fs, root, key):
            raise
        # The refusal may have passed meanwhile.
        return bool(fs.exists(f"{root}/{key}"))
    return True


def _may_be_absent(fs: Any, root: str, key: str) -> bool:
    """A web server that forbids what it lacks also forbids a made-up name, and still sends the metadata above."""
    if key.endswith(METADATA_FILES):
        return any(fs.exists(f"{root}/{name}") for name in ("zarr.json", ".zgroup"))
    above = [re.sub(r"/c[./\d]*$", "/zarr.json", key), *(f"{up}/.zarray" for up in PurePosixPath(key).parents)]
    return fs.refusal(f"{root}/absent") == HTTPStatus.FORBIDDEN and any(fs.exists(f"{root}/{name}") for name in above)


def zarr_store(location: str, *, read_only: bool = True) -> Any:
    if not is_remote(location):
        return LocalStore(location, read_only=read_only)
    fs, path = filesystem(location)
    # An asynchronous HTTP session would never be closed.
    if fs.async_impl and not is_web(location):
        return FsspecStore(filesystem(location, asynchronous=True)[0], read_only, path)
    kind = _WebStore if is_web(location) else FsspecStore
    return kind(AsyncFileSystemWrapper(fs, asynchronous=True), read_only, path)


def open_group(location: str, *, strict: bool = True) -> Any:
    store = zarr_store(location)
    # A web server need not list its folders, so there the store's own list of its arrays is used.
    consolidated = None if is_web(location) and not strict else False
    damaged = damage_as(METADATA_FAULTS, f"{location}: its zarr metadata is damaged", "Write the store again.")
    with damaged, reading(location):
        try:
            group = zarr.open_group(_StrictStore(store) if strict else store, mode="r", use_consolidated=consolidated)
        except FileNotFoundError:
            raise DataError(
                f"There is no zarr store at {location} as seen from host {socket.gethostname()}. "
                "On a cluster, put the data where every worker sees it under the same path or URL."
            ) from None
    note_input(location, "store")
    return group


class CheckedArray:
    """An array of a zarr group, sliced along its first axis."""

    def __init__(self, group: Any, name: str, location: str) -> None:
        self.location = location
        damaged = f"{location}: the array {name!r} is missing or damaged"
        with damage_as(METADATA_FAULTS, damaged, "Write the store again."), reading(location):
            self.array = group[name]
        self.shape, self.dtype = self.array.shape, self.array.dtype

    def require_last_chunk(self) -> None:
        """In a strict store, this shows that an array is as long as it declares."""
        last = tuple(count - 1 for count in chunk_grid(self.array))
        with reading(self.location):
            if 0 not in self.shape and not is_stored(self.location, chunk_key(self.array, last)):
                raise self._damage(last, "is missing")

    def __getitem__(self, rows: slice) -> Array:
        try:
            with reading(self.location):
                return np.asarray(self.array[rows])
        except (DataError, MemoryError):
            raise
        except Exception:  # each codec has its own exception for bad bytes
            self._name_bad_chunk(*rows.indices(self.shape[0])[:2])
            raise

    def _name_bad_chunk(self, start: int, stop: int) -> None:
        sizes = self.array.shards or self.array.chunks
        across = map(range, chunk_grid(self.array)[1:])
        for chunk in itertools.product(range(start // sizes[0], math.ceil(stop / sizes[0])), *across):
            try:
                self.array[tuple(slice(at * size, (at + 1) * size) for at, size in zip(chunk, sizes, strict=True))]
            except Exception as error:
                fault = "is missing" if isinstance(error, _MissingChunk) else "is cut short or fails its checksum"
                raise self._damage(chunk, fault) from None

    def _damage(self, chunk: tuple[int, ...], fault: str) -> DataError:
        key = chunk_key(self.array, chunk)
        return DataError(f"{self.location}: the chunk {key} {fault}. Restore it from a copy, or write the store again.")


@dataclass(frozen=True)
class ChunkFiles:
    """A store's local array, decoded in the caller's thread and straight into the result.

    zarr takes more processor time, and spends it on threads of its own, which compete with the other workers. Any fault
    here is an OSError or ValueError, which explains nothing.
    """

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
            if stored[-4:] != crc32c(packed).to_bytes(4, "little") or packed[4:8] != chunk.nbytes.to_bytes(4, "little"):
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
