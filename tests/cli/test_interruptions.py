"""The commands under signals, a dying scheduler, a mismatched cluster and a full disk."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from helpers import DASKELM, assert_same_model, cells, cohort, free_port, run, saved, started, wait_until, write_store

import daskelm
from daskelm import DataError, ELMEnsembleClassifier

TRAIN = "train cells.zarr --label label --members 51 --hidden 300".split()
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
SLOW_CLICK = """
import os, sys, time
open("importing", "w").close()
time.sleep(0.3)
sys.path.remove(os.path.dirname(__file__))
del sys.modules["click"]
import click
"""


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    write_store(cells(600, 300), folder / "cells.zarr")
    run(*TRAIN, "-o", "expected.delm", cwd=folder)
    return folder


@pytest.fixture
def folder(reference, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(reference, tmp_path / "work"))
    return Path.cwd()


@contextmanager
def cluster(folder, worker_prefix=(), **worker_options):
    """A scheduler and a worker as a site would start them. Yields the scheduler's process."""
    dask = [sys.executable, "-m", "dask"]
    common = [
        "--scheduler-file",
        folder / "scheduler.json",
        "--host",
        "127.0.0.1",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    with started(*dask, "scheduler", *common, "--port", 0, **QUIET) as scheduler:  # noqa: SIM117
        with started(
            *worker_prefix, *dask, "worker", *common, "--nthreads", 1, "--no-nanny", **QUIET, **worker_options
        ):
            yield scheduler


def wait_for_members(folder):
    wait_until(lambda: len(list(folder.glob("checkpoint/member-*"))) >= 3)


def assert_resumes(folder):
    assert not (folder / "model.delm").exists()
    finished = {path: path.stat().st_mtime_ns for path in folder.glob("checkpoint/member-*")}
    notices = run(*TRAIN, "-o", "model.delm", "--checkpoint", "checkpoint").stderr
    assert f"with {len(finished)} of 51 members finished" in notices
    assert all(path.stat().st_mtime_ns == written for path, written in finished.items())
    assert (folder / "model.delm").read_bytes() == (folder / "expected.delm").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "send", "code"),
    [(signal.SIGKILL, os.kill, -9), (signal.SIGTERM, os.killpg, 143), (signal.SIGINT, os.killpg, 130)],
    ids=["client killed", "time limit", "ctrl-c"],
)
def test_a_stopped_run_leaves_nothing_and_resumes(folder, stop, send, code):
    command = [*DASKELM, *TRAIN, "-o", "model.delm", "--checkpoint", "checkpoint", "--workers", 2]
    with started(*command, stderr=subprocess.PIPE) as client:
        wait_for_members(folder)
        workers = psutil.Process(client.pid).children(recursive=True)
        send(client.pid, stop)
        errors = client.communicate(timeout=60)[1]
        assert stop == signal.SIGKILL or "Stopped." in errors
        assert stop == signal.SIGKILL or "Traceback" not in errors
        assert client.returncode == code
        wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in workers), 20)
    assert len(workers) >= 2
    assert not list(folder.glob(".*"))
    assert_resumes(folder)


@pytest.mark.slow
def test_a_killed_scheduler_is_reported_and_the_run_resumes(folder):
    command = [*DASKELM, *TRAIN, "-o", "model.delm", "--checkpoint", "checkpoint", "--scheduler-file", "scheduler.json"]
    with cluster(folder) as scheduler, started(*command, stderr=subprocess.PIPE) as client:
        wait_for_members(folder)
        scheduler.kill()
        errors = client.communicate(timeout=60)[1]
    assert client.returncode == 2
    assert "Lost the scheduler" in errors
    assert "Traceback" not in errors
    assert_resumes(folder)


def has_loaded(library):
    return lambda process: any(library in part.path for part in process.memory_maps())


