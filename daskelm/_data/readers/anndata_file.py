"""h5ad files and AnnData's zarr groups."""

from __future__ import annotations

from typing import Any

import pandas as pd

from daskelm._data.annotations import table_of
from daskelm._data.containers import ContainedMatrix, open_container, transposed
from daskelm._data.dataset import Contents, ReadOptions
from daskelm._data.matrix import Matrix
from daskelm._errors import DataError


def read_h5ad(location: str, options: ReadOptions) -> Contents:
    return _read(location, is_zarr=False)


def read_anndata_zarr(location: str, options: ReadOptions) -> Contents:
    return _read(location, is_zarr=True)


def annotations_of(frame: pd.DataFrame) -> pd.DataFrame:
    return table_of(frame.index, {str(name): frame[name] for name in frame.columns})


def _read(location: str, is_zarr: bool) -> Contents:
    from anndata.io import read_elem

    with open_container(location, is_zarr) as root:
        if "X" not in root:
            raise DataError(f"{location} has no matrix X. Write the values to X.")
        samples, genes = annotations_of(read_elem(root["obs"])), annotations_of(read_elem(root["var"]))
        matrix = _matrix(location, is_zarr, "X", root["X"])
    return Contents(matrix, samples, genes, location, "AnnData-zarr" if is_zarr else "h5ad")


def _matrix(location: str, is_zarr: bool, path: str, element: Any) -> Matrix:
    if hasattr(element, "dtype"):
        return ContainedMatrix(location, is_zarr, path, element.shape, is_sparse=False)
    n_samples, n_genes = map(int, element.attrs["shape"])
    if element.attrs["encoding-type"] == "csr_matrix":
        return ContainedMatrix(location, is_zarr, path, (n_samples, n_genes), is_sparse=True)
    return transposed(ContainedMatrix(location, is_zarr, path, (n_genes, n_samples), is_sparse=True))
