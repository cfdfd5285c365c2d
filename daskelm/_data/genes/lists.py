"""The user's files about genes: a panel, and a mapping from one kind of name to another."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import pandas as pd

from daskelm._data import vocabulary as words
from daskelm._data.annotations import MISSING_WORDS, has_ids
from daskelm._data.contents import Contents
from daskelm._data.genes.matching import NO_NAME, unversioned
from daskelm._data.read_options import ReadOptions
from daskelm._data.side_files import reading_side_file, side_name
from daskelm._data.tables.lists import unquoted
from daskelm._data.tables.rows import open_rows
from daskelm._errors import DataError, listing


def _read_cells(location: str, role: str) -> list[list[str]]:
    with reading_side_file(role), open_rows(location, ReadOptions(), []) as rows:
        cells = [list(map(unquoted, row.cells)) for row in rows]
    # A header may begin with # too, but has the others' width.
    return [row for row in cells if not row[0].startswith(("#", "!", "^")) or len(row) == len(cells[-1]) > 1]


def read_gene_list(location: str) -> list[str]:
    """Read the genes from the first field of each line, or from all the fields of a single line."""
    rows = _read_cells(location, "gene list")
    # R and pandas number the lines, below a heading.
    if all(len(row) > 1 for row in rows[1:]) and words.look_like_row_numbers([row[0] for row in rows[1:]]):
        rows = [row[1:] for row in rows if row[0].isdecimal() and len(row) > 1]
    names = list(filter(None, rows[0] if len(rows) == 1 else (row[0] for row in rows)))
    # What stands above a heading is a title, if it has several words.
    at = next((at for at, name in enumerate(names) if " " not in name or _is_heading(name)), 0)
    if names and _is_heading(names[at]):
        del names[: at + 1]
    if not names:
        raise DataError(f"{location} lists no genes. Put one on each line.")
    return names


def _is_heading(name: str) -> bool:
    return name in ("x", "V1", "0") or bool(words.GENE_ID_HEADING.fullmatch(words.heading(name)))


def rename_genes(contents: Contents, location: str) -> Contents:
    """The column that has most of the data's ids gives the old names; the symbols, or the next column, the new."""
    rows = [row for row in _read_cells(location, "gene map") if len(row) > 1]
    if not rows:
        raise DataError(f"The gene map {location} must have two columns of gene names: the data's, and the new ones.")
    if not has_ids(contents.genes):
        raise DataError(f"{contents.source} does not name its genes, so a gene map cannot rename them. Name them.")
    if len(rows[0]) == len(rows[-1]) - 1:
        rows[0].insert(0, "")
    columns = pd.DataFrame(rows).fillna("")
    ids = [unversioned(name) for name in contents.genes.index]
    n_known = columns.apply(lambda column: len(set(ids).intersection(map(unversioned, column))))
    if not n_known.any():
        raise DataError(
            f"The gene map {location} ({listing(columns[0], 3)}) has no gene of {contents.source} ({listing(ids, 3)}). "
            "One of its columns must hold the data's ids."
        )
    old = n_known.idxmax()
    others = [at for at in columns if at != old]
    others.sort(key=lambda at: words.is_numbering(columns[at][0], columns[at][1:].tolist()))
    new = next(
        (at for name in ("symbol", "genename") for at in others if name in words.heading(columns[at][0])), others[0]
    )
    targets: dict[str, set[str]] = defaultdict(set)
    for name, target in zip(columns[old], columns[new], strict=True):
        if target not in NO_NAME | MISSING_WORDS:
            targets[unversioned(name)].update(part.strip() for part in target.replace("///", ",").split(","))
    mapping = {name: min(names) for name, names in targets.items() if len(names) == 1}
    renamed = [mapping.get(key, name) for key, name in zip(ids, contents.genes.index, strict=True)]
    genes = contents.genes.assign(original_id=list(contents.genes.index)).set_axis(pd.Index(renamed, dtype=object))
    return replace(contents, genes=genes, gene_map=side_name("gene map", location)).noting(
        f"{sum(key in mapping for key in ids):,} of {len(ids):,} genes are renamed from column {old + 1} to column "
        f"{new + 1} of the gene map. The others have no new name, or several, and keep their own."
    )
