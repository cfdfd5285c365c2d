"""The limits of the machine, container or batch job that this process runs in."""

from __future__ import annotations

from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from daskelm._errors import DataError
from daskelm._memory import host_memory, slurm_counts

LEAST_WORKER_MEMORY = 250_000_000


def host_cpus() -> int:
    """Not every site holds a job to its allocation with cgroups or affinity, which is all that Dask looks at."""
    return min([CPU_COUNT, *slurm_counts("SLURM_CPUS_ON_NODE")])


def worker_memory(limit: str | None, n_workers: int) -> int:
    """Bytes for each local worker: the given size, or an equal share of this machine's."""
    if limit is None:
        return host_memory() // n_workers
    try:
        n_bytes = parse_bytes(limit)
    except ValueError:
        n_bytes = 0
    if n_bytes < LEAST_WORKER_MEMORY:
        raise DataError(f"--memory-limit is {limit!r}; it must be at least 250MB for each worker, such as 2GB.")
    return n_bytes
