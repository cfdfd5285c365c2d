"""The limits of the machine, container or batch job that this process runs in."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from daskelm._errors import DataError


def host_memory() -> int:
    """Bytes. distributed has such a function, but small work should not wait for its import."""
    limits = [psutil.virtual_memory().total]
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
    if n_bytes < 250e6:
        raise DataError(f"--memory-limit is {limit!r}; it must be at least 250MB for each worker, such as 2GB.")
    return n_bytes
