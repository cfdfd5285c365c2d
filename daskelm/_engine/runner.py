"""Running a graph: the interface, the choice of scheduler, and the one that needs no cluster."""

from __future__ import annotations

import sys
import threading
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

import dask.config
from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef

from daskelm._engine.execution import blas_threads
from daskelm._engine.graph import Call, Graph, Parcel, Ref
from daskelm._engine.host import host_cpus, host_memory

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


class ThreadRunner(Runner):
    """Dask's threaded scheduler, in this process."""

    def __init__(self, n_threads: int | None = None) -> None:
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
                tasks[ref.key(token)] = DataNode(ref.key(token), parcel.at_hand or parcel.pack())

        def deliver(ref: Ref, result: Any) -> None:
            with lock:
                receive(ref, result)

        deliveries = [Task((f"deliver-{token}", at), deliver, r, TaskRef(r.key(token))) for at, r in enumerate(wanted)]
        end = Task(f"end-{token}", lambda *_: None, *(task.ref() for task in deliveries))
        tasks |= {task.key: task for task in (*deliveries, end)}

        names = {ref.key(token): ref.name for ref in calls}
        totals = Counter(names.values())
        left = totals.copy()

        def count(key: Any, *_: Any) -> None:
            if key in names:
                left[names[key]] -= 1
                self._report(totals, left)

        with ThreadPoolExecutor(self.n_threads, "daskelm") as threads:
            callbacks = [(None, None, None, count, None)]
            Delayed(end.key, tasks).compute(
                scheduler="threads", pool=threads, callbacks=callbacks, optimize_graph=False
            )


def current_runner(progress: Progress | None = None) -> Runner:
    """The active Client's cluster if there is one, else this process."""
    runner = _cluster_or_threads()
    runner.progress = progress
    return runner


def _cluster_or_threads() -> Runner:
    # Without this import there can be no client, and it is too slow to make for nothing.
    if "distributed" not in sys.modules:
        return ThreadRunner()
    from distributed import default_client, get_worker

    from daskelm._engine.cluster_runner import ClusterRunner

    try:
        get_worker()
    except ValueError:
        pass
    else:
        # A task that waited for other tasks could leave the cluster with no thread to run them.
        return ThreadRunner(1)
    try:
        return ClusterRunner(default_client())
    except ValueError:
        return ThreadRunner()
