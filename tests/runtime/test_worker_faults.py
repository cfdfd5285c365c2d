"""Real worker processes that die, join and leave."""

import os
import signal
import socket
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import dask.config
import pytest
from dask.utils import key_split
from distributed import Client, LocalCluster, Security, WorkerPlugin, get_task_stream
from helpers import active, assert_same_model, cells, started, wait_until, write_store

from daskelm import ELMEnsembleClassifier
from daskelm._clusters.local import local_cluster
from daskelm._clusters.openssl import isolate_tls_errors
from daskelm._errors import ClusterError

DATA = cells(400, 200, density=0.2)


def estimator(**parameters):
    return ELMEnsembleClassifier(**{"n_members": 17, "n_hidden": 40, "random_state": 0} | parameters)


class KillOnce(WorkerPlugin):
    """Kills the first worker that starts a task of the stage, and leaves a mark to say so."""

    name = "kill"

    def __init__(self, stage, mark):
        self.stage, self.mark = stage, mark

    def transition(self, key, start, finish, **_):
        if finish == "executing" and key_split(key) == self.stage:
            try:
                Path(self.mark).touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


class Slow(WorkerPlugin):
    def transition(self, key, start, finish, **_):
        time.sleep(0.05 * (finish == "executing"))


@pytest.fixture(scope="module")
def with_two_workers():
    """A function that tops a cluster up to two workers. Dask's nanny now and then fails to restart a killed one."""
    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0"))
        client, workers = stack.enter_context(Client(cluster, set_as_default=False)), {}
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--no-nanny", "--nthreads", 1]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}

        def alive():
            return {name for name, process in workers.items() if process.poll() is None}

        def top_up():
            while len(alive()) < 2:
                name = f"worker{len(workers)}"
                workers[name] = stack.enter_context(started(*command, "--name", name, env=environment))
            wait_until(lambda: {worker.name for worker in list(cluster.scheduler.workers.values())} == alive())
            return client

        yield top_up


STAGES = ["class-sums", "merge-sums", "embedding", "embed-block", "member", "merge-matrices", "prune", "merge-votes"]


@cache
def undisturbed():
    model = estimator().fit(DATA, "label")
    return model, list(model.predict(DATA))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "source"), [(stage, "store") for stage in STAGES] + [("embed-block", "memory"), ("embed-query", "memory")]
)
def test_a_worker_killed_in_any_stage_changes_nothing(stage, source, with_two_workers, tmp_path, small_blocks):
    expected, labels = undisturbed()
    data = write_store(DATA, tmp_path / "cells.zarr") if source == "store" else DATA
    two_workers = with_two_workers()
    two_workers.register_plugin(KillOnce(stage, tmp_path / "killed"))
    with active(two_workers):
        model = estimator().fit(data, "label")
        assert list(model.predict(data)) == labels
    assert (tmp_path / "killed").exists()
    assert_same_model(model, expected)


@pytest.mark.slow
def test_workers_join_and_leave(small_blocks):
    expected = estimator(n_members=101).fit(DATA, "label")
    with local_cluster(1) as client:
        client.register_plugin(Slow())
        (first,) = client.nthreads()

        def swap_workers():
            wait_until(lambda: client.processing()[first])
            client.cluster.scale(2)
            client.wait_for_workers(2, timeout=60)
            client.retire_workers([first], close_workers=True)

        with get_task_stream(client) as stream:
            swapper = threading.Thread(target=swap_workers)
            swapper.start()
            model = estimator(n_members=101).fit(DATA, "label")
            swapper.join()
        assert first not in client.nthreads()
    assert len({task["worker"] for task in stream.data}) == 2
    assert_same_model(model, expected)


@pytest.mark.slow
def test_a_store_rewritten_at_one_path_gives_no_stale_result(two_workers, tmp_path):
    other = cells(400, 200, density=0.2, seed=1)
    expected = [estimator().fit(data, "label") for data in (DATA, other)]
    with active(two_workers):
        for data, model in zip((DATA, other), expected, strict=True):
            store = write_store(data, tmp_path / "cells.zarr", overwrite=True)
            assert_same_model(estimator().fit(store, "label"), model)


def test_a_cluster_with_no_workers_is_an_error():
    with local_cluster(0, memory=10**9), dask.config.set({"daskelm.wait": 0.5}):  # noqa: SIM117
        with pytest.raises(ClusterError, match=r"no workers for 0\.5 s"):
            estimator().fit(DATA, "label")


def test_a_broken_tls_connection_leaves_the_others_whole():
    security = Security.temporary()

    def connected():
        ours, theirs = socket.socketpair()
        with ThreadPoolExecutor() as pool:
            server = pool.submit(security.get_listen_args("scheduler")["ssl_context"].wrap_socket, ours, True)
            return security.get_connection_args("client")["ssl_context"].wrap_socket(theirs), server.result()

    isolate_tls_errors()
    (dead, doomed), (healthy, peer) = connected(), connected()
    dead.close()
    with doomed, healthy, peer:
        with pytest.raises((BrokenPipeError, ssl.SSLError)):
            doomed.send(b"lost")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
