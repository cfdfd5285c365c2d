"""To and from xarray: a two-dimensional array, or a store as ``xarray.open_zarr`` returns it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskelm._api.data.dask_arrays import Computed, dask_array_of
from daskelm._core.arrays import Array, Block
from daskelm._data.annotated import named_genes, of_one_type
from daskelm._data.annotations import has_ids, table_of
from daskelm._data.contents import Contents
from daskelm._data.matrix import Matrix, MemoryMatrix, are_positions, selected
from daskelm._data.readers.zarr_store import read_stored
from daskelm._data.stores.description import DIMENSIONS, MARKER, POSITIONS, SPARSE, require_known_order
from daskelm._data.stores.zarr_access import open_group, zarr_store
from daskelm._errors import DataError, listing
from daskelm._files import reading, resolve

SAMPLE_DIMENSIONS = ("sample", "samples", "cell", "cells", "obs")
GENE_DIMENSIONS = ("gene", "genes", "feature", "features", "var")
HOW_TO_SELECT = "Open the store with xarray.open_zarr, and select from it only with sel, isel or sortby."


class _CsrVariables(Matrix):
    is_sparse = True

    def __init__(self, dataset: xr.Dataset) -> None:
        data, indices, indptr = variables = [dataset[name].variable for name in SPARSE]
        if any(variable.ndim != 1 or variable.dtype.kind not in "iu" for variable in (indices, indptr)) or not (
            data.shape == indices.shape and indptr.size and (int(indptr[0]), int(indptr[-1])) == (0, data.size)
        ):
            raise DataError(f"X's sparse values ({listing(SPARSE)}) no longer fit together. {HOW_TO_SELECT}")
        self.shape, self.dtype, self.n_entries = (indptr.size - 1, _n_genes(dataset)), data.dtype, data.size
        self.variables = [Computed(variable.data) if variable.chunks else variable for variable in variables]
        self.is_portable = all(isinstance(variable, Computed) and variable.is_portable for variable in self.variables)

    def read(self, start: int, stop: int) -> Block:
        return read_stored(self.variables, start, stop, self.shape[1], "X")


def contents_of_xarray(X: Any, matrix_of: Callable[[Any], Matrix]) -> Contents:
    if isinstance(X, xr.Dataset) and set(SPARSE) <= set(X.variables):
        whole = _CsrVariables(X)
        rows, genes = (_positions(X, name, length) for name, length in zip(DIMENSIONS, whole.shape, strict=True))
        matrix = selected(whole, rows, genes)
        dimensions = [str(X[POSITIONS[name]].dims[0]) if POSITIONS[name] in X else name for name in DIMENSIONS]
    else:
        array = X if isinstance(X, xr.DataArray) else _only_matrix(X)
        if array.ndim != 2:
            raise DataError(f"X has the dimensions {listing(array.dims)}; it must have two, samples and genes.")
        if array.dims[0] in GENE_DIMENSIONS or array.dims[1] in SAMPLE_DIMENSIONS:
            array = array.transpose()
        matrix = matrix_of(array.data) if array.chunks else MemoryMatrix(array.variable)
        dimensions = list(map(str, array.dims))
    samples, genes = (_annotations(X, name, size) for name, size in zip(dimensions, matrix.shape, strict=True))
    return of_one_type(Contents(matrix, samples, named_genes(genes, None, []), "X"), None)


def xarray_of(contents: Contents) -> xr.DataArray:
    coordinates: dict[str, Any] = {}
    for dimension, table in zip(DIMENSIONS, (contents.samples, contents.genes), strict=True):
        coordinates |= {dimension: table.index.to_numpy(object)} if has_ids(table) else {}
        for name, column in table.items():
            is_taken = name in coordinates or name in DIMENSIONS
            # xarray can save no gap among booleans.
            column = column.astype(float) if column.dtype.kind == "b" and column.hasnans else column
            coordinates[f"{dimension}_{name}" if is_taken else name] = (dimension, column.to_numpy())
    return xr.DataArray(dask_array_of(contents.matrix), coordinates, DIMENSIONS, "expression")


def _n_genes(dataset: xr.Dataset) -> int:
    """Count the genes that the sparse values had before any selection."""
    if MARKER in dataset.attrs:
        return int(dataset.attrs[MARKER]["shape"][1])
    if POSITIONS["gene"] in dataset and MARKER in dataset[POSITIONS["gene"]].attrs:
        return int(dataset[POSITIONS["gene"]].attrs[MARKER]["of"])
    stored = _as_stored(dataset)
    if "gene" not in stored.sizes or (POSITIONS["gene"] in stored and MARKER not in stored[POSITIONS["gene"]].attrs):
        raise DataError(f"X does not say how many genes its sparse values have. {HOW_TO_SELECT}")
    return _n_genes(stored) if POSITIONS["gene"] in stored else stored.sizes["gene"]


def _positions(dataset: xr.Dataset, dimension: str, length: int) -> Array | None:
    """Which of the sparse values' rows or columns the selection kept."""
    positions: Array | None
    if POSITIONS[dimension] in dataset:
        positions = dataset[POSITIONS[dimension]].values
    elif dimension in dataset.sizes or dimension in dataset.variables:
        positions = _positions_by_id(dataset, dimension, length)
    else:
        return None
    if positions is None or not are_positions(positions, length):
        raise DataError(f"Which stored values belong to X's {dimension}s cannot be told. {HOW_TO_SELECT}")
    return positions


