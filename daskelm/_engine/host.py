"""The limits of the machine, container or batch job that this process runs in."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from daskelm._errors import DataError

LEAST_WORKER_MEMORY = 250_000_000


def slurm_counts(variable: str) -> list[int]:
    """A number for each node, from Slurm's short form such as "4(x2),3". Empty outside a job."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(variable, ""))
    return [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]


def slurm_memory(n_cpus: int) -> int | None:
    """Bytes that the job has on a node where it has so many CPUs, or None if Slurm sets no limit."""
    per_node, per_cpu = sum(slurm_counts("SLURM_MEM_PER_NODE")), sum(slurm_counts("SLURM_MEM_PER_CPU"))
    return (per_node or per_cpu * n_cpus) * 2**20 or None


def host_cpus() -> int:
    """Not every site holds a job to its allocation with cgroups or affinity, which is all that Dask looks at."""
    return min([CPU_COUNT, *slurm_counts("SLURM_CPUS_ON_NODE")])


def host_memory() -> int:
    """Bytes. distributed has such a function, but small work should not wait for its import."""
    limits = [psutil.virtual_memory().total]
    if allocated := slurm_memory(sum(slurm_counts("SLURM_CPUS_ON_NODE"))):
        limits.append(allocated)
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                for level in (Path(group), *Path(group).parents):
                    with suppress(OSError, ValueError):
                        limits.append(int(Path(f"/sys/fs/cgroup/{controllers}{level}/{name}").read_text()))
    return min(limits)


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
