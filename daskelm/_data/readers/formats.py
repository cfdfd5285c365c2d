"""Choose a reader by a file's content."""

import json
import pkgutil
import re
from typing import IO, Any

from daskelm._data.containers import open_container
from daskelm._data.contents import Contents, ReadOptions
from daskelm._data.stores.description import DENSE, SPARSE
from daskelm._data.tables.lines import unpacked
from daskelm._data.tables.rows import is_workbook
from daskelm._errors import DataError, require_choice
from daskelm._files import filesystem, is_folder, is_web, open_binary, reading

# A reader's module is imported only when it is needed, as some bring slow libraries.
READERS = {
    "store": "zarr_store:read_store",
    "h5ad": "anndata_file:read_h5ad",
    "anndata-zarr": "anndata_file:read_anndata_zarr",
    "10x-h5": "hdf5:read_10x",
    "mtx": "matrix_market:read_mtx",
    "loom": "hdf5:read_loom",
    "parquet": "parquet:read_parquet",
    "geo-series": "geo:read_series",
    "geo-soft": "geo:read_soft",
    "gct": "gct:read_gct",
    "arff": "arff:read_arff",
    "counts": "sample_counts:read_counts",
    "cbioportal-meta": "delimited:read_by_meta_file",
    "table": "delimited:read_table",
}
GENES_IN = {
    **dict.fromkeys(("store", "h5ad", "anndata-zarr", "arff"), "columns"),
    **dict.fromkeys(("10x-h5", "geo-series", "geo-soft", "gct", "counts"), "rows"),
}
TEXT_STARTS = {
    "mtx": r"%%MatrixMarket",
    "geo-series": r'"?!S(eries|ample)_',
    "geo-soft": r"\^(DATABASE|DATASET|SERIES|PLATFORM|SAMPLE)\b",
    "gct": r'"?#1\.[23]\b',
    "arff": r"(%[^\r\n]*[\r\n]\s*)*@relation",
    "cbioportal-meta": r"(\w+:[^\r\n]*\s+)*cancer_study_identifier:",
    "counts": r"(#[^\r\n]*\s+)*(N_unmapped\t|gene_id\tgene_name\tgene_type\tunstranded|target_id\tlength\teff_length"
    r"|Name\tLength\tEffectiveLength\tTPM|(gene_id\ttranscript_id\(s\)|transcript_id\tgene_id)\tlength)",
}
HDF5 = b"\x89HDF\r\n\x1a\n"
GROUP_FILES = ("zarr.json", ".zgroup")
STORE_PARTS = ("obs", DENSE, *SPARSE)
NOT_READ = {
    rb"\xd0\xcf\x11\xe0": "is an old Excel workbook, or one with a password. Save it as .xlsx or CSV",
    rb"(RD[XA][23]\n)?X\n\0\0\0": "is an R object. In R, write its matrix as CSV, mtx or h5ad",
    rb"\x80[\x02-\x05]": "is a Python pickle, which could run code. Write its matrix as h5ad, Parquet or CSV",
    rb"\x93NUMPY": "is a NumPy array. Load it with numpy.load, and pass the array",
    rb"(?s).{257}ustar": "is a tar archive. Unpack it, and give the matrix or its folder",
    rb"\x89HDF|PAR1": "is packed, and its format cannot be read that way. Unpack it",
    rb"(?i)\s*<(!doctype )?html": "is a web page, as a failed download leaves. Download the data again",
    rb"version https://git-lfs": "is only a Git LFS pointer. Fetch the file with git lfs pull",
    rb"Status\t[^\n]*\nAssigned\t": "is featureCounts' summary, which holds no matrix. Give the file of counts",
    rb"\d+[ \t]+\d+[ \t]+1\s*\n#|#numeric": "is a CLS file, which holds labels and no matrix. Give it as --labels",
    rb"(#[^\n]*\n){4}[^\n]*PATIENT_ID": "is a cBioPortal clinical file, which holds no matrix. Give it as --labels",
}


