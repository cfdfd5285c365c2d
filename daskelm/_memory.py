"""The memory that this process may use, and refusing what would not fit before it is allocated."""

from __future__ import annotations

import os
import re

from daskelm._errors import DataError

# Asking the system costs more than it is worth for less than this.
ALWAYS_FITS = 2**26


def slurm_counts(variable: str) -> list[int]:
    """A number for each node, from Slurm's short form such as "4(x2),3". Empty outside a job."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(variable, ""))
    return [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]


def slurm_memory(n_cpus: int) -> int | None:
    """Bytes that the job has on a node where it has so many CPUs, or None if Slurm sets no limit."""
    per_node, per_cpu = sum(slurm_counts("SLURM_MEM_PER_NODE")), sum(slurm_counts("SLURM_MEM_PER_CPU"))
    return (per_node or per_cpu * n_cpus) * 2**20 or None


def host_memory() -> int:
    """Bytes."""
    # Importing distributed is slow, and a command that plans no memory should not wait for it.
    from distributed.system import memory_limit

    return min(filter(None, [memory_limit(), slurm_memory(sum(slurm_counts("SLURM_CPUS_ON_NODE")))]))


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > ALWAYS_FITS and n_bytes > (limit := host_memory()):
        raise DataError(
            f"{what} would take about {n_bytes / 1e9:,.1f} GB of memory, and there are {limit / 1e9:,.1f} GB. {remedy}"
        )
