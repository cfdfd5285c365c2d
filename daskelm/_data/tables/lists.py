"""Lists, as any program writes them: a matrix's genes or barcodes, a panel, a gene map, and pairs of labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import islice

import pandas as pd

from daskelm._data import vocabulary as words
from daskelm._data.annotations import MISSING_WORDS, cleaned, has_ids
from daskelm._data.contents import Contents, ReadOptions
from daskelm._data.genes import NO_NAME, PREVIOUS, unversioned
from daskelm._data.tables.lines import open_lines
from daskelm._data.tables.rows import open_rows, split
from daskelm._errors import DataError, listing, reading_side_file, side_name

QUOTED = re.compile(r"""b?'(.*)'|"(.*)\"""")
HEADING = re.compile(r"(?i)0|V1|#.*|value|\D*(gene|feature|symbol|cell|barcode|name|\bid|_id)\D*")
PAIR_HEADINGS = (("old", "new"), ("from", "to"), ("child", "parent"), ("label", "parent"))
# As HGNC, MGI and NCBI head their lists of a gene's other symbols; the surer kind first.
EARLIER_HEADINGS = [
    re.compile(f"(gene|marker)?({kind})(gene)?(symbols?|pipeseparated)?")
    for kind in ("prev|previous", "alias|aliases|synonyms?")
]
# Titles and notes may stand above a header.
LOWEST_HEADER = 10


def _unquoted(cell: str) -> str:
    cell = cleaned(cell)
    match = cell.endswith(("'", '"')) and QUOTED.fullmatch(cell)
    return (match[1] or match[2] or "").strip() if match else cell


@reading_side_file("list of genes or barcodes")
def read_list(location: str, lengths: Collection[int]) -> tuple[list[str], list[list[str]]]:
    """Return any headings, and the rows without a column of row numbers. The list should have one of ``lengths``."""
    with open_lines(location) as lines:
        separator = _separator([line.strip() for _, line in islice(lines, 200) if line.strip()], location)
    with open_lines(location) as lines:
        rows = [list(map(_unquoted, row.cells)) for row in split(lines, separator, location)]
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


def _read_cells(location: str, role: str) -> list[list[str]]:
    with reading_side_file(role), open_rows(location, ReadOptions(), []) as rows:
        cells = [list(map(_unquoted, row.cells)) for row in rows]
    # A header may begin with # too, but has the others' width.
    return [row for row in cells if not row[0].startswith(("#", "!", "^")) or len(row) == len(cells[-1]) > 1]


def read_gene_list(location: str) -> list[str]:
    """Read the genes from the first field of each line, or from all the fields of a single line."""
    rows = _read_cells(location, "gene list")
    # R and pandas number the lines, below a heading.
    if all(len(row) > 1 for row in rows[1:]) and words.look_like_row_numbers([row[0] for row in rows[1:]]):
        rows = [row[1:] for row in rows if row[0].isdecimal() and len(row) > 1]
    names = list(filter(None, rows[0] if len(rows) == 1 else (row[0] for row in rows)))
    # What stands above a heading is a title, if it has several words.
    at = next((at for at, name in enumerate(names) if " " not in name or _is_heading(name)), 0)
    if names and _is_heading(names[at]):
        del names[: at + 1]
    if not names:
        raise DataError(f"{location} lists no genes. Put one on each line.")
    return names


def _is_heading(name: str) -> bool:
    return name in ("x", "V1", "0") or bool(words.GENE_ID_HEADING.fullmatch(words.heading(name)))


