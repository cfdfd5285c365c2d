"""Write tables of results as TSV or CSV, a piece at a time."""

from __future__ import annotations

import csv
import gzip
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any

import numpy as np
import pandas as pd

from daskelm._data.annotations import guarded
from daskelm._errors import printable, warn


@contextmanager
def table_writer(file: IO[bytes], name: str, *, guard: bool = True) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that appends rows. The file's ``name`` chooses commas (.csv) over tabs, and gzip (.gz)."""
    name = name.lower()
    separator = "," if name.removesuffix(".gz").endswith(".csv") else "\t"
    is_first, n_guarded, is_terminal = True, 0, file.isatty()
    with gzip.GzipFile("", "wb", 3, file, 0) if name.endswith(".gz") else nullcontext(file) as sink:

        def write(table: pd.DataFrame) -> None:
            nonlocal is_first, n_guarded
            table = table.round(4).reset_index(allow_duplicates=True)
            n_guarded += _guard(table) if guard else 0
            # Python's csv quotes a carriage return only if the line ending has one.
            has_return = any(table.iloc[:, at].astype(str).str.contains("\r").any() for at in _text_columns(table))
            quoting: Any = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
            text = table.to_csv(sep=separator, header=is_first, index=False, lineterminator="\n", quoting=quoting)
            sink.write((_for_terminal(text) if is_terminal else text).encode())
            is_first = False

        yield write
    if n_guarded:
        warn(
            f"{n_guarded:,} cells that a spreadsheet would run as formulas were given a leading apostrophe. daskelm "
            "reads them back without it; --no-formula-guard leaves it off."
        )


def _for_terminal(text: str) -> str:
    """A terminal would act on a label's control characters. A file or a pipe gets them as they are."""
    return re.sub(r"[^\t\n]+", lambda cell: printable(cell[0]), text)


def _text_columns(table: pd.DataFrame) -> list[int]:
    return [at for at, dtype in enumerate(table.dtypes) if not pd.api.types.is_numeric_dtype(dtype)]


def _guard(table: pd.DataFrame) -> int:
    """Keep the table's text from becoming formulas, in place, and return how many cells were changed."""
    names = [guarded(str(name)) for name in table.columns]
    n_changed = sum(new != str(old) for new, old in zip(names, table.columns, strict=True))
    table.columns = names
    for at in _text_columns(table):
        codes, levels = pd.factorize(table.iloc[:, at])
        safe = np.array([*(guarded(str(level)) for level in levels), ""], object)
        n_changed += int((safe != np.array([*map(str, levels), ""], object))[codes].sum())
        table.isetitem(at, safe[codes])
    return n_changed