def starts_a_worker(process):
    return any("spawn_main" in " ".join(child.cmdline()) and has_loaded("yaml")(child) for child in process.children())


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment",
    [lambda process: Path("importing").exists(), has_loaded("pandas"), starts_a_worker],
    ids=["first imports", "later imports", "cluster start"],
)
def test_ctrl_c_at_any_moment_says_one_word(folder, moment):
    # The first imports take only a moment, so one of them is drawn out.
    saved(folder / "slow" / "click.py", SLOW_CLICK)
    options = {"stderr": subprocess.PIPE, "env": os.environ | {"PYTHONPATH": str(folder / "slow")}}
    with started(*DASKELM, *TRAIN, "-o", "model.delm", "--workers", 1, **options) as client:
        wait_until(lambda: moment(psutil.Process(client.pid)))
        for _ in range(2):
            os.killpg(client.pid, signal.SIGINT)
            time.sleep(0.05)
        errors = client.communicate(timeout=60)[1]
    # A second Ctrl-C that comes after the cleaning up ends the process itself, which a shell shows as 130 too.
    assert client.returncode in (130, -signal.SIGINT)
    assert "Stopped." in errors
    assert "Traceback" not in errors


@pytest.mark.slow
def test_ctrl_c_leaves_no_half_written_store(folder):
    command = [*DASKELM, *"simulate big.zarr --samples 40000 --genes 20000 --classes 3 --workers 2".split()]
    before = set(folder.iterdir())
    with started(*command, stderr=subprocess.PIPE) as client:
        wait_until(lambda: list(folder.glob(".big.zarr*/data/c/*")))
        os.killpg(client.pid, signal.SIGINT)
        assert "Traceback" not in client.communicate(timeout=60)[1]
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize("recipe", ["cohort", "paper"])
def test_checkpoints_in_python(tmp_path, recipe, monkeypatch, small_blocks, caplog):
    monkeypatch.setattr("daskelm._plan.plan.MOST_VALUES_FOR_ONE_TASK", 0)
    X, y = cohort()

    def fit(X=X, y=y, **parameters):
        model = ELMEnsembleClassifier(**{"n_members": 5, "n_keep": 3, "recipe": recipe, "random_state": 0} | parameters)
        return model.fit(X, y, checkpoint=tmp_path)

    expected = fit()
    for path in [*tmp_path.glob("member-[01]-*"), *tmp_path.glob("prediction-vector-[012]-*")]:
        path.unlink()
    next(tmp_path.glob("member-2-*")).write_bytes(b"cut")
    assert_same_model(fit(), expected)
    assert "member-2" in caplog.text
    changed = X.copy()
    changed.iloc[30, 100] += 1
    for other, name in (
        ({"X": changed}, "values"),
        ({"y": y.to_numpy()[::-1]}, "labels"),
        ({"n_hidden": 9}, "n_hidden"),
    ):
        with pytest.raises(DataError, match=f"other data or settings.*{name}"):
            fit(**other)


@pytest.mark.slow
@pytest.mark.parametrize("where", [["--scheduler", "tcp://127.0.0.1:{}"], ["--scheduler-file", "absent.json"]])
def test_an_unreachable_scheduler(folder, where):
    result = run(*TRAIN, "-o", "m", "--wait", 1, where[0], where[1].format(free_port()), expect=2)
    assert "within 1 s" in result.stderr


@pytest.mark.slow
def test_a_worker_with_another_version(folder):
    other = shutil.copytree(Path(daskelm.__file__).parent, folder / "other" / "daskelm")
    (other / "_version.py").write_text('__version__ = "0.0.1"')
    with cluster(folder, cwd=other.parent):
        result = run(*TRAIN, "-o", "m", "--scheduler-file", "scheduler.json", expect=2)
    assert f"has daskelm 0.0.1, and this client has {daskelm.__version__}" in result.stderr


@pytest.mark.slow
def test_a_worker_that_cannot_see_the_store(folder):
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs cells.zarr && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*hiding, "true"], **QUIET).returncode:
        pytest.skip("needs the right to make a mount namespace")
    with cluster(folder, hiding):
        result = run(*TRAIN, "-o", "m", "--scheduler-file", "scheduler.json", expect=2)
    assert "every worker sees it" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "train cells.zarr --label label --members 3 -o expected.delm",
        "simulate cells.zarr --samples 5000 --genes 900 --classes 2 --overwrite",
    ],
)
def test_a_full_disk_leaves_the_earlier_file_whole(folder, command):
    """The kernel's limit on a file's size fails a write as a full disk does, and needs no privileges."""

    def files():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    before = files()
    limit = (resource.RLIMIT_FSIZE, (50_000, 50_000))
    assert "Cannot write" in run(*command.split(), expect=2, preexec_fn=lambda: resource.setrlimit(*limit)).stderr
    assert files() == before
