"""Read a table whose layout is known, in bounded memory."""

import re
from itertools import islice

import numpy as np

from daskelm._core.arrays import Array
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


def read_body(table: Table, layout: TableLayout, options: ReadOptions, format: str) -> Contents:
    previewed = (row.cells[at] for row in table.preview for at in layout.values)
    body = Body(table, layout, options, options.decimal or decimal_mark(islice(previewed, 20_000), table.place))
    for first in table.rows:
        rows = [first]
        try:
            rows += islice(table.rows, body.values.rows_at_once - 1)
        finally:
            # A fault in an earlier line is the one to report.
            body.add(rows)
    if body.decimal == "," and options.decimal is None:
        table.notes.append("The decimal mark is the comma (--decimal).")
    return body.contents(format)


class Body:
    """What has been read of a table."""

    def __init__(self, table: Table, layout: TableLayout, options: ReadOptions, decimal: str | None = None) -> None:
        self.table, self.layout, self.options, self.decimal = table, layout, options, decimal
        self.of_genes = layout.genes_in == "rows"
        self.values = DenseSpool(len(layout.values), self.of_genes)
        self.of_rows: dict[int, list[str]] = {at: [] for at in layout.annotations}  # by the position of their column
        self.of_columns: dict[str, list[str]] = {}
        self.summaries: list[str] = []  # the names of rows that were left out
        self._naming = [at for at in layout.annotations if not words.are_row_numbers(table.column(at))][:2]

    def add(self, rows: list[Row]) -> None:
        """Parse the rows all at once; or one by one, if any of them needs a closer look."""
        positions = self.layout.values
        start, stop = positions[0], positions[-1] + 1
        if stop - start == len(positions):
            cells = [row.joining(start, stop) for row in rows]
            texts, n_joined = [of_row[start] for of_row in cells], stop - start - 1
        else:
            cells = [row.cells for row in rows]
            texts, n_joined = ["\t".join(map(of_row.__getitem__, positions)) for of_row in cells], 0
        columns = {at: [of_row[at - n_joined * (at > start)] for of_row in cells] for at in self.of_rows}
        names = [next(filter(None, (cleaned(columns[at][n]) for at in self._naming)), "") for n in range(len(rows))]
        values = parse_plain(texts, len(positions), self.decimal or ".")
        is_plain = not any(self.is_summary(name) or self.is_labels(name) for name in names)
        if is_plain and values is not None and not np.isnan(values).all(axis=1).any():
            self.add_values(values, columns)
        else:
            for row, name in zip(rows, names, strict=True):
                self._add_row(row, name)

    def add_values(self, values: Array, annotations: dict[int, list[str]]) -> None:
        self.values.add(values)
        for at, column in self.of_rows.items():
            column += annotations[at]

    def _add_row(self, row: Row, name: str) -> None:
        cells = list(map(row.cells.__getitem__, self.layout.values))
        if self.is_summary(name):
            self.summaries.append(name)
        elif self.is_labels(name):
            self.of_columns[name] = cells
        elif name or not all(map(is_missing, row.cells)):
            place = f"{self.table.location}, line {row.line}"
            if self.decimal is None and "," in "".join(cells):
                # The first rows may have held whole numbers only.
                self.decimal = decimal_mark(cells, place)
            try:
                values = parse_numbers(cells, self.decimal or ".")
                self.add_values(values[None], {at: [row.cells[at]] for at in self.of_rows})
            except NotANumber as error:
                if not _is_text_row(name, cells) or len(self.of_columns) >= MOST_TEXT_ROWS:
                    column = self.table.names[self.layout.values[error.position]]
                    raise DataError(
                        f"{place}: {cells[error.position][:40]!r} in the column {column!r} is not a number. Correct it "
                        "or write NA; name the column with --annotation if it holds no values; or give the decimal "
                        "mark with --decimal."
                    ) from None
                self.of_columns[name or f"line {row.line}"] = cells

    def is_summary(self, name: str) -> bool:
        return words.is_summary(name) and not self.options.keep_summaries

    def is_labels(self, name: str) -> bool:
        """Labels that are numbers would leak if they were read as a gene."""
        is_guessed = self.options.annotations is None and words.describes_samples(name)
        return self.of_genes and (is_guessed or name in self.options.hints.columns)

    def contents(self, format: str) -> Contents:
        table, of_genes = self.table, self.of_genes
        if self.summaries:
            table.notes.append(f"Summary rows are left out: {listing(self.summaries)} (--keep-summaries).")
        if not self.values.n_added:
            raise DataError(f"{table.location} holds no matrix: no row holds numbers. Check --decimal and --separator.")
        rows, columns = self._row_annotations(), ([table.names[at] for at in self.layout.values], self.of_columns)
        if self.of_columns:
            table.notes.append(f"These rows describe the columns, and are not values: {listing(self.of_columns)}.")
        (gene_ids, of_gene), (sample_ids, of_sample) = (rows, columns) if of_genes else (columns, rows)
        # Gene columns stay text, for they are mostly other ids.
        genes = table_of(gene_ids, {name: np.array(cells, object) for name, cells in of_gene.items()})
        samples = table_of(sample_ids, {name: typed(cells) for name, cells in of_sample.items()})
        if "" in samples.index:
            where = f"{table.place}: a column" if of_genes else f"{table.location}: a row"
            raise DataError(f"{where} of values has no sample id. Name it, or remove it.")
        advice = "; if another line or column has the ids, give --header-line or --id-column"
        require_distinct(samples.index, table.location, advice)
        return Contents(self.values.finished(), samples, genes, table.location, format, tuple(table.notes))

    def _row_annotations(self) -> tuple[list[str] | int, dict[str, list[str]]]:
        """Return the rows' ids, or their number if they have none; and their other columns."""
        names = distinct_names([self.table.names[at] or f"column {at + 1}" for at in self.of_rows])
        columns = {name: list(map(cleaned, cells)) for name, cells in zip(names, self.of_rows.values(), strict=True)}
        chosen = self.options.id_column or (
            _gene_id_column(columns) if self.of_genes else _sample_id_column(columns, self.options)
        )
        ids = columns.pop(chosen or "", None)
        if columns or ids is None:
            which = "are numbered" if ids is None else f"are named by the column {chosen!r}"
            note = f"The {'genes' if self.of_genes else 'samples'} {which} (--id-column)."
            self.table.notes.append(Routine(note) if names[:1] == [chosen] else note)
        if ids and self.of_genes:
            # A gene that lacks a symbol goes by its other id.
            spare = next((cells for name, cells in columns.items() if words.is_id_heading(name)), ids)
            ids = [name or other for name, other in zip(ids, spare, strict=True)]
        return ids or self.values.n_added, columns


