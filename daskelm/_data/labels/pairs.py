"""The user's files of two columns of labels: old and new, or child and parent."""

from __future__ import annotations

from daskelm._data.read_options import ReadOptions
from daskelm._data.side_files import reading_side_file
from daskelm._data.tables.lists import unquoted
from daskelm._data.tables.rows import open_rows
from daskelm._errors import DataError

HEADINGS = (["old", "new"], ["from", "to"], ["child", "parent"], ["label", "parent"])


def read_pairs(location: str, role: str) -> list[tuple[str, str]]:
    pairs = []
    with reading_side_file(role), open_rows(location, ReadOptions(), []) as rows:
        for at, row in enumerate(rows):
            cells = list(map(unquoted, row.cells))
            if len(cells) != 2 or not cells[0]:
                raise DataError(
                    f"{location}, line {row.line}: found {cells[:4]!r}. Give two labels on each line, with a tab or a "
                    "comma between."
                )
            if at or [cell.casefold() for cell in cells] not in HEADINGS:
                pairs.append((cells[0], cells[1]))
    if not pairs:
        raise DataError(f"{location} lists no labels. Give two on each line, with a tab or a comma between.")
    return pairs
