"""Matrix Market files with their lists of genes and barcodes, as 10x and other pipelines write them."""

from __future__ import annotations

import io
import posixpath
import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from os.path import commonprefix

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data import vocabulary as words
from daskelm._data.annotated import named_genes, noting_empty_droplets, of_one_type, require_annotated
from daskelm._data.annotations import distinct_names, require_distinct, table_of, typed
from daskelm._data.contents import Contents, ReadOptions
from daskelm._data.limits import LONGEST_LINE, require_plausible_shape
from daskelm._data.spool import SparseSpool
from daskelm._data.tables.lines import Lines, numbered, open_lines, open_text
from daskelm._data.tables.lists import read_list
from daskelm._errors import DataError, listing
from daskelm._files import filesystem, reading

TEXT_AT_ONCE = 2**25
BANNER = re.compile(
    r"%%matrixmarket\s+matrix\s+(coordinate|array)\s+((unsigned-)?integer|real|double|pattern)\s+general"
)
PACKED = re.compile(r"(?i)\.(gz|bz2|xz|zip)$")
MATRIX = re.compile(r"(?i).*\.mtx")
LIST = re.compile(r"(?i)[^.]*|.*\.(tsv|txt|csv|tab|list|mtx_\w+)")
# What a list may be called, the surest first.
ROLES = {
    "genes": ("features?", "genes?", "var|peaks|transcripts|symbols"),
    "barcodes": ("barcodes?", "cells?", "obs|spots|samples", "meta(data)?"),
    "rows": ("rows?",),
    "columns": ("col(umn)?s?",),
}
# A GEO series keeps all its samples in one folder, whose names are looked through again for each sample.
_remembered = lru_cache(2**15)


@dataclass(frozen=True)
class Header:
    location: str
    line: int  # of the sizes
    shape: tuple[int, int]
    n_entries: int
    n_fields: int  # of an entry: a value alone, a place alone, or both
    is_real: bool


def read_mtx(location: str, options: ReadOptions) -> Contents:
    folder = MtxFolder(location)
    with open_lines(folder.matrix) as lines:
        header = _read_header(lines, folder.matrix)
    gene_file, barcode_file, genes_in = _lists(folder, header, options)
    samples, genes = _read_barcodes(barcode_file, header), _read_genes(gene_file, header)
    if (symbol_file := folder.symbols_beside(gene_file)) and "symbol" not in genes:
        symbols = _read_genes(symbol_file, header).index
        genes = genes.assign(symbol=list(symbols)) if len(symbols) == len(genes) else genes
    if genes_in is None:
        is_named_as_10x = "matrix.mtx" in folder.matrix and "barcodes.tsv" in barcode_file
        if {*header.shape, len(samples)} == {len(genes)} and not is_named_as_10x:
            raise DataError(
                f"{folder.matrix} is square and not named as 10x's are, so its genes may be its rows or its columns. "
                "Give --genes-in rows|columns."
            )
        genes_in = "columns" if header.shape == (len(samples), len(genes)) != header.shape[::-1] else "rows"
    require_annotated(header.shape[::-1] if genes_in == "rows" else header.shape, samples, genes, folder.matrix)
    require_distinct(samples.index, location)
    notes = [
        f"Genes are in the {genes_in} of {posixpath.basename(folder.matrix)} (--genes-in). "
        f"{posixpath.basename(gene_file)} names them, and {posixpath.basename(barcode_file)} the samples."
    ]
    is_first = options.id_column == "id" and "id" not in genes
    genes = named_genes(genes, None if is_first else options.id_column, notes)
    contents = Contents(_read_values(header, genes_in), samples, genes, location, "Matrix Market", tuple(notes))
    return of_one_type(noting_empty_droplets(contents), options.feature_type)


def _read_header(lines: Lines, location: str) -> Header:
    banner = BANNER.match(next(lines, (0, ""))[1].strip().lower())
    if banner is None:
        raise DataError(f"{location}, line 1: only a general matrix of integer or real values is read. Export it so.")
    is_dense = banner[1] == "array"
    line, sizes = next(((n, text.split()) for n, text in lines if text.strip()[:1] not in ("", "%")), (2, []))
    if len(sizes) != 3 - is_dense or not all(size.isdecimal() and len(size) < 20 for size in sizes):
        raise DataError(f"{location}, line {line}: it must give the numbers of rows, columns and entries.")
    shape = int(sizes[0]), int(sizes[1])
    require_plausible_shape(max(shape), min(shape), location)
    n_entries, n_fields = (shape[0] * shape[1], 1) if is_dense else (int(sizes[2]), 3 - (banner[2] == "pattern"))
    return Header(location, line, shape, n_entries, n_fields, banner[2] in ("real", "double"))


