"""Starting a local cluster, and connecting to another."""

import logging
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.util import find_spec
from typing import TypeVar

import dask.config
from distributed import Client, LocalCluster, Security
from distributed.utils import format_dashboard_link

from daskelm._clusters.openssl import isolate_tls_errors
from daskelm._errors import ClusterError, DataError
from daskelm._host import worker_memory
from daskelm._runtime.contact import arrives, in_background, patience

logger = logging.getLogger(__name__)

_Resource = TypeVar("_Resource")

LOOPBACK = "127.0.0.1"
# With Dask's own malloc settings every array above 128 KB is mapped and zeroed afresh.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}
# A terminal sends Ctrl-C to the workers too. Only the client should act on it, by closing them in good order.
IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
ISOLATE_TLS_ERRORS = f"from {isolate_tls_errors.__module__} import isolate_tls_errors\nisolate_tls_errors()"


@contextmanager
def local_cluster(
    n_workers: int, n_threads: int = 1, memory: str | int | None = None, dashboard: str | None = None
) -> Iterator[Client]:
    """Worker processes on this machine. Everything listens on loopback, unless ``dashboard`` names another host.

    Other users of the machine reach loopback too, so connections need a key that is made for this cluster.
    """
    isolate_tls_errors()
    # This starts multiprocessing's resource tracker, which would later undo the holding back of Ctrl-C.
    multiprocessing.get_context("spawn").Lock()
    environment = dask.config.get("distributed.nanny.pre-spawn-environ") | MALLOC
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ": environment}),
        tempfile.TemporaryDirectory(prefix="daskelm-", dir=dask.config.get("temporary-directory", None)) as scratch,
        undisturbed(
            LocalCluster,
            n_workers=n_workers,
            threads_per_worker=n_threads,
            memory_limit=worker_memory(memory, n_workers),
            host=LOOPBACK,
            security=Security.temporary(),
            dashboard_address=dashboard_address(dashboard),
            local_directory=scratch,
            silence_logs=logging.ERROR,
            preload=[IGNORE_CTRL_C, ISOLATE_TLS_ERRORS],
        ) as cluster,
        undisturbed(Client, cluster) as client,
    ):
        announce(f"Started {n_workers} local worker{'s' * (n_workers > 1)}", client)
        yield client


@contextmanager
def undisturbed(
    start: Callable[..., AbstractContextManager[_Resource]], *arguments: object, **options: object
) -> Iterator[_Resource]:
    """Open and close something of Dask's with Ctrl-C held back. Half a cluster cannot be closed in good order."""
    stack = ExitStack()
    try:
        with _holding_ctrl_c():
            resource = stack.enter_context(start(*arguments, **options))
        yield resource
    finally:
        with _holding_ctrl_c():
            stack.close()


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Threads and processes that start meanwhile inherit this, so a worker is not interrupted in its imports."""
    with ExitStack() as stack:
        if os.name == "posix":
            earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, earlier)
        yield


def dashboard_address(dashboard: str | None) -> str:
    host, _, port = (dashboard or "0").rpartition(":")
    if not port.isdigit() or int(port) > 65535:
        raise DataError(f"--dashboard is {dashboard!r}; it must be a port, or HOST:PORT.")
    return f"{host or LOOPBACK}:{port}"


def announce(what: str, client: Client) -> None:
    """Dask's own link names the scheduler's interface, which is not where a loopback dashboard listens."""
    server = client.cluster.scheduler.http_server
    link = format_dashboard_link(LOOPBACK, server.port) if server.address == LOOPBACK else client.dashboard_link
    logger.info("%s%s", what, f"; dashboard at {link}" if find_spec("bokeh") else "")


@contextmanager
def remote_cluster(address: str | None, scheduler_file: str | None) -> Iterator[Client]:
    isolate_tls_errors()
    wait = patience()
    deadline = time.monotonic() + wait
    # Client itself would wait for the file for ever.
    while scheduler_file and not os.path.isfile(scheduler_file):
        if time.monotonic() > deadline:
            raise ClusterError(
                f"The scheduler file {scheduler_file} did not appear within {wait:g} s. Check it, or raise --wait."
            )
        time.sleep(0.2)
    try:
        client = Client(address, scheduler_file=scheduler_file, timeout=max(deadline - time.monotonic(), 1))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"No scheduler answered at {address or scheduler_file} within {wait:g} s ({error}). Check the address, "
            "that the scheduler is running and that the TLS settings match, or raise --wait."
        ) from None
    try:
        yield client
    finally:
        # The work is over, so a scheduler that does not answer the farewell is simply left.
        arrives(in_background(client.close), 2)
