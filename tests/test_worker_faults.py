"""Real worker processes that die, join and leave."""

import os
import signal
import threading
import time
from pathlib import Path

import dask.config
import pytest
from dask.utils import key_split
from distributed import WorkerPlugin, get_task_stream
from helpers import active, assert_same_model, cells, wait_until, write_store

from daskelm import ELMEnsembleClassifier
from daskelm._engine.cluster import local_cluster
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


STAGES = ["class-sums", "merge-sums", "embedding", "embed-block", "member", "merge-matrices", "prune", "merge-votes"]


@pytest.mark.parametrize(
    ("stage", "source"), [(stage, "store") for stage in STAGES] + [("embed-block", "memory"), ("predict", "memory")]
)
def test_a_worker_killed_in_any_stage_changes_nothing(stage, source, two_workers, tmp_path, small_blocks):
    expected = estimator().fit(DATA, "label")
    labels = list(expected.predict(DATA))
    data = write_store(DATA, tmp_path / "cells.zarr") if source == "store" else DATA
    two_workers.wait_for_workers(2, timeout=60)
    two_workers.register_plugin(KillOnce(stage, tmp_path / "killed"))
    with active(two_workers):
        model = estimator().fit(data, "label")
        assert list(model.predict(data)) == labels
    assert (tmp_path / "killed").exists()
    assert_same_model(model, expected)


def test_workers_join_and_leave(small_blocks):
    expected = estimator(n_members=101).fit(DATA, "label")
    with local_cluster(1) as client:
        client.register_plugin(Slow())
        (first,) = client.nthreads()

        def swap_workers():
            wait_until(lambda: client.processing()[first])
            client.cluster.scale(2)
            client.wait_for_workers(2)
            client.retire_workers([first], close_workers=True)

        with get_task_stream(client) as stream:
            swapper = threading.Thread(target=swap_workers)
            swapper.start()
            model = estimator(n_members=101).fit(DATA, "label")
            swapper.join()
        assert first not in client.nthreads()
    assert len({task["worker"] for task in stream.data}) == 2
    assert_same_model(model, expected)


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
