"""The files that make up a Parquet table, as Dask, Spark and pyarrow lay them out in a folder."""

from __future__ import annotations

import re
from urllib.parse import unquote

from daskelm._errors import DataError, listing
from daskelm._files import filesystem, reading

SUFFIX = re.compile(r"(?i)\.(parquet|parq|pq)$")
HIDDEN = re.compile(r"(^|/)(\.|_(?![^/]*=))")
NULL = "__HIVE_DEFAULT_PARTITION__"
# Room for partitions by a few columns, without searching all of a folder that was given by mistake.
DEEPEST = 5


def files_in(folder: str) -> list[str]:
    """List a folder's files by their paths within it, with part 10 after part 9."""
    fs, path = filesystem(folder)
    with reading(folder):
        names = [name[len(path.rstrip("/")) + 1 :] for name in fs.find(path, maxdepth=DEEPEST)]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(40), name))


def parts_among(names: list[str], folder: str) -> list[str]:
    """Pick the Parquet parts, unless the folder is mainly of other files. Hive and Trino give theirs no suffix."""
    names = [name for name in names if not HIDDEN.search(name)]
    parts = list(filter(SUFFIX.search, names))
    if parts or not names:
        return parts if len(parts) >= len(names) / 3 else []
    fs, first = filesystem(f"{folder}/{names[0]}")
    with reading(folder):
        return names if fs.isfile(first) and fs.cat_file(first, start=0, end=4) == b"PAR1" else []


def require_whole(folder: str, names: list[str], parts: list[str], listed: set[str]) -> None:
    """``listed`` are the parts that the folder's ``_metadata`` names."""
    if any(name.startswith(("_delta_log/", ".hoodie/")) or name.endswith(".metadata.json") for name in names):
        raise DataError(f"{folder} keeps several versions of a table, whose parts are mixed. Export one as Parquet.")
    if "_SUCCESS" not in names and any(name.startswith("_temporary/") for name in names):
        raise DataError(f"{folder} was left by a job that has not finished. Wait for it, or write the table again.")
    # Hadoop keeps a checksum beside each part, and Dask leaves no number out.
    checked = {re.sub(r"\.([^/]+)\.crc$", r"\1", name) for name in names if name.endswith(".crc")}
    numbers = [int(match[1]) for name in parts if (match := re.fullmatch(r"part\.(0|[1-9]\d{0,5})\.parquet", name))]
    expected = {*listed, *filter(SUFFIX.search, checked), *(f"part.{n}.parquet" for n in range(max([0, *numbers])))}
    if lost := sorted(name for name in expected.difference(parts) if not HIDDEN.search(name)):
        raise DataError(f"{folder} lacks the parts {listing(lost)}. Copy it again, or write the table again.")
    if listed and (stale := [name for name in parts if name not in listed]):
        raise DataError(f"{folder} has parts that its _metadata does not list: {listing(stale)}. Remove them, or it.")


def partition_of(part: str) -> dict[str, str]:
    """Return the columns that a part's folders stand for, as in ``tissue=lung/part-0.parquet``."""
    pairs = (folder.partition("=") for folder in part.split("/")[:-1])
    return {
        unquote(key) if mark else f"folder {depth}": unquote(value if mark else key).replace(NULL, "")
        for depth, (key, mark, value) in enumerate(pairs, 1)
    }
