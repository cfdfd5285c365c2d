"""Matrices inside HDF5 files and other tools' zarr groups, read in place."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array, Block
from daskelm._data.annotations import decoded
from daskelm._data.limits import arrays_in, require_loadable, require_plausible_shape, require_readable
from daskelm._data.matrix import READ_VALUES, Matrix, canonical, read_compressed
from daskelm._data.spool import SparseSpool
from daskelm._data.stores.description import SPARSE
from daskelm._errors import DataError
from daskelm._files import damage_as, filesystem, is_remote, open_binary, reading


@contextmanager
def open_container(location: str, is_zarr: bool, shared_as: str | None = None) -> Iterator[Any]:
    """The root group. What goes wrong while it is open is reported as damage to the file."""
    faults = (OSError, LookupError, ValueError, RuntimeError, TypeError, AttributeError, OverflowError)
    damaged = f"{location} is damaged, cut short or laid out in an unknown way"
    with damage_as(faults, damaged, "Copy or export it again."):
        if is_zarr:
            from daskelm._data.stores.zarr_access import open_group

            # Other tools leave out chunks of zeros, so here a missing one is not always damage.
            yield open_group(location, strict=False)
        else:
            with (
                open_binary(location, shared_as=shared_as) as file,
                _open_hdf5(file if is_remote(location) else location) as root,
            ):
                yield root


def _open_hdf5(source: Any) -> Any:
    import h5py

    try:
        return h5py.File(source, "r")
    except OSError:
        # Some shared file systems have no locks. A matrix notices a writer by the file's size and time anyway.
        return h5py.File(source, "r", locking=False)


def read_vector(array: Any, location: str) -> Array:
    require_loadable([array], location)
    return decoded(array[:])


def check_frame(frame: Any, location: str) -> None:
    """Before a group of annotations is loaded."""
    require_loadable(list(arrays_in(frame)), location)
    if hasattr(frame, "store"):
        from daskelm._data.stores.omitted_chunks import require_all_ids

        require_all_ids(frame, location)


def require_annotated(shape: tuple[int, int], samples: pd.DataFrame, genes: pd.DataFrame, location: str) -> None:
    require_plausible_shape(*shape, location)
    if shape != (len(samples), len(genes)):
        raise DataError(
            f"{location}: the matrix is {shape[0]:,} samples x {shape[1]:,} genes, but {len(samples):,} samples and "
            f"{len(genes):,} genes are named. Its parts do not belong together; export it again."
        )


class ContainedMatrix(Matrix):
    """A dense array or a CSR group at ``path`` within a container."""

    is_portable = True

    def __init__(self, location: str, is_zarr: bool, path: str, shape: tuple[int, int], is_transposed: bool = False):
        self.location, self.is_zarr, self.path, self.shape = location, is_zarr, path, shape
        self.is_transposed, self._opened_as = is_transposed, self._stamp()
        # Every read opens the file anew, and would fetch a remote one's index again.
        self._token = uuid.uuid4().hex
        with self._open() as root:
            self.is_sparse = is_sparse = not hasattr(root[path], "dtype")
            for name in [f"{path}/{part}" for part in SPARSE] if is_sparse else [path]:
                require_readable(root[name], location)
            self.dtype = np.dtype(root[f"{path}/data" if is_sparse else path].dtype)
            if is_sparse:
                self._check_sparse(root)
        if self.dtype.kind not in "biuf":
            raise DataError(f"{location}: {path} holds {self.dtype} values, not numbers. Export a numeric matrix.")
        # Neither zarr's codecs nor SciPy's sparse types take every type that HDF5 holds.
        self.dtype = np.dtype(np.float32) if self.dtype == np.float16 else self.dtype.newbyteorder("=")

    def _check_sparse(self, root: Any) -> None:
        (self.n_entries,), (n_offsets,) = root[f"{self.path}/data"].shape, root[f"{self.path}/indptr"].shape
        if n_offsets != self.shape[0] + 1:
            raise DataError(
                f"{self.location}: {self.path} has {n_offsets:,} offsets (indptr), and its shape calls for "
                f"{self.shape[0] + 1:,}. It is corrupt; write it again from its source."
            )
        if self.is_zarr:
            from daskelm._data.stores.omitted_chunks import check_omitted_chunks

            check_omitted_chunks(root, self.path, self.location)

    def _open(self) -> Any:
        return open_container(self.location, self.is_zarr, self._token)

    def read(self, start: int, stop: int) -> Block:
        with self._open() as root:
            if self._stamp() != self._opened_as:
                raise DataError(f"{self.location} has been rewritten since it was opened. Open it again.")
            if self.is_transposed:
                return np.ascontiguousarray(root[self.path][:, start:stop].T, self.dtype)
            if not self.is_sparse:
                return self._array(root, self.path)[start:stop].astype(self.dtype, copy=False)
            data, indices, indptr = (self._array(root, f"{self.path}/{name}") for name in SPARSE)
            return canonical(read_compressed(data, indices, indptr, start, stop, self.shape[1], self.location))

    def offsets(self) -> Array:
        with self._open() as root:
            return np.asarray(root[f"{self.path}/indptr"][:], np.int64)

    def _array(self, root: Any, path: str) -> Any:
        if not self.is_zarr:
            return root[path]
        from daskelm._data.stores.zarr_access import CheckedArray

        return CheckedArray(root, path, self.location)

    def _stamp(self) -> str:
        fs, path = filesystem(self.location)
        with reading(self.location):
            if self.is_zarr:
                path = next(p for p in (f"{path}/zarr.json", f"{path}/.zgroup") if fs.exists(p))
            details = fs.info(path)
        return repr([details.get(key) for key in ("size", "mtime", "ETag", "LastModified", "Last-Modified")])


def transposed(by_gene: ContainedMatrix) -> Matrix:
    """A sparse matrix that is stored gene by gene, refiled once by sample in bounded memory."""
    offsets = np.maximum.accumulate(by_gene.offsets())
    spool = SparseSpool(by_gene.shape[::-1], by_gene.dtype, int(offsets[-1]))
    start = 0
    while start < by_gene.shape[0]:
        stop = int(np.searchsorted(offsets, offsets[start] + READ_VALUES // 2, "right")) - 1
        stop = min(max(stop, start + 1), by_gene.shape[0])
        entries = by_gene.read(start, stop).tocoo()
        spool.add(entries.col, entries.row + start, entries.data)
        start = stop
    return spool
