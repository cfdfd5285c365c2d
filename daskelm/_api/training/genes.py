"""The genes to train on: each once, and only those of the panel."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from daskelm._data.annotations import has_ids, table_of
from daskelm._data.contents import Contents
from daskelm._data.genes import describe_dates, describe_repeats, match_genes, merge_repeats, unversioned
from daskelm._errors import DataError, listing, warn


def on_training_genes(contents: Contents, scale: str, panel: Iterable[str] | None) -> Contents:
    # A file's reader has said these things already.
    if contents.format == "in memory":
        for remark in filter(None, [describe_dates(contents.genes), *describe_repeats(contents.genes)]):
            warn(remark)
    if panel is not None:
        _check_panel(contents, panel)
    return each_once(contents, scale, panel)


def each_once(contents: Contents, scale: str, panel: Iterable[str] | None) -> Contents:
    """Choose the genes without a word, for a panel that has been checked."""
    if panel is not None and has_ids(contents.genes):
        contents = contents.with_genes(np.flatnonzero(match_genes(_table(panel), contents.genes).genes >= 0))
    return merge_repeats(contents, scale)


def _table(panel: Iterable[str]) -> pd.DataFrame:
    return table_of(dict.fromkeys(unversioned(str(name)) for name in panel))


def _check_panel(contents: Contents, panel: Iterable[str]) -> None:
    if not has_ids(contents.genes):
        raise DataError(f"{contents.source} does not name its genes, so a panel cannot be chosen. Select its columns.")
    wanted = _table(panel)
    matches = match_genes(wanted, contents.genes).genes
    absent = wanted.index[~np.isin(np.arange(len(wanted)), matches)]
    if len(absent) == len(wanted):
        raise DataError(
            f"None of the panel's genes ({listing(absent, 3)}) is in {contents.source} "
            f"({contents.first_genes()}). Name them as the data does."
        )
    if len(absent):
        warn(f"{len(absent):,} of the panel's genes are not in the data: {listing(absent)}.")
