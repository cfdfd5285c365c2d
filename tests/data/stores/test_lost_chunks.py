"""zarr leaves out chunks of zeros, and reads a lost chunk as zeros."""

import json
import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from helpers import ROOT, cells, values_of, write_store

from daskelm import DataError, ELMEnsembleClassifier, open_dataset

pytestmark = pytest.mark.filterwarnings("error:.*lacks the chunks", "ignore:Consolidated metadata")
RELEASED = ROOT / "tests/released/1/cells.zarr"
COUNTS = np.random.default_rng(0).poisson(0.3, (240, 120)).astype("f4")
WORDS = np.array([f"word{at}" for at in range(240)], object)


@pytest.fixture(params=[2, 3])
def written(request, tmp_path):
    """Writes an AnnData zarr, with one of its elements in the given chunks."""

    def write(name, element, chunks):
        root = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=request.param)
        with anndata.settings.override(allow_write_nullable_strings=True, auto_shard_zarr_v3=False):
            obs = pd.DataFrame({"column": 1}, WORDS)
            for key, part in {"X": COUNTS, "obs": obs, "var": pd.DataFrame(index=WORDS[:120])}.items():
                anndata.io.write_elem(root, key, part)
            folder, _, key = name.rpartition("/")
            anndata.io.write_elem(root[folder] if folder else root, key, element, dataset_kwargs={"chunks": chunks})
        return tmp_path / "a.zarr"

    return write


def lose(array, *chunk):
    (array / zarr.open_array(array, mode="r").metadata.encode_chunk_key(chunk)).unlink()


@pytest.mark.parametrize(
    ("chunks", "chunk"),
    [((20, 40), (5, 1)), ((20, 40), (0, 0)), ((50, 120), (4, 0)), ((240, 30), (0, 2)), ((240, 120), (0, 0))],
)
def test_a_dense_matrix_that_lost_a_chunk(written, chunks, chunk):
    store = written("X", COUNTS, chunks)
    lose(store / "X", *chunk)
    for X in (store, zarr.open_array(store / "X", mode="r")):
        with pytest.raises(DataError, match="is missing"):
            ELMEnsembleClassifier(1).fit(X, np.arange(240) % 2)


def test_a_gap_too_small_to_judge_is_warned_of(written):
    store = written("X", COUNTS, (1, 120))
    lose(store / "X", 7, 0)
    with pytest.warns(UserWarning, match="lacks the chunks"):
        open_dataset(store)


@pytest.mark.parametrize(
    "blank",
    [np.s_[:, 80:], np.s_[33:110], np.s_[:120, 70:], np.s_[50:, :40], np.random.default_rng(0).random(240) < 0.93],
    ids=["padded genes", "empty cells", "first study", "second study", "droplets"],
)
def test_a_dense_matrix_with_chunks_of_zeros(written, blank):
    X = COUNTS.copy()
    X[blank] = 0
    store = written("X", X, (20, 20))
    assert zarr.open_array(store / "X", mode="r").nchunks_initialized < 72
    np.testing.assert_array_equal(values_of(open_dataset(store).to_anndata()), X)


@pytest.mark.parametrize(
    ("name", "element", "part"),
    [
        ("_index", pd.array(WORDS, "string"), "values"),
        ("column", pd.array(WORDS, "string"), "values"),
        ("column", WORDS, ""),
        ("column", pd.Categorical(WORDS), "categories"),
        ("column", pd.Categorical(["a", "b", "c"] * 80), "codes"),
        ("column", pd.Categorical(np.repeat(["a", "b", "c"], [25, 130, 85])), "codes"),
        ("column", pd.array([None, *range(239)], "Int64"), "values"),
        ("column", np.linspace(1, 2, 240), ""),
    ],
)
def test_a_column_that_lost_a_chunk(written, name, element, part):
    store = written(f"obs/{name}", element, (40,))
    assert len(open_dataset(store).samples) == 240
    lose(store / "obs" / name / part, 2)
    with pytest.raises(DataError, match=f"chunk obs/{name}/.*2 is missing"):
        open_dataset(store)


