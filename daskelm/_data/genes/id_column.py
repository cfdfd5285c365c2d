"""Choose the column that names the genes of an annotated matrix."""

from __future__ import annotations

import re

import pandas as pd

from daskelm._data import vocabulary as words
from daskelm._data.annotations import table_of
from daskelm._data.genes.matching import name_columns
from daskelm._errors import listing, require_choice, warn

# A column under such a heading claims to be the id, which an index of small numbers beside it then is not.
THE_ID = re.compile(r"(gene|feature)?ids?|entrez.*")


def named_genes(genes: pd.DataFrame, id_column: str | None, notes: list[str]) -> pd.DataFrame:
    """An index of row numbers must not pass for Entrez ids, so it gives way to a column of names."""
    if id_column is not None:
        require_choice("id_column", id_column, genes.columns)
        return _indexed_by(genes, id_column)
    ids = list(map(str, genes.index))
    if not (numbers := words.as_numbers(ids)):
        return genes
    names, is_numbered = _naming_columns(genes), words.look_like_row_numbers(ids)
    claiming = [name for name in names if THE_ID.fullmatch(words.heading(name))]
    if names and (is_numbered or (claiming and max(numbers) < words.MOST_ROWS)):
        id_column = (claiming or names)[0]
        notes.append(f"The genes' index holds row numbers, so the column {id_column!r} names them (--id-column).")
        return _indexed_by(genes, id_column)
    if words.are_row_numbers(ids):
        return genes.reset_index(drop=True) if ids[0] == "0" else genes
    if is_numbered:
        warn(
            f"The genes have only row numbers ({listing(ids, 3)}), which identify them in no other table. "
            "Give the genes their names."
        )
    return genes


def _naming_columns(genes: pd.DataFrame) -> list[str]:
    headed = [name for name in genes.columns if name and words.is_id_heading(name)]
    names = dict.fromkeys([*headed, *name_columns(genes.set_axis(genes.index.astype(str)))])
    cells = {name: list(map(str, genes[name])) for name in names}
    varied = [name for name in names if len(set(cells[name])) > len(genes) / 2]
    return [name for name in varied if not words.look_like_row_numbers(cells[name])]


def _indexed_by(genes: pd.DataFrame, column: str) -> pd.DataFrame:
    return genes.drop(columns=column).set_axis(table_of(genes[column]).index)
