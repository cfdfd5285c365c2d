"""Whatever the user passes as X, as the data layer's contents."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import psutil
import scipy.sparse as sp

from daskelm._api.data.dataset import Dataset, open_dataset
from daskelm._data.annotated import named_genes, of_one_type, require_annotated
from daskelm._data.annotations import table_of
from daskelm._data.containers import ContainedMatrix, OpenMatrix, transposed
from daskelm._data.contents import Contents, Hints
from daskelm._data.matrix import Matrix, MemoryMatrix, selected, well_formed
from daskelm._errors import DataError, listing, require_choice, suggestion
from daskelm._files import reading

ON_DISK = ("zarr.Array", "h5py.Dataset", "anndata.abc.CSRDataset", "anndata.abc.CSCDataset")


def contents_of(X: Any, hints: Hints, layer: str | None = None) -> Contents:
    if isinstance(X, str | os.PathLike):
        X = open_dataset(X, layer=layer, sample_columns=hints.columns, known_genes=hints.gene_ids)
    elif layer is not None and not _is(X, "anndata.AnnData"):
        remedy = "Give it to open_dataset" if isinstance(X, Dataset) else "Leave it out"
        raise DataError(f"--layer is for an AnnData or a path, and X is of the type {type(X).__name__}. {remedy}.")
    if isinstance(X, Dataset):
        contents = X._contents(hints)
    elif isinstance(X, pd.DataFrame):
        contents = _of_frame(X, hints)
    elif _is(X, "anndata.AnnData"):
        contents = _of_anndata(X, layer)
    elif _is(X, "xarray.DataArray", "xarray.Dataset"):
        from daskelm._api.data.xarrays import contents_of_xarray

        contents = contents_of_xarray(X, matrix_of)
    else:
        matrix = matrix_of(X)
        names = list(getattr(X, "columns", ()))
        contents = Contents(matrix, table_of(matrix.shape[0]), table_of(names or matrix.shape[1]), "X")
    if 0 in contents.matrix.shape:
        raise DataError(f"{contents.source} has {len(contents.table)} samples and {len(contents.genes)} genes.")
    return contents.with_columns(hints.columns)


def matrix_of(values: Any, *, is_backing: bool = False) -> Matrix:
    if _is(values, *ON_DISK, "dask.array.Array"):
        if len(values.shape) != 2 or not np.all(np.array(values.shape) > 0) or values.dtype.kind not in "biuf":
            raise DataError(
                f"X has shape {values.shape} and type {values.dtype}; it must be numbers, samples x genes, of a known "
                "size (for a Dask array, call compute_chunk_sizes)."
            )
        from daskelm._api.data.dask_arrays import DaskMatrix

        return matrix_on_disk(values, is_backing) if _is(values, *ON_DISK) else DaskMatrix(values)
    # Converting a file should not wait for scikit-learn.
    from sklearn.utils import check_array

    _require_array_like(values)
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    well_formed(values)
    try:
        # Infinities are left to the engine, which names the sample and the gene.
        return MemoryMatrix(check_array(values, accept_sparse="csr", ensure_all_finite=False, input_name="X"))
    except ValueError as error:
        raise DataError(str(error)) from None


def _require_array_like(values: Any) -> None:
    """NumPy would unpack whatever can be indexed, and an AnnData's rows are AnnData, without end."""
    if hasattr(values, "__array__") or sp.issparse(values):
        return
    if not is_list(values):
        raise DataError(
            f"X is of the type {type(values).__name__}. Give samples x genes as a path, a dataset, an AnnData, a "
            "DataFrame or an array."
        )
    for at, row in enumerate(values):
        is_vector = hasattr(row, "__array__") and getattr(row, "ndim", None) == 1
        if not (is_vector or _is_scalar(type(row)) or (is_list(row) and all(map(_is_scalar, set(map(type, row)))))):
            raise DataError(
                f"X is a {type(values).__name__} whose item {at + 1}, of the type {type(row).__name__}, is no row of "
                "numbers. Several studies can be trained on, but are labelled one at a time."
            )
    if len(values) and isinstance(values[0], str):
        raise DataError("X is a list of text. Label files one at a time, or join them with open_dataset([...]).")


def is_list_of_studies(X: Any) -> bool:
    """Tell a list of data sets from a list of the rows of one."""
    return is_list(X) and len(X) > 0 and all(map(_is_study, X))


def _is_study(x: Any) -> bool:
    return isinstance(x, str | os.PathLike | Dataset) or len(getattr(x, "shape", ())) == 2 or _is(x, "xarray.Dataset")


def is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | range)


def _is_scalar(kind: type) -> bool:
    return issubclass(kind, Number | np.generic | str | bytes | None)


