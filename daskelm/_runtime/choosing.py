"""The runner for the scheduler that is in force, with a progress bar on standard error or in a notebook."""

import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import dask.config
import dask.multiprocessing
import dask.threaded
from dask.base import get_scheduler

from daskelm._core.devices import DEVICES, open_device
from daskelm._data.blocks import naming_bad_values
from daskelm._data.contents import Contents
from daskelm._errors import ClusterError, require_choice
from daskelm._runtime.runner import LocalRunner, ProcessRunner, Progress, Runner, ThreadRunner


def current_runner() -> Runner:
    """Choose the scheduler as Dask itself would: the configured one, else the active Client, else threads."""
    setting = dask.config.get("scheduler", None)
    # Without this import there can be no client, and it is too slow to make for nothing.
    if not setting and "distributed" not in sys.modules:
        return ThreadRunner()
    from distributed import Client

    from daskelm._runtime.distributed_runner import ClusterRunner

    # A Client makes the second setting itself, and can leave it behind when it closes.
    if not setting or setting == "dask.distributed":
        if _is_in_task():
            return ThreadRunner(1)
        try:
            setting = Client.current()
        except ValueError:
            return ThreadRunner()
    try:
        get = get_scheduler(scheduler=setting)
    except (ValueError, RuntimeError) as error:
        raise ClusterError(f"Dask cannot use its scheduler setting, {setting!r}: {error}") from None
    if isinstance(client := getattr(get, "__self__", None), Client):
        return ThreadRunner(1) if _is_in_task() else ClusterRunner(client)
    if get is dask.threaded.get:
        return ThreadRunner()
    if get is dask.get:
        return LocalRunner(get, 1, in_process=True)
    if get is dask.multiprocessing.get or isinstance(setting, ProcessPoolExecutor):
        return ProcessRunner(get)
    return LocalRunner(get, in_process=isinstance(setting, ThreadPoolExecutor))


def require_device(name: str) -> None:
    """Check the device, where tasks run in this process. Workers elsewhere check it in their first task."""
    require_choice("device", name, DEVICES)
    if name != "cpu" and isinstance(runner := current_runner(), LocalRunner) and runner.in_process:
        open_device(name)


def _is_in_task() -> bool:
    """A task that waited for other tasks could leave the cluster with no thread to run them."""
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


@contextmanager
def running_on(contents: Contents, what: str, *, verbose: bool, here: bool = False) -> Iterator[Runner]:
    """Yield the current runner, or one in this process. If ``verbose``, work that lasts a while shows a bar.

    A task that meets a bad value knows only its place, and the ``contents`` give its sample and gene their names.
    """
    runner = ThreadRunner() if here else current_runner()
    with _bar(what) if verbose else nullcontext() as runner.progress, naming_bad_values(contents):
        yield runner


@contextmanager
def _bar(what: str) -> Iterator[Progress]:
    from tqdm.auto import tqdm

    # A log file keeps every redraw.
    is_log = not sys.stderr.isatty() and "ipykernel" not in sys.modules
    style = "{desc}: {percentage:3.0f}% |{bar:20}| {n}/{total} tasks, {elapsed}{postfix}"
    if "ipykernel" in sys.modules:
        # A bar of fixed width would be drawn in text as well, beside the widget.
        style = style.replace("|{bar:20}|", "{bar}")
    with tqdm(desc=what, total=1, delay=2, mininterval=5 if is_log else 0.2, miniters=0, bar_format=style) as bar:

        def show(done: int, total: int, stage: str) -> None:
            bar.total = total
            bar.set_postfix_str(stage, refresh=False)
            bar.update(done - bar.n)

        yield show
