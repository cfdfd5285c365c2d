"""Running a graph on a distributed cluster whose workers may come and go."""

from __future__ import annotations

import logging
import pkgutil
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import dask.config
from dask.utils import key_split, parse_timedelta
from distributed import Client, Future, KilledWorker

from daskelm._engine.execution import version_mismatch
from daskelm._engine.graph import Call, Graph, Parcel, Ref, batches
from daskelm._engine.openssl import isolate_tls_errors
from daskelm._engine.runner import Capacity, Receiver, Runner
from daskelm._errors import ClusterError, redact
from daskelm._version import __version__

logger = logging.getLogger(__name__)

MOST_RESENDS = 20


def patience() -> float:
    """Seconds to wait for a scheduler, or for a first worker."""
    return float(parse_timedelta(dask.config.get("daskelm.wait", 30)))


class _InputLost(Exception):
    pass


class ClusterRunner(Runner):
    def __init__(self, client: Client) -> None:
        self.client = client
        self._address = redact(client.scheduler.address) if client.scheduler else "(closed)"
        self._wait = patience()
        self._versions_checked = False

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
            for future in held.values():
                future.release()

    def _attempt(self, graph: Graph, pending: list[Ref], held: dict[Ref, Future], receive: Receiver) -> None:
        """``held`` keeps the parcels and milestones that survive one attempt for the next."""
        n_threads = sum(worker["nthreads"] for worker in self._workers())
        for ref in [ref for ref, future in held.items() if future.status != "finished"]:
            held.pop(ref).release()
        # Keys are new in each attempt, so that nothing which a long-lived cluster remembers is taken for a result.
        token = uuid.uuid4().hex
        needed = graph.needed_for(pending, held)
        parcels = [ref for ref in needed if ref not in held and isinstance(graph.nodes[ref], Parcel)]
        for few in batches(parcels, n_threads):
            held |= self._send(graph, few, token)
        inputs = {ref: held[ref] for ref in needed if ref in held}
        calls = [ref for ref in needed if ref not in inputs and isinstance(graph.nodes[ref], Call)]
        tasks = graph.dask_tasks(calls, token, {ref: future.key for ref, future in inputs.items()})
        tasks |= {future.key: future for future in inputs.values()}
        watched = [ref for ref in dict.fromkeys([*pending, *graph.milestones]) if ref.key(token) in tasks]
        watched = [ref for ref in watched if ref not in inputs]
        with self._contact():
            held.update(zip(watched, self.client.get(tasks, [r.key(token) for r in watched], sync=False), strict=True))

        totals, next_look = Counter(ref.name for ref in calls), time.monotonic() + 0.5
        while pending:
            for ref in [ref for ref in pending if held[ref].status in ("finished", "error", "cancelled")]:
                receive(ref, self._result(held[ref]))
                pending.remove(ref)
            if pending and any(future.status != "finished" for future in inputs.values()):
                raise _InputLost
            if pending and time.monotonic() > next_look:
                self._look(totals, token)
                next_look = time.monotonic() + 0.5
            time.sleep(0.01)
        self._report(totals, {})

    def _send(self, graph: Graph, refs: list[Ref], token: str) -> dict[Ref, Future]:
        values = {}
        for ref in refs:
            parcel = graph.nodes[ref]
            assert isinstance(parcel, Parcel)
            values[f"{ref.name}-{token}-{ref.number}"] = parcel.pack()
        try:
            return dict(zip(refs, map(self.client.scatter(values).get, values), strict=True))
        except OSError as error:
            raise _InputLost from error

    def _result(self, future: Future) -> Any:
        try:
            with self._contact():
                return future.result()
        except CancelledError as error:
            raise _InputLost from error
        except KilledWorker as error:
            raise ClusterError(
                f"Workers kept dying while they ran {key_split(error.task)}. Their logs will say why; "
                "if it is memory, raise --memory-limit."
            ) from None

    def _look(self, totals: Counter[str], token: str) -> None:
        with self._contact():
            n_workers, left = self.client.run_on_scheduler(_unfinished, list(totals), token)
        if not n_workers:
            self._workers()
        self._report(totals, totals if left is None else left)

    def _workers(self) -> list[dict[str, Any]]:
        deadline, announced = time.monotonic() + self._wait, False
        while True:
            with self._contact():
                workers = self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
                if workers:
                    self._check_versions()
                    return list(workers.values())
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The cluster at {self._address} has had no workers for {self._wait:g} s. Start some, or wait "
                    "longer with --wait."
                )
            if not announced:
                logger.info("Waiting up to %g s for a worker.", self._wait)
                announced = True
            time.sleep(0.2)

    def _check_versions(self) -> None:
        """Asks through the standard library, which also works where daskelm is not installed."""
        if self._versions_checked:
            return
        question = (pkgutil.resolve_name, "daskelm:__version__")
        answers = {f"The worker {at}": answer for at, answer in self.client.run(*question, on_error="return").items()}
        try:
            answers["The scheduler"] = self.client.run_on_scheduler(*question)
        except ImportError as error:
            answers["The scheduler"] = error
        for who, answer in answers.items():
            if isinstance(answer, ImportError) or (isinstance(answer, str) and answer != __version__):
                raise version_mismatch(who, answer if isinstance(answer, str) else None, __version__)
        self._versions_checked = True
        if self._address.startswith("tls"):
            isolate_tls_errors()
            self.client.run_on_scheduler(isolate_tls_errors)
            self.client.run(isolate_tls_errors, on_error="ignore")

    @contextmanager
    def _contact(self) -> Iterator[None]:
        gone = ClusterError(
            f"Lost the scheduler at {self._address}. Start it and run the command again; training with --checkpoint "
            "picks up where it stopped."
        )
        if self.client.status != "running":
            raise gone
        try:
            yield
        except (OSError, AttributeError, CancelledError):
            # A broken connection shows as any of these, a moment before the client's status says so.
            time.sleep(0.2)
            if self.client.status != "running":
                raise gone from None
            raise


def _unfinished(names: list[str], token: str, dask_scheduler: Any = None) -> tuple[int, dict[str, int] | None]:
    """Runs on the scheduler: the number of workers, and of unfinished tasks by name once the graph has arrived."""
    groups = {name: dask_scheduler.task_groups.get(f"{name}-{token}") for name in names}
    states = ("waiting", "queued", "no-worker", "processing")
    left = {name: sum(group.states[state] for state in states) for name, group in groups.items() if group is not None}
    return len(dask_scheduler.workers), left or None
