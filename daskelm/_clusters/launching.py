"""What both ways of using a batch system share: the site's settings, the keys, and the options of Dask's processes."""

import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from typing import Any, TypeAlias

import dask.config
import psutil
import yaml
from distributed import Client, Security

from daskelm._clusters.local import LOOPBACK, MALLOC, dashboard_address
from daskelm._errors import DataError, import_extra, listing, suggestion
from daskelm._files import failing_as, open_binary, resolve

Site: TypeAlias = dict[str, Any]

# dask-jobqueue writes these into the job script as they are.
WORDS = ("name", "queue", "account", "project", "walltime", "interface", "log-directory")
TEXTS = (*WORDS, "python", "local-directory", "shared-temp-directory")
LISTS = ("job-script-prologue", "job-extra-directives", "job-directives-skip", "worker-extra-args")
COUNTS = ("cores", "processes")
ROLES = ("client", "scheduler", "worker")


def read_site(system: str, path: str | None) -> Site:
    """The checked settings of ``jobqueue.<system>``."""
    package = import_extra("dask_jobqueue", "hpc", "A batch system")
    defaults = yaml.safe_load(files(package).joinpath("jobqueue.yaml").read_text())["jobqueue"][system]
    where = f"jobqueue.{system} in {path or 'the Dask configuration'}"
    own = _read_section(path, system) if path else {}
    for name in own.keys() - defaults.keys():
        remedy = suggestion(name, defaults) or f" Its settings are {listing(defaults, 50)}."
        raise DataError(f"{where} has the unknown setting {name!r}.{remedy}")
    site = _hyphenated(dask.config.get(f"jobqueue.{system}")) | own
    for name, value in site.items():
        if value is not None and (expected := _unmet(name, value)):
            raise DataError(f"{name} of {where} is {value!r}; it must be {expected}.")
    return site


def _read_section(path: str, system: str) -> Site:
    with open_binary(resolve(path)) as file:
        try:
            document = yaml.safe_load(file)
        except yaml.YAMLError as error:
            raise DataError(f"{path} is not YAML: {' '.join(str(error).split())}. Correct it.") from None
    for name in ("jobqueue", system):
        document = document.get(name) if isinstance(document, Mapping) else None
    if not isinstance(document, Mapping):
        raise DataError(f"{path} has no section jobqueue.{system}. Put the settings under 'jobqueue:', '{system}:'.")
    return _hyphenated(document)


def _hyphenated(settings: Mapping[Any, Any]) -> Site:
    """Spell the settings' names with hyphens. Dask takes underscores too."""
    return {str(name).replace("_", "-"): value for name, value in settings.items()}


def _unmet(name: str, value: Any) -> str | None:
    """Say what the setting should have been, or return None if it is sound."""
    if name in TEXTS and not isinstance(value, str):
        return "text, in quotes" + " (YAML reads a bare 1:30:00 as a number)" * (name == "walltime")
    if name in WORDS and shlex.quote(value) != value:
        return "one word, without spaces or characters that a shell acts on"
    if name in LISTS and not (isinstance(value, list) and all(isinstance(line, str) for line in value)):
        return "a list of lines"
    if name in COUNTS and not (type(value) is int and value > 0):
        return "a whole number, at least 1"
    if name == "scheduler-options" and not isinstance(value, Mapping):
        return "a mapping"
    if name == "shared-temp-directory" and not os.path.isdir(key_folder({name: value})):
        return "a folder that exists, and that every node sees"
    return None


def key_folder(site: Site) -> str:
    return os.path.abspath(os.path.expanduser(os.path.expandvars(site["shared-temp-directory"] or ".")))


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
        roles = {f"tls_{role}_{part}": file.name for role in ROLES for part in ("cert", "key")}
        yield Security(require_encryption=True, tls_ca_file=file.name, **roles), file.name


def scheduler_options(site: Site, security: Security, dashboard: str | None) -> dict[str, Any]:
    # This is checked only when a cluster starts, so that a job script can be printed on any machine.
    present = psutil.net_if_addrs()
    if site["interface"] and site["interface"] not in present and not site["scheduler-options"]:
        raise DataError(
            f"The site's interface is {site['interface']!r}, but this machine has {listing(present, 20)}. "
            "Name one that every node has."
        )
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
