"""A cluster inside one Slurm allocation: the scheduler in this process, and a worker in each of Slurm's tasks."""

import logging
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from dask.utils import format_bytes
from distributed import Client, Nanny, Scheduler, SpecCluster

from daskelm._clusters import launching
from daskelm._clusters.launching import Site
from daskelm._clusters.local import announce, undisturbed
from daskelm._clusters.openssl import isolate_cluster
from daskelm._errors import ClusterError, DataError, warn
from daskelm._host import LEAST_WORKER_MEMORY, host_memory, slurm_counts, slurm_memory, worker_memory
from daskelm._plan.memory import Capacity
from daskelm._runtime.contact import arrives, in_background, patience

# The client and the scheduler take a worker's share of the first node, up to this much.
MOST_CLIENT_MEMORY = 4 * 2**30
# srun takes these for options, and refuses two that size or bind a step in different ways. Some come from sbatch's
# options, and some from the job in which sbatch was called. Without them a step gets what its job has.
STEP_VARIABLES = re.compile(
    r"(SLURM|SRUN)_(MEM_PER_|CPUS_PER_|TRES_PER_TASK|NTASKS_PER_(GPU|TRES)|CPU_BIND|MEM_BIND|HINT)"
)


def allocation_capacity(memory_limit: str | None) -> Capacity:
    tasks, cpus = slurm_counts("SLURM_TASKS_PER_NODE"), slurm_counts("SLURM_JOB_CPUS_PER_NODE")
    if not tasks or len(tasks) != len(cpus):
        raise DataError(
            "--allocation found no Slurm allocation in the environment. Run the command in an sbatch script or "
            "under salloc, or use --jobqueue slurm to submit the workers as jobs."
        )
    n_threads = sum(slurm_counts("SLURM_CPUS_PER_TASK")) or 1
    # Twice as many is what a site that allocates whole cores of two hardware threads gives for the asking.
    if sum(cpus) > 2 * sum(tasks) * n_threads:
        warn(
            f"The allocation has {sum(cpus)} CPUs, of which its tasks use {sum(tasks) * n_threads}. "
            "Each task is a worker: raise sbatch's --ntasks-per-node or --cpus-per-task."
        )
    nodes = [slurm_memory(n_cpus) or host_memory() for n_cpus in cpus]
    nodes[0] -= min(nodes[0] // (tasks[0] + 1), MOST_CLIENT_MEMORY)
    share = min(memory // n_tasks for memory, n_tasks in zip(nodes, tasks, strict=True))
    needed = worker_memory(memory_limit, 1) if memory_limit else LEAST_WORKER_MEMORY
    if needed > share:
        raise DataError(
            f"Each worker needs {format_bytes(needed)}, but the allocation leaves it {format_bytes(share)}. "
            f"Ask Slurm for more memory or fewer tasks{', or lower --memory-limit' * bool(memory_limit)}."
        )
    return Capacity(sum(tasks), n_threads, needed if memory_limit else share, is_cluster=True)


@contextmanager
def allocation_cluster(site: Site, size: Capacity, dashboard: str | None) -> Iterator[Client]:
    with ExitStack() as stack:
        security, key_file = stack.enter_context(launching.private_key(site))
        scheduler = {"cls": Scheduler, "options": launching.scheduler_options(site, security, dashboard)}
        cluster = stack.enter_context(
            undisturbed(SpecCluster, scheduler=scheduler, security=security, silence_logs=logging.ERROR)
        )
        client = stack.enter_context(undisturbed(Client, cluster))
        isolate_cluster(client)
        srun = stack.enter_context(_job_step(size, _worker_command(site, size, cluster.scheduler_address, key_file)))
        # Killed, the workers would leave scratch folders; left without a scheduler, they log tracebacks.
        dismiss = partial(client.run, _close, nanny=True, wait=False, on_error="ignore")
        stack.callback(lambda: arrives(in_background(dismiss), 15))

        def check() -> None:
            if srun.poll() is not None:
                raise ClusterError(f"srun ended with code {srun.returncode} before its workers joined. See its output.")

        n_workers = launching.await_workers(client, size.n_workers, patience(), check)
        if not n_workers:
            raise ClusterError(
                f"No worker reached {cluster.scheduler_address} within {patience():g} s. Check the site's interface "
                f"and that every node sees {launching.key_folder(site)}, or raise --wait."
            )
        if n_workers < size.n_workers:
            warn(f"Only {n_workers} of {size.n_workers} workers have joined; going on.")
        announce(f"Started {n_workers} worker{'s' * (n_workers > 1)} in the allocation", client)
        yield client


async def _close(dask_worker: Nanny) -> None:
    await dask_worker.close()


def _worker_command(site: Site, size: Capacity, address: str, key_file: str) -> str:
    words = ["exec", launching.worker_python(site), "-m", "distributed.cli.dask_worker", shlex.quote(address)]
    words += ["--name", '"$SLURMD_NODENAME-$SLURM_PROCID"', "--death-timeout", f"{max(patience(), 60):g}"]
    words += ["--nthreads", str(size.n_threads), "--memory-limit", str(size.memory)]
    if site["interface"]:
        words += ["--interface", site["interface"]]
    if scratch := launching.scratch_word(site):
        words += ["--local-directory", scratch]
    # The workers share the job's output with the client, whose few lines they would bury.
    quiet = ': "${DASK_LOGGING__DISTRIBUTED:=warning}"; export DASK_LOGGING__DISTRIBUTED'
    return f"{quiet}; {' '.join([*words, *launching.worker_arguments(site, key_file)])}"


@contextmanager
def _job_step(size: Capacity, command: str) -> Iterator[subprocess.Popen[bytes]]:
    # Some releases of srun do not inherit --cpus-per-task. One worker's end must not be the others'.
    options = f"--ntasks={size.n_workers} --cpus-per-task={size.n_threads} --kill-on-bad-exit=0 --wait=0"
    options += " --overlap --mpi=none --export=ALL --job-name=daskelm-workers"
    try:
        # Standard output may be carrying a table. In its own session, srun does not get the terminal's Ctrl-C.
        srun = subprocess.Popen(
            ["srun", *options.split(), "/bin/sh", "-c", command],
            env={name: value for name, value in os.environ.items() if not STEP_VARIABLES.match(name)},
            stdin=subprocess.DEVNULL,
            stdout=2,
            start_new_session=True,
        )
    except OSError as error:
        raise ClusterError(f"Cannot run srun: {error.strerror}. Put Slurm's commands on PATH.") from None
    try:
        yield srun
    finally:
        with suppress(subprocess.TimeoutExpired):
            srun.wait(15)
        srun.terminate()
        srun.wait()
