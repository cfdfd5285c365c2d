"""Files with a gene or a barcode on each line, as any program writes a list or a small table."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import islice

from daskelm._data import vocabulary as words
from daskelm._data.annotations import cleaned
from daskelm._data.side_files import reading_side_file
from daskelm._data.tables.lines import open_lines
from daskelm._data.tables.rows import split

QUOTED = re.compile(r"""b?'(.*)'|"(.*)\"""")
HEADING = re.compile(r"(?i)0|V1|#.*|value|\D*(gene|feature|symbol|cell|barcode|name|\bid|_id)\D*")


def unquoted(cell: str) -> str:
    cell = cleaned(cell)
    match = cell.endswith(("'", '"')) and QUOTED.fullmatch(cell)
    return (match[1] or match[2] or "").strip() if match else cell


@reading_side_file("list of genes or barcodes")
def read_list(location: str, lengths: Collection[int]) -> tuple[list[str], list[list[str]]]:
    """Return any headings, and the rows without a column of row numbers. The list should have one of ``lengths``."""
    with open_lines(location) as lines:
        separator = _separator([line.strip() for _, line in islice(lines, 200) if line.strip()], location)
    with open_lines(location) as lines:
        rows = [list(map(unquoted, row.cells)) for row in split(lines, separator, location)]
    if len(rows) == 1 and 1 not in lengths:
        rows = [[cell] for cell in rows[0]]
    headings = rows.pop(0) if _has_heading(rows, lengths) else []
    width = min(map(len, rows), default=0)
    if headings and len(headings) == width - 1:
        headings.insert(0, "")
    if width > 1 and words.look_like_row_numbers([row[0] for row in rows]):
        return headings[1:], [row[1:] for row in rows]
    return headings, rows


def _separator(lines: list[str], location: str) -> str:
    body = [re.sub(r'"[^"]*"', "q", line) for line in lines[1:] or lines]
    if any("\t" in line for line in body):
        return "\t"
    for mark in ",;":
        if all(mark in line for line in body):
            return mark
    # Spaces are part of the ids in "cell 1" and "TP53 (7157)".
    firsts = {line.split()[0] for line in lines}
    is_spaced = all(re.search(r" [^ (]", line) for line in body)
    if is_spaced and (len(firsts) > 0.9 * len(lines) or all(line.startswith("q ") for line in body)):
        return " "
    return "," if ".csv" in location[-8:] else "\t"


def _has_heading(rows: list[list[str]], lengths: Collection[int]) -> bool:
    """One line too many is a heading only if it looks like one: else the list is of another matrix."""
    if len(rows) - 1 not in lengths:
        return False
    first, below = rows[0], [row[0] for row in rows[1:50]]
    if words.is_id_heading(first[0]):
        return True
    is_unlike = not re.search(r"\d", first[0]) and all(re.search(r"\d\d|[ACGT]{8}", name) for name in below)
    is_unlike &= not words.is_gene(first[0]) and not words.SAMPLE_ID.fullmatch(first[0])
    is_short = len(first) < min(map(len, rows[1:50]), default=0)
    return len(rows) not in lengths and (is_unlike or is_short or bool(HEADING.fullmatch(first[0])))
