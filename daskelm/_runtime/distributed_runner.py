"""Running a graph on a distributed cluster whose workers may come and go."""

import logging
import pkgutil
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, cast

from dask.utils import key_split
from distributed import Client, Future, KilledWorker

from daskelm._data.blocks import Stretch
from daskelm._errors import ClusterError
from daskelm._graphs.graph import Call, ClientData, Graph, Ref, few_at_a_time
from daskelm._graphs.task import version_mismatch
from daskelm._plan.memory import Capacity
from daskelm._runtime.contact import TICK, Contact, patience
from daskelm._runtime.runner import Receiver, Runner
from daskelm._version import __version__

logger = logging.getLogger(__name__)

MOST_RESENDS = 20
# Seconds for which taking in a graph may keep a scheduler from answering.
GRACE_PER_TASK = 0.002


class _InputLost(Exception):
    pass


class ClusterRunner(Runner):
    def __init__(self, client: Client) -> None:
        self.client = client
        self._contact = Contact(client)
        self._wait = patience()
        self._versions_checked = False
        self._demand: Future | None = None

    def capacity(self) -> Capacity:
        workers = self._workers()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        return Capacity(len(workers), max(w["nthreads"] for w in workers), min(limits, default=None), is_cluster=True)

    def run(self, graph: Graph, wanted: Sequence[Ref], receive: Receiver) -> None:
        pending = list(wanted)
        held: dict[Ref, Future] = {}
        try:
            for _ in range(MOST_RESENDS):
                with suppress(_InputLost):
                    return self._attempt(graph, pending, held, receive)
                logger.warning("A worker left with data that the client had sent; sending it again.")
            raise ClusterError(
                f"Workers were lost {MOST_RESENDS} times. See their logs; if it is memory, raise --memory-limit."
            )
        finally:
            # Scheduled work stops once nothing holds its futures, and a traceback would hold them.
            for future in filter(None, [*held.values(), self._demand]):
                future.release()
            self._demand = None

    def _attempt(self, graph: Graph, pending: list[Ref], held: dict[Ref, Future], receive: Receiver) -> None:
        """``held`` keeps the parcels and milestones that survive one attempt for the next."""
        n_threads = sum(worker["nthreads"] for worker in self._workers())
        for ref in [ref for ref, future in held.items() if future.status != "finished"]:
            held.pop(ref).release()
        # Keys are new in each attempt, so that nothing which a long-lived cluster remembers is taken for a result.
        token = uuid.uuid4().hex
        needed = graph.needed_for(pending, held)
        parcels = [ref for ref in needed if ref not in held and isinstance(graph.nodes[ref], ClientData)]
        for few in few_at_a_time(parcels, n_threads):
            held |= self._send(graph, few, token)
        inputs = {ref: held[ref] for ref in needed if ref in held}
        calls = [ref for ref in needed if ref not in inputs and isinstance(graph.nodes[ref], Call)]
        tasks = graph.dask_tasks(calls, token, {ref: future.key for ref, future in inputs.items()})
        tasks |= {future.key: future for future in inputs.values()}
        watched = [ref for ref in dict.fromkeys([*pending, *graph.milestones]) if ref.key(token) in tasks]
        watched = [ref for ref in watched if ref not in inputs]
        self._contact.grace = GRACE_PER_TASK * len(tasks)
        futures = self._contact.ask(self.client.get, tasks, [ref.key(token) for ref in watched], sync=False)
        held.update(zip(watched, futures, strict=True))

        totals, next_look = Counter(ref.name for ref in calls), time.monotonic() + TICK
        while pending:
            for ref in [ref for ref in pending if held[ref].status in ("finished", "error", "cancelled")]:
                receive(ref, self._result(held[ref]))
                pending.remove(ref)
            if pending and any(future.status != "finished" for future in inputs.values()):
                raise _InputLost
            if pending and time.monotonic() > next_look:
                self._look(totals, token)
                next_look = time.monotonic() + TICK
            time.sleep(0.01)
        self._report(totals, {})

    def _send(self, graph: Graph, refs: list[Ref], token: str) -> dict[Ref, Future]:
        values = {}
        for ref in refs:
            value = cast(ClientData, graph.nodes[ref]).value
            values[f"{ref.name}-{token}-{ref.number}"] = value.packed() if isinstance(value, Stretch) else value
        try:
            return dict(zip(refs, map(self._contact.ask(self.client.scatter, values).get, values), strict=True))
        except OSError as error:
            raise _InputLost from error

    def _result(self, future: Future) -> Any:
        try:
            return self._contact.ask(future.result)
        except CancelledError as error:
            raise _InputLost from error
        except KilledWorker as error:
            raise ClusterError(
                f"Workers kept dying while they ran {key_split(error.task)}. Their logs will say why; "
                "if it is memory, raise --memory-limit."
            ) from None

    def _look(self, totals: Counter[str], token: str) -> None:
        self._workers()
        left = self._contact.ask(self.client.run_on_scheduler, _unfinished, list(totals), token)
        if left is not None:
            self._contact.grace = 0
        self._report(totals, totals if left is None else left)

    def _workers(self) -> list[dict[str, Any]]:
        if self._demand is None:
            # An adaptive cluster starts a worker only for a task, and keeps it only while it holds a result.
            self._demand = self._contact.ask(self.client.submit, int, key=f"wake-{uuid.uuid4().hex}")
        deadline = time.monotonic() + self._wait
        if not (workers := self._contact.workers()) and self._wait:
            logger.info("Waiting up to %g s for a worker.", self._wait)
        while not workers:
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The cluster at {self._contact.address} has had no workers for {self._wait:g} s. Start some, or "
                    "wait longer with --wait."
                )
            time.sleep(0.2)
            workers = self._contact.workers()
        self._check_versions()
        return list(workers.values())

    def _check_versions(self) -> None:
        """Asks through the standard library, which also works where daskelm is not installed."""
        if self._versions_checked:
            return
        question = (pkgutil.resolve_name, "daskelm:__version__")
        replies = self._contact.ask(self.client.run, *question, on_error="return")
        answers = {f"The worker {at}": answer for at, answer in replies.items()}
        try:
            answers["The scheduler"] = self._contact.ask(self.client.run_on_scheduler, *question)
        except ImportError as error:
            answers["The scheduler"] = error
        for who, answer in answers.items():
            if isinstance(answer, ImportError) or (isinstance(answer, str) and answer != __version__):
                raise version_mismatch(who, answer if isinstance(answer, str) else None, __version__)
        self._versions_checked = True


def _unfinished(names: list[str], token: str, dask_scheduler: Any = None) -> dict[str, int] | None:
    """Runs on the scheduler: the number of unfinished tasks by name, once the graph has arrived."""
    groups = {name: dask_scheduler.task_groups.get(f"{name}-{token}") for name in names}
    states = ("waiting", "queued", "no-worker", "processing")
    left = {name: sum(group.states[state] for state in states) for name, group in groups.items() if group is not None}
    return left or None
