"""What both ways of using a batch system share: the keys, the scheduler's options and the workers' command line."""

from __future__ import annotations

import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from distributed import Client, Security

from daskelm._clusters.local import LOOPBACK, MALLOC, dashboard_address
from daskelm._clusters.site import Site, expanded, require_interface
from daskelm._files import failing_as


def key_folder(site: Site) -> str:
    return expanded(site["shared-temp-directory"] or ".")


@contextmanager
def private_key(site: Site) -> Iterator[tuple[Security, str]]:
    """Make a key and its certificate, and a file of both that every node sees and only this user can read."""
    made, folder = Security.temporary(), key_folder(site)
    with ExitStack() as stack:
        remedy = "Set the site's shared-temp-directory to a writable folder that every node sees."
        with failing_as(f"Cannot write the cluster's key in {folder}", remedy):
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix=".daskelm-", suffix=".pem", dir=folder))
            file.write(made.tls_worker_cert + made.tls_worker_key)
            file.flush()
            # Other nodes of a network file system see only what has reached its server.
            os.fsync(file.fileno())
        roles = {
            f"tls_{role}_{part}": file.name for role in ("client", "scheduler", "worker") for part in ("cert", "key")
        }
        yield Security(require_encryption=True, tls_ca_file=file.name, **roles), file.name


def scheduler_options(site: Site, security: Security, dashboard: str | None) -> dict[str, Any]:
    require_interface(site)
    own = dict(site["scheduler-options"] or {})
    options = {"port": 0} | ({} if "host" in own else {"interface": site["interface"]}) | own
    if dashboard or "dashboard_address" not in own:
        options["dashboard_address"] = dashboard_address(dashboard)
    return options | {"protocol": "tls", "security": security}


def worker_python(site: Site) -> str:
    """Return the shell text that starts Python. The site's ``python`` is a command, and may enter a container."""
    settings = shlex.quote(f"DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON={MALLOC}")
    return f"env {settings} {site['python'] or shlex.quote(sys.executable)}"


def worker_arguments(site: Site, key_file: str) -> list[str]:
    """Return a worker's arguments as shell words. The site's own are passed as it wrote them."""
    words = ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    for option in ("--tls-ca-file", "--tls-cert", "--tls-key"):
        words += [option, shlex.quote(key_file)]
    return [*words, *(site["worker-extra-args"] or [])]


def scratch_word(site: Site) -> str | None:
    """The site's scratch folder as one shell word, in which only variables are expanded, on the worker's node."""
    if not site["local-directory"]:
        return None
    parts = re.split(r"(\$\w+|\$\{\w+\})", os.path.expanduser(site["local-directory"]))
    return "".join(f'"{part}"' if at % 2 else shlex.quote(part) for at, part in enumerate(parts) if part)


def await_workers(client: Client, n_workers: int, seconds: float, check: Callable[[], None]) -> int:
    """Count the workers, once there are enough or the time is up. ``check`` raises if none can come."""
    deadline = time.monotonic() + seconds
    while (n_present := len(client.nthreads())) < n_workers and time.monotonic() < deadline:
        check()
        time.sleep(0.2)
    return n_present