def _is(value: Any, *kinds: str) -> bool:
    """Act as isinstance does, without the slow import of a library that the user has not imported."""
    places = (kind.rpartition(".") for kind in kinds)
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for module, _, name in places)


def _of_frame(frame: pd.DataFrame, hints: Hints) -> Contents:
    for name in hints.columns:
        if name not in frame.columns:
            raise DataError(f"X has no column {name!r}.{suggestion(name, frame.columns) or ' Name one that it has.'}")
    annotations, genes = {name: frame[name] for name in hints.columns}, hints.gene_ids
    # Beside a model's genes, other columns of text describe the samples.
    texts = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf" and str(name) not in genes]
    unused = [
        name for name in texts if genes and pd.isna(pd.to_numeric(np.ravel(frame[name].astype(str)), "coerce")).any()
    ]
    frame = frame.drop(columns=[*annotations, *unused]) if annotations or unused else frame
    matrix = matrix_of(_as_numbers(frame))
    # Columns 0, 1, 2 are positions, but other numbers may be Entrez ids, whose order must not be trusted.
    named = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    samples = table_of(len(frame) if frame.index.equals(pd.RangeIndex(len(frame))) else frame.index, annotations)
    return Contents(matrix, samples, table_of(frame.columns if named else frame.shape[1]), "X")


def _as_numbers(frame: pd.DataFrame) -> Any:
    dtypes = set(frame.dtypes)
    if dtypes and all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes)
    try:
        return (frame if is_plain else frame.astype(np.float64)).to_numpy()
    except (ValueError, TypeError):
        text = listing(name for name, dtype in frame.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype))
        raise DataError(f"X has columns that are not numbers: {text}. Drop them, or name one as y or groups.") from None


def _of_anndata(data: Any, layer: str | None) -> Contents:
    holder, key = layer_of(data, layer)
    # A view's own X would load all that it selects, and anndata has no public names for what that is.
    whole = data._adata_ref if data.is_view else data
    values = values_of(whole, layer)
    if not data.is_view or _is(values, *ON_DISK):
        matrix = matrix_of(values, is_backing=whole.isbacked and key is None)
        if data.is_view:
            parts = (data._oidx, data._vidx if holder is data else slice(None))
            matrix = selected(matrix, *(np.arange(n)[part] for n, part in zip(matrix.shape, parts, strict=True)))
    else:
        well_formed(values)
        matrix = matrix_of(values_of(data, layer))
    frames = (table if isinstance(table, pd.DataFrame) else table.to_memory() for table in (data.obs, holder.var))
    samples, genes = (table_of(frame.index, {str(name): frame[name] for name in frame}) for frame in frames)
    require_annotated(matrix.shape, samples, genes, "the AnnData")
    return of_one_type(Contents(matrix, samples, named_genes(genes, None, []), "the AnnData"), None)


def layer_of(data: Any, layer: str | None) -> tuple[Any, str | None]:
    """Return the object that has the layer's ``X`` and ``var``; or the AnnData, and the layer's key in ``layers``."""
    own = {"X": data} | ({} if data.raw is None else {"raw": data.raw})
    keys = {f"layers/{key}" if key in own else key: key for key in data.layers if key is not None}
    if layer is not None:
        require_choice("layer", layer, [*own, *keys])
    return (data, keys[layer]) if layer in keys else (own[layer or "X"], None)


def values_of(data: Any, layer: str | None) -> Any:
    holder, key = layer_of(data, layer)
    # anndata opens a backing file again that has been closed.
    with reading(str(data.filename or "the AnnData")), suppress(KeyError):  # a backing file may have no X
        if (values := holder.X if key is None else data.layers[key]) is not None:
            return values
    raise DataError("The AnnData has no X. Set X to the values to use, or name a layer (--layer).")


def matrix_on_disk(values: Any, is_backing: bool) -> Matrix:
    """Workers read an AnnData's backing file themselves, so long as some path leads to the very file that is open."""
    element, is_by_gene = getattr(values, "group", values), getattr(values, "format", None) == "csc"
    shape = values.shape[::-1] if is_by_gene else values.shape
    path = _path_of(element.file) if is_backing else None
    matrix = ContainedMatrix(path, False, element.name, shape) if path else OpenMatrix(element, shape)
    return transposed(matrix) if is_by_gene else matrix


def _path_of(file: Any) -> str | None:
    """The name that it was opened by may since have come to mean another file, or none."""
    # What is open for writing may differ from what is on disk, and other drivers have no descriptor.
    if file.mode != "r" or file.driver != "sec2":
        return None
    descriptor = file.id.get_vfd_handle()
    present = [known.path for known in psutil.Process().open_files() if known.fd == descriptor]
    for path in (os.path.abspath(file.filename), *present):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return path
    return None
