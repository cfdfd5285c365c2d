"""From lines, or from a sheet of an Excel workbook, to fields."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any

from daskelm._data.contents import SEPARATORS, ReadOptions, Routine
from daskelm._data.limits import require_plausible_packing
from daskelm._data.tables.lines import ZIP, Lines, open_lines, reporting_damage
from daskelm._errors import DataError, Unreadable, import_extra, listing, suggestion
from daskelm._files import damage_as, open_binary


class Row:
    def __init__(self, line: int, cells: list[str]) -> None:
        self.line, self.cells = line, cells

    def ends(self) -> tuple[str, str, int]:
        """The first cell, the last, and the number of cells."""
        return self.cells[0], self.cells[-1], len(self.cells)

    def joining(self, start: int, stop: int) -> list[str]:
        """The cells, of which those from ``start`` to ``stop`` are joined by tabs into one."""
        return [*self.cells[:start], "\t".join(self.cells[start:stop]), *self.cells[stop:]]


class UnsplitRow(Row):
    """A line without quotes. A string for each of its values would cost more than parsing them does."""

    def __init__(self, line: int, text: str, separator: str) -> None:
        self.line, self._text, self._separator, self._width = line, text, separator, text.count(separator) + 1

    @cached_property
    def cells(self) -> list[str]:  # type: ignore[override]
        return self._text.split(self._separator)

    def ends(self) -> tuple[str, str, int]:
        return self._text.partition(self._separator)[0], self._text.rpartition(self._separator)[2], self._width

    def joining(self, start: int, stop: int) -> list[str]:
        *before, rest = self._text.split(self._separator, start)
        joined, *after = rest.rsplit(self._separator, self._width - stop)
        return [*before, joined.replace(self._separator, "\t"), *after]


@contextmanager
def open_rows(location: str, options: ReadOptions, notes: list[str]) -> Iterator[Iterator[Row]]:
    """Yield the rows of a text table or a sheet, leaving out the empty ones."""
    if is_workbook(location):
        with _open_sheet(location, options.sheet, notes) as rows:
            yield rows
        return
    with open_lines(location, options.encoding) as lines:
        start = _start_of(lines)
        separator = SEPARATORS.get(options.separator or "", options.separator)
        if start and (declared := re.fullmatch(r'"?sep=([\t;,|])"?', start[0][1].strip(" "))):
            separator, start = separator or declared[1], start[1:]
        if separator is None:
            separator = _separator_of([text for _, text in start])
            name = next(name for name, mark in SEPARATORS.items() if mark == separator)
            notes.append(Routine(f"The separator is the {name} (--separator)."))
        yield split(chain(start, lines), separator, location)


def split(lines: Lines, separator: str, location: str) -> Iterator[Row]:
    filled = re.compile(rf"[^\s{separator}]")
    for number, line in lines:
        if '"' in line and not (line.startswith("#") and line.count('"') % 2):
            cells = _split_quoted(line, (text for _, text in lines), separator, f"{location}, line {number}")
            if any(map(str.strip, cells)):
                yield Row(number, cells)
        elif filled.search(line):
            yield Row(number, line.split()) if separator == " " else UnsplitRow(number, line, separator)


def _split_quoted(line: str, following: Iterable[str], separator: str, place: str) -> list[str]:
    texts = (f"{text}\n" for text in chain([line.strip() if separator == " " else line], following))
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        cells = next(reader)
        # A note may run over lines, but one that holds whole rows has swallowed them.
        notes = [cell for cell in cells if "\n" in cell]
        if not any(note.count(separator) >= max(len(cells) - 1, 3) or note.endswith("\n") for note in notes):
            return cells
    raise DataError(f'{place}: a field opens a quote (") that is not closed. Close or remove it.')


def _start_of(lines: Lines) -> list[tuple[int, str]]:
    start, size = [], 0
    for number, line in islice(((number, line) for number, line in lines if line.strip()), 100):
        start.append((number, line))
        size += len(line)
        if size > 2**22 and len(start) >= 5:
            break
    return start


def _separator_of(lines: list[str]) -> str:
    """Choose the mark that cuts the most lines into one number of fields. A header may have one fewer."""
    lines = [re.sub(r'"[^"]*"', "q", line) for line in [text for text in lines if text[0] != "#"] or lines]
    agreement = {}
    for mark in "\t;,|":
        counts = [line.count(mark) for line in lines if mark in line]
        if len(counts) > len(lines) / 3:
            usual = Counter(counts).most_common(1)[0][0]
            agreement[mark] = sum(usual - 1 <= count <= usual + 1 for count in counts)
    if "\t" in agreement:
        return "\t"
    best = max(agreement, key=agreement.__getitem__, default=None)
    # A single column of names may hold spaces, but not in the same number on most lines.
    width, n_lines = Counter(len(line.split()) for line in lines or [""]).most_common(1)[0]
    is_spaced = width > 1 and n_lines >= len(lines) / 2
    # Ids such as TP53|7157 hold one pipe.
    if is_spaced and (best is None or (best == "|" and lines[-1].count("|") < min(width - 1, 2))):
        return " "
    return best or "\t"


def is_workbook(location: str) -> bool:
    with open_binary(location) as file, reporting_damage(location):
        if not file.seekable() or file.read(4) != ZIP:
            return False
        members = zipfile.ZipFile(file).infolist()
        require_plausible_packing(sum(member.file_size for member in members), file.seek(0, io.SEEK_END), location)
        return any(member.filename == "xl/workbook.xml" for member in members)


@contextmanager
def _open_sheet(location: str, name: str | None, notes: list[str]) -> Iterator[Iterator[Row]]:
    openpyxl = import_extra("openpyxl", "excel", f"Reading {location}")
    with open_binary(location) as file:
        with _reporting_damage(location), warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if name is None:
                name = _only_table(sheets, location)
                notes.append(f"The sheet is {name!r} (--sheet).")
            if name not in sheets:
                raise DataError(f"{location} has no sheet {name!r}, only {listing(sheets)}.{suggestion(name, sheets)}")
            yield _rows(sheets[name], location)


def _only_table(sheets: dict[str, Any], location: str) -> str:
    starts = {name: islice(_rows(sheet, location), 50) for name, sheet in sheets.items()}
    tables = [name for name, rows in starts.items() if sum(sum(map(bool, row.cells)) > 1 for row in rows) > 1]
    if len(tables) > 1:
        raise Unreadable(
            f"{location} has tables on the sheets {listing(tables)}. Save one as a file of its own.",
            " Or choose it with --sheet.",
        )
    if not sheets:
        raise DataError(f"{location} has no sheet of cells. Save it again.")
    return (tables or list(sheets))[0]


def _rows(sheet: Any, location: str) -> Iterator[Row]:
    # Some programs declare too small a range, and openpyxl would stop at it.
    sheet.reset_dimensions()
    width = 0
    with _reporting_damage(location):
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = list(map(_as_text, values))
            if any(map(str.strip, cells)):
                width = max(width, len(cells))
                yield Row(number, cells + [""] * (width - len(cells)))


def _as_text(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return value.date().isoformat()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    return "" if value is None else str(value)


def _reporting_damage(location: str) -> Any:
    """openpyxl lets through whatever its parsers raise."""
    return damage_as((Exception,), f"{location} is a damaged workbook", "Save it again, or as CSV.")