@pytest.mark.parametrize(
    "element",
    [
        pd.Categorical(np.repeat(["b", "a", "c"], 80)),
        pd.Categorical(["a"] * 240),
        pd.array([*WORDS[:80], *[None] * 80, *WORDS[:80]], "string"),
        pd.array([*range(80), *[None] * 160], "Int64"),
        np.array([*WORDS[:70], *[""] * 170], object),
        np.arange(240) == 100,
        np.zeros(240),
    ],
)
def test_a_column_with_chunks_of_zeros(written, element):
    assert list(map(str, open_dataset(written("obs/column", element, (40,))).samples["column"])) == list(
        map(str, element)
    )


def test_a_column_of_an_unknown_data_type_is_left_out(written):
    store = written("obs/column", np.arange(240), (40,))
    (path,) = (file for file in (store / "obs/column").iterdir() if file.name in ("zarr.json", ".zarray"))
    metadata = json.loads(path.read_text())
    path.write_text(json.dumps(metadata | {"dtype" if "dtype" in metadata else "data_type": "int512"}))
    assert open_dataset(store).samples.shape == (240, 0)


@pytest.mark.parametrize("rows", [[0], [4, 2, 0]])
@pytest.mark.parametrize("has_zero_fills", [False, True])
def test_a_saved_selection_with_constant_columns(tmp_path, rows, has_zero_fills):
    data = cells(6, 30, 2, 0.4)
    data.obs = data.obs.assign(flag=[False, True] * 3, batch=[0, 1] * 3, dose=[0, 0.5] * 3, note=[None, "x"] * 3)
    store = write_store(data, tmp_path / "a.zarr")
    for name in ["batch", "dose", "note", "_sample_position"] * has_zero_fills:
        metadata = json.loads((store / name / "zarr.json").read_text())
        (store / name / "zarr.json").write_text(json.dumps(metadata | {"fill_value": "" if name == "note" else 0}))
    xr.open_zarr(store, consolidated=False).isel(sample=rows).to_zarr(tmp_path / "b.zarr", consolidated=False)
    found = open_dataset(tmp_path / "b.zarr").to_anndata()
    assert found.obs.to_csv() == data.obs.iloc[rows].to_csv()
    np.testing.assert_array_equal(values_of(found), values_of(data)[rows])
    if not has_zero_fills:
        lose(tmp_path / "b.zarr/batch", 0)
        with pytest.raises(DataError, match="batch/c/0 is missing"):
            open_dataset(tmp_path / "b.zarr")


@pytest.mark.parametrize("mark", ["consolidated", "floats", "dropped"])
def test_a_sparse_store_that_was_reordered_without_positions_is_refused(tmp_path, mark):
    whole = xr.open_zarr(RELEASED, consolidated=False)
    if mark == "floats":
        whole["data"] = whole["data"].astype("f4")
    if mark == "dropped":
        whole = xr.open_zarr(write_store(RELEASED, tmp_path / "a.zarr"), consolidated=False)
        whole = whole.drop_vars("_sample_position")
    whole.sortby("label").to_zarr(store := tmp_path / "b.zarr", consolidated=mark == "consolidated")
    for X in (store, xr.open_zarr(store, consolidated=False)):
        with pytest.raises(DataError, match="cannot be told"):
            write_store(X, tmp_path / "c.zarr")


def test_a_released_store_may_be_appended_to_and_consolidated(tmp_path):
    store = shutil.copytree(RELEASED, tmp_path / "a.zarr")
    xr.Dataset({"batch": ("sample", np.arange(45))}).to_zarr(store, mode="a")
    assert (open_dataset(store).to_anndata().X != open_dataset(RELEASED).to_anndata().X).nnz == 0
