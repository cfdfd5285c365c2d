"""The options that say where work runs, and the cluster that they ask for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import astuple
from typing import TYPE_CHECKING

import click

import daskelm
from daskelm._cli.options import POSITIVE, Options, given, together
from daskelm._cli.output import check_outputs_again
from daskelm._errors import DataError

if TYPE_CHECKING:
    from daskelm._clusters.jobqueue import JobQueue

cluster_options = together(
    click.option("--workers", type=POSITIVE, metavar="N", help="Start N worker processes: here, or with --jobqueue."),
    click.option("--threads", type=POSITIVE, metavar="N", help="Threads of each worker (1), or of this process (all)."),
    click.option("--memory-limit", metavar="SIZE", help="Memory of each worker, such as 2GB."),
    click.option("--dashboard", metavar="[HOST:]PORT", help="The started cluster's dashboard (a free loopback port)."),
    click.option("--scheduler", metavar="ADDRESS", help="Use a running Dask scheduler."),
    click.option("--scheduler-file", metavar="FILE", help="Use the scheduler that wrote this file."),
    click.option("--allocation", is_flag=True, help="Start a worker in each task of this Slurm allocation."),
    click.option("--jobqueue", type=click.Choice(["slurm", "pbs", "sge", "lsf"]), help="Submit the workers as jobs."),
    click.option("--site", metavar="FILE", help="Settings for --jobqueue or --allocation, in dask-jobqueue's YAML."),
    click.option(
        "--wait",
        type=click.FloatRange(min=0),
        metavar="SECONDS",
        help="How long to wait for a scheduler or worker (30; 300 with --allocation, 3600 with --jobqueue).",
    ),
    section="Where it runs",
)

# Each option that chooses a kind of cluster, with the options that can go with it.
COMPANIONS = {
    "scheduler": (),
    "scheduler_file": (),
    "allocation": ("site", "memory_limit", "dashboard"),
    "jobqueue": ("site", "workers", "dashboard"),
}
LOCAL = ("workers", "memory_limit", "dashboard")
# Python starts slowly from a shared file system, and jobs wait in a queue.
WAITS = {"allocation": 300, "jobqueue": 3600}


def _kind(options: Options) -> str:
    """A key of COMPANIONS, "local", or "threads" for no cluster."""
    used = [name for name in (*COMPANIONS, *LOCAL, "threads", "site") if options[name]]
    if used and used[0] in COMPANIONS:
        kind, *others = used
        if extra := [name for name in others if name not in COMPANIONS[kind]]:
            first, second = (f"--{name.replace('_', '-')}" for name in (kind, extra[0]))
            raise DataError(f"{second} does not go with {first}. Give one of them.")
        return kind
    if "site" in used:
        raise DataError("--site describes a batch system. Add --jobqueue or --allocation.")
    return "local" if set(used) & set(LOCAL) else "threads"


def is_remote(options: Options) -> bool:
    """Whether the cluster is someone else's, whose size is known only by connecting."""
    return _kind(options) in ("scheduler", "scheduler_file")


def is_here(options: Options) -> bool:
    return _kind(options) in ("local", "threads")


def check_device(options: Options) -> None:
    """Before any file is read, if the work is to run on this machine."""
    if is_here(options):
        daskelm.ELMEnsembleClassifier(device=options["device"]).check_params()


def _job_queue(options: Options) -> JobQueue:
    from daskelm._clusters.jobqueue import JobQueue
    from daskelm._clusters.launching import read_site

    return JobQueue(options["jobqueue"], read_site(options["jobqueue"], options["site"]), options["workers"])


def job_script_section(options: Options) -> str:
    """What a dry run adds to its plan."""
    if _kind(options) != "jobqueue":
        return ""
    queue = _job_queue(options)
    return f"\n\nThe script of each job ({queue.n_jobs} in all):\n\n{queue.job_script()}"


def cluster_size(options: Options) -> Options:
    """That of the cluster that the options would start, if any, as `plan` takes it. Nothing is started."""
    kind = _kind(options)
    size: tuple[object, ...]
    if kind == "local":
        size = (options["workers"] or 1, options["threads"] or 1, options["memory_limit"])
    elif kind == "allocation":
        from daskelm._clusters.allocation import allocation_capacity

        size = astuple(allocation_capacity(options["memory_limit"]))
    else:
        size = astuple(_job_queue(options).capacity) if kind == "jobqueue" else ()
    return dict(zip(("n_workers", "n_threads", "memory_limit"), size, strict=False))


@contextmanager
def cluster(options: Options) -> Iterator[None]:
    """Make the cluster that the options ask for the active one. With none of them, Dask's settings decide."""
    import dask.config

    check_outputs_again()
    kind = _kind(options)
    wait = dask.config.get("daskelm.wait", WAITS.get(kind)) if options["wait"] is None else options["wait"]
    settings = {"daskelm.wait": wait, "num_workers": options["threads"]}
    if kind == "threads" and options["threads"]:
        settings["scheduler"] = "threads"
    with dask.config.set(given(settings, settings)), nullcontext() if kind == "threads" else _client(kind, options):
        yield


def _client(kind: str, options: Options) -> AbstractContextManager[object]:
    from daskelm._clusters import allocation, launching, local

    if kind == "local":
        n_workers, n_threads, memory = cluster_size(options).values()
        return local.local_cluster(n_workers, n_threads, memory, options["dashboard"])
    if kind == "allocation":
        site = launching.read_site("slurm", options["site"])
        size = allocation.allocation_capacity(options["memory_limit"])
        return allocation.allocation_cluster(site, size, options["dashboard"])
    if kind == "jobqueue":
        return _job_queue(options).cluster(options["dashboard"])
    return local.remote_cluster(options["scheduler"], options["scheduler_file"])