def rename_genes(contents: Contents, location: str) -> Contents:
    """The column that has most of the data's ids gives the old names; the symbols, or the next column, the new.

    Previous symbols become the current ones, and stay in a column for a model that has the previous ones.
    """
    rows = [row for row in _read_cells(location, "gene map") if len(row) > 1]
    if not rows:
        raise DataError(f"The gene map {location} must have two columns of gene names: the data's, and the new ones.")
    if not has_ids(contents.genes):
        raise DataError(f"{contents.source} does not name its genes, so a gene map cannot rename them. Name them.")
    if len(rows[0]) == len(rows[-1]) - 1:
        rows[0].insert(0, "")
    columns = pd.DataFrame(rows).fillna("")
    ids = [unversioned(name) for name in contents.genes.index]
    n_known = columns.apply(lambda column: len(set(ids).intersection(map(unversioned, column))))
    headings = columns.iloc[0].map(words.heading)
    earlier = [at for pattern in EARLIER_HEADINGS for at in columns if pattern.fullmatch(headings[at])]
    symbols = [at for name in ("symbol", "genename") for at in columns if name in headings[at] and at not in earlier]
    successors = _successors(columns, symbols[0], earlier) if symbols and earlier else {}
    if not n_known.any() and successors.keys().isdisjoint(ids):
        raise DataError(
            f"The gene map {location} ({listing(columns[0], 3)}) has no gene of {contents.source} ({listing(ids, 3)}). "
            "One of its columns must hold the data's ids."
        )
    old = n_known.idxmax()
    if symbols and earlier and (old in (symbols[0], *earlier) or not n_known.any()):
        # Data that has both an old symbol and its successor means two things by them.
        present = set(ids)
        mapping = {name: symbol for name, symbol in successors.items() if symbol not in present}
        how = "from a previous symbol to the current one"
    else:
        others = [at for at in columns if at != old]
        others.sort(key=lambda at: words.is_numbering(columns[at][0], columns[at][1:].tolist()))
        new = next((at for at in symbols if at != old), others[0])
        mapping, how = _new_names(columns[old], columns[new]), f"from column {old + 1} to column {new + 1}"
    renamed = [mapping.get(key, name) for key, name in zip(ids, contents.genes.index, strict=True)]
    genes = contents.genes.assign(original_id=list(contents.genes.index)).set_axis(pd.Index(renamed, dtype=object))
    if successors:
        lists = defaultdict(list)
        for name, symbol in successors.items():
            lists[symbol].append(name)
        genes[PREVIOUS] = [", ".join(lists[symbol]) for symbol in renamed]
    return replace(contents, genes=genes, gene_map=side_name("gene map", location)).noting(
        f"{sum(key in mapping for key in ids):,} of {len(ids):,} genes are renamed {how} of the gene map. The others "
        "have no new name, or several, and keep their own."
    )


def _new_names(old: pd.Series, new: pd.Series) -> dict[str, str]:
    targets: dict[str, set[str]] = defaultdict(set)
    for name, target in zip(old, new, strict=True):
        if target not in NO_NAME | MISSING_WORDS:
            targets[unversioned(name)].update(part.strip() for part in target.replace("///", ",").split(","))
    return {name: min(names) for name, names in targets.items() if len(names) == 1}


def _successors(columns: pd.DataFrame, current: int, earlier: list[int]) -> dict[str, str]:
    """Map to today's symbol each earlier one that only one gene has had, and that none has now."""
    is_withdrawn = columns.isin(["Symbol Withdrawn", "Entry Withdrawn"]).any(axis=1)
    rows = columns[~is_withdrawn & ~columns[current].isin(NO_NAME | MISSING_WORDS)].iloc[1:]
    taken, successors = {*rows[current], *NO_NAME, *MISSING_WORDS, "-"}, dict[str, str]()
    for at in earlier:
        lists = zip(rows[at], rows[current], strict=True)
        pairs = dict.fromkeys((name.strip(), symbol) for cell, symbol in lists for name in re.split("[,;|]|///", cell))
        counts = Counter(name for name, _ in pairs)
        successors |= {name: symbol for name, symbol in pairs if counts[name] == 1 and name not in taken}
        taken.update(counts)
    return successors


def read_pairs(location: str, role: str) -> list[tuple[str, str]]:
    with reading_side_file(role), open_rows(location, ReadOptions(), []) as every_row:
        rows = [(row.line, list(map(_unquoted, row.cells))) for row in every_row]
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
        for first, second in PAIR_HEADINGS:
            if first in names and second in names:
                return at + 1, (names.index(first), names.index(second))
        # Below a pair of labels, such words are labels too.
        if len(cells) > 1 and all(cells[:2]) and not cells[0].endswith(":"):
            break
    return 0, None
