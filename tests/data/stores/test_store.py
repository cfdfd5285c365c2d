import json
import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from helpers import assert_same_model, cells, values_of, write_store

from daskelm import DataError, ELMEnsembleClassifier, open_dataset
from daskelm._data import spool
from daskelm._data.matrix import MemoryMatrix, read_rows
from daskelm._data.simulation import SimulatedMatrix
from daskelm._data.stores import writer as store_writer
from daskelm._data.stores.zarr_access import chunk_files


@pytest.fixture(params=["sparse", "dense"])
def data(request):
    data = cells(120, 80)
    data.X = data.X if request.param == "sparse" else data.X.toarray().astype(np.float64) / 3
    data.obs_names = ["é", "007", "a much longer id, with a comma", *data.obs_names[3:]]
    data.obs["age"] = pd.array([None, *range(119)], "Int64")
    data.obs["site/ward"] = pd.Categorical(["x", None, "y"] * 40)
    data.obs["data"] = np.linspace(0, 1, 120)
    data.obs["Label"] = np.arange(120) % 2 == 0
    data.var["label"] = [f"S{i}" for i in range(80)]
    return data


@pytest.fixture
def store(data, tmp_path, monkeypatch):
    monkeypatch.setattr(store_writer, "CHUNK_VALUES", 100)
    return write_store(data, tmp_path / "data.zarr")


def chunk_of(store):
    return "indices/c/3" if (store / "indices").exists() else "expression/c/3/0"


def test_round_trip(data, store):
    back = open_dataset(store).to_anndata()
    assert (back.X.dtype, sp.issparse(back.X)) == (data.X.dtype, sp.issparse(data.X))
    np.testing.assert_array_equal(values_of(back), values_of(data))
    for ours, theirs in ((back.obs, data.obs), (back.var, data.var)):
        assert ours.to_csv() == theirs.to_csv()


def test_plain_xarray_opens_it(data, store):
    opened = xr.open_zarr(store, consolidated=False)
    assert list(opened["sample"].values) == list(data.obs_names)
    assert list(opened["label"].values) == list(data.obs["label"])
    if sp.issparse(data.X):
        values = sp.csr_array(
            tuple(opened[name].values for name in ("data", "indices", "indptr")), data.shape
        ).toarray()
    else:
        values = opened["expression"].transpose("sample", "gene").values
    np.testing.assert_array_equal(values, values_of(data))
    model = ELMEnsembleClassifier(3, n_keep=3, random_state=0)
    assert_same_model(model.fit(opened, "label"), ELMEnsembleClassifier(3, n_keep=3, random_state=0).fit(data, "label"))


