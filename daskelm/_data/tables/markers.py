"""Each cell type's markers, from a dict, a packaged table, a GMT file, or a long or wide table."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from daskelm._data import vocabulary as words
from daskelm._data.annotations import MISSING_WORDS, cleaned
from daskelm._data.contents import ReadOptions
from daskelm._data.genes import share_among
from daskelm._data.tables.rows import open_rows
from daskelm._errors import DataError, listing, reading_side_file, redact, suggestion, text_of
from daskelm._files import resolve

PACKAGED = Path(__file__).parents[2] / "_markers"
# For each role of a long table's columns, its headings, the surest first. They include those of Seurat, scanpy,
# PanglaoDB, CellMarker and ScType.
HEADINGS = {
    "type": ("cellname", "celltypes?", "type|label|class|cluster|group|cell|identity|population", "name|source"),
    "gene": ("(official)?(gene)?symbols?(more1)?", "(positive|marker)?(genes?|markers?)(names?|ids?)?|positive|names"),
    "negative": ("negative(genes?|markers?)?|genesymbolmore2",),
    "sign": ("sign|direction|weight|(avg)?log2?fc|logfoldchanges?",),
    "ontology": ("(cell)?ontology(term)?(id)?|clid",),
}
GENE_LIKE = re.compile(r"[\w.-]*(\d|[A-Z]{3})[\w.-]*")
SIGNS = dict.fromkeys(("", "+", "up", "pos", "positive", "high"), 1.0)
SIGNS |= dict.fromkeys(("-", "down", "neg", "negative", "low"), -1.0)

Row = tuple[str, list[str]]  # where it is, and its cells
Entry = tuple[str, str, list[str]]  # where it is, a type, and some of its markers
ShareOfGenes = Callable[[Sequence[str]], float]


@dataclass(frozen=True)
class Markers:
    genes: dict[str, list[str]]  # by type; a negative marker ends in a minus
    source: str | None = None  # a packaged table's name, or a file's without its folder
    ontology: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """Every gene once, without its sign."""
        return list(dict.fromkeys(gene.removesuffix("-") for genes in self.genes.values() for gene in genes))


def packaged_tables() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PACKAGED.glob("*.tsv"))}


def markers_of(given: Any, known: Iterable[str] = ()) -> Markers:
    """Read and check markers. The ``known`` genes, and then the look of the names, tell which way a wide table lies."""
    share_of_known = share_among(frozenset(known))

    def share_of_genes(names: Sequence[str]) -> float:
        return 2 * share_of_known(names) + words.share_like(GENE_LIKE, names)

    with reading_side_file("markers"):
        if isinstance(given, Mapping | pd.Series):
            return _gathered((f"the key {key!r}", _text(key), _cells(genes)) for key, genes in given.items())
        if isinstance(given, pd.DataFrame):
            frame = given if given.index.dtype.kind in "iu" else given.reset_index(allow_duplicates=True)
            body = ((f"row {at}", list(map(_text, row))) for at, row in enumerate(frame.to_numpy(object), 1))
            return _of_table([("the header", list(map(_text, frame.columns))), *body], share_of_genes)
        if not isinstance(given, str | os.PathLike):
            raise DataError(
                f"they are of the type {type(given).__name__}. Give a dict of each type's genes, a DataFrame, a file, "
                f"or one of {listing(packaged_tables())}."
            )
        location, name = _located(given)
        is_gmt = bool(re.search(r"(?i)\.gmt(\.\w+)?$", name))
        with open_rows(location, ReadOptions(separator="tab" if is_gmt else None), []) as lines:
            rows = [(f"line {row.line} of {name}", list(map(_text, row.cells))) for row in lines]
        rows = [row for row in rows if not row[1][0].startswith("#")]
        if is_gmt:
            return replace(_gathered((place, cells[0], cells[2:]) for place, cells in rows), source=name)
        return replace(_of_table(rows, share_of_genes), source=name)


def _located(given: str | os.PathLike[str]) -> tuple[str, str]:
    """Return a table's location and name. A packaged name wins, so that it means the same in every folder."""
    tables = packaged_tables()
    if isinstance(given, str) and given in tables:
        return str(tables[given]), given
    if isinstance(given, str) and re.fullmatch(r"\w*", given) and not os.path.exists(given):
        raise DataError(f"{given!r} is no file, and none of {listing(tables, 20)}.{suggestion(given, tables)}")
    location = resolve(given)
    name = os.path.basename(redact(location))
    return location, f"./{name}" if name in tables else name


def _text(value: Any) -> str:
    if is_list := pd.api.types.is_list_like(value):
        value = ",".join(_cells(value))
    # pandas reads a column of Entrez ids as floats where it has gaps.
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    text = "" if not is_list and pd.isna(value) else cleaned(text_of(value))
    return "" if text in MISSING_WORDS else text


def _cells(genes: Any) -> list[str]:
    if isinstance(genes, Mapping):
        raise DataError(f"found the dict {genes!r}. Give each type a list, with a minus after a negative marker: CD4-.")
    genes = sorted(genes, key=str) if isinstance(genes, set | frozenset) else genes
    return list(map(_text, genes if pd.api.types.is_list_like(genes) else [genes]))


