"""The options that say where work runs, and the cluster that they ask for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from daskelm._cli.options import POSITIVE, Options, given, together
from daskelm._errors import DataError

if TYPE_CHECKING:
    from daskelm._engine.runner import Capacity

cluster_options = together(
    click.option("--workers", type=POSITIVE, metavar="N", help="Start a local cluster of N worker processes."),
    click.option("--threads", type=POSITIVE, metavar="N", help="Threads of each worker (1), or of this process (all)."),
    click.option("--memory-limit", metavar="SIZE", help="Memory of each local worker, such as 2GB."),
    click.option("--dashboard", metavar="[HOST:]PORT", help="The local cluster's dashboard (a free loopback port)."),
    click.option("--scheduler", metavar="ADDRESS", help="Use a running Dask scheduler."),
    click.option("--scheduler-file", metavar="FILE", help="Use the scheduler that wrote this file."),
    click.option(
        "--wait",
        type=click.FloatRange(min=0),
        metavar="SECONDS",
        help="How long to wait for a scheduler or worker (30).",
    ),
)


def is_remote(options: Options) -> bool:
    is_remote = bool(options["scheduler"] or options["scheduler_file"])
    if is_remote and (_is_local(options) or options["threads"] or (options["scheduler"] and options["scheduler_file"])):
        raise DataError("Give one of --scheduler, --scheduler-file, or a local cluster's options such as --workers.")
    return is_remote


def _is_local(options: Options) -> bool:
    return bool(options["workers"] or options["memory_limit"] or options["dashboard"])


def capacity(options: Options) -> Capacity:
    """What the options ask for. A local cluster need not be started to know."""
    from daskelm._engine.host import worker_memory
    from daskelm._engine.runner import Capacity, current_runner

    if not is_remote(options) and _is_local(options):
        n_workers = options["workers"] or 1
        return Capacity(n_workers, options["threads"] or 1, worker_memory(options["memory_limit"], n_workers), True)
    with cluster(options):
        return current_runner().capacity()


@contextmanager
def cluster(options: Options) -> Iterator[None]:
    """Make the cluster that the options ask for the active one. With none of them, work stays in this process."""
    import dask.config

    settings = {"daskelm.wait": options["wait"], "num_workers": options["threads"]}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(given(settings, settings)))
        if is_remote(options):
            from daskelm._engine.cluster import remote_cluster

            stack.enter_context(remote_cluster(options["scheduler"], options["scheduler_file"]))
        elif _is_local(options):
            from daskelm._engine.cluster import local_cluster

            size = capacity(options)
            stack.enter_context(local_cluster(size.n_workers, size.n_threads, size.memory, options["dashboard"]))
        yield