def read_contents(location: str, options: ReadOptions) -> Contents:
    name = options.format or _format_of(location, options)
    require_choice("format", name, READERS)
    if options.genes not in (None, GENES_IN.get(name, options.genes)):
        raise DataError(
            f"In {location} ({name}) the genes are always in {GENES_IN[name]}. Transpose it, if yours are not."
        )
    contents: Contents = pkgutil.resolve_name(f"{__package__}.{READERS[name]}")(location, options)
    if options.layer is not None and name not in ("h5ad", "anndata-zarr", "loom", "10x-h5"):
        raise DataError(f"{location} ({contents.format}) has no layers. Leave out --layer.")
    if 0 in contents.matrix.shape:
        n_samples, n_genes = contents.matrix.shape
        raise DataError(f"{location} holds no matrix: {n_samples:,} samples x {n_genes:,} genes. Check the export.")
    return contents


def _format_of(location: str, options: ReadOptions) -> str:
    fs, path = filesystem(location)
    with reading(location):
        # A web server need not list its folders, so it is asked for what a store would hold.
        may_be_unlisted = is_web(location) and not re.search("[?#]", location)
        if may_be_unlisted and (found := {name for name in GROUP_FILES if _is_json(fs, f"{path}/{name}")}):
            parts = {part for part in STORE_PARTS if any(_is_json(fs, f"{path}/{part}/{name}") for name in found)}
            return _format_of_folder(location, found | parts)
        if is_folder(location):
            return _format_of_folder(location, {e.rstrip("/").rpartition("/")[2] for e in fs.ls(path, detail=False)})
    with open_binary(location) as file:
        magic = file.read(262) if file.seekable() else b""
        # A tar archive's first file begins at 512, as HDF5 may.
        if magic and magic[257:] != b"ustar" and _is_hdf5(file):
            return _format_of_hdf5(location)
    if magic.startswith(b"PAR1"):
        return "parquet"
    if is_workbook(location):
        return "table"
    with unpacked(location) as stream:
        start = stream.read(2**18)
    for pattern, problem in NOT_READ.items():
        if re.match(pattern, start):
            raise DataError(f"{location} {problem}.")
    text = start.decode(options.encoding or json.detect_encoding(start), "replace").lstrip("\ufeff \t\r\n")
    return next((name for name, pattern in TEXT_STARTS.items() if re.match(pattern, text, re.I)), "table")


def _is_json(fs: Any, url: str) -> bool:
    """Tell whether the URL holds JSON. That it exists is not enough, since some servers answer any request."""
    return bool(fs.exists(url) and fs.cat_file(url, 0, 1).startswith(b"{"))


def _format_of_folder(location: str, names: set[str]) -> str:
    fs, path = filesystem(location)
    has_values = DENSE in names or names >= set(SPARSE)
    if "zarr.json" in names and (has_values or b'"daskelm"' in fs.cat_file(f"{path}/zarr.json")):
        return "store"
    if "obs" in names:
        return "anndata-zarr"
    if not names or names & {"zarr.json", ".zgroup", ".zarray"} or location.endswith(".zarr"):
        raise DataError(f"{location} is not a complete store. Write it again with `daskelm convert`.")
    if any(".mtx" in name for name in names):
        return "mtx"
    from daskelm._data.readers.parquet import files_in, parts_among

    return "parquet" if parts_among(files_in(location), location) else "counts"


def _is_hdf5(file: IO[bytes]) -> bool:
    """The signature may follow a user block of 512, 1,024, 2,048 or more bytes."""
    for offset in (0, *(2**power for power in range(9, 27))):
        file.seek(offset)
        if (signature := file.read(len(HDF5))) in (HDF5, b""):
            break
    return signature == HDF5


def _format_of_hdf5(location: str) -> str:
    with open_container(location, is_zarr=False) as root:
        if "obs" in root or "mod" in root:
            return "h5ad"
        if "row_attrs" in root:
            return "loom"
        if any(f"{name}/barcodes" in root and f"{name}/indptr" in root for name in root):
            return "10x-h5"
    raise DataError(f"{location} is HDF5, but not h5ad, loom or a 10x matrix. Export it as one of those.")
