"""Matrices inside HDF5 files and other tools' zarr groups, read in place."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from daskelm._core.arrays import Array, Block
from daskelm._data.annotations import decoded
from daskelm._data.limits import arrays_in, require_loadable, require_readable
from daskelm._data.matrix import READ_VALUES, Matrix, canonical, read_compressed
from daskelm._data.spool import SparseSpool
from daskelm._data.stores.description import SPARSE
from daskelm._errors import DataError, import_extra
from daskelm._files import damage_as, filesystem, is_remote, open_binary, reading


def _reporting_damage(location: str) -> Any:
    faults = (OSError, LookupError, ValueError, RuntimeError, TypeError, AttributeError, OverflowError)
    what = f"{location} is damaged, cut short or laid out in an unknown way"
    return damage_as(faults, what, "Copy or export it again.")


@contextmanager
def open_container(location: str, is_zarr: bool, shared_as: str | None = None) -> Iterator[Any]:
    """Open a file's root group. What goes wrong while it is open is reported as damage to the file."""
    with _reporting_damage(location), ExitStack() as stack:
        if is_zarr:
            from daskelm._data.stores.zarr_access import open_group

            # Other tools leave out chunks of zeros, so here a missing one is not always damage.
            yield open_group(location, strict=False)
            return
        import h5py

        file = stack.enter_context(open_binary(location, shared_as=shared_as))
        source = file if is_remote(location) else location
        try:
            root = h5py.File(source, "r")
        except OSError:
            # Some shared file systems have no locks. A matrix notices a writer by the file's size and time anyway.
            root = h5py.File(source, "r", locking=False)
        yield stack.enter_context(root)


def decodable(array: Any, location: str) -> Any:
    """Return the array, once this process can decompress it. Importing hdf5plugin registers further filters."""
    if hasattr(array, "id"):
        from h5py import h5z

        filters = array.id.get_create_plist()
        if not all(h5z.filter_avail(filters.get_filter(at)[0]) for at in range(filters.get_nfilters())):
            import_extra("hdf5plugin", "hdf5", f"The compression of {location}")
    return array


def read_vector(array: Any, location: str) -> Array:
    require_loadable([array], location)
    return decoded(decodable(array, location)[:])


def check_columns(ids: Any, columns: list[Any], location: str) -> None:
    """Refuse a table of annotations that is too large to load or has lost chunks, before it is loaded."""
    require_loadable([decodable(array, location) for part in (ids, *columns) for array in arrays_in(part)], location)
    if hasattr(ids, "store"):
        from daskelm._data.stores.omitted_chunks import check_column

        for part in (ids, *columns):
            check_column(part, location, is_distinct=part is ids)


class ContainedMatrix(Matrix):
    """A dense array or a CSR group at ``path`` within a container."""

    is_portable = True
    # The first chunk's key, in a dense zarr array that has none.
    _only_gap: str | None = None
    _is_located = True

    def __init__(self, location: str, is_zarr: bool, path: str, shape: tuple[int, int], is_transposed: bool = False):
        self.location, self.is_zarr, self.path, self.shape = location, is_zarr, path, shape
        self.is_transposed, self._opened_as = is_transposed, self._stamp()
        # Every read opens the file anew, and would fetch a remote one's index again.
        self._token = uuid.uuid4().hex
        with self._open() as element:
            self.is_sparse = not hasattr(element, "dtype")
            arrays = [element[name] for name in SPARSE] if self.is_sparse else [element]
            for array in arrays:
                require_readable(array, location)
            self.dtype = np.dtype(arrays[0].dtype)
            if self.dtype.kind not in "biuf":
                raise DataError(f"{location}: {path} holds {self.dtype} values, not numbers. Export a numeric matrix.")
            if self.is_sparse:
                (self.n_entries,), (n_offsets,) = element["data"].shape, element["indptr"].shape
                if n_offsets != shape[0] + 1:
                    raise DataError(
                        f"{location}: {path} has {n_offsets:,} offsets (indptr), and its shape calls for "
                        f"{shape[0] + 1:,}. It is corrupt; write it again from its source."
                    )
            if is_zarr and self._is_located:
                from daskelm._data.stores.omitted_chunks import check_dense, check_sparse

                self._only_gap = (check_sparse if self.is_sparse else check_dense)(element, location)
        # Neither zarr's codecs nor SciPy's sparse types take every type that HDF5 holds.
        self.dtype = np.dtype(np.float32) if self.dtype == np.float16 else self.dtype.newbyteorder("=")

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with open_container(self.location, self.is_zarr, self._token) as root:
            if self._stamp() != self._opened_as:
                raise DataError(f"{self.location} has been rewritten since it was opened. Open it again.")
            yield root[self.path]

    def read(self, start: int, stop: int) -> Block:
        if self._only_gap:
            raise DataError(
                f"{self.location}: the chunk {self._only_gap} is missing, as is every other of its matrix. Restore "
                "them from a copy; or, if the matrix is all zeros, choose another (--layer)."
            )
        with self._open() as element:
            if self.is_transposed:
                return np.ascontiguousarray(self._checked(element)[:, start:stop].T, self.dtype)
            if not self.is_sparse:
                return self._checked(element)[start:stop].astype(self.dtype, copy=False)
            arrays = [self._checked(element[name]) for name in SPARSE]
            return canonical(read_compressed(arrays, start, stop, self.shape[1], self.location))

    def offsets(self) -> Array:
        with self._open() as group:
            return np.asarray(self._checked(group["indptr"])[:], np.int64)

    def _checked(self, array: Any) -> Any:
        if not self.is_zarr:
            return decodable(array, self.location)
        from daskelm._data.stores.zarr_access import CheckedArray

        return CheckedArray({array.path: array}, array.path, self.location)

    def _stamp(self) -> str:
        fs, path = filesystem(self.location)
        with reading(self.location):
            if self.is_zarr:
                path += "/zarr.json" if fs.exists(f"{path}/zarr.json") else "/.zgroup"
            details = fs.info(path)
        return repr([details.get(key) for key in ("size", "mtime", "ETag", "LastModified", "Last-Modified")])


class OpenMatrix(ContainedMatrix):
    """An array or a CSR group that the caller holds open. It is read through that handle, so only in this process."""

    is_portable = False

    def __init__(self, element: Any, shape: tuple[int, int]) -> None:
        self.element, is_zarr = element, hasattr(element, "store")
        folder = getattr(element.store, "root", None) if is_zarr else None
        self._is_located = bool(folder)
        super().__init__(str(folder or "X") if is_zarr else element.file.filename, is_zarr, element.name, shape)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        if not self.is_zarr and not self.element.id.valid:
            raise DataError(f"{self.location} has been closed. Keep it open until its values have been read.")
        with _reporting_damage(self.location):
            yield self.element

    def _stamp(self) -> str:
        return ""


def transposed(by_gene: ContainedMatrix) -> Matrix:
    """Refile by sample a sparse matrix that is stored gene by gene. This is done once, in bounded memory."""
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