def _positions_by_id(dataset: xr.Dataset, dimension: str, length: int) -> Array | None:
    """Find the selected positions by comparing ids with the store that was opened, where no variable holds them."""
    stored = _as_stored(dataset)
    positions = stored[POSITIONS[dimension]].values if POSITIONS[dimension] in stored else np.arange(length)
    if stored.sizes.get(dimension) != len(positions) or dimension not in dataset.sizes:
        return None
    ours, theirs = (_annotations(X, dimension, X.sizes[dimension]) for X in (dataset, stored))
    if has_ids(theirs) and has_ids(ours) and not ours.index.equals(theirs.index):
        is_known = theirs.index.is_unique and ours.index.isin(theirs.index).all()
        return positions[theirs.index.get_indexer(ours.index)] if is_known else None
    shared = ours.columns.intersection(theirs.columns)
    is_unmoved = (has_ids(theirs) and has_ids(ours)) or (len(shared) and ours[shared].equals(theirs[shared]))
    return positions if is_unmoved else None


def _as_stored(dataset: xr.Dataset) -> xr.Dataset:
    if "source" not in dataset.encoding:
        raise DataError(f"X has sparse values, but does not say which store they are from. {HOW_TO_SELECT}")
    source = resolve(dataset.encoding["source"])
    require_known_order(open_group(source), source)
    with reading(source):
        return xr.open_zarr(zarr_store(source), consolidated=False, chunks=None)


def _only_matrix(dataset: xr.Dataset) -> xr.DataArray:
    names = [name for name, variable in dataset.data_vars.items() if variable.ndim == 2]
    if len(names) != 1:
        raise DataError(f"X must have one two-dimensional variable, and has: {listing(names)}. Pass X[name].")
    return dataset[names[0]]


def _annotations(X: Any, dimension: str, size: int) -> pd.DataFrame:
    variables = X.variables if isinstance(X, xr.Dataset) else X.coords
    along = {str(n): x.values for n, x in variables.items() if x.dims == (dimension,) and n not in POSITIONS.values()}
    columns = {name: values.astype(object) if values.dtype.kind == "T" else values for name, values in along.items()}
    ids = columns.pop(dimension, None)
    return table_of(size if ids is None or np.array_equal(ids, np.arange(size)) else ids, columns)
