"""The files around the work: lists of genes and labels that parameters take, and outputs."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext

import pandas as pd

from daskelm import _files
from daskelm._data.outputs import WRITTEN, require_true_suffix, table_writer
from daskelm._data.stores.publishing import check_replaceable
from daskelm._data.tables.lists import read_gene_list, read_pairs
from daskelm._data.tables.markers import markers_of
from daskelm._errors import DataError, require_choice
from daskelm._files import Location, resolve
from daskelm._model.file import is_model_file as is_model_file
from daskelm._report.findings import require_matplotlib


def read_panel(path: Location) -> list[str]:
    """Read a file that lists genes, one a line, for the estimator's ``panel``."""
    return read_gene_list(resolve(path))


def read_renames(path: Location) -> dict[str, str]:
    """Read a file of two columns, old label and new, for the estimator's ``rename``."""
    return _mapping_in(resolve(path), "file of renames")


def read_hierarchy(path: Location) -> dict[str, str]:
    """Read a file of two columns, child and parent, for the estimator's ``hierarchy``."""
    return _mapping_in(resolve(path), "hierarchy")


def read_markers(path: Location) -> dict[str, list[str]]:
    """Read a file of markers, or a packaged table by its name, as the dict that `fit_markers` takes.

    Examples
    --------
    >>> import daskelm
    >>> "MS4A1" in daskelm.read_markers("blood")["B cell"]
    True
    """
    return markers_of(path).genes


def _mapping_in(location: str, role: str) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for key, value in read_pairs(location, role):
        if mapping.setdefault(key, value) != value:
            raise DataError(f"The {role}: {location} gives {key!r} both {mapping[key]!r} and {value!r}. Give it one.")
    return mapping


def check_output(
    path: Location, kind: str | None = None, *, inputs: Iterable[Location] = (), overwrite: bool = False, size: int = 0
) -> str:
    """Refuse now, and not after long work, an output that cannot be written. Return its absolute path or URL.

    Parameters
    ----------
    path
        It may not replace anything that this process has read. For a table, "-" is standard output.
    kind
        "table", "model", "report" or "store". The name may then not end in another format's suffix.
    inputs
        Files that are yet to be read, which no output may replace from now on.
    overwrite
        Whether a store that is there may be replaced.
    size
        Bytes that its disk must have free.
    """
    if kind is not None:
        require_choice("kind", kind, WRITTEN)
    if kind == "report":
        require_matplotlib()
    for source in inputs:
        _files.note_input(resolve(source))
    if path == "-" and kind == "table":
        _files.require_unread("/dev/stdout")
        return "-"
    _files.check_output(path, folder=kind == "store")
    if kind == "store":
        check_replaceable(resolve(path), overwrite)
    if kind is not None:
        require_true_suffix(path, kind)
    if size:
        _files.require_room(resolve(path), size)
    return resolve(path)


@contextmanager
def table_output(path: Location, formula_guard: bool) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Give a function that appends rows. A file is replaced only once the block ends without an error."""
    target = check_output(path, "table")
    with (
        nullcontext(sys.stdout.buffer) if target == "-" else _files.replacing(target) as file,
        table_writer(file, target, guard=formula_guard) as write,
    ):
        yield write
