"""Give names to the place of a bad value that a task found."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from daskelm._data.annotations import has_ids
from daskelm._data.dataset import Contents
from daskelm._engine.blocks import BadValue
from daskelm._errors import DataError


@contextmanager
def naming_bad_values(contents: Contents) -> Iterator[None]:
    try:
        yield
    except BadValue as bad:
        sample, gene = (
            repr(table.index[at]) if has_ids(table) else f"number {at + 1}"
            for table, at in ((contents.samples, bad.sample), (contents.genes, bad.gene))
        )
        raise DataError(f"{contents.source}: the value for sample {sample} and gene {gene} {bad.problem}.") from None
