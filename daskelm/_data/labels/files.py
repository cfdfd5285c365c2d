"""Read a file of sample annotations: a table, a CLS file or a GEO series."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import islice

from daskelm._data import vocabulary as words
from daskelm._data.annotations import cleaned
from daskelm._data.read_options import ReadOptions
from daskelm._data.readers import geo
from daskelm._data.side_files import reading_side_file
from daskelm._data.tables.header import find_table
from daskelm._data.tables.lines import open_lines
from daskelm._data.tables.rows import open_rows
from daskelm._data.tables.workbook import is_workbook
from daskelm._errors import DataError, listing

CLS_START = re.compile(r"\d{1,9}\s+\d{1,9}\s+1\s*\n\s*#|#numeric")


@dataclass(frozen=True)
class LabelFile:
    """The columns of a labels file. All are still text, since only the matrix's ids show which holds the ids."""

    location: str
    names: list[str]
    columns: list[list[str]]

    def possible_ids(self) -> frozenset[str]:
        distinct = [column for column in self.columns if len(set(column)) > 0.9 * len(column)]
        headed = [
            column
            for name, column in zip(self.names, self.columns, strict=True)
            if words.is_id_heading(name) and not (name == "" and words.are_row_numbers(column))
        ]
        texts = [column for column in distinct if any(map(str.isalpha, column[0]))]
        return frozenset(cell for column in headed + texts or distinct[:1] for cell in column)


@reading_side_file("labels file", "--labels-sheet")
def read_label_file(location: str, options: ReadOptions) -> LabelFile:
    if is_workbook(location):
        return _read_table(location, ReadOptions(sheet=options.labels_sheet))
    with open_lines(location) as lines:
        start = "\n".join(islice((line.strip() for _, line in lines if line.strip()), 2))
    if CLS_START.match(start):
        return LabelFile(location, ["label"], [_read_cls(location, options.cls_order)])
    if geo.SERIES_START.match(start):
        series = geo.read_series_samples(location)
        return LabelFile(location, list(series), list(series.values()))
    return _read_table(location, ReadOptions(separator="tab" if _is_one_column(location) else None))


def _is_one_column(location: str) -> bool:
    """Labels such as "B cell" hold spaces, but unlike the rows of a table with ids they recur."""
    with open_lines(location) as numbered:
        lines = [line.strip() for _, line in islice(numbered, 200) if line.strip()]
    return len(set(lines)) < len(lines) * 2 / 3 and not re.search(r"[\t;,|]", "".join(lines))


def _read_table(location: str, options: ReadOptions) -> LabelFile:
    with open_rows(location, options, []) as rows:
        table = find_table(rows, location, None, [])
        columns = [list(map(cleaned, cells)) for cells in zip(*(row.cells for row in table.rows), strict=True)]
    if not columns:
        raise DataError(f"{location} has a header and no rows. Give a row for each sample, with its id and label.")
    return LabelFile(location, table.names, columns)


def _read_cls(location: str, order: str | None) -> list[str]:
    with open_lines(location) as numbered:
        lines = [line.strip() for _, line in numbered if line.strip()]
    if lines[0].startswith("#"):
        raise DataError(f"{location} is a CLS file of continuous values. Give a class to each sample.")
    n_samples, n_classes, _ = map(int, lines[0].split())
    names, labels = lines[1][1:].split(), " ".join(lines[2:]).split()
    if len(names) != n_classes and "\t" in lines[1]:
        names = [name.strip() for name in lines[1][1:].strip().split("\t")]
    seen = list(dict.fromkeys(labels))
    if len(labels) != n_samples or len(names) != n_classes or len(seen) > n_classes:
        raise DataError(
            f"{location}, line 1: declares {n_samples} samples in {n_classes} classes, but {len(labels)} labels of "
            f"{len(seen)} kinds and {len(names)} class names follow. Correct it."
        )
    by_number = {str(number): name for number, name in enumerate(names)}
    by_appearance = dict(zip(seen, names, strict=False))
    if set(seen) <= set(names):
        return labels
    if not set(seen) <= set(by_number):
        # Words in another case, or numbers from 1, may still show an order that appearance would overrule.
        by_number = {label: name for label in seen for name in names if label.lower() == name.lower()}
        if all(map(str.isdecimal, seen)):
            by_number = dict(zip(sorted(seen, key=int), names, strict=False))
        by_number = by_number if len(by_number) == len(seen) else by_appearance
    if order is None and any(by_number[label] != by_appearance[label] for label in seen):
        raise DataError(
            f"{location}, line 3: the labels first appear as {listing(seen)}, so GenePattern reads {seen[0]} as "
            f"{by_number[seen[0]]!r} and GSEA reads it as {by_appearance[seen[0]]!r}. Choose with --cls-order=number "
            "(GenePattern) or --cls-order=appearance (GSEA)."
        )
    return [(by_number if order == "number" else by_appearance)[label] for label in labels]
