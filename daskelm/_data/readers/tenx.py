"""10x Genomics' folders and .h5 files, and other Matrix Market files with their lists of ids."""

from __future__ import annotations

import io
import posixpath
import re
import warnings
from typing import IO

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data import vocabulary as words
from daskelm._data.annotations import cleaned, require_distinct, table_of
from daskelm._data.containers import ContainedMatrix, open_container, read_vector, require_annotated
from daskelm._data.dataset import Contents
from daskelm._data.feature_types import of_one_type
from daskelm._data.limits import LONGEST_LINE, require_plausible_shape
from daskelm._data.read_options import ReadOptions
from daskelm._data.spool import SparseSpool
from daskelm._data.tables.lines import numbered, open_text
from daskelm._data.tables.rows import open_rows
from daskelm._errors import DataError, listing, require_choice
from daskelm._files import filesystem, reading

TEXT_AT_ONCE = 2**25
# A filtered run has far fewer cells than this, and a raw one far more barcodes.
RAW_BARCODES = 500_000
BANNER = re.compile(r"%%MatrixMarket\s+matrix\s+coordinate\s+(integer|real|pattern)\s+general", re.I)


def read_h5(location: str, options: ReadOptions) -> Contents:
    with open_container(location, is_zarr=False) as root:
        groups = [name for name in root if not hasattr(root[name], "dtype") and "barcodes" in root[name]]
        if options.layer is None and len(groups) > 1:
            raise DataError(f"{location} holds the genomes {listing(groups)}. Choose one with --layer.")
        name = options.layer or groups[0]
        require_choice("layer", name, groups)
        group = root[name]
        if "features" in group:
            features = group["features"]
            names = {"name": "symbol", "gene_id": "gene_id", "feature_type": "feature_type", "genome": "genome"}
            columns = {
                ours: read_vector(features[theirs], location) for theirs, ours in names.items() if theirs in features
            }
            # Probe-level files name probes by id, and their genes apart.
            genes = table_of(columns.pop("gene_id", read_vector(features["id"], location)), columns)
        else:
            genes = table_of(
                read_vector(group["genes"], location), {"symbol": read_vector(group["gene_names"], location)}
            )
        samples = table_of(read_vector(group["barcodes"], location))
        n_genes, n_samples = map(int, group["shape"][:2])
    require_annotated((n_samples, n_genes), samples, genes, location)
    matrix = ContainedMatrix(location, False, name, (n_samples, n_genes), is_sparse=True)
    return _finished(Contents(matrix, samples, genes, location, "10x h5"), options)


def _finished(contents: Contents, options: ReadOptions) -> Contents:
    require_distinct(contents.samples.index, contents.source)
    if len(contents.samples) > RAW_BARCODES and "raw" in contents.source:
        contents = contents.noting("A raw matrix includes empty droplets. The filtered one has only the cells.")
    return of_one_type(contents, options.feature_type)


def read_mtx(location: str, options: ReadOptions) -> Contents:
    matrix_file, gene_file, barcode_file = _companions(location)
    with open_text(matrix_file) as text:
        lines = numbered(text, matrix_file)
        banner = BANNER.match(next(lines, (0, ""))[1].strip())
        if banner is None:
            raise DataError(f"{matrix_file}, line 1: only 'matrix coordinate ... general' is read. Export it so.")
        line, sizes = next(((n, text.split()) for n, text in lines if text.strip()[:1] not in ("", "%")), (2, []))
        if len(sizes) != 3 or not all(size.isdecimal() and len(size) < 20 for size in sizes):
            raise DataError(f"{matrix_file}, line {line}: it must give the numbers of rows, columns and entries.")
        n_rows, n_columns, n_entries = map(int, sizes)
        require_plausible_shape(max(n_rows, n_columns), min(n_rows, n_columns), matrix_file)
        samples, genes = _read_ids(barcode_file, []), _read_ids(gene_file, ["symbol", "feature_type"])
        shape = len(samples), len(genes)
        genes_in = options.genes or ("columns" if (n_rows, n_columns) == shape != shape[::-1] else "rows")
        require_annotated(
            (n_columns, n_rows) if genes_in == "rows" else (n_rows, n_columns), samples, genes, matrix_file
        )
        spool = SparseSpool(shape, np.float64 if banner[1].lower() == "real" else np.int32, n_entries)
        n_found = _read_entries(text, spool, genes_in, banner[1].lower() == "pattern", matrix_file, line)
    if n_found != n_entries:
        raise DataError(
            f"{matrix_file}, line {line}: declares {n_entries:,} entries, but {n_found:,} follow. Download it again."
        )
    notes = (f"Genes are in {genes_in}, and named by {posixpath.basename(gene_file)} (--genes-in).",)
    return _finished(Contents(spool, samples, genes, location, "Matrix Market", notes), options)


