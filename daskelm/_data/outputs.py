"""Refuse an output whose name promises another format, and write tables of results a piece at a time."""

import csv
import gzip
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np
import pandas as pd

from daskelm._data.annotations import guarded
from daskelm._errors import DataError, printable, warn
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


@contextmanager
def table_writer(file: IO[bytes], name: str, *, guard: bool = True) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that appends rows. The file's ``name`` chooses commas (.csv) over tabs, and gzip (.gz)."""
    name = name.lower()
    separator = "," if name.removesuffix(".gz").endswith(".csv") else "\t"
    is_first, n_guarded = True, 0
    with gzip.GzipFile("", "wb", 3, file, 0) if name.endswith(".gz") else nullcontext(file) as sink:

        def write(table: pd.DataFrame) -> None:
            nonlocal is_first, n_guarded
            table = table.round(4).reset_index(allow_duplicates=True)
            n_guarded += _guard(table) if guard else 0
            # Python's csv quotes a carriage return only if the line ending has one.
            has_return = any("\r" in "".join(map(str, table.iloc[:, at].to_numpy())) for at in _text_columns(table))
            quoting: Any = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
            text = table.to_csv(sep=separator, header=is_first, index=False, lineterminator="\n", quoting=quoting)
            if file.isatty():
                # A terminal would act on a label's control characters.
                text = re.sub(r"[^\t\n]+", lambda cell: printable(cell[0]), text)
            sink.write(text.encode())
            is_first = False

        yield write
    if n_guarded:
        warn(
            f"{n_guarded:,} cells that a spreadsheet would run as formulas were given a leading apostrophe. daskelm "
            "reads them back without it; --no-formula-guard leaves it off."
        )


def _text_columns(table: pd.DataFrame) -> list[int]:
    return [at for at, dtype in enumerate(table.dtypes) if not pd.api.types.is_numeric_dtype(dtype)]


def _guard(table: pd.DataFrame) -> int:
    """Keep the table's text from becoming formulas, in place, and return how many cells were changed."""
    names = [guarded(str(name)) for name in table.columns]
    n_changed = sum(new != str(old) for new, old in zip(names, table.columns, strict=True))
    table.columns = names
    for at in _text_columns(table):
        codes, levels = pd.factorize(table.iloc[:, at])
        safe = np.array([*(guarded(str(level)) for level in levels), ""], object)
        n_changed += int((safe != np.array([*map(str, levels), ""], object))[codes].sum())
        table.isetitem(at, safe[codes])
    return n_changed
