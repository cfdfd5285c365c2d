"""Running a graph: the interface, and the schedulers that need no cluster."""

import inspect
import threading
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import dask.config
import dask.multiprocessing
import dask.threaded
from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

from daskelm._graphs.graph import Call, Graph, Ref
from daskelm._graphs.task import blas_threads
from daskelm._host import host_cpus, host_memory
from daskelm._plan.memory import Capacity

Receiver: TypeAlias = Callable[[Ref, Any], None]
# Takes the tasks done, the tasks in all, and the name of the earliest stage that is not finished.
Progress: TypeAlias = Callable[[int, int, str], None]


class Runner(ABC):
    progress: Progress | None = None
    # Where work is cut into several graphs: the blocks before this one's, its own, and all of them.
    wave = (0, 1, 1)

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
            (before, own, whole), total = self.wave, sum(totals.values())
            self.progress(total * (before + own) // own - sum(left.values()), total * whole // own, stage)


class LocalRunner(Runner):
    """A scheduler of Dask's that is a function. ``in_process`` says that its tasks can share this process's objects."""

    def __init__(self, get: Callable[..., Any], n_threads: int | None = None, *, in_process: bool = False) -> None:
        self.get, self.in_process = get, in_process
        asked = n_threads or dask.config.get("num_workers", None)
        self.n_threads = asked or min(host_cpus(), blas_threads() or host_cpus())

    def capacity(self) -> Capacity:
        return Capacity(1, self.n_threads, host_memory(), is_cluster=False)

    def run(self, graph: Graph, wanted: Sequence[Ref], receive: Receiver) -> None:
        token, lock = uuid.uuid4().hex, threading.Lock()
        needed = graph.needed_for(wanted)
        tasks = graph.dask_tasks(needed, token, {})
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
        end = Task(f"end-{token}", tuple, List(*map(TaskRef, last)))

        names = {ref.key(token): ref.name for ref in needed if isinstance(graph.nodes[ref], Call)}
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
