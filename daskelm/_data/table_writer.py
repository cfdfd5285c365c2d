"""Write tables of results as TSV or CSV, a piece at a time."""

from __future__ import annotations

import gzip
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pandas as pd


@contextmanager
def table_writer(file: IO[bytes], name: str) -> Iterator[Callable[[pd.DataFrame], None]]:
    """A function that appends rows. The file's ``name`` chooses commas (.csv) over tabs, and gzip (.gz)."""
    name = name.lower()
    separator = "," if name.removesuffix(".gz").endswith(".csv") else "\t"
    is_first = True
    with ExitStack() as stack:
        sink: Any = stack.enter_context(gzip.GzipFile("", "wb", 3, file, 0)) if name.endswith(".gz") else file

        def write(table: pd.DataFrame) -> None:
            nonlocal is_first
            sink.write(table.round(4).to_csv(sep=separator, header=is_first, lineterminator="\n").encode())
            is_first = False

        yield write
