"""Read a table whose layout is known, in bounded memory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pandas as pd

from daskelm._data import vocabulary as words
from daskelm._data.annotations import cleaned, distinct_names, require_distinct, table_of, typed
from daskelm._data.contents import Contents, ReadOptions, Routine
from daskelm._data.spool import DenseSpool
from daskelm._data.tables.header import Table
from daskelm._data.tables.layout import TableLayout
from daskelm._data.tables.numbers import NotANumber, decimal_mark, is_missing, is_number, parse_numbers, parse_plain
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

    @classmethod
    def laid_out(cls, layout: TableLayout) -> Body:
        return cls(DenseSpool(len(layout.values), layout.genes_in == "rows"), {at: [] for at in layout.annotations})


def read_body(table: Table, layout: TableLayout, options: ReadOptions, format: str) -> Contents:
    reader = _BodyReader(table, layout, options)
    for rows in _batches(table.rows, reader.body.values.rows_at_once):
        if not reader.add_plain(rows):
            for row in rows:
                reader.add(row)
    if reader.decimal == "," and options.decimal is None:
        table.notes.append("The decimal mark is the comma (--decimal).")
    return assemble(table, layout, reader.body, options, format)


def _batches(rows: Iterator[Row], size: int) -> Iterator[list[Row]]:
    batch: list[Row] = []
    try:
        for row in rows:
            if len(batch) == size:
                yield batch
                batch = []
            batch.append(row)
    except DataError:
        # A fault in an earlier line is the one to report.
        yield batch
        raise
    yield batch


class _BodyReader:
    def __init__(self, table: Table, layout: TableLayout, options: ReadOptions) -> None:
        self.table, self.layout, self.options = table, layout, options
        self.body = Body.laid_out(layout)
        previewed = (row.cells[at] for row in table.preview for at in layout.values)
        self.decimal = options.decimal or decimal_mark(islice(previewed, 20_000), table.place)
        self._naming = [at for at in layout.annotations if not words.are_row_numbers(table.column(at))][:2]

    def add_plain(self, rows: list[Row]) -> bool:
        """Add all the rows at once; or none, if any of them needs a closer look."""
        positions = self.layout.values
        start, stop = positions[0], positions[-1] + 1
        if stop - start == len(positions):
            cells = [row.joining(start, stop) for row in rows]
            texts, n_joined = [of_row[start] for of_row in cells], stop - start - 1
        else:
            cells = [row.cells for row in rows]
            texts, n_joined = ["\t".join(map(of_row.__getitem__, positions)) for of_row in cells], 0
        columns = {at: [of_row[at - n_joined * (at > start)] for of_row in cells] for at in self.body.of_rows}
        names = (_name(columns[at][number] for at in self._naming) for number in range(len(rows)))
        if not rows or any(self._is_summary(name) or self._is_labels(name) for name in names):
            return False
        values = parse_plain(texts, len(positions), self.decimal or ".")
        if values is None or np.isnan(values).all(axis=1).any():
            return False
        self.body.values.add(values)
        for at, column in self.body.of_rows.items():
            column += columns[at]
        return True

    def add(self, row: Row) -> None:
        body, name = self.body, _name(row.cells[at] for at in self._naming)
        cells = list(map(row.cells.__getitem__, self.layout.values))
        if not name and all(map(is_missing, row.cells)):
            return
        if self._is_summary(name):
            body.summaries.append(name)
            return
        if self._is_labels(name):
            body.of_columns[name] = cells
            return
        if self.decimal is None and "," in "".join(cells):
            # The first rows may have held whole numbers only.
            self.decimal = decimal_mark(cells, f"{self.table.location}, line {row.line}")
        try:
            body.values.add(parse_numbers(cells, self.decimal or ".")[None])
        except NotANumber as error:
            if not _is_text_row(name, cells, body):
                raise _refusal(self.table, row, self.layout.values[error.position]) from None
            body.of_columns[name or f"line {row.line}"] = cells
            return
        for at, column in body.of_rows.items():
            column.append(row.cells[at])

    def _is_summary(self, name: str) -> bool:
        return words.is_summary(name) and not self.options.keep_summaries

    def _is_labels(self, name: str) -> bool:
        return self.layout.genes_in == "rows" and is_label_row(name, self.options)


def _name(cells: Iterable[str]) -> str:
    return next(filter(None, map(cleaned, cells)), "")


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
    """Choose the first column of names, unless it has repeats or gaps and a column of accessions has none."""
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
