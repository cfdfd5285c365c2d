"""Comma- and tab-separated tables."""

from __future__ import annotations

import csv
import gzip
import io
import re
import zlib

import numpy as np

from daskelm._data.annotations import MISSING_WORDS, require_distinct, table_of, typed
from daskelm._data.dataset import Contents, ReadOptions, UnclearOrientation
from daskelm._data.matrix import MemoryMatrix
from daskelm._errors import DataError
from daskelm._files import open_binary

GENE_ID = re.compile(r"ENS[A-Z]*[GT]\d{6,}|.*_at$|ILMN_\d+|cg\d{8}|gene(_?id)?$|symbol$", re.I)
SAMPLE_ID = re.compile(r"[ACGT]{12,}|GSM\d+|TCGA-|sample(_?id)?$|cell(_?id)?$|barcode$", re.I)


def read_rows(location: str) -> list[list[str]]:
    with open_binary(location) as file:
        raw = file.read()
    try:
        text = (gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw).decode("utf-8-sig")
        separator = max("\t,", key=text.partition("\n")[0].count)
        rows = [row for row in csv.reader(io.StringIO(text), delimiter=separator) if row]
    except (EOFError, OSError, zlib.error, UnicodeError, csv.Error) as error:
        raise DataError(f"{location} is not a readable table ({error}). Save it as CSV or TSV in UTF-8.") from None
    if len(rows) < 2 or len(rows[0]) < 2:
        raise DataError(f"{location} holds no table. It needs a header, a column of ids and some values.")
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise DataError(f"{location}, line {number}: {len(row)} fields, but the header has {len(rows[0])}.")
    return rows


def read_delimited(location: str, options: ReadOptions) -> Contents:
    cells = np.array(read_rows(location), object)
    genes_in = options.genes or _orientation(cells, options, location)
    cells = cells.T if genes_in == "rows" else cells
    is_gene = np.array([_is_numeric(column) for column in cells[1:, 1:].T]) & (cells[0, 1:] != "label")
    names, body = cells[0, 1:], cells[1:, 1:]
    values = np.where(np.isin(body[:, is_gene], list(MISSING_WORDS)), "nan", body[:, is_gene]).astype(np.float64)
    samples = table_of(cells[1:, 0], {names[at]: typed(body[:, at]) for at in np.flatnonzero(~is_gene)})
    require_distinct(samples.index, location)
    contents = Contents(MemoryMatrix(values), samples, table_of(names[is_gene]), location, "delimited text")
    return contents.noting(f"Genes are in {genes_in} (--genes-in).")


def _is_numeric(cells: np.ndarray) -> bool:
    try:
        [float(cell) for cell in cells if cell not in MISSING_WORDS]
    except ValueError:
        return False
    return True


def _orientation(cells: np.ndarray, options: ReadOptions, location: str) -> str:
    header, ids, hints = cells[0, 1:], cells[:, 0], options.hints
    for for_rows, for_columns in (
        (len(hints.sample_ids.intersection(header)), len(hints.sample_ids.intersection(ids[1:]))),
        (len(hints.gene_ids.intersection(ids[1:])), len(hints.gene_ids.intersection(header))),
        (any(map(GENE_ID.match, ids[:50])), any(map(GENE_ID.match, header[:50]))),
        (any(map(SAMPLE_ID.match, header[:50])), any(map(SAMPLE_ID.match, ids[:50]))),
        (0, len({"label", *hints.columns}.intersection(header))),
    ):
        if for_rows != for_columns:
            return "rows" if for_rows > for_columns else "columns"
    raise UnclearOrientation(
        f"{location}: cannot tell whether the genes are its rows or its columns. "
        "Say so with --genes-in rows|columns (genes= in Python)."
    )
