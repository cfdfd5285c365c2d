"""Give names to the place of a bad value that a task found."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from daskelm._data.annotations import has_ids
from daskelm._data.dataset import Contents
from daskelm._engine.blocks import BadValue, OddSample
from daskelm._errors import DataError


@contextmanager
def naming_bad_values(contents: Contents) -> Iterator[None]:
    try:
        yield
    except BadValue as bad:
        sample, gene = name_of(contents.samples, bad.sample), name_of(contents.genes, bad.gene)
        raise DataError(f"{contents.source}: the value for sample {sample} and gene {gene} {bad.problem}.") from None
    except OddSample as odd:
        raise DataError(
            f"{contents.source} seems to mix scales: sample {name_of(contents.samples, odd.sample)} {odd.problem}. "
            "Bring all its samples to one scale, and look for a stray value; or, if they are on one, name it with "
            "--scale."
        ) from None


def name_of(table: pd.DataFrame, at: int) -> str:
    return repr(table.index[at]) if has_ids(table) else f"number {at + 1}"
