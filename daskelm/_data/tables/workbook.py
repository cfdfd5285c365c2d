"""A sheet of an Excel workbook as rows of text."""

from __future__ import annotations

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, TypeAlias

from daskelm._data.limits import require_plausible_packing
from daskelm._data.side_files import Unreadable
from daskelm._data.tables.lines import ZIP, reporting_damage
from daskelm._errors import DataError, import_extra, listing, suggestion
from daskelm._files import damage_as, open_binary

NumberedCells: TypeAlias = Iterator[tuple[int, list[str]]]


def is_workbook(location: str) -> bool:
    with open_binary(location) as file, reporting_damage(location):
        if not file.seekable() or file.read(4) != ZIP:
            return False
        members = zipfile.ZipFile(file).infolist()
        require_plausible_packing(sum(member.file_size for member in members), file.seek(0, io.SEEK_END), location)
        return any(member.filename == "xl/workbook.xml" for member in members)


@contextmanager
def open_sheet(location: str, name: str | None, notes: list[str]) -> Iterator[NumberedCells]:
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
    tables = [
        name
        for name, sheet in sheets.items()
        if sum(sum(map(bool, cells)) > 1 for _, cells in islice(_rows(sheet, location), 50)) > 1
    ]
    if len(tables) > 1:
        raise Unreadable(
            f"{location} has tables on the sheets {listing(tables)}. Save one as a file of its own.",
            " Or choose it with --sheet.",
        )
    if not sheets:
        raise DataError(f"{location} has no sheet of cells. Save it again.")
    return (tables or list(sheets))[0]


def _rows(sheet: Any, location: str) -> NumberedCells:
    # Some programs declare too small a range, and openpyxl would stop at it.
    sheet.reset_dimensions()
    width = 0
    with _reporting_damage(location):
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = list(map(_as_text, values))
            if any(map(str.strip, cells)):
                width = max(width, len(cells))
                yield number, cells + [""] * (width - len(cells))


def _as_text(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return value.date().isoformat()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    return "" if value is None else str(value)


def _reporting_damage(location: str) -> Any:
    """openpyxl lets through whatever its parsers raise."""
    return damage_as((Exception,), f"{location} is a damaged workbook", "Save it again, or as CSV.")
