"""Which scheduler runs the work, and clusters that scale from nothing, are slow, or stop answering."""

import multiprocessing
import os
import ssl
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext

import dask
import psutil
import pytest
from distributed import Client, LocalCluster, Security, Worker
from helpers import DASKELM, active, assert_same_model, cohort, started, wait_until

from daskelm import ELMEnsembleClassifier, cross_validate
from daskelm._clusters.openssl import isolate_tls_errors
from daskelm._errors import ClusterError
from daskelm._graphs.graph import Graph
from daskelm._runtime.choosing import current_runner

X, y = cohort(30, 40)
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def estimator():
    return ELMEnsembleClassifier(n_members=3, n_keep=3, n_hidden=10, random_state=0)


def computed(function, *arguments):
    graph = Graph()
    return current_runner().compute(graph, [graph.call("ask", function, *arguments)])[0]


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["synchronous", "threads", "processes", "client"])
def test_the_configured_scheduler_comes_before_a_default_client(setting, one_worker):
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as empty,
        Client(empty),
        dask.config.set({"scheduler": one_worker if setting == "client" else setting, "daskelm.wait": 5}),
    ):
        if setting in ("synchronous", "threads"):
            assert (computed(threading.current_thread) is threading.current_thread()) == (setting == "synchronous")
        else:
            assert computed(os.getpid) != os.getpid()


@pytest.mark.slow
def test_executors_and_functions_give_the_same_model(tmp_path):
    expected, graphs = estimator().fit(X, y), []

    def get(graph, keys):
        graphs.append(graph)
        return dask.get(graph, keys)

    with ThreadPoolExecutor(2, "mine") as threads, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for number, scheduler in enumerate([get, threads, pool]):
            with dask.config.set(scheduler=scheduler):
                model = estimator().fit(X, y, checkpoint=tmp_path / str(number))
                assert list(model.predict(X)) == list(y)
            assert_same_model(model, expected)
        with dask.config.set(scheduler=threads):
            assert computed(threading.current_thread).name.startswith("mine")
    assert graphs


def test_a_scheduler_that_dask_does_not_know():
    with dask.config.set(scheduler="thredz"), pytest.raises(ClusterError, match="'thredz'"):
        estimator().fit(X, y)


@pytest.mark.slow
def test_an_adaptive_cluster_starts_from_no_workers_and_returns_to_none():
    expected = estimator().fit(X, y)
    with LocalCluster(n_workers=0, worker_class=Worker, protocol="tcp", **LOOPBACK) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1)
        model = estimator().fit(X, y)
        wait_until(lambda: not cluster.scheduler.workers)
        assert list(model.predict(X)) == list(y)
        wait_until(lambda: not cluster.scheduler.workers)
        cross_validate(estimator(), X, y, n_folds=2, n_repeats=1, baseline=False)
        wait_until(lambda: not cluster.scheduler.workers)
    assert_same_model(model, expected)


@pytest.fixture(scope="module")
def site_cluster(tmp_path_factory):
    """The file and the process of a scheduler that has one worker under a nanny."""
    file = tmp_path_factory.mktemp("site") / "scheduler.json"
    common = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    options = {"stderr": subprocess.DEVNULL, "env": os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}}
    with ExitStack() as stack:
        scheduler, _ = (
            stack.enter_context(started(sys.executable, "-m", "dask", *words, *common, **options))
            for words in (["scheduler", "--port", 0], ["worker", "--nthreads", 1])
        )
        with Client(scheduler_file=file, set_as_default=False, timeout=90) as client:
            client.wait_for_workers(1, timeout=90)
            with active(client):
                estimator().fit(X, y)
        yield file, scheduler


@pytest.fixture
def impatient(site_cluster):
    with Client(scheduler_file=site_cluster[0]) as client, dask.config.set({"daskelm.wait": 1}):
        yield client


@contextmanager
def frozen(pid):
    """It thaws by itself in the end, so that a call which hangs fails its test."""
    process = psutil.Process(pid)
    thaw = threading.Timer(25, process.resume)
    process.suspend()
    thaw.start()
    try:
        yield
    finally:
        thaw.cancel()
        process.resume()


@pytest.mark.slow
def test_a_task_that_silences_its_worker_is_waited_for(impatient):
    def hold_the_gil(seconds):
        end, interval = time.monotonic() + seconds, sys.getswitchinterval()
        sys.setswitchinterval(60)
        while time.monotonic() < end:
            pass
        sys.setswitchinterval(interval)
        return "done"

    assert computed(hold_the_gil, 6.5) == "done"


@pytest.mark.slow
def test_a_frozen_worker_is_an_error(impatient):
    ((address, pid),) = impatient.run(os.getpid).items()
    with frozen(pid), pytest.raises(ClusterError, match=f"worker {address} has not answered"):
        estimator().fit(X, y)


@pytest.mark.slow
def test_a_command_ends_though_its_scheduler_freezes_midway(site_cluster, tmp_path):
    file, scheduler = site_cluster
    X.assign(label=y).to_csv(tmp_path / "data.csv")
    command = "train data.csv --label label --members 1001 -o model.delm --checkpoint checkpoint --wait 1".split()
    with started(*DASKELM, *command, "--scheduler-file", file, cwd=tmp_path, stderr=subprocess.PIPE) as client:
        wait_until(lambda: list(tmp_path.glob("checkpoint/member-*")) or client.poll() is not None)
        with frozen(scheduler.pid):
            errors = client.communicate(timeout=24)[1]
    assert client.returncode == 2
    assert "has not answered" in errors
    assert "Traceback" not in errors


@pytest.mark.slow
def test_a_cluster_of_the_users_is_not_patched(monkeypatch):
    monkeypatch.setattr(ssl, "OPENSSL_VERSION_INFO", (3, 5))
    for name in ("read", "send", "do_handshake"):
        monkeypatch.setattr(ssl.SSLSocket, name, getattr(ssl.SSLSocket, name))
    isolate_tls_errors.cache_clear()
    before = dict(vars(ssl.SSLSocket))
    options = {"worker_class": Worker, "security": Security.temporary(), "protocol": "tls"}
    with LocalCluster(n_workers=1, **options, **LOOPBACK) as cluster, Client(cluster):
        estimator().fit(X, y)
    assert dict(vars(ssl.SSLSocket)) == before


def test_the_library_leaves_the_process_as_it_was():
    def state():
        return list(warnings.filters), dict(os.environ), repr(dask.config.config), threading.active_count()

    with dask.config.set(num_workers=4):
        before = state()
        cross_validate(estimator(), X, y, n_folds=4, n_repeats=2)
        after = state()
    assert after[:3] == before[:3]
    assert after[3] <= before[3]


def test_a_job_s_memory_may_be_given_by_gpu(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_GPU", "300")
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "2")
    assert current_runner().capacity().memory == 600 * 2**20


def test_the_hosts_memory_is_dasks(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (10**9, 10**9))
    assert current_runner().capacity().memory == 10**9


def test_progress_keeps_its_total_when_the_last_wave_is_short(monkeypatch, small_blocks):
    model, shown = estimator().fit(X, y), []
    monkeypatch.setattr("daskelm._api.querying.query.WAVE", 2)
    monkeypatch.setattr("daskelm._runtime.choosing._bar", lambda _: nullcontext(lambda *state: shown.append(state)))
    with dask.config.set(scheduler="synchronous"):
        model.set_params(verbose=True).predict(cohort(230, 40)[0])
    done, totals, _ = zip(*shown, strict=True)
    assert set(totals) == {done[-1]}
    assert list(done) == sorted(done)
