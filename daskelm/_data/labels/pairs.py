"""The user's files of two columns of labels: old and new, or child and parent."""

from __future__ import annotations

from daskelm._data.read_options import ReadOptions
from daskelm._data.side_files import reading_side_file
from daskelm._data.tables.lists import unquoted
from daskelm._data.tables.rows import open_rows
from daskelm._errors import DataError

HEADINGS = (("old", "new"), ("from", "to"), ("child", "parent"), ("label", "parent"))
# Titles and notes may stand above a header.
LOWEST_HEADER = 10


def read_pairs(location: str, role: str) -> list[tuple[str, str]]:
    with reading_side_file(role), open_rows(location, ReadOptions(), []) as every_row:
        rows = [(row.line, list(map(unquoted, row.cells))) for row in every_row]
    start, columns = _header([cells for _, cells in rows[:LOWEST_HEADER]])
    first, second = columns or (0, 1)
    pairs = []
    for line, cells in rows[start:]:
        if len(cells) <= max(first, second) or not cells[first] or (not columns and any(cells[2:])):
            raise DataError(
                f"{location}, line {line}: found {cells[:4]!r}. Give two labels on each line, with a tab or a comma "
                "between; or head their columns old and new, or child and parent."
            )
        pairs.append((cells[first], cells[second]))
    if not pairs:
        raise DataError(f"{location} lists no labels. Give two on each line, with a tab or a comma between.")
    return pairs


def _header(rows: list[list[str]]) -> tuple[int, tuple[int, int] | None]:
    """Return the position of the first row below any header, and those of the two columns that it names."""
    for at, cells in enumerate(rows):
        names = [cell.casefold() for cell in cells]
        for first, second in HEADINGS:
            if first in names and second in names:
                return at + 1, (names.index(first), names.index(second))
        # Below a pair of labels, such words are labels too.
        if len(cells) > 1 and all(cells[:2]) and not cells[0].endswith(":"):
            break
    return 0, None
