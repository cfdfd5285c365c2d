"""The limits of the machine, container or batch job that this process runs in."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil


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
