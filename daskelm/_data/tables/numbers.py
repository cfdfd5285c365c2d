"""From cells to numbers, with either decimal mark."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from daskelm._core.arrays import Array
from daskelm._data.annotations import MISSING_WORDS
from daskelm._errors import DataError

NO_VALUE = frozenset(word.lower() for word in MISSING_WORDS) | frozenset(
    "none ? . - -- <null> #value! #div/0! #num! #ref! #nv undetermined".split()
)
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
    """The mark that these cells show, if any. 1,234 alone shows none, for the comma may mark thousands."""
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


def parse_numbers(cells: Sequence[str], decimal: str) -> Array:
    """Float64 values, NaN where one is missing."""
    # Python's float would take 1_0 for ten, and a point for a decimal one.
    joined = "\0".join(cells)
    if "_" not in joined and (decimal == "." or "." not in joined):
        with suppress(ValueError):
            plain = cells if decimal == "." else joined.replace(",", ".").split("\0")
            return np.fromiter(map(float, plain), np.float64, len(cells))
    values = {cell: _parse(cell, decimal) for cell in dict.fromkeys(cells)}
    for cell, value in values.items():
        if value is None:
            raise NotANumber(cells.index(cell))
    return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))


def _parse(cell: str, decimal: str) -> float | None:
    cell = cell.strip().replace("\u2212", "-")
    if GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-\d{decimal}]", "", cell)
    if "_" not in cell and (decimal == "." or "." not in cell):
        with suppress(ValueError):
            return float(cell.replace(decimal, "."))
    return np.nan if is_missing(cell) else None
