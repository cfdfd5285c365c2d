"""xarray objects as input: a two-dimensional array, or a store as ``xarray.open_zarr`` returns it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskelm._core.arrays import Block
from daskelm._data.annotations import table_of
from daskelm._data.dataset import Contents
from daskelm._data.matrix import Matrix, SlicedMatrix, canonical, read_compressed
from daskelm._data.store import MARKER, SPARSE
from daskelm._errors import DataError, listing

SAMPLE_DIMENSIONS = ("sample", "samples", "cell", "cells", "obs")
GENE_DIMENSIONS = ("gene", "genes", "feature", "features", "var")


class _CsrVariables(Matrix):
    is_sparse = True

    def __init__(self, dataset: xr.Dataset) -> None:
        self.variables = [dataset[name].variable for name in SPARSE]
        self.shape, self.dtype = tuple(dataset.attrs[MARKER]["shape"]), self.variables[0].dtype

    def read(self, start: int, stop: int) -> Block:
        data, indices, indptr = self.variables
        return canonical(read_compressed(data, indices, indptr, start, stop, self.shape[1], "X"))


def contents_of_xarray(X: Any, matrix_of: Callable[[Any], Matrix]) -> Contents:
    if isinstance(X, xr.Dataset) and MARKER in X.attrs and set(SPARSE) <= set(X.variables):
        matrix: Matrix = _CsrVariables(X)
        dimensions = ["sample", "gene"]
        if tuple(X.sizes.get(name, size) for name, size in zip(dimensions, matrix.shape, strict=True)) != matrix.shape:
            raise DataError(
                "Selecting samples or genes in xarray does not select a sparse store's values. Pass it whole."
            )
    else:
        array = X if isinstance(X, xr.DataArray) else _only_matrix(X)
        if array.ndim != 2:
            raise DataError(f"X has the dimensions {listing(array.dims)}; it must have two, samples and genes.")
        if array.dims[0] in GENE_DIMENSIONS or array.dims[1] in SAMPLE_DIMENSIONS:
            array = array.transpose()
        matrix = matrix_of(array.data) if array.chunks else SlicedMatrix(array.variable)
        dimensions = list(map(str, array.dims))
    samples, genes = (_annotations(X, name, size) for name, size in zip(dimensions, matrix.shape, strict=True))
    return Contents(matrix, samples, genes, "X")


def _only_matrix(dataset: xr.Dataset) -> xr.DataArray:
    names = [name for name, variable in dataset.data_vars.items() if variable.ndim == 2]
    if len(names) != 1:
        raise DataError(f"X must have one two-dimensional variable, and has: {listing(names)}. Pass X[name].")
    return dataset[names[0]]


def _annotations(X: Any, dimension: str, size: int) -> pd.DataFrame:
    variables = X.variables if isinstance(X, xr.Dataset) else X.coords
    columns = {str(name): variable.values for name, variable in variables.items() if variable.dims == (dimension,)}
    columns = {name: values.astype(object) if values.dtype.kind == "T" else values for name, values in columns.items()}
    ids = columns.pop(dimension, None)
    return table_of(size if ids is None or np.array_equal(ids, np.arange(size)) else ids, columns)
