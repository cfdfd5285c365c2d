"""Refuse an output whose name promises a format that it would not have."""

from __future__ import annotations

from pathlib import PurePosixPath

from daskelm._errors import DataError
from daskelm._files import Location, resolve

# What each kind of output is, a name that suits it, and all the suffixes that do.
WRITTEN = {
    "table": ("a table of text", ".csv or .tsv, which spreadsheets open", "csv tsv tab txt"),
    "model": ("a model file", ".delm", "delm zip npz"),
    "report": ("a web page", ".html", "html htm"),
    "store": ("a zarr store", ".zarr", "zarr"),
}
# Any other suffix, such as .v2 or .out, promises nothing.
FORMATS = (
    "xlsx xls xlsm xlsb ods numbers doc docx odt rtf ppt pptx pdf md tex ipynb xhtml png jpg jpeg gif svg tif tiff eps "
    "json jsonl ndjson xml yaml yml toml parquet parq pq feather arrow ipc orc avro db sqlite sqlite3 duckdb "
    "h5 hdf hdf5 h5ad h5mu h5seurat nc loom mtx gct gctx gmt cls arff soft rds rda rdata qs mat sav dta npy "
    "pkl pickle joblib skops onnx pt pth keras safetensors gz gzip bgz bz2 xz lzma zst lz4 7z rar tar tgz "
    + " ".join(suffixes for *_, suffixes in WRITTEN.values())
).split()


def require_true_suffix(output: Location, kind: str) -> None:
    what, usual, suffixes = WRITTEN[kind]
    name = resolve(output).lower()
    suffix = PurePosixPath(name.removesuffix(".gz") if kind == "table" else name).suffix
    if suffix[1:] in FORMATS and suffix[1:] not in suffixes.split():
        raise DataError(f"Cannot write {output}: it would be {what}, and no {suffix} file. End its name in {usual}.")
