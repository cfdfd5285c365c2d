"""Find a table's header among titles and comments, and hold its rows to the header's width."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from daskelm._data.annotations import cleaned
from daskelm._data.tables.numbers import is_number
from daskelm._data.tables.rows import Row
from daskelm._data.vocabulary import is_id_heading
from daskelm._errors import DataError, Unreadable

PREVIEW_ROWS = 500
PREVIEW_CELLS = 200_000


@dataclass
class Table:
    location: str
    line: int  # of the header
    names: list[str]  # one for each cell of a row
    preview: list[Row]  # the first rows, from which the layout is inferred
    rows: Iterator[Row]  # all of them, those too
    is_whole: bool  # whether the preview is all of them
    notes: list[str]

    def column(self, position: int) -> list[str]:
        return [cleaned(row.cells[position]) for row in self.preview]

    @property
    def place(self) -> str:
        return f"{self.location}, line {self.line}"


def find_table(rows: Iterator[Row], location: str, header_line: int | None, notes: list[str]) -> Table:
    start, n_cells, is_whole = [], 0, True
    for row in rows:
        if row.line >= (header_line or 0):
            start.append(row)
            n_cells += len(row.cells)
        if len(start) >= PREVIEW_ROWS or (n_cells > PREVIEW_CELLS and len(start) >= 12):
            is_whole = False
            break
    if not start:
        raise DataError(f"{location} holds no table. It needs a header, a column of ids and some values.")
    if header_line == 0:
        start.insert(0, Row(0, [str(number) for number in range(len(start[0].cells))]))
    at = 0 if header_line is not None else _lowest_header(start, _header_position(start))
    if at:
        notes.append(f"The header is line {start[at].line}; what is above it is left out (--header-line).")
    header, body = start[at], start[at + 1 :]
    names = _names(header, body, notes)
    preview = list(_fitted(iter(body), header, len(names), location, []))
    every_row = _fitted(chain(body, rows), header, len(names), location, notes)
    return Table(location, header.line, names, preview, every_row, is_whole, notes)


def _used_width(row: Row) -> int:
    return next(n for n in range(len(row.cells), 0, -1) if row.cells[n - 1].strip())


def _is_comment(row: Row) -> bool:
    return row.cells[0].lstrip().startswith("#")


def _header_position(rows: list[Row]) -> int:
    plain = [row for row in rows if not _is_comment(row)] or rows
    widths = Counter(map(_used_width, plain))
    width = max(widths, key=lambda width: (widths[width], width))
    for at, row in enumerate(rows[:-1]):
        n_filled, following = sum(bool(cell.strip()) for cell in row.cells), rows[at + 1 :]
        if _used_width(row) < width - 1 or n_filled < width / 3:
            continue
        if _is_comment(row) or (_used_width(row) == 1 and width > 1):
            # It is a header only if the next row cannot be one.
            if not _is_comment(following[0]) and _is_data(following[0], following[1:]):
                return at
        elif _used_width(row) >= width or len(row.cells) < width or _is_data(following[0], following[1:]):
            return at
    return next((at for at, row in enumerate(rows) if not _is_comment(row)), 0)


def _lowest_header(rows: list[Row], at: int) -> int:
    """A row of groups, or a title with commas, may stand above the row that begins with "gene" or "sample"."""

    def is_header(row: Row) -> bool:
        corner, *names = (cell.strip() for cell in row.cells[: _used_width(row)])
        return len(corner) > 1 and is_id_heading(corner) and 0 < len(names) == len(set(names))

    return next((at + n for n, row in enumerate(rows[at : at + 3]) if is_header(row)), at)


def _is_data(row: Row, below: list[Row]) -> bool:
    """Whether its last cell is a number under an id, or recurs below as labels do and headings do not."""
    last = _used_width(row) - 1
    if is_number(row.cells[last]):
        return not is_id_heading(row.cells[0])
    is_like_the_next = bool(below) and len({_id_shape(other) for other in (row, *below[:2])}) == 1
    return is_like_the_next or any(other.cells[last : last + 1] == [row.cells[last]] for other in below)


def _id_shape(row: Row) -> str:
    return re.sub(r"\d+", "0", row.cells[0].strip())


def _names(header: Row, body: list[Row], notes: list[str]) -> list[str]:
    names = [cleaned(cell) for cell in header.cells]
    names[0] = names[0].removeprefix("#").strip() if len(names[0]) > 1 else names[0]
    named = _used_width(header)
    filled = [_used_width(row) for row in body if not _is_comment(row)]
    # One stray cell at the end of a row must not shift every name.
    is_short = names[0] and sum(width == named + 1 for width in filled) > len(filled) / 2
    if is_short and (len(names) == named or any(len(row.cells) > len(names) for row in body)):
        notes.append("The header is one field short, as R writes it, so the first field of each row is its id.")
        return ["", *names[:named]]
    return names[: max(named, *(width for width in [0, *filled] if width <= len(names)))]


def _fitted(rows: Iterator[Row], header: Row, width: int, location: str, notes: list[str]) -> Iterator[Row]:
    above = header
    for row in rows:
        first, last, n_cells = row.ends()
        # Nothing below applies to such a row, so it need not be split.
        if n_cells == width > 2 and last.strip() and first != header.cells[0] and "#" not in first:
            above = row
            yield row
            continue
        cells = row.cells
        filled = list(islice((at for at, cell in enumerate(cells) if cell.strip()), 2))
        # A note may be indented by one cell, unless that would be the table's only value.
        is_prose = width > 1 and (filled == [0] or (filled == [1] and width > 2)) and " " in cells[filled[0]].strip()
        is_remark = _is_comment(row) and (is_prose or _used_width(row) < width - 1 or len(cells) < width)
        if is_remark or cells == header.cells:
            continue
        # An id may hold spaces too, and its row have lost its values.
        if is_prose and not (above is not header and _id_shape(row) == _id_shape(above) != ""):
            notes.append(f"Line {row.line} holds only text, and is left out.")
            continue
        if cells[0] == header.cells[0] != "" and len(cells) == len(header.cells) and is_id_heading(cells[0]):
            raise Unreadable(
                f"{location}, line {row.line}: a second header, unlike that of line {header.line}. Make it one table.",
                " Or save each as a file, and join them with `daskelm convert`.",
            )
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise Unreadable(
                f"{location}, line {row.line}: {len(cells):,} fields, but the header (line {header.line}) calls for "
                f"{width:,}. Mend the line, or the file if it was cut short.",
                " Or give --header-line or --separator.",
            )
        above = row
        yield row if len(cells) == width else Row(row.line, cells[:width])
