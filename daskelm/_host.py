"""The limits of this machine, container or batch job, and refusing what would not fit before it is allocated."""

import os
import re

from daskelm._errors import DataError

# Asking the system costs more than it is worth for less than this.
ALWAYS_FITS = 2**26
LEAST_WORKER_MEMORY = 250_000_000


def slurm_counts(variable: str) -> list[int]:
    """Expand Slurm's short form, such as "4(x2),3", to a number for each node. Outside a job there are none."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(variable, ""))
    return [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]


def slurm_memory(n_cpus: int) -> int | None:
    """Bytes that the job has on a node where it has so many CPUs, or None if Slurm sets no limit."""
    per_node, per_cpu = sum(slurm_counts("SLURM_MEM_PER_NODE")), sum(slurm_counts("SLURM_MEM_PER_CPU"))
    of_gpus = sum(slurm_counts("SLURM_MEM_PER_GPU")) * sum(slurm_counts("SLURM_GPUS_ON_NODE"))
    return (per_node or of_gpus or per_cpu * n_cpus) * 2**20 or None


def host_memory() -> int:
    """Return the bytes that this machine, container or batch job may use."""
    # Importing distributed is slow, and a command that plans no memory should not wait for it.
    from distributed.system import memory_limit

    return min(filter(None, [memory_limit(), slurm_memory(sum(slurm_counts("SLURM_CPUS_ON_NODE")))]))


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > ALWAYS_FITS and n_bytes > (limit := host_memory()):
        raise DataError(
            f"{what} would take about {n_bytes / 1e9:,.1f} GB of memory, and there are {limit / 1e9:,.1f} GB. {remedy}"
        )


def host_cpus() -> int:
    """Not every site holds a job to its allocation with cgroups or affinity, which is all that Dask looks at."""
    from dask.system import CPU_COUNT

    return min([CPU_COUNT, *slurm_counts("SLURM_CPUS_ON_NODE")])


def worker_memory(limit: str | int | None, n_workers: int) -> int:
    """Bytes for each local worker: the given size, or an equal share of this machine's."""
    from dask.utils import parse_bytes

    if limit is None:
        return host_memory() // n_workers
    try:
        n_bytes = parse_bytes(limit)
    except ValueError:
        n_bytes = 0
    if n_bytes < LEAST_WORKER_MEMORY:
        raise DataError(f"--memory-limit is {limit!r}; it must be at least 250MB for each worker, such as 2GB.")
    return n_bytes
