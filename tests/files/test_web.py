"""Reading from web servers that are busy, slow, forbidding, plain or behind a proxy. All of them are on loopback."""

import gc
import os
import re
import shutil
import socket
import threading
import time
import tomllib
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import aiohttp
import anndata
import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from helpers import ROOT, active, assert_same_model, cells, run, values_of, write_plain_zarr, write_store

from daskelm import DataError, ELMEnsembleClassifier, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2", "ignore:Consolidated metadata")

DATA = cells(240, 300, 3)
DATA.obs["label"] = DATA.obs["label"].astype("category")
# Its codes are all 0, so zarr writes no chunk of them.
DATA.obs["tissue"] = pd.Categorical(["blood"] * len(DATA))
FILES = ["a.h5ad", "a.csv", "a.csv.gz", "a.parquet"]
STORES = ["store.zarr", "v2.zarr", "v3.zarr", "sharded.zarr"]


class Handler(BaseHTTPRequestHandler):
    """It also answers as a proxy does, to which a client sends the whole URL."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        site, path = self.server, urlsplit(self.path).path
        file = site.folder / path.lstrip("/")
        site.seen[self.command, path, self.headers["Range"]] += 1
        self.is_first = site.seen[self.command, path, self.headers["Range"]] == 1
        fault = site.fault(self)
        if not isinstance(fault, int) and not file.is_file():
            fault = site.absent
        if isinstance(fault, int):
            return self.send_error(fault)
        if fault == "hang up":
            return None
        body = file.read_bytes()
        wanted = site.ranges and re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        self.send_response(206 if wanted else 200)
        if wanted:
            size, first = len(body), int(wanted[1]) if wanted[1] else max(len(body) - int(wanted[2]), 0)
            body = body[first : int(wanted[2]) + 1 if wanted[1] and wanted[2] else size]
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{size}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(OSError):
            if self.command == "GET":
                self.wfile.write(body[: len(body) // 2])
                time.sleep(0.3 * (fault == "slow"))
                self.wfile.write(b"" if fault == "cut" else body[len(body) // 2 :])

    do_HEAD = do_GET

    def do_CONNECT(self):
        self.send_error(407)


class Site(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder, fault=lambda request: None, absent=404, ranges=True):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.fault, self.absent, self.ranges, self.seen = folder, fault, absent, ranges, Counter()
        self.url = f"http://127.0.0.1:{self.server_port}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    DATA.write_h5ad(folder / "a.h5ad")
    table = pd.DataFrame(values_of(DATA), DATA.obs_names, DATA.var_names)
    table.to_csv(folder / "a.csv")
    table.to_csv(folder / "a.csv.gz")
    table.to_parquet(folder / "a.parquet")
    write_store(DATA, folder / "store.zarr")
    for name, version, options in [("v2", 2, {}), ("v3", 3, {}), ("sharded", 3, {"shards": (4000,)})]:
        root = zarr.open_group(folder / f"{name}.zarr", mode="w", zarr_format=version)
        anndata.io.write_elem(root, "/", anndata.AnnData(obs=DATA.obs, var=DATA.var))
        anndata.io.write_elem(root, "X", DATA.X, dataset_kwargs={"chunks": (2000,), **options})
        zarr.consolidate_metadata(root.store)
    return folder


@pytest.fixture
def serve(folder, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("daskelm._remote.PAUSES", (0, 0))
    sites = []

    def serve(fault=lambda request: None, folder=folder, **options):
        sites.append(Site(folder, fault, **options))
        threading.Thread(target=sites[-1].serve_forever, args=(0.01,)).start()
        return sites[-1]

    yield serve
    for site in sites:
        site.shutdown()
        site.server_close()


def read(site, name):
    return open_dataset(f"{site.url}/{name}", genes="columns").to_anndata()


def assert_reads(site, name):
    found = read(site, name)
    np.testing.assert_array_equal(values_of(found), values_of(DATA))
    assert list(found.obs_names) == list(DATA.obs_names)
    if name.endswith((".zarr", ".h5ad")):
        assert found.obs[["label", "tissue"]].astype(str).values.tolist() == DATA.obs.astype(str).values.tolist()


def is_chunk(request, array=""):
    return re.search(rf"{array}/(c/)?\d+$", request.path)


def model():
    return ELMEnsembleClassifier(3, n_keep=3, n_hidden=20, selection="holdout", random_state=0)


def test_aiohttp_is_a_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert any(line.startswith("aiohttp") for line in project["dependencies"])


@pytest.mark.parametrize("name", ["a.h5ad", "v3.zarr"])
@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_a_refusal_is_named(serve, status, name):
    with pytest.raises(DataError, match=f"Cannot read .*{name}: the server answered {status} "):
        read(serve(lambda request: status), name)


@pytest.mark.parametrize("name", FILES + STORES)
@pytest.mark.parametrize("status", [403, 503])
def test_a_refusal_at_any_point_is_not_called_damage(serve, status, name):
    whole = serve()
    read(whole, name)
    for share in (0.3, 0.5, 0.7, 0.9):
        n_answered = int(share * whole.seen.total())
        site = serve(lambda request, n=n_answered: status if request.server.seen.total() > n else None)
        with pytest.raises(DataError, match=f"^Cannot read .*: the server answered {status} "):
            read(site, name)


def test_a_server_that_is_down_is_not_called_an_absent_file(serve):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(DataError, match="the connection failed"):
            open_dataset(f"http://127.0.0.1:{unheard.getsockname()[1]}/a.h5ad")


@pytest.mark.parametrize("name", ["a.h5ad", "store.zarr", "sharded.zarr"])
@pytest.mark.parametrize("fault", [429, 503, "cut", "hang up"])
def test_every_request_may_fail_once(serve, fault, name):
    assert_reads(serve(lambda request: fault if request.is_first else None), name)


@pytest.mark.parametrize("name", FILES + STORES)
def test_a_server_without_ranges_that_forbids_what_is_absent(serve, name):
    assert_reads(serve(ranges=False, absent=403), name)


def test_a_whole_download_that_breaks_off_is_repeated(serve):
    assert_reads(serve(lambda request: "cut" if request.is_first else None, ranges=False), "a.h5ad")


def test_a_server_that_forbids_hidden_files(serve):
    for name in ("a.h5ad", "v3.zarr"):
        assert_reads(serve(lambda request: 403 if "/." in request.path else None), name)


@pytest.mark.parametrize("name", ["v2.zarr", "v3.zarr"])
@pytest.mark.parametrize(
    ("absent", "forbidden"),
    [(404, r"label/codes/(c/)?0$"), (404, r"label/codes/[c\d]"), (404, r"X/data/(c/)?1$"), (403, "label/codes/")],
)
def test_a_forbidden_chunk_is_never_zeros(serve, absent, forbidden, name):
    with pytest.raises(DataError, match="answered 403 Forbidden"):
        read(serve(lambda request: 403 if re.search(forbidden, request.path) else None, absent=absent), name)


def test_a_column_that_the_server_fails_to_send_is_not_left_out(serve, tmp_path):
    write_plain_zarr(DATA, tmp_path / "a.zarr", 3)
    with pytest.raises(DataError, match=r"^Cannot read .*answered 503"):
        read(serve(lambda request: 503 if "obs/tissue" in request.path else None, folder=tmp_path), "a.zarr")


def test_a_chunk_that_was_refused_once_is_not_taken_for_omitted(serve):
    site = serve(lambda request: 403 if is_chunk(request, "label/codes") and request.is_first else None, absent=403)
    assert_reads(site, "v3.zarr")


@pytest.mark.parametrize("lost", ["store.zarr/data/c/0", "v3.zarr/X/indices/c/1", "v2.zarr/X/indptr/0"])
def test_a_lost_chunk_is_found_where_absence_is_forbidden(serve, folder, tmp_path, lost):
    name = lost.partition("/")[0]
    shutil.copytree(folder / name, tmp_path / name)
    (tmp_path / lost).unlink()
    with pytest.raises(DataError, match=r"chunk .* is missing"):
        read(serve(folder=tmp_path, absent=403), name)


def test_garbage_that_holds_an_hdf5_file_does_not_block_a_read(serve, folder):
    """h5py holds its lock while it reads, and any thread that collects one of its objects waits for that lock."""

    def collect_elsewhere(request):
        if gc.isenabled() and request.headers["Range"]:
            del litter[-1:]
            collector = threading.Thread(target=gc.collect)
            collector.start()
            collector.join(10)
            return 400 if collector.is_alive() else None

    litter = [h5py.File(folder / "a.h5ad") for _ in range(8)]
    for at in range(len(litter)):
        litter[at].cycle = litter[at]
    assert_reads(serve(collect_elsewhere), "a.h5ad")
    assert gc.isenabled()


def test_a_download_has_no_limit_in_all(serve, monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.1))
    # An unusual setting makes fsspec open a new session.
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"X-Test": "slow"}})
    assert_reads(serve(lambda request: "slow", ranges=False), "a.h5ad")


@pytest.mark.parametrize("name", ["a.h5ad", "sharded.zarr"])
def test_fsspecs_settings_are_obeyed(serve, monkeypatch, name):
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"Authorization": "Bearer sesame"}})
    assert_reads(serve(lambda request: None if request.headers["Authorization"] == "Bearer sesame" else 401), name)


def test_the_proxy_settings_are_obeyed(serve, monkeypatch):
    origin, proxy = serve(lambda request: 403), serve()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("https_proxy", proxy.url)
    for name in ("a.h5ad", "v3.zarr"):
        assert_reads(origin, name)
    with pytest.raises(DataError, match="the proxy answered 407"):
        open_dataset(f"https://127.0.0.1:{origin.server_port}/a.h5ad")
    assert not origin.seen
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(DataError, match="the server answered 403"):
        read(origin, "a.h5ad")


@pytest.mark.slow
def test_worker_processes_use_the_proxy(serve, monkeypatch, tmp_path):
    origin, proxy = serve(lambda request: 403), serve()
    monkeypatch.setenv("http_proxy", proxy.url)
    run("train", f"{origin.url}/store.zarr", "--label", "label", "--workers", 1, "-o", tmp_path / "model.delm")
    assert proxy.seen and not origin.seen


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.h5ad", "store.zarr", "sharded.zarr"])
def test_worker_processes_try_again_and_report_a_refusal(serve, one_worker, folder, name):
    expected, site = model().fit(folder / name, "label"), serve(absent=403, ranges=name != "sharded.zarr")
    with active(one_worker):
        # Once a graph is built, only workers ask.
        fit = model().fit_delayed(f"{site.url}/{name}", "label")
        site.seen.clear()
        site.fault = lambda request: 503 if site.seen.total() in (2, 3) else None
        assert_same_model(fit.compute(), expected)
        assert site.seen.total() > 3
        site = serve()
        fit = model().fit_delayed(f"{site.url}/{name}", "label")
        site.fault = lambda request: 401
        with pytest.raises(DataError, match="the server answered 401"):
            fit.compute()
