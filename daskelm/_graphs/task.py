"""What surrounds every task, on whichever worker or thread it runs."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np  # noqa: F401  (its BLAS must be loaded before the controller looks for one)
from threadpoolctl import ThreadpoolController

from daskelm._errors import ClusterError, DataError
from daskelm._version import __version__


@dataclass(frozen=True)
class Terms:
    version: str  # the client's
    need: int  # bytes of working memory
    budget: float  # for all the tasks that run at once in one process


def execute(terms: Terms, function: Callable[..., Any], *arguments: Any) -> Any:
    if terms.version != __version__:
        raise version_mismatch(f"A worker on {socket.gethostname()}", __version__, terms.version)
    with _GATE.admitting(terms.need, terms.budget), one_blas_thread():
        try:
            return function(*arguments)
        except DataError as error:
            # Dask pickles the exceptions behind this one too, and sends a bare Exception if one of them will not load.
            error.__context__ = error.__cause__ = None
            raise


def warn_client(message: str) -> None:
    """From a task, whose own warnings would stay in its worker's log."""
    import distributed

    distributed.warn(message, UserWarning)


def version_mismatch(who: str, theirs: str | None, ours: str) -> ClusterError:
    has = f"has daskelm {theirs}" if theirs else "does not have daskelm"
    return ClusterError(f"{who} {has}, and this client has {ours}. Install the same version everywhere.")


class _MemoryGate:
    """Holds a task back while those that are running would leave it no room. One task may always run."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._in_use = 0

    @contextmanager
    def admitting(self, need: int, budget: float) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not need or self._in_use + need <= max(budget, need))
            self._in_use += need
        try:
            yield
        finally:
            with self._changed:
                self._in_use -= need
                self._changed.notify_all()


class _BlasLimit:
    """Some BLAS builds limit a thread and others the process, so every task sets the limit and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_inside = 0
        self._original: list[int] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        libraries = _blas().lib_controllers
        with self._lock:
            if not self._n_inside:
                self._original = [library.get_num_threads() for library in libraries]
            self._n_inside += 1
            for library in libraries:
                _set_threads(library, 1)
        try:
            yield
        finally:
            with self._lock:
                self._n_inside -= 1
                if not self._n_inside:
                    for library, n_threads in zip(libraries, self._original, strict=True):
                        _set_threads(library, n_threads)


def _set_threads(library: Any, n_threads: int) -> None:
    if library.get_num_threads() != n_threads:
        # threadpoolctl 3.8 lets one thread own OpenBLAS's setting, and silently ignores all the others.
        release = getattr(library, "clear_controlling_thread", lambda force: None)
        release(force=True)
        library.set_num_threads(n_threads)
        release(force=True)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int | None:
    """How many threads the environment allows BLAS, which is how joblib and batch systems share out cores."""
    return min((library["num_threads"] for library in _blas().info()), default=None)


_GATE = _MemoryGate()
# Dask runs one task a core already, and a product's last bits depend on the number of BLAS threads.
one_blas_thread = _BlasLimit()
