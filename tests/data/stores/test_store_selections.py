"""Stores that xarray has selected from, saved or appended to, and stores on a web server."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import ROOT, cells, values_of, write_plain_zarr, write_store

from daskelm import DataError, ELMEnsembleClassifier, open_dataset

RELEASED = ROOT / "tests/released/1/cells.zarr"
DATA = cells(40, 30, 2, 0.4)
DATA.obs["site/ward"] = pd.Categorical(["x", "y"] * 20)
DATA.var["is_filtered"] = False
ROWS, GENES = [7, 39, 0, 7, 21, 20], np.arange(30)[::-1]


def opened(store):
    return xr.open_zarr(store, consolidated=False, chunks=None)


def assert_holds(store, data):
    found = open_dataset(store).to_anndata()
    assert (list(found.obs_names), list(found.var_names)) == (list(data.obs_names), list(data.var_names))
    assert list(found.obs["label"]) == list(data.obs["label"])
    np.testing.assert_array_equal(values_of(found), values_of(data))


@pytest.fixture(params=["sparse", "dense"])
def store(request, tmp_path):
    data = DATA.copy()
    data.X = data.X if request.param == "sparse" else data.X.toarray()
    return write_store(data, tmp_path / "a.zarr")


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_a_selection_gives_the_selected_data(store, tmp_path):
    selection = opened(store).isel(sample=ROWS, gene=GENES)
    assert_holds(write_store(selection, tmp_path / "chosen"), DATA[ROWS, GENES].copy())
    in_order = DATA[np.argsort(DATA.obs["label"].to_numpy(), kind="stable")]
    assert_holds(write_store(opened(store).sortby("label"), tmp_path / "sorted"), in_order)


def test_a_selection_from_a_released_store_goes_by_its_ids(tmp_path):
    whole, backwards = open_dataset(RELEASED).to_anndata(), opened(RELEASED).isel(sample=slice(None, None, -1))
    assert_holds(write_store(backwards, tmp_path / "a"), whole[::-1])
    with pytest.raises(DataError, match="cannot be told"):
        write_store(backwards.assign_coords(sample=np.arange(len(whole)) + 5), tmp_path / "b")


def test_a_saved_selection_is_read_rightly_or_refused(store, tmp_path):
    opened(store).isel(sample=slice(None, None, -1), gene=GENES).to_zarr(tmp_path / "turned", consolidated=False)
    assert_holds(tmp_path / "turned", DATA[::-1, GENES])
    opened(store).isel(sample=slice(5, 25)).to_zarr(tmp_path / "part", consolidated=False)
    if (store / "indptr").exists():
        assert_holds(tmp_path / "part", DATA[5:25])
    else:
        with pytest.raises(DataError, match=r"shape \(20, 30\).*xarray.open_zarr"):
            open_dataset(tmp_path / "part")
    assert_holds(write_store(opened(tmp_path / "part"), tmp_path / "again"), DATA[5:25])


@pytest.mark.parametrize("keeps_attributes", [False, True])
def test_appended_columns_are_read(store, tmp_path, keeps_attributes):
    columns = {
        "donor": np.array(["é", "b"] * 20, object),
        "zero": np.zeros(40, int),
        "dose": np.append(np.nan, np.arange(39.0)),
        "ok": np.arange(40) > 3,
        "day": pd.date_range("2020-01-01", periods=40).to_numpy(),
    }
    attributes = opened(store).attrs if keeps_attributes else {}
    appended = xr.Dataset({name: ("sample", values) for name, values in columns.items()}, attrs=attributes)
    earlier = open_dataset(store)
    appended.to_zarr(store, mode="a", consolidated=False)
    assert_holds(store, DATA)
    samples = open_dataset(store).samples
    pd.testing.assert_frame_equal(samples[["label", "site/ward"]], earlier.samples)
    pd.testing.assert_frame_equal(samples[list(columns)], pd.DataFrame(columns, samples.index), check_dtype=False)
    assert_holds(write_store(opened(store).isel(sample=[3, 1]), tmp_path / "b"), DATA[[3, 1]])
    assert earlier.to_anndata().shape == DATA.shape


def test_a_store_that_xarray_wrote_back_with_a_new_column(store):
    whole = opened(store).load()
    whole.assign(batch=("sample", np.arange(40))).to_zarr(store, mode="a", consolidated=False)
    assert_holds(store, DATA)
    assert list(open_dataset(store).samples["batch"]) == list(range(40))
    assert not open_dataset(store).genes["is_filtered"].any()


def test_a_column_appended_to_a_released_store_is_read(tmp_path):
    whole, store = open_dataset(RELEASED).to_anndata(), shutil.copytree(RELEASED, tmp_path / "a.zarr")
    xr.Dataset({"batch": ("sample", np.arange(len(whole)))}).to_zarr(store, mode="a", consolidated=False)
    assert_holds(store, whole)
    assert list(open_dataset(store).samples["batch"]) == list(range(len(whole)))


@pytest.fixture(params=["listing", "no listing"])
def site(request, tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            return super().list_directory(path) if request.param == "listing" else self.send_error(403)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_store_on_a_web_server(site, store, tmp_path):
    assert_holds(f"{site}/a.zarr/", DATA)
    ELMEnsembleClassifier(1, random_state=0).fit(f"{site}/a.zarr", "label", checkpoint=tmp_path / "checkpoint")
    (store / ("data/c/0" if (store / "data").exists() else "expression/c/0/0")).unlink()
    with pytest.raises(DataError, match=r"chunk .*/c/0.* is missing"):
        open_dataset(f"{site}/a.zarr").to_anndata()


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
def test_anndata_on_a_web_server(site, tmp_path):
    data = cells(200, 400)
    data.write_zarr(tmp_path / "a.zarr")
    data.write_h5ad(tmp_path / "a.h5ad")
    for name in ("a.zarr", "a.h5ad"):
        assert_holds(f"{site}/{name}", data)
    # These have no consolidated metadata.
    for zarr_format in (2, 3):
        write_plain_zarr(data, tmp_path / f"{zarr_format}.zarr", zarr_format)
        assert_holds(f"{site}/{zarr_format}.zarr", data)
    with pytest.raises(DataError, match="does not exist"):
        open_dataset(f"{site}/absent.zarr")