def _lists(folder: MtxFolder, header: Header, options: ReadOptions) -> tuple[str, str, str | None]:
    """Return the files of genes and of barcodes, and whether the genes are in rows or columns if that is known."""
    if named := folder.lists("genes", "barcodes"):
        return *named, options.genes
    axes = folder.lists("rows", "columns")
    if axes is None:
        raise DataError(
            f"{folder.matrix} needs a list of genes and one of barcodes beside it. Put them there, as features.tsv and "
            "barcodes.tsv, under the same prefix."
        )
    genes_in = options.genes
    if genes_in is None:
        rows, columns = (_gene_likeness(file, header, options) for file in axes)
        if rows == columns:
            raise DataError(f"{folder.matrix}: cannot tell which list names the genes. Give --genes-in rows|columns.")
        genes_in = "rows" if rows > columns else "columns"
    return (*axes, genes_in) if genes_in == "rows" else (axes[1], axes[0], genes_in)


def _gene_likeness(location: str, header: Header, options: ReadOptions) -> float:
    ids = [row[0] for row in read_list(location, header.shape)[1]]
    known = len(options.hints.gene_ids.intersection(ids)) - len(options.hints.sample_ids.intersection(ids))
    shares = [words.share_like(pattern, ids) for pattern in (words.ACCESSION, words.SYMBOL, words.SAMPLE_ID)]
    return known / max(len(ids), 1) + shares[0] + shares[1] - shares[2]


def _read_barcodes(location: str, header: Header) -> pd.DataFrame:
    headings, rows = read_list(location, header.shape)
    columns = list(zip(*rows, strict=False)) or [()]
    # A table of the cells may begin with their sample or type.
    key = next((at for at, cells in enumerate(columns) if headings and len(set(cells)) == len(cells)), 0)
    described = zip(distinct_names(headings), columns, strict=False)
    return table_of(columns[key], {name: typed(cells) for at, (name, cells) in enumerate(described) if at != key})


def _read_genes(location: str, header: Header) -> pd.DataFrame:
    headings, rows = read_list(location, header.shape)
    if not any(map(words.is_id_heading, filter(None, headings[1:]))) and len(headings) < 4:
        # Where spaces separate the fields they also cut "Gene Expression", which no heading then accounts for.
        rows = [[*row[:2], " ".join(row[2:])] if len(row) > 3 and " " not in row[2] else row for row in rows]
        headings = ["id", "symbol", "feature_type"]
    elif words.is_id_heading(headings[1]) and "symbol" not in headings and "id" not in headings[1].lower():
        headings[1] = "symbol"
    ids, *columns = list(zip(*rows, strict=False)) or [()]
    return table_of(ids, dict(zip(distinct_names(headings[1:]), map(list, columns), strict=False)))


def _read_values(header: Header, genes_in: str) -> SparseSpool:
    shape, n_found, line = header.shape[::-1] if genes_in == "rows" else header.shape, 0, header.line
    spool = SparseSpool(shape, np.float64 if header.is_real else np.int32, header.n_entries)
    with open_text(header.location) as text:
        _read_header(numbered(text, header.location), header.location)
        while piece := text.read(TEXT_AT_ONCE) + text.readline(LONGEST_LINE):
            entries = _parse_entries(piece, header, n_found)
            if entries is None:
                raise DataError(
                    f"{header.location}, line {line + _first_bad_line(piece, header)}: this is not an entry "
                    "within the declared size and type. Download or export the file again."
                )
            n_found, line = n_found + len(entries[0]), line + piece.count("\n")
            rows, columns, values = (part[entries[2] != 0] for part in entries) if header.n_fields == 1 else entries
            if not header.is_real:
                values = values.astype(np.int32 if np.abs(values).max(initial=0) < 2**31 else np.int64)
            spool.add(*((columns, rows) if genes_in == "rows" else (rows, columns)), values)
    if n_found != header.n_entries:
        raise DataError(
            f"{header.location}, line {header.line}: declares {header.n_entries:,} entries, but {n_found:,} follow. "
            "Download it again."
        )
    return spool


def _parse_entries(piece: str, header: Header, n_before: int = 0) -> tuple[Array, Array, Array] | None:
    """Return the entries' rows, columns and values; or None if any line is not an entry."""
    try:
        with warnings.catch_warnings(action="ignore"):
            table = np.loadtxt(io.BytesIO(piece.encode()), comments="%", ndmin=2)
    except ValueError:
        return None
    if table.size and table.shape[1] != header.n_fields:
        return None
    table = table.reshape(-1, header.n_fields)
    values, places = np.ones(len(table)) if header.n_fields == 2 else table[:, -1], table[:, :2]
    if header.n_fields == 1:
        places = np.stack(np.divmod(n_before + np.arange(len(table)), max(header.shape[0], 1))[::-1], axis=1) + 1
    with np.errstate(invalid="ignore"):
        whole = places.astype(np.int32)
        is_exact = np.array_equal(whole, places) and (header.is_real or np.array_equal(values.astype(np.int64), values))
    if not is_exact or (whole < 1).any() or (whole > header.shape).any():
        return None
    return whole[:, 0] - 1, whole[:, 1] - 1, values


