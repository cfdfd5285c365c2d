"""Calls to a cluster, which last as long as they need while it answers, and end when it falls silent."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from functools import partial
from typing import Any, TypeVar

import dask.config
import psutil
from dask.utils import parse_timedelta
from distributed import Client

from daskelm._errors import ClusterError

_Answer = TypeVar("_Answer")

# Seconds. However short the wait, a healthy process needs time to answer.
LEAST_SILENCE = 5
TICK = 0.5


def patience() -> float:
    """Seconds to wait for a scheduler or a worker."""
    return float(parse_timedelta(dask.config.get("daskelm.wait", 30)))


def in_background(call: Callable[[], _Answer]) -> Future[_Answer]:
    """Most of a Client's calls take no time limit. The thread of one that never returns must not hold up the exit."""
    answer: Future[_Answer] = Future()

    def work() -> None:
        try:
            answer.set_result(call())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=work, name="daskelm-call", daemon=True).start()
    return answer


def arrives(answer: Future[Any], seconds: float) -> bool:
    """Wait for an answer, in ticks, so that time in which this process was itself suspended does not count."""
    return any(wait([answer], TICK).done for _ in range(int(min(seconds, 1e9) / TICK) + 1))


class Contact:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.address = client.scheduler.address if client.scheduler else "(closed)"
        self.limit = max(patience(), LEAST_SILENCE)
        # Further seconds for which the scheduler is known to be busy.
        self.grace = 0.0
        self._looked = time.monotonic()
        self._heartbeats: dict[str, float] = {}
        self._silences: dict[str, float] = {}

    def ask(self, call: Callable[..., _Answer], *arguments: Any, **options: Any) -> _Answer:
        self._require_connection()
        answer = in_background(partial(call, *arguments, **options))
        while not wait([answer], TICK).done:
            self.workers()
        return self._outcome(answer)

    def workers(self) -> dict[str, dict[str, Any]]:
        """The scheduler's description of each worker. Raises if it, or one of them, has stopped answering."""
        self._require_connection()
        answer = in_background(self._identify)
        if not arrives(answer, self.limit + self.grace):
            raise ClusterError(
                f"The scheduler at {self.address} has not answered for {self.limit:g} s. Restart it and run the "
                "command again, or raise --wait; training with --checkpoint picks up where it stopped."
            )
        workers = self._outcome(answer)
        self._require_heartbeats(workers)
        return workers

    def _identify(self) -> dict[str, dict[str, Any]]:
        while True:
            try:
                self.client.nthreads()  # scheduler_info would hide a failure, and answer from its cache
                return self.client.scheduler_info(n_workers=-1)["workers"]
            except OSError:
                # Dask's limit on making a connection may be shorter than ours.
                time.sleep(TICK)
                if self.client.status != "running":
                    raise

    def _require_heartbeats(self, workers: dict[str, dict[str, Any]]) -> None:
        now = time.monotonic()
        # While the scheduler or this process was held up, a heartbeat could not have been noticed.
        passed, self._looked = min(now - self._looked, 2 * TICK), now
        heartbeats = {at: worker["last_seen"] for at, worker in workers.items()}
        silent = [at for at in workers if heartbeats[at] == self._heartbeats.get(at)]
        self._heartbeats, self._silences = heartbeats, {at: self._silences.get(at, 0) + passed for at in silent}
        for at in [at for at in silent if self._silences[at] > self.limit]:
            if not (workers[at]["nanny"] and self._is_computing(at)):
                raise ClusterError(
                    f"The worker {at} has not answered for {self.limit:g} s. Restart it and run the command again, "
                    "or raise --wait; training with --checkpoint picks up where it stopped."
                )
            del self._silences[at]

    def _is_computing(self, worker: str) -> bool:
        """A task that holds the GIL silences its worker too, but the nanny can tell the difference."""
        answer = in_background(partial(self.client.run, _uses_cpu, workers=[worker], nanny=True))
        return arrives(answer, LEAST_SILENCE) and (answer.exception() is not None or any(answer.result().values()))

    def _outcome(self, answer: Future[_Answer]) -> _Answer:
        try:
            return answer.result()
        except (OSError, AttributeError, CancelledError):
            # A broken connection shows as any of these, a moment before the client's status says so.
            time.sleep(0.2)
            self._require_connection()
            raise

    def _require_connection(self) -> None:
        if self.client.status != "running":
            raise ClusterError(
                f"Lost the scheduler at {self.address}. Start it and run the command again; training with "
                "--checkpoint picks up where it stopped."
            ) from None


def _uses_cpu(dask_worker: Any) -> bool:
    """Tell whether a worker is computing. This runs on the worker's nanny."""
    return psutil.Process(dask_worker.pid).cpu_percent(TICK) > 0
