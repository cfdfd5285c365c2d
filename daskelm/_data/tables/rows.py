"""From lines to fields."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain, islice, starmap

from daskelm._data.contents import Routine
from daskelm._data.read_options import SEPARATORS, ReadOptions
from daskelm._data.tables.lines import Lines, open_lines
from daskelm._data.tables.workbook import is_workbook, open_sheet
from daskelm._errors import DataError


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
        with open_sheet(location, options.sheet, notes) as rows:
            yield starmap(Row, rows)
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
        if not any(
            "\n" in cell and (cell.count(separator) >= max(len(cells) - 1, 3) or cell.endswith("\n")) for cell in cells
        ):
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
