"""Files and commands that declare or ask for more than is there, or than memory holds."""

import io
import json
import zipfile

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from helpers import ROOT, cells, run, values_of, write_plain_zarr, write_store

from daskelm import DataError, load_model, open_dataset

MANY = 6_000_000
MODEL = ROOT / "tests/released/1/cells.delm"
pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2")


def hollow(file, name, shape, dtype):
    file.pop(name, None)
    file.create_dataset(name, shape, dtype, chunks=tuple(min(length, 1000) for length in shape))


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("ids", "others"),
    [
        ("obs/_index", ["X", "var/_index"]),
        ("col_attrs/CellID", ["matrix", "row_attrs/Gene"]),
        ("run/barcodes", ["run/indptr", "run/genes", "run/gene_names"]),
    ],
)
def test_ids_that_are_declared_but_not_stored(tmp_path, ids, others):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        hollow(file, ids, (MANY,), "S16")
        for name in others:
            hollow(file, name, *{"X": ((MANY, 2), "f4"), "matrix": ((2, MANY), "f4")}.get(name, ((2,), "S4")))
    with pytest.raises(DataError, match="declares 6,000,000 values"):
        open_dataset(tmp_path / "a.h5")


def test_values_that_are_declared_but_not_stored(tmp_path):
    cells(20, 10).write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        hollow(file, "X/data", (10**10,), "f4")
    with pytest.raises(DataError, match="declares 10,000,000,000 values in /X/data"):
        open_dataset(tmp_path / "a.h5ad")


def test_anndata_zarr_that_declares_many_ids(tmp_path):
    write_plain_zarr(cells(20, 10), tmp_path / "a.zarr")
    zarr.open_array(tmp_path / "a.zarr/obs/_index", mode="r+").resize((MANY,))
    with pytest.raises(DataError, match="declares 6,000,000 values"):
        open_dataset(tmp_path / "a.zarr")


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shape", [[4, 3], [6, 2], [6, 7], [900_000_000, 3]])
def test_a_stores_shape_is_compared_with_its_arrays(tmp_path, form, shape):
    store = write_store(form(np.ones((6, 3))), tmp_path / "a.zarr")
    edit(store / "zarr.json", lambda group: group["attributes"]["daskelm"].update(shape=shape))
    with pytest.raises(DataError, match="shape"):
        open_dataset(store)


def test_a_store_is_as_long_as_its_chunks(tmp_path):
    store = write_store(np.ones((6, 3)), tmp_path / "a.zarr")
    edit(store / "zarr.json", lambda group: group["attributes"]["daskelm"].update(shape=[MANY, 3]))
    edit(store / "expression/zarr.json", lambda array: array.update(shape=[MANY, 3]))
    with pytest.raises(DataError, match="is missing"):
        open_dataset(store)


@pytest.mark.parametrize("fault", ["array", "padding", "genes", "classes"])
def test_a_model_that_declares_too_much(tmp_path, fault):
    with zipfile.ZipFile(MODEL) as model:
        entries = {name: model.read(name) for name in model.namelist()}
    document = json.loads(entries["daskelm.json"])
    if fault == "array":
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)})
        entries[list(entries)[-1]] = header.getvalue()
    document["n_genes"] *= 10**9 if fault == "genes" else 1
    document["classes"]["dtype"] = "<U5000000" if fault == "classes" else "object"
    entries["daskelm.json"] = json.dumps(document) + " " * 2**26 * (fault == "padding")
    with zipfile.ZipFile(tmp_path / "model", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as model:
        for name, content in entries.items():
            model.writestr(name, content)
    with pytest.raises(DataError, match="declares"):
        load_model(tmp_path / "model")


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")


@pytest.mark.parametrize("sizes", [(10**6, 2, 2), (10**4, 2, 5000), (10**9, 10**7, 2)])
def test_a_simulation_that_cannot_fit(tmp_path, little_memory, sizes):
    command = "simulate a.zarr --samples {} --genes {} --classes {}".format(*sizes)
    assert "would take" in run(*command.split(), cwd=tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())


def test_values_that_cannot_be_loaded(tmp_path, little_memory):
    write_plain_zarr(anndata.AnnData(shape=(6000, 5000)), tmp_path / "a.zarr")
    zarr.create_array(tmp_path / "a.zarr/X", shape=(6000, 5000), dtype="f4", zarr_format=2, overwrite=True)
    dataset = open_dataset(tmp_path / "a.zarr")
    with pytest.raises(DataError, match="GB of memory"):
        dataset.to_anndata()


def chunked(path, X):
    """An AnnData zarr store whose matrix is in chunks of four."""
    write_plain_zarr(anndata.AnnData(X, pd.DataFrame(index=[f"c{row}" for row in range(X.shape[0])])), path)
    for name in ("data", "indices", "indptr"):
        zarr.create_array(path / "X" / name, data=getattr(X, name), chunks=(4,), zarr_format=2, overwrite=True)
    return path


@pytest.mark.parametrize("chunk", ["indptr/0", "indptr/1", "indptr/2", "indices/3", "../obs/_index/0"])
@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix])
def test_a_lost_chunk_of_an_anndata_store_is_named(tmp_path, form, chunk):
    store = chunked(tmp_path / "a.zarr", form(np.arange(1.0, 101).reshape(10, 10)))
    (store / "X" / chunk).unlink()
    with pytest.raises(DataError, match=f"{chunk.lstrip('./')} is missing"):
        open_dataset(store)


@pytest.mark.filterwarnings("error::UserWarning:test_declared_sizes")
def test_chunks_of_zeros_are_no_damage(tmp_path):
    values = np.ones((16, 3))
    values[:5], values[5:10, 1:] = 0, 0
    X = sp.csr_matrix(values)
    X.data[7:13] = 0
    store = chunked(tmp_path / "a.zarr", X)
    assert not any((store / "X" / chunk).exists() for chunk in ("indptr/0", "indices/0", "data/2"))
    np.testing.assert_array_equal(values_of(open_dataset(store).to_anndata()), X.toarray())
    (store / "X/data/4").unlink()
    with pytest.warns(UserWarning, match="lacks the chunks 'X/data/4'"):
        open_dataset(store)


@pytest.mark.parametrize("size", [512, 4096])
def test_hdf5_after_a_user_block(tmp_path, size):
    data = cells(20, 10)
    for name, group, key in (("a.h5ad", "/", "/"), ("a.h5mu", "mod", "rna")):
        with h5py.File(tmp_path / name, "w", userblock_size=size) as file:
            anndata.io.write_elem(file.require_group(group), key, data)
        np.testing.assert_array_equal(values_of(open_dataset(tmp_path / name).to_anndata()), values_of(data))