@pytest.mark.parametrize("damage", ["missing", "cut", "empty", "flipped"])
def test_a_damaged_chunk_is_named(store, damage):
    chunk = store / chunk_of(store)
    raw = bytearray(chunk.read_bytes())
    raw[len(raw) // 2] ^= 4 * (damage == "flipped")
    chunk.unlink()
    if damage != "missing":
        chunk.write_bytes(raw[: {"cut": -9, "empty": 0}.get(damage)])
    with pytest.raises(DataError, match=f"chunk {chunk_of(store)} is"):
        ELMEnsembleClassifier(3).fit(store, "label")


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "f8"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_chunk_files_give_what_zarr_gives(form, dtype, tmp_path, monkeypatch):
    if form is sp.csr_array and dtype == "f2":
        dtype = "i8"  # SciPy has no float16
    monkeypatch.setattr(store_writer, "CHUNK_VALUES", 16)
    rng = np.random.default_rng(0)
    store = write_store(form(rng.poisson(1, (50, 7)).astype(dtype)), tmp_path / "store")
    for name in ["expression"] if form is np.asarray else ["data", "indices", "indptr"]:
        array = zarr.open_array(store / name, mode="r")
        files = chunk_files(array, str(store / name))
        for start, stop in [(0, 0), (16, 16), (0, 10**6), *np.sort(rng.integers(array.shape[0], size=(8, 2))).tolist()]:
            np.testing.assert_array_equal(files[start:stop], array[start:stop], strict=True)


@pytest.mark.parametrize("encoding", [{"compressors": "auto"}, {"serializer": zarr.codecs.BytesCodec(endian="big")}])
def test_a_store_that_another_program_encoded_again_is_read(data, store, encoding):
    path = store / ("data" if sp.issparse(data.X) else "expression")
    array = zarr.open_array(path, mode="r")
    zarr.create_array(path, data=array[:], overwrite=True, **{"compressors": array.compressors} | encoding)
    np.testing.assert_array_equal(values_of(open_dataset(store).to_anndata()), values_of(data))


def test_a_missing_chunk_of_labels_is_named(store):
    (store / "label/c/0").unlink()
    with pytest.raises(DataError, match="chunk label/c/0 is missing"):
        open_dataset(store)


def test_zeros_are_not_taken_for_damage(tmp_path):
    for name, zeros in (("dense", np.zeros((5, 4))), ("sparse", sp.csr_array((5, 4)))):
        assert not values_of(open_dataset(write_store(zeros, tmp_path / name)).to_anndata()).any()


def test_a_newer_or_unfinished_store_is_refused(store):
    metadata = json.loads((store / "zarr.json").read_text())
    metadata["attributes"]["daskelm"]["format_version"] = 2
    (store / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(DataError, match=r"version 2.*Upgrade"):
        open_dataset(store)
    (store / "zarr.json").write_text(json.dumps(metadata | {"attributes": {}}))
    with pytest.raises(DataError, match="not a complete"):
        open_dataset(store)


def test_a_failed_write_leaves_the_earlier_store(data, store):
    bad = values_of(data).astype(float)
    bad[100, 3] = np.inf
    with pytest.raises(DataError, match="infinite"):
        write_store(bad, store, overwrite=True)
    np.testing.assert_array_equal(values_of(open_dataset(store).to_anndata()), values_of(data))
    assert [path.name for path in store.parent.iterdir()] == [store.name]


def test_only_a_store_is_replaced_and_only_when_asked(data, store, tmp_path):
    with pytest.raises(DataError, match="overwrite=True"):
        write_store(data, store)
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft").touch()
    with pytest.raises(DataError, match="not a daskelm store"):
        write_store(data, tmp_path / "thesis", overwrite=True)
    opened = open_dataset(store)
    write_store(data[:50].copy(), store, overwrite=True)
    assert open_dataset(store).shape == (50, 80)
    with pytest.raises(DataError, match="rewritten since"):
        opened.to_anndata()


def test_a_fingerprint_follows_the_values_and_not_the_place(data, store, tmp_path):
    def fingerprint(path):
        return open_dataset(path)._contents().matrix.fingerprint()

    assert fingerprint(shutil.copytree(store, tmp_path / "copy")) == fingerprint(store)
    data.X = data.X * 2
    assert fingerprint(write_store(data, tmp_path / "other")) != fingerprint(store)


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix, lambda x: x.toarray()])
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_anndata_files(form, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "BUCKET_VALUES", 100)
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr("daskelm._data.containers.READ_VALUES", 500)
    data = cells(120, 80)
    data.X = form(data.X)
    getattr(data, f"write_{suffix}")(tmp_path / f"cells.{suffix}")
    back = open_dataset(write_store(tmp_path / f"cells.{suffix}", tmp_path / "store")).to_anndata()
    np.testing.assert_array_equal(values_of(back), values_of(data))
    assert back.obs.to_csv() == data.obs.to_csv()


def test_backed_anndata(tmp_path):
    data = cells(120, 80)
    data.write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    for ours, theirs in ((backed, data), (backed[10:100], data[10:100])):
        assert_same_model(*(ELMEnsembleClassifier(3, n_keep=3, random_state=0).fit(x, "label") for x in (ours, theirs)))


def test_reading_scattered_rows(monkeypatch):
    monkeypatch.setattr("daskelm._data.matrix.READ_VALUES", 120)
    values, rng = np.arange(3000).reshape(1000, 3), np.random.default_rng(0)
    for count in (1, 10, 500, 1000):
        rows = np.sort(rng.choice(1000, count, replace=False))
        np.testing.assert_array_equal(read_rows(MemoryMatrix(values), rows), values[rows])


def test_simulation_has_its_density_and_uneven_classes_whatever_the_range():
    matrix = SimulatedMatrix(5000, 2000, 6, 0.05, 1)
    whole = matrix.read(0, 5000)
    assert whole.nnz / 1e7 == pytest.approx(0.05, rel=0.1)
    assert (matrix.read(1234, 4321) != whole[1234:4321]).nnz == 0
    assert sp.csr_array((whole.data, whole.indices, whole.indptr)).has_canonical_format
    sizes = np.bincount(matrix.labels())
    assert sizes.max() > 2 * sizes.min() > 0
