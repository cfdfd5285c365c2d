"""Read a table whose layout is known, in bounded memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pandas as pd

from daskelm._data import vocabulary as words
from daskelm._data.annotations import cleaned, distinct_names, require_distinct, table_of, typed
from daskelm._data.contents import Contents, Routine
from daskelm._data.read_options import ReadOptions
from daskelm._data.spool import DenseSpool
from daskelm._data.tables.header import Table
from daskelm._data.tables.layout import TableLayout
from daskelm._data.tables.numbers import NotANumber, decimal_mark, is_missing, is_number, parse_numbers
from daskelm._data.tables.rows import Row
from daskelm._errors import DataError, listing

# Rows of words that describe the columns, such as their classes, are few.
MOST_TEXT_ROWS = 200


@dataclass
class Body:
    """What has been read of a table."""

    values: DenseSpool
    of_rows: dict[int, list[str]]  # annotations, by the position of their column
    of_columns: dict[str, list[str]] = field(default_factory=dict)
    summaries: list[str] = field(default_factory=list)  # the names of rows that were left out


def read_body(table: Table, layout: TableLayout, options: ReadOptions, format: str) -> Contents:
    body = Body(DenseSpool(len(layout.values), layout.genes_in == "rows"), {at: [] for at in layout.annotations})
    pick = _picker(layout.values)
    previewed = (cell for row in table.preview for cell in pick(row.cells))
    decimal = options.decimal or decimal_mark(islice(previewed, 20_000), table.place)
    naming = [at for at in layout.annotations if not words.are_row_numbers(table.column(at))][:2]
    for row in table.rows:
        cells, name = pick(row.cells), next(filter(None, (cleaned(row.cells[at]) for at in naming)), "")
        if not name and all(map(is_missing, row.cells)):
            continue
        if words.is_summary(name) and not options.keep_summaries:
            body.summaries.append(name)
            continue
        if layout.genes_in == "rows" and is_label_row(name, options):
            body.of_columns[name] = cells
            continue
        if decimal is None and "," in "".join(cells):
            # The first rows may have held whole numbers only.
            decimal = decimal_mark(cells, f"{table.location}, line {row.line}")
        try:
            values = parse_numbers(cells, decimal or ".")
        except NotANumber as error:
            if not _is_text_row(name, cells, body):
                raise _refusal(table, row, layout.values[error.position]) from None
            body.of_columns[name or f"line {row.line}"] = cells
            continue
        body.values.add(values[None])
        for at, column in body.of_rows.items():
            column.append(row.cells[at])
    if decimal == "," and options.decimal is None:
        table.notes.append("The decimal mark is the comma (--decimal).")
    return assemble(table, layout, body, options, format)


def _picker(positions: list[int]) -> Callable[[list[str]], list[str]]:
    if positions[-1] - positions[0] == len(positions) - 1:
        return lambda cells: cells[positions[0] : positions[-1] + 1]
    return lambda cells: [cells[at] for at in positions]


def is_label_row(name: str, options: ReadOptions) -> bool:
    """Labels that are numbers would leak if they were read as a gene."""
    return name in options.hints.columns or (options.annotations is None and words.describes_samples(name))


def _is_text_row(name: str, cells: list[str], body: Body) -> bool:
    known = [cell for cell in cells if not is_missing(cell)]
    is_words = all(re.search(r"[^\W\d]", cell) for cell in known) and not any(map(is_number, known))
    is_full = len(known) > max(len(cells) / 2, 1)
    return is_words and is_full and not words.is_gene(name) and len(body.of_columns) < MOST_TEXT_ROWS


def _refusal(table: Table, row: Row, position: int) -> DataError:
    return DataError(
        f"{table.location}, line {row.line}: {row.cells[position][:40]!r} in the column {table.names[position]!r} is "
        "not a number. Correct it or write NA; name the column with --annotation if it holds no values; or give the "
        "decimal mark with --decimal."
    )


def assemble(table: Table, layout: TableLayout, body: Body, options: ReadOptions, format: str) -> Contents:
    if body.summaries:
        table.notes.append(f"Summary rows are left out: {listing(body.summaries)} (--keep-summaries).")
    n_rows, of_genes = body.values.n_added, layout.genes_in == "rows"
    if not n_rows:
        raise DataError(f"{table.location} holds no matrix: no row holds numbers. Check --decimal and --separator.")
    names = distinct_names([table.names[at] or f"column {at + 1}" for at in body.of_rows])
    of_rows = {name: list(map(cleaned, cells)) for name, cells in zip(names, body.of_rows.values(), strict=True)}
    chosen = options.id_column or (_gene_id_column(of_rows) if of_genes else _sample_id_column(of_rows, options))
    ids = of_rows.pop(chosen or "", None)
    which = "are numbered" if ids is None else f"are named by the column {chosen!r}"
    if of_rows or ids is None:
        note = f"The {'genes' if of_genes else 'samples'} {which} (--id-column)."
        table.notes.append(Routine(note) if names[:1] == [chosen] else note)
    if body.of_columns:
        table.notes.append(f"These rows describe the columns, and are not values: {listing(body.of_columns)}.")
    if ids is not None and of_genes:
        ids = _filled(ids, of_rows)
    rows = _annotation_table(n_rows if ids is None else ids, of_rows, of_genes)
    columns = _annotation_table([table.names[at] for at in layout.values], body.of_columns, not of_genes)
    samples, genes = (columns, rows) if of_genes else (rows, columns)
    if "" in samples.index:
        where = f"{table.place}: a column" if of_genes else f"{table.location}: a row"
        raise DataError(f"{where} of values has no sample id. Name it, or remove it.")
    require_distinct(
        samples.index, table.location, "; if another line or column has the ids, give --header-line or --id-column"
    )
    return Contents(body.values.finished(), samples, genes, table.location, format, tuple(table.notes))


def _annotation_table(ids: Sequence[str] | int, columns: dict[str, list[str]], of_genes: bool) -> pd.DataFrame:
    """Gene columns stay text, for they are mostly other ids."""
    return table_of(
        ids, {name: np.array(cells, object) if of_genes else typed(cells) for name, cells in columns.items()}
    )


def _is_complete(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and all(cells)


def _gene_id_column(columns: dict[str, list[str]]) -> str | None:
    """The first column of names, unless it has repeats or gaps and a column of accessions has none."""
    names = [
        name
        for name, cells in columns.items()
        if not words.GENE_FACT_HEADING.fullmatch(words.heading(name)) and not words.is_numbering(name, cells)
    ]
    # A platform may number its probes, and says so with a heading such as ID_REF.
    names = [n for n in names if words.heading(n) == "idref" or not words.look_like_row_numbers(columns[n])] or names
    accessions = [
        name for name in names if words.is_id_heading(name) or words.share_like(words.ACCESSION, columns[name]) > 0.5
    ]
    complete = [name for name in names[:1] + accessions if _is_complete(columns[name])]
    return next(iter(complete + names + list(columns)), None)


def _sample_id_column(columns: dict[str, list[str]], options: ReadOptions) -> str | None:
    names = [name for name in columns if name not in options.hints.columns]
    numbering = [name for name in names if words.is_numbering(name, columns[name])]
    labelled = [name for name in names if not options.hints.sample_ids.isdisjoint(columns[name])]
    for name in labelled:
        if name not in numbering and _is_complete(columns[name]):
            return name
    # A few repeats among ids are a mistake, which must be reported and not passed over.
    for name in names:
        cells, is_headed = columns[name], words.is_id_heading(name) or name == "column 1"
        is_other = words.is_label_heading(name) or all(map(is_number, cells))
        is_varied = len(set(cells)) > len(cells) / 2 + (not is_headed)
        if name not in numbering and is_varied and (is_headed or not is_other):
            return name
    return next(iter(numbering or [name for name in names[:1] if _is_complete(columns[name])]), None)


def _filled(ids: list[str], others: dict[str, list[str]]) -> list[str]:
    """A gene that lacks a symbol goes by its other id."""
    spare = next((cells for name, cells in others.items() if words.is_id_heading(name)), ids)
    return [name or other for name, other in zip(ids, spare, strict=True)]
