"""A batch system's settings: Dask's ``jobqueue`` configuration, with a site's file laid over it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, TypeAlias

import dask.config
import psutil
import yaml

from daskelm._errors import DataError, import_extra, listing, suggestion
from daskelm._files import open_binary, resolve

Site: TypeAlias = dict[str, Any]

# dask-jobqueue writes these into the job script as they are.
WORDS = ("name", "queue", "account", "project", "walltime", "interface", "log-directory")
TEXTS = (*WORDS, "python", "local-directory", "shared-temp-directory")
LISTS = ("job-script-prologue", "job-extra-directives", "job-directives-skip", "worker-extra-args")
COUNTS = ("cores", "processes")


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


def require_interface(site: Site) -> None:
    """Checked only when a cluster starts, so that a job script can be printed on any machine."""
    present = psutil.net_if_addrs()
    if site["interface"] and site["interface"] not in present and not site["scheduler-options"]:
        raise DataError(
            f"The site's interface is {site['interface']!r}, but this machine has {listing(present, 20)}. "
            "Name one that every node has."
        )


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
    if name == "shared-temp-directory" and not os.path.isdir(expanded(value)):
        return "a folder that exists, and that every node sees"
    return None


def expanded(path: str) -> str:
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))