def _first_bad_line(piece: str, header: Header) -> int:
    lines = piece.split("\n")
    good, bad = 0, len(lines)
    while bad - good > 1:
        middle = (good + bad) // 2
        is_good = _parse_entries("\n".join(lines[good:middle]), header) is not None
        good, bad = (middle, bad) if is_good else (good, middle)
    return bad


class MtxFolder:
    """Finds a Matrix Market file, and the lists of genes and barcodes beside it, by the words in their names."""

    def __init__(self, location: str) -> None:
        fs, path = filesystem(location)
        with reading(location):
            self.folder = location if fs.isdir(path) else posixpath.dirname(location)
            names = sorted(posixpath.basename(entry) for entry in fs.ls(filesystem(self.folder)[1], detail=False))
        # An unpacked copy beside the packed one is the same file.
        self._files = {PACKED.sub("", name): name for name in names[::-1] if not name.startswith(".")}
        self._matrices = sorted(filter(MATRIX.fullmatch, self._files))
        self._name, self.matrix = PACKED.sub("", posixpath.basename(location)), location
        if self.folder == location:
            found = ["matrix.mtx"] if "matrix.mtx" in self._matrices else self._matrices
            if len(found) != 1:
                raise DataError(
                    f"{location} must hold one matrix.mtx, but has {listing(found)}. Give the .mtx file itself."
                )
            self._name, self.matrix = found[0], f"{location}/{self._files[found[0]]}"

    def lists(self, first: str, second: str) -> tuple[str, str] | None:
        """The files of two of the ``ROLES``, if both are there."""
        found = [self._best(role) for role in (first, second)]
        if not all(found):
            return None
        for role, names in zip((first, second), found, strict=True):
            if len(names) > 1:
                raise DataError(
                    f"{self.folder} must hold one list of {role} for {self._name}, but has {listing(names)}. Give a "
                    ".mtx file that has its lists beside it, under the same prefix."
                )
            # Samples may share their genes, but not their barcodes.
            if role != "genes" and any(_shared(names[0], m) > _shared(names[0], self._name) for m in self._matrices):
                raise DataError(f"{self.matrix} has no {role} of its own; {names[0]} is another sample's. Download it.")
        return f"{self.folder}/{self._files[found[0][0]]}", f"{self.folder}/{self._files[found[1][0]]}"

    def symbols_beside(self, genes: str) -> str | None:
        """genes.names.txt may give the symbols of genes.txt, line by line."""
        stem, ending = posixpath.splitext(PACKED.sub("", posixpath.basename(genes)))
        name = self._files.get(f"{stem}.names{ending}")
        return name and f"{self.folder}/{name}"

    def _best(self, role: str) -> list[str]:
        """Find a role's likeliest files: by most of the matrix's prefix, the surest word, then fewest words after."""
        ranks = {}
        for name in filter(LIST.fullmatch, self._files):
            if (found := _role_of(name)) and found[0] == role:
                n_before = len(_words(name)) - found[2] - 1
                n_shared = min(_shared(name, self._name), n_before)
                ranks[name] = (-n_shared, found[1], found[2], n_before > n_shared)
        best = min(ranks.values(), default=None)
        return sorted(name for name in ranks if ranks[name] == best)


@_remembered
def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=barcodes|features|genes|matrix)", " ", name)
    return re.findall(r"[^\W_]+", re.sub(r"\.(tsv|txt|csv|tab|list|mtx)$", "", spaced).lower())


def _shared(name: str, other: str) -> int:
    """Count the words with which both names begin."""
    return len(commonprefix([_words(name), _words(other)]))  # noqa: RUF071


@_remembered
def _role_of(name: str) -> tuple[str, int, int] | None:
    """Return a file's role, how unsure its word is, and how many words follow. The last such word decides."""
    found = [
        (role, doubt, n_after)
        for n_after, word in enumerate(_words(name)[::-1])
        for role, patterns in ROLES.items()
        for doubt, pattern in enumerate(patterns)
        if re.fullmatch(f"({pattern})(names?|ids?|list|info)?", word)
    ]
    # In gene_metadata, the word before says whose metadata it is.
    is_vague = len(found) > 1 and found[0][:2] == ("barcodes", 3) and found[1][2] == found[0][2] + 1
    return found[is_vague] if found else None