def _is_text_row(name: str, cells: list[str]) -> bool:
    known = [cell for cell in cells if not is_missing(cell)]
    is_words = all(re.search(r"[^\W\d]", cell) for cell in known) and not any(map(is_number, known))
    return is_words and len(known) > max(len(cells) / 2, 1) and not words.is_gene(name)


def _is_complete(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and all(cells)


def _gene_id_column(columns: dict[str, list[str]]) -> str | None:
    """Choose the first column of names, unless it has repeats or gaps and a column of accessions has none."""
    names = [name for name in columns if not words.is_gene_fact(name) and not words.is_numbering(name, columns[name])]
    # A platform may number its probes, and says so with a heading such as ID_REF.
    names = [n for n in names if words.heading(n) == "idref" or not words.look_like_row_numbers(columns[n])] or names
    accessions = [n for n in names if words.is_id_heading(n) or words.share_like(words.ACCESSION, columns[n]) > 0.5]
    complete = [name for name in names[:1] + accessions if _is_complete(columns[name])]
    return next(iter(complete + names + list(columns)), None)


def _sample_id_column(columns: dict[str, list[str]], options: ReadOptions) -> str | None:
    names = [name for name in columns if name not in options.hints.columns]
    numbering = [name for name in names if words.is_numbering(name, columns[name])]
    for name in names:
        is_labelled = not options.hints.sample_ids.isdisjoint(columns[name])
        if name not in numbering and is_labelled and _is_complete(columns[name]):
            return name
    # A few repeats among ids are a mistake, which must be reported and not passed over.
    for name in names:
        cells, is_headed = columns[name], words.is_id_heading(name) or name == "column 1"
        is_other = words.is_label_heading(name) or all(map(is_number, cells))
        is_varied = len(set(cells)) > len(cells) / 2 + (not is_headed)
        if name not in numbering and is_varied and (is_headed or not is_other):
            return name
    return next(iter(numbering or [name for name in names[:1] if _is_complete(columns[name])]), None)
