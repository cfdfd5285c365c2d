"""Tell row numbers, which survive sorting and filtering, from numbers that name genes, as Entrez ids do."""

from __future__ import annotations

import re
from collections.abc import Sequence

from daskelm._data.annotations import MISSING_WORDS

# R puts a letter before a number that heads a column, and pandas a point after it once one is missing.
NUMBER = re.compile(r"[VX]?(0|[1-9]\d{0,17})(\.0)?")
# No annotation has this many genes, and any few hundred Entrez ids include a larger one.
MOST_ROWS = 100_000
# Entrez's human ids begin 1, 2, 3, 9, 10, as densely as the numbers of a filtered table would.
NOT_ENTREZ = frozenset(range(4, 9))


def as_numbers(ids: Sequence[str]) -> set[int]:
    """Empty unless each id that is there is a whole number."""
    numbers = set()
    for name in ids:
        if match := NUMBER.fullmatch(name):
            numbers.add(int(match[1]))
        elif name not in MISSING_WORDS:
            return set()
    return numbers


def look_like_row_numbers(ids: Sequence[str]) -> bool:
    """In any order and with gaps: they include 0, or begin near it and leave few numbers out."""
    numbers = as_numbers(ids)
    if len(numbers) < 2 or len(numbers) < len(ids):
        return False
    if 0 in numbers or max(numbers) == len(numbers):
        return True
    gap = max(numbers) / len(numbers)
    return gap < 10 and _begin_near_zero(numbers) and not (gap < 3 and NOT_ENTREZ.isdisjoint(numbers))


def may_be_row_numbers(ids: Sequence[str]) -> bool:
    """Those of a few genes chosen from many cannot be told from Entrez ids, except that none is large."""
    numbers = as_numbers(ids)
    return look_like_row_numbers(ids) or (
        len(numbers) >= 100 and max(numbers) < MOST_ROWS and _begin_near_zero(numbers)
    )


def _begin_near_zero(numbers: set[int]) -> bool:
    return min(numbers) < 10 * max(numbers) / len(numbers)