def _companions(location: str) -> tuple[str, str, str]:
    """The matrix, and the lists of genes and barcodes beside it. GEO's copies have prefixes, and may share a list."""
    fs, path = filesystem(location)
    with reading(location):
        folder = location if fs.isdir(path) else posixpath.dirname(location)
        names = sorted(posixpath.basename(entry) for entry in fs.ls(filesystem(folder)[1], detail=False))
    names = [name for name in names if not name.startswith(".")]

    def only(pattern: str, prefix: str, what: str) -> str:
        prefixes = {
            name: match[1] for name in names if (match := re.fullmatch(rf"(?i)(.*?){pattern}(\.gz|\.bz2)?", name))
        }
        found = [name for name in prefixes if prefixes[name].rstrip("._-") == prefix] or list(prefixes)
        # An unpacked copy beside the packed one is the same file.
        if len({re.sub(r"\.(gz|bz2)$", "", name) for name in found}) != 1:
            raise DataError(
                f"{folder} must hold one {what}, but has {listing(found)}. Give a .mtx file that has its "
                "barcodes.tsv and features.tsv beside it, under the same prefix."
            )
        return found[0]

    matrix = only(r"\.mtx", "\0", "matrix.mtx") if folder == location else posixpath.basename(location)
    prefix = re.sub(r"(?i)[._-]*(matrix|counts)?\.mtx.*", "", matrix)
    genes = only(r"(?:features|genes)\.(?:tsv|txt|csv)", prefix, "features.tsv or genes.tsv")
    barcodes = only(r"(?:barcodes|cells)\.(?:tsv|txt|csv)", prefix, "barcodes.tsv")
    if (
        folder != location
        and sum(".mtx" in name for name in names) > 1
        and re.match(r"GSM\d", barcodes)
        and not barcodes.startswith(prefix)
    ):
        raise DataError(f"{location} has no barcodes.tsv of its own; {barcodes} is another sample's. Download it.")
    return f"{folder}/{matrix}", f"{folder}/{genes}", f"{folder}/{barcodes}"


def _read_ids(location: str, names: list[str]) -> pd.DataFrame:
    with open_rows(location, ReadOptions(separator="," if ".csv" in location[-8:] else "\t"), []) as rows:
        cells = [row.cells for row in rows]
    if cells and words.is_id_heading(cells[0][0]):
        del cells[0]
    if cells and len(cells[0]) > 1 and words.are_row_numbers([row[0] for row in cells]):
        cells = [row[1:] for row in cells]
    width = min(map(len, cells), default=0)
    columns = {name: [cleaned(row[at]) for row in cells] for at, name in enumerate(names, 1) if at < width}
    return table_of([cleaned(row[0]) for row in cells], columns)


def _read_entries(text: IO[str], spool: SparseSpool, genes_in: str, is_pattern: bool, location: str, line: int) -> int:
    n_found = 0
    while piece := text.read(TEXT_AT_ONCE):
        piece += text.readline(LONGEST_LINE)
        entries = _parse_entries(piece, spool, genes_in, is_pattern)
        if entries is None:
            raise DataError(
                f"{location}, line {line + _first_bad_line(piece, spool, genes_in, is_pattern)}: this is not an entry "
                "within the declared size and type. Download or export the file again."
            )
        spool.add(*entries)
        n_found, line = n_found + len(entries[0]), line + piece.count("\n")
    return n_found


def _parse_entries(
    piece: str, spool: SparseSpool, genes_in: str, is_pattern: bool
) -> tuple[Array, Array, Array] | None:
    """Samples, genes and values; or None if any line is not an entry."""
    try:
        with warnings.catch_warnings(action="ignore"):
            table = np.loadtxt(io.BytesIO(piece.encode()), comments="%", ndmin=2)
    except ValueError:
        return None
    if not table.size:
        table = np.empty((0, 3))
    elif table.shape[1] != 3 - is_pattern:
        return None
    values = np.ones(len(table)) if is_pattern else table[:, 2]
    places = table[:, 1::-1] if genes_in == "rows" else table[:, :2]
    with np.errstate(invalid="ignore"):
        whole, typed = places.astype(np.int32), values.astype(spool.dtype)
    is_exact = np.array_equal(whole, places) and (spool.dtype.kind == "f" or np.array_equal(typed, values))
    if not is_exact or (whole < 1).any() or (whole > spool.shape).any():
        return None
    return whole[:, 0] - 1, whole[:, 1] - 1, typed


def _first_bad_line(piece: str, spool: SparseSpool, genes_in: str, is_pattern: bool) -> int:
    lines = piece.split("\n")
    good, bad = 0, len(lines)
    while bad - good > 1:
        middle = (good + bad) // 2
        is_good = _parse_entries("\n".join(lines[good:middle]), spool, genes_in, is_pattern) is not None
        good, bad = (middle, bad) if is_good else (good, middle)
    return bad
