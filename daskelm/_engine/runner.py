"""Running a graph: the interface, the choice of scheduler, and those that need no cluster."""

from __future__ import annotations

import inspect
import sys
import threading
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

import dask.config
import dask.multiprocessing
import dask.threaded
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef

from daskelm._engine.execution import blas_threads
from daskelm._engine.graph import Call, Graph, Parcel, Ref
from daskelm._engine.host import host_cpus
from daskelm._errors import ClusterError
from daskelm._memory import host_memory

Receiver: TypeAlias = Callable[[Ref, Any], None]
# Takes the tasks done, the tasks in all, and the name of the earliest stage that is not finished.
Progress: TypeAlias = Callable[[int, int, str], None]


@dataclass(frozen=True)
class Capacity:
    n_workers: int
    n_threads: int  # of the worker with most
    memory: int | None  # bytes, of the worker with least
    is_cluster: bool


class Runner(ABC):
    progress: Progress | None = None

    @abstractmethod
    def capacity(self) -> Capacity: ...

    @abstractmethod
    def run(self, graph: Graph, wanted: Sequence[Ref], receive: Receiver) -> None:
        """Hand each wanted result to ``receive`` once, one at a time, as it is finished."""

    def compute(self, graph: Graph, wanted: Sequence[Ref]) -> list[Any]:
        results: dict[Ref, Any] = {}
        self.run(graph, wanted, results.__setitem__)
        return [results[ref] for ref in wanted]

    def _report(self, totals: Mapping[str, int], left: Mapping[str, int]) -> None:
        if self.progress:
            stage = next((name for name in totals if left.get(name)), "")
            self.progress(sum(totals.values()) - sum(left.values()), sum(totals.values()), stage)


class LocalRunner(Runner):
    """A scheduler of Dask's that is a function. ``in_process`` says that its tasks can share this process's objects."""

    def __init__(self, get: Callable[..., Any], n_threads: int | None = None, *, in_process: bool = False) -> None:
        self.get, self.in_process = get, in_process
        self.n_threads = (
            n_threads or dask.config.get("num_workers", None) or min(host_cpus(), blas_threads() or host_cpus())
        )

    def capacity(self) -> Capacity:
        return Capacity(1, self.n_threads, host_memory(), is_cluster=False)

    def run(self, graph: Graph, wanted: Sequence[Ref], receive: Receiver) -> None:
        token, lock = uuid.uuid4().hex, threading.Lock()
        needed = graph.needed_for(wanted)
        calls = [ref for ref in needed if isinstance(graph.nodes[ref], Call)]
        tasks = graph.dask_tasks(calls, token, {})
        for ref in needed:
            if isinstance(parcel := graph.nodes[ref], Parcel):
                tasks[ref.key(token)] = DataNode(ref.key(token), (self.in_process and parcel.at_hand) or parcel.pack())
        pending = {ref.key(token): ref for ref in wanted}

        def deliver(key: Any, result: Any) -> None:
            with lock:
                if key in pending:
                    receive(pending.pop(key), result)

        last: list[Any] = list(pending)
        if self.in_process:
            # The scheduler can then forget each result as soon as it is delivered.
            deliveries = [Task((f"deliver-{token}", at), deliver, key, TaskRef(key)) for at, key in enumerate(last)]
            tasks |= {task.key: task for task in deliveries}
            last = [task.key for task in deliveries]
        end = Task(f"end-{token}", _together, *map(TaskRef, last))

        names = {ref.key(token): ref.name for ref in calls}
        totals = Counter(names.values())
        left = totals.copy()

        def count(key: Any, result: Any, *_: Any) -> None:
            if not self.in_process:
                deliver(key, result)
            if key in names:
                left[names[key]] -= 1
                self._report(totals, left)

        results = self._compute(Delayed(end.key, tasks | {end.key: end}), callbacks=[(None, None, None, count, None)])
        # Not every scheduler calls back.
        for key, result in zip(last, results, strict=True):
            deliver(key, result)
        self._report(totals, {})

    def _compute(self, end: Delayed, **options: Any) -> Any:
        takes_options = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(self.get).parameters.values())
        return end.compute(scheduler=self.get, optimize_graph=False, **(options if takes_options else {}))


def _together(*results: Any) -> tuple[Any, ...]:
    return results


class ThreadRunner(LocalRunner):
    """Dask's threaded scheduler, with threads that have all ended when a run does."""

    def __init__(self, n_threads: int | None = None) -> None:
        super().__init__(dask.threaded.get, n_threads, in_process=True)

    def _compute(self, end: Delayed, **options: Any) -> Any:
        with ThreadPoolExecutor(self.n_threads, "daskelm") as threads:
            return super()._compute(end, pool=threads, **options)


class ProcessRunner(LocalRunner):
    """A pool of processes, which share this machine's memory."""

    def capacity(self) -> Capacity:
        return Capacity(self.n_threads, 1, host_memory() // self.n_threads, is_cluster=True)

    def _compute(self, end: Delayed, **options: Any) -> Any:
        if self.get is dask.multiprocessing.get:
            # Dask would send six tasks at a time, and so leave processes idle.
            options |= {"num_workers": self.n_threads, "chunksize": 1}
        return super()._compute(end, **options)


def current_runner(progress: Progress | None = None) -> Runner:
    """The scheduler that Dask itself would use: the configured one, else the active Client, else threads."""
    runner = _chosen_runner(dask.config.get("scheduler", None))
    runner.progress = progress
    return runner


def _chosen_runner(setting: Any) -> Runner:
    # Without this import there can be no client, and it is too slow to make for nothing.
    if not setting and "distributed" not in sys.modules:
        return ThreadRunner()
    from distributed import Client

    from daskelm._engine.cluster_runner import ClusterRunner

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


def _is_in_task() -> bool:
    """A task that waited for other tasks could leave the cluster with no thread to run them."""
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True