def _signed(cell: str, sign: float = 1.0) -> list[str]:
    """Split a cell into its genes, and put a minus after the negative ones alone."""
    genes = [gene for gene in re.split(r"""[\s,;|\[\]'"]+""", cell) if gene.strip("+-") and sign]
    return [gene.strip("+-") + "-" * (sign < 0 or "-" in (gene[0], gene[-1])) for gene in genes]


def _of_table(rows: list[Row], share_of_genes: ShareOfGenes) -> Markers:
    if not any(any(cells) for _, cells in rows[1:]):
        raise DataError("the table is empty, or has one line. Give at least two types, with a few genes for each.")
    width = max(len(cells) for _, cells in rows)
    # R writes no heading above its row names.
    is_short = all(len(cells) == len(rows[0][1]) + 1 for _, cells in rows[1:])
    if is_short and (rows[1][1][0] in ("0", "1") or _column(rows[0][1], HEADINGS["gene"]) is not None):
        rows = [(rows[0][0], ["", *rows[0][1]]), *rows[1:]]
    rows = [(place, cells + [""] * (width - len(cells))) for place, cells in rows]
    if width > 1 and not rows[0][1][0] and all(cells[0].isdecimal() for _, cells in rows[1:]):
        rows = [(place, cells[1:]) for place, cells in rows]
    (_, header), *body = rows
    at = {role: column for role, patterns in HEADINGS.items() if (column := _column(header, patterns)) is not None}
    if "gene" in at and ("type" in at or len(header) == 2):
        at.setdefault("type", 1 - at["gene"])
        ontology = {cells[at["type"]]: cells[at["ontology"]] for _, cells in body} if "ontology" in at else {}
        return replace(_gathered(_long(body, at)), ontology={name: x for name, x in ontology.items() if x})
    if len(header) > 2 and all(cell in ("", "0", "1", "-1") for _, cells in body for cell in cells[1:]):
        return _gathered(_indicated(rows, share_of_genes))
    columns = [list(column) for column in zip(*(cells for _, cells in rows), strict=True)]
    if share_of_genes(_genes_in(header[1:])) > share_of_genes(_genes_in(columns[0][1:])) or at.get("type") == 0:
        return _gathered((place, cells[0], cells[1:]) for place, cells in (body if at.get("type") == 0 else rows))
    if len(header) == 2 and header[0] in columns[0][1:]:
        return _gathered((place, cells[0], cells[1:]) for place, cells in rows)
    return _gathered((f"column {number}", column[0], column[1:]) for number, column in enumerate(columns, 1))


def _genes_in(cells: Iterable[str]) -> list[str]:
    return [gene.removesuffix("-") for cell in cells for gene in _signed(cell)]


def _column(header: list[str], patterns: Sequence[str]) -> int | None:
    names = list(map(words.heading, header))
    return next((at for pattern in patterns for at, name in enumerate(names) if re.fullmatch(pattern, name)), None)


def _long(rows: list[Row], at: dict[str, int]) -> Iterator[Entry]:
    for place, cells in rows:
        word = cells[at["sign"]] if "sign" in at else ""
        sign = SIGNS.get(word.lower())
        with suppress(ValueError):
            sign = float(word)
        if sign is None:
            raise DataError(f"{place} has the sign {word!r}. Give + or -, up or down, or a number.")
        negative = _signed(cells[at["negative"]], -1) if "negative" in at else []
        yield place, cells[at["type"]], _signed(cells[at["gene"]], sign) + negative


def _indicated(rows: list[Row], share_of_genes: ShareOfGenes) -> Iterator[Entry]:
    """Read a matrix of 1, 0 and -1. Genes are its rows, unless its header has more of them."""
    table = [cells for _, cells in rows]
    if share_of_genes(table[0][1:]) <= share_of_genes([cells[0] for cells in table[1:]]):
        table = list(map(list, zip(*table, strict=True)))
    for name, *signs in table[1:]:
        genes = [x for gene, sign in zip(table[0][1:], signs, strict=True) for x in _signed(gene, int(sign or 0))]
        yield "a row or column of the matrix", name, genes


def _gathered(entries: Iterable[Entry]) -> Markers:
    markers: dict[str, dict[str, None]] = {}
    places: dict[str, str] = {}
    for place, name, cells in entries:
        genes = [gene for cell in cells for gene in _signed(cell)]
        if genes and not name:
            raise DataError(f"{place} has genes ({listing(genes, 3)}) but no type. Name it.")
        if name:
            markers.setdefault(name, {}).update(dict.fromkeys(genes))
            places.setdefault(name, place)
    if len(markers) < 2:
        found = f"only one type, {listing(markers)}" if markers else "no type"
        raise DataError(f"they list {found}. Give at least two, so that there is something to tell apart.")
    seen: dict[frozenset[str], str] = {}
    for name, own in markers.items():
        if all(gene.endswith("-") for gene in own):
            raise DataError(f"{name!r} ({places[name]}) has no positive marker. Give it one, or leave it out.")
        if both := [gene for gene in own if f"{gene}-" in own]:
            raise DataError(f"{name!r} has {listing(both)} as both positive and negative. Give each gene one sign.")
        if (twin := seen.setdefault(frozenset(own), name)) != name:
            raise DataError(f"{twin!r} and {name!r} have the same markers. Add one that tells them apart.")
    return Markers({name: list(own) for name, own in markers.items()})
