"""From cells to numbers, with either decimal mark."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm._core.arrays import Array
from daskelm._data.annotations import MISSING_WORDS
from daskelm._errors import DataError

NO_VALUE = frozenset([*map(str.lower, MISSING_WORDS), *"none ? . - -- <null> #nv undetermined".split()])
NUMBER = re.compile(r"[-+\u2212]?((\d[\d.,' \xa0\u202f\u2019]*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)", re.I)
GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{thousands}' \xa0\u202f\u2019]\d{{3}})+(\{decimal}\d*)?")
    for decimal, thousands in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in NO_VALUE


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip()))


def decimal_mark(cells: Iterable[str], place: str) -> str | None:
    """Return the decimal mark that the cells show, if any. 1,234 alone shows none: the comma may mark thousands."""
    distinct = {cell.strip() for cell in cells}
    marked = sorted(cell for cell in distinct if ("." in cell or "," in cell) and is_number(cell))
    votes = {mark: sum(_parse(cell, mark) is not None for cell in marked) for mark in ".,"}
    if not marked:
        return None
    if votes["."] != votes[","]:
        return max(votes, key=votes.__getitem__)
    mark = "," if "," in marked[0] else "."
    whole = [cell for cell in distinct if cell.lstrip("-").isdecimal() and cell != "0"]
    # Thousands would be marked in every number that has them, and would be found among smaller whole numbers.
    if any(len(cell.lstrip("-")) > 3 for cell in whole) or (mark == "." and (not whole or len(marked) < 3)):
        return mark
    raise DataError(
        f"{place}: in numbers such as {marked[0]!r} the mark may be for decimals or for thousands. "
        "Give the decimal mark (--decimal=. or --decimal=,)."
    )


class NotANumber(ValueError):
    def __init__(self, position: int) -> None:
        self.position = position


def parse_plain(rows: list[str], width: int, decimal: str) -> Array | None:
    """Rows of ``width`` cells between tabs, by Arrow's parser; or None unless each is a plain number, NA or empty."""
    if decimal == ",":
        if any("." in row for row in rows):
            return None
        rows = [row.replace(",", ".") for row in rows]
    start = rows[0][:2000].split("\t")
    for zero in ("0", "0.0"):
        if start.count(zero) > len(start) / 2 > 8:
            return _parse_around(zero, rows, width)
    return _parse_all(rows, width)


def _parse_around(zero: str, rows: list[str], width: int) -> Array | None:
    """Cut the cells that hold ``zero`` out of the text, which takes a small part of the time that parsing them does."""
    text, pattern = np.frombuffer("\t".join(["", *rows, ""]).encode(), np.uint8), f"\t{zero}\t".encode()
    before_zero = np.logical_and.reduce([np.roll(text, -at) == byte for at, byte in enumerate(pattern)])
    is_cut = np.logical_or.reduce([np.roll(before_zero, at) for at in range(len(pattern) - 1)])
    is_other = ~before_zero.compress(text == ord("\t"))[:-1]
    if len(is_other) != len(rows) * width:
        return None
    n_others = int(np.count_nonzero(is_other))
    others = _parse_all([text[~is_cut][1:-1].tobytes().decode()], n_others) if n_others else np.empty((1, 0))
    if others is None:
        return None
    values = np.zeros(len(is_other))
    values[is_other] = others[0]
    return values.reshape(len(rows), width)


def _parse_all(rows: list[str], width: int) -> Array | None:
    # All the cells make one column, since Arrow's CSV reader pays for each of a table's thousands.
    cells = pc.split_pattern(pa.array(rows, pa.large_string()), "\t").flatten()
    if len(cells) != len(rows) * width:
        return None
    # Looking for gaps and padding takes as long as parsing, and most tables have neither.
    with suppress(pa.ArrowInvalid):
        try:
            values = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            cells = pc.ascii_trim_whitespace(cells)
            values = pc.if_else(pc.is_in(cells, pa.array(["", "NA"], cells.type)), None, cells).cast(pa.float64())
        return values.to_numpy(zero_copy_only=False, writable=True).reshape(len(rows), width)
    return None


def parse_numbers(cells: Sequence[str], decimal: str) -> Array:
    """Parse cells as float64, with NaN where a value is missing."""
    if (plain := parse_plain(["\t".join(cells)], len(cells), decimal)) is not None:
        return plain[0]
    values = {cell: _parse(cell, decimal) for cell in dict.fromkeys(cells)}
    for cell, value in values.items():
        if value is None:
            raise NotANumber(cells.index(cell))
    return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))


def _parse(cell: str, decimal: str) -> float | None:
    cell = cell.strip().replace("\u2212", "-")
    if GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-\d{decimal}]", "", cell)
    # Python's float would take 1_0 for ten, and a point for a decimal one.
    if "_" not in cell and (decimal == "." or "." not in cell):
        with suppress(ValueError):
            return float(cell.replace(decimal, "."))
    return np.nan if is_missing(cell) else None
