"""Sparse structure that a compiled kernel would follow out of its arrays."""

import anndata
import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from helpers import cells, write_store

from daskelm import DataError, ELMEnsembleClassifier, open_dataset

DATA = cells(120, 80)
FAULTS = {
    "overrun": ("indptr", 5, 10**8),
    "decrease": ("indptr", 5, 0),
    "late start": ("indptr", 0, 1),
    "negative end": ("indptr", -1, -1),
    "too large": ("indices", 5, 10**8),
    "negative": ("indices", 5, -(10**8)),
}


def fit(X):
    ELMEnsembleClassifier(1, random_state=0).fit(X, DATA.obs["label"].to_numpy())


def broken(fault, form=sp.csr_matrix):
    X, (name, at, value) = form(DATA.X, copy=True), FAULTS[fault]
    assert X.has_canonical_format
    getattr(X, name)[at] = value
    return X


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_array, sp.bsr_array])
def test_in_memory(form, fault):
    with pytest.raises(DataError, match="malformed sparse"):
        fit(broken(fault, form))


def test_in_other_layouts():
    coordinates, lists, outside = DATA.X.tocoo(copy=True), DATA.X.tolil(), DATA.X.tolil()
    coordinates.row[3] = 10**8
    lists.data[3] += [1] * 10**5
    outside.rows[3][-1] = 10**8
    for X in (coordinates, lists, outside):
        with pytest.raises(DataError, match="malformed sparse"):
            fit(X)


@pytest.mark.parametrize("fault", ["overrun", "too large"])
def test_inside_other_objects(fault):
    data = DATA.copy()
    view = data[::-1]
    name, at, value = FAULTS[fault]
    getattr(data.X, name)[at] = value
    chunk = da.from_delayed(dask.delayed(broken)(fault), DATA.shape, meta=DATA.X[:0, :0])
    for X in (data, view, chunk):
        with pytest.raises(DataError, match="malformed sparse"):
            fit(X)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix])
def test_in_a_file(tmp_path, form, fault):
    anndata.AnnData(form(DATA.X)).write_h5ad(path := tmp_path / "a.h5ad")
    name, at, value = FAULTS[fault]
    with h5py.File(path, "r+") as file:
        file["X"][name][at] = value
    backed = anndata.read_h5ad(path, backed="r")
    for X in (path, backed, backed[::-1], backed.X):
        with pytest.raises(DataError, match="corrupt"):
            fit(X)


def test_indices_that_are_floats(tmp_path):
    DATA.copy().write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        for name in ("X/indices", "X/indptr"):
            file[name] = file.pop(name)[:].astype(float)
    assert (open_dataset(path).to_anndata().X != DATA.X).nnz == 0
    with h5py.File(path, "r+") as file:
        file["X/indices"][5] = np.nan
    with pytest.raises(DataError, match="corrupt"):
        fit(path)


def test_a_stores_row_that_claims_the_values_of_others(tmp_path):
    store = write_store(DATA, tmp_path / "a.zarr")
    zarr.open_array(store / "indptr", mode="r+")[1:100] = DATA.X.indptr[100]
    for X in (store, xr.open_zarr(store, consolidated=False)):
        with pytest.raises(DataError, match="names a gene twice"):
            fit(X)
