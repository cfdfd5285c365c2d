"""Whatever the user passes as X, as the data layer's contents."""

from __future__ import annotations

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
from daskelm._data.annotated import named_genes, of_one_type
from daskelm._data.annotations import table_of
from daskelm._data.containers import ContainedMatrix, OpenMatrix, require_annotated, transposed
from daskelm._data.contents import Contents, Hints
from daskelm._data.matrix import Matrix, MemoryMatrix, selected, well_formed
from daskelm._data.readers.anndata_file import annotations_of
from daskelm._errors import DataError, listing, require_choice, suggestion
from daskelm._files import reading


def contents_of(X: Any, hints: Hints, layer: str | None = None) -> Contents:
    if isinstance(X, str | os.PathLike):
        X = open_dataset(X, layer=layer, sample_columns=hints.columns, known_genes=hints.gene_ids)
    elif layer is not None and not _is(X, "anndata", "AnnData"):
        remedy = "Give it to open_dataset" if isinstance(X, Dataset) else "Leave it out"
        raise DataError(f"--layer is for an AnnData or a path, and X is of the type {type(X).__name__}. {remedy}.")
    if isinstance(X, Dataset):
        contents = X._contents(hints)
    elif isinstance(X, pd.DataFrame):
        contents = _of_frame(X, hints)
    elif _is(X, "anndata", "AnnData"):
        contents = _of_anndata(X, layer)
    elif _is(X, "xarray", "DataArray") or _is(X, "xarray", "Dataset"):
        from daskelm._api.data.xarrays import contents_of_xarray

        contents = contents_of_xarray(X, matrix_of)
    else:
        matrix = matrix_of(X)
        names = list(getattr(X, "columns", ()))
        contents = Contents(matrix, table_of(matrix.shape[0]), table_of(names or matrix.shape[1]), "X")
    if 0 in contents.matrix.shape:
        raise DataError(
            f"{contents.source} has {contents.matrix.shape[0]} samples and {contents.matrix.shape[1]} genes."
        )
    return contents.with_columns(hints.columns)


def matrix_of(values: Any, *, is_backing: bool = False) -> Matrix:
    if _is_on_disk(values) or _is(values, "dask.array", "Array"):
        if len(values.shape) != 2 or not np.all(np.array(values.shape) > 0) or values.dtype.kind not in "biuf":
            raise DataError(
                f"X has shape {values.shape} and type {values.dtype}; it must be numbers, samples x genes, of a known "
                "size (for a Dask array, call compute_chunk_sizes)."
            )
        from daskelm._api.data.dask_arrays import DaskMatrix

        return matrix_on_disk(values, is_backing) if _is_on_disk(values) else DaskMatrix(values)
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


def _is_on_disk(values: Any) -> bool:
    kinds = [("zarr", "Array"), ("h5py", "Dataset"), ("anndata.abc", "CSRDataset"), ("anndata.abc", "CSCDataset")]
    return any(_is(values, *kind) for kind in kinds)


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
    return (
        is_list(X)
        and len(X) > 0
        and all(
            isinstance(x, str | os.PathLike | Dataset)
            or len(getattr(x, "shape", ())) == 2
            or _is(x, "xarray", "Dataset")
            for x in X
        )
    )


def is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | range)


def _is_scalar(kind: type) -> bool:
    return issubclass(kind, Number | np.generic | str | bytes | None)


def _is(value: Any, module: str, name: str) -> bool:
    """Act as isinstance does, without the slow import of a library that the user has not imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _of_frame(frame: pd.DataFrame, hints: Hints) -> Contents:
    for name in hints.columns:
        if name not in frame.columns:
            raise DataError(f"X has no column {name!r}.{suggestion(name, frame.columns) or ' Name one that it has.'}")
    annotations = {name: frame[name] for name in hints.columns}
    unused = _columns_of_text(frame, hints.gene_ids) if hints.gene_ids else []
    frame = frame.drop(columns=[*annotations, *unused]) if annotations or unused else frame
    if len(frame.columns) and all(
        isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes
    ):
        matrix = matrix_of(frame.sparse.to_coo())
    elif all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(frame.dtypes)):
        matrix = matrix_of(frame.to_numpy())
    else:
        matrix = matrix_of(_as_numbers(frame))
    # Columns 0, 1, 2 are positions, but other numbers may be Entrez ids, whose order must not be trusted.
    named = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    samples = table_of(len(frame) if frame.index.equals(pd.RangeIndex(len(frame))) else frame.index, annotations)
    return Contents(matrix, samples, table_of(frame.columns if named else frame.shape[1]), "X")


def _columns_of_text(frame: pd.DataFrame, genes: frozenset[str]) -> list[Any]:
    """Find the columns of text that are none of the ``genes``, and so describe the samples."""
    return [
        name
        for at, (name, dtype) in enumerate(frame.dtypes.items())
        if dtype.kind not in "biuf"
        and str(name) not in genes
        and pd.to_numeric(frame.iloc[:, at].astype(str), errors="coerce").isna().any()
    ]


def _as_numbers(frame: pd.DataFrame) -> Any:
    try:
        return frame.astype(np.float64).to_numpy()
    except (ValueError, TypeError):
        text = [name for name, dtype in frame.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]
        raise DataError(
            f"X has columns that are not numbers: {listing(text)}. Drop them, or name one as y or groups."
        ) from None


def _of_anndata(data: Any, layer: str | None) -> Contents:
    holder, key = layer_of(data, layer)
    # A view's own X would load all that it selects, and anndata has no public names for what that is.
    whole = data._adata_ref if data.is_view else data
    values = values_of(whole, layer)
    if not data.is_view or _is_on_disk(values):
        matrix = matrix_of(values, is_backing=whole.isbacked and key is None)
        if data.is_view:
            parts = (data._oidx, data._vidx if holder is data else slice(None))
            matrix = selected(matrix, *(np.arange(n)[part] for n, part in zip(matrix.shape, parts, strict=True)))
    else:
        well_formed(values)
        matrix = matrix_of(values_of(data, layer))
    obs, var = (table if isinstance(table, pd.DataFrame) else table.to_memory() for table in (data.obs, holder.var))
    require_annotated(matrix.shape, obs, var, "the AnnData")
    genes = named_genes(annotations_of(var), None, [])
    return of_one_type(Contents(matrix, annotations_of(obs), genes, "the AnnData"), None)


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
    with reading(str(data.filename or "the AnnData")):
        try:
            values = holder.X if key is None else data.layers[key]
        except KeyError:  # a backing file has none
            values = None
    if values is None:
        raise DataError("The AnnData has no X. Set X to the values to use, or name a layer (--layer).")
    return values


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
