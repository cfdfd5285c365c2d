"""Parquet tables, in either orientation: one file, or a folder of parts."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any
from urllib.parse import unquote

import numpy as np
from pyarrow import ArrowException, parquet, repeat, string, types

from daskelm._data.annotations import has_ids, table_of
from daskelm._data.contents import Contents, ReadOptions
from daskelm._data.limits import require_plausible_shape
from daskelm._data.spool import BATCH_VALUES
from daskelm._data.tables.body import Body
from daskelm._data.tables.header import PREVIEW_CELLS, PREVIEW_ROWS, Table
from daskelm._data.tables.layout import infer_layout
from daskelm._data.tables.rows import Row
from daskelm._errors import DataError, listing
from daskelm._files import damage_as, filesystem, is_folder, open_binary, reading

UNNAMED = re.compile(r"__index_level_\d+__|__null_dask_index__")
NUMBERS = (types.is_integer, types.is_floating, types.is_decimal, types.is_null)
SUFFIX = re.compile(r"(?i)\.(parquet|parq|pq)$")
HIDDEN = re.compile(r"(^|/)(\.|_(?![^/]*=))")
NULL = "__HIVE_DEFAULT_PARTITION__"
# Room for partitions by a few columns, without searching all of a folder that was given by mistake.
DEEPEST = 5


@dataclass
class Part:
    """What is kept of a file's footer, which for a wide table is large."""

    location: str
    n_rows: int
    order: Any  # the position here of each of the table's columns
    partition: dict[str, str]
    index: dict[str, Any] | None  # a RangeIndex, which pandas keeps in the metadata alone


def read_parquet(location: str, options: ReadOptions) -> Contents:
    parts, names, texts = _survey(location)
    n_rows, n_shown = sum(part.n_rows for part in parts), int(np.clip(PREVIEW_CELLS // len(names), 12, PREVIEW_ROWS))
    require_plausible_shape(n_rows, len(names), location)
    rows = chain.from_iterable(zip(*map(_as_text, batch), strict=True) for batch in _batches(parts, n_shown))
    preview = [Row(0, list(cells)) for cells in islice(rows, n_shown)]
    headings = ["" if UNNAMED.fullmatch(name) else name.strip() for name in names]
    table = Table(location, 1, headings, preview, iter(()), n_rows <= n_shown, [])
    options = replace(options, header_line=1)
    layout = infer_layout(table, options, texts)
    body = Body(table, layout, options)
    for batch in _batches(parts, max(BATCH_VALUES // len(names), 256)):
        cells = {at: _as_text(batch[at]) for at in layout.annotations}
        left_out = {row: name for row, name in enumerate(cells.get(0, [])) if body.is_summary(name)}
        body.summaries += left_out.values()
        kept = [row for row in range(len(batch[0])) if row not in left_out]
        columns = [batch[at].cast("float64", safe=False).to_numpy(zero_copy_only=False) for at in layout.values]
        body.add_values(np.stack(columns, axis=1)[kept], {at: [cells[at][row] for row in kept] for at in cells})
    contents = body.contents("Parquet")
    genes = contents.genes.index if body.of_genes and has_ids(contents.genes) else ()
    if parts[1:] and 0 < len(set(genes)) <= len(genes) / 2:
        raise DataError(
            f"The files of {location} repeat each other's genes, so they are no one table. Give one of them."
        )
    axis = "genes" if body.of_genes else "table"
    if not has_ids(annotations := getattr(contents, axis)) and len(ids := _range_ids(parts)) == len(annotations):
        contents = replace(contents, **{axis: annotations.set_axis(table_of(ids).index)})
    return contents.with_columns(filter(body.is_labels, genes))


@contextmanager
def _opened(location: str) -> Iterator[Any]:
    faults = (ArrowException, OSError, ValueError)
    damaged = damage_as(faults, f"{location} is cut short or damaged", "Download or export it again.")
    with open_binary(location) as file, damaged:
        yield parquet.ParquetFile(file, buffer_size=2**14, pre_buffer=False, page_checksum_verification=True)


def _files(location: str) -> dict[str, dict[str, str]]:
    """List the table's files, each with the columns that its folders stand for."""
    with reading(location):
        if not is_folder(location):
            return {location: {}}
    names, listed = files_in(location), set()
    if "_metadata" in names:
        with _opened(f"{location}/_metadata") as summary:
            listed = {summary.metadata.row_group(at).column(0).file_path for at in range(summary.num_row_groups)}
    require_whole(location, names, parts := parts_among(names, location), listed - {"", None})
    return {f"{location}/{part}": partition_of(part) for part in parts}


def _survey(location: str) -> tuple[list[Part], list[str], list[int]]:
    """Return the parts that have rows, the columns with pandas' index first, and the positions of those of text."""
    parts, names, texts = list[Part](), list[str](), set[int]()
    n_before, counts_rows = 0, True
    for file, partition in _files(location).items():
        with _opened(file) as source:
            schema, n_rows = source.schema_arrow, source.metadata.num_rows
            if not n_rows or not len(schema):
                continue
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            partition = {name: value for name, value in partition.items() if schema.get_field_index(name) < 0}
            own = [*schema.names, *partition]
            order = sorted(range(len(own)), key=lambda at: own[at] not in index)
            if (found := [own[at] for at in order]) != (names := names or found):
                order = _aligned(own, names, file, parts[0].location)
            kinds = [*schema.types, *[string()] * len(partition)]
            texts |= {at for at, own_at in enumerate(order) if not any(is_it(kinds[own_at]) for is_it in NUMBERS)}
            is_unnamed = file != location and UNNAMED.fullmatch(names[0]) and types.is_integer(kinds[order[0]])
            numbers = source.read([names[0]]).column(0).to_numpy() if is_unnamed else None
        # Dask writes out the index that pandas leaves implicit, and it may start again in each part.
        starts = (0, n_before)
        counts_rows &= numbers is not None and numbers[0] in starts and bool((np.diff(numbers) == 1).all())
        ranges = (each for each in index if isinstance(each, dict))
        parts.append(Part(file, n_rows, np.array(order), partition, next(ranges, None)))
        n_before += n_rows
    if not parts:
        raise DataError(f"{location} has no rows, so there is no matrix. Check the export.")
    if names[1:] and counts_rows:
        return [replace(part, order=part.order[1:]) for part in parts], names[1:], sorted(at - 1 for at in texts)
    return parts, names, sorted(texts)


def _aligned(own: list[str], names: list[str], file: str, first: str) -> list[int]:
    places = {name: at for at, name in enumerate(own)}
    if sorted(own) != sorted(names) or len(places) < len(own):
        raise DataError(
            f"{file} and {first} differ in their columns ({listing(sorted({*own} ^ {*names}), 3)}), so they are not "
            "parts of one table. Give one file, or several to `daskelm convert`."
        )
    return [places[name] for name in names]


def _batches(parts: list[Part], size: int) -> Iterator[list[Any]]:
    """Yield the table's columns, for a few rows at a time."""
    for part in parts:
        with _opened(part.location) as source:
            for batch in source.iter_batches(size, use_threads=False):
                columns = [*batch.columns, *(repeat(value, len(batch)) for value in part.partition.values())]
                yield [columns[at] for at in part.order]


def _range_ids(parts: list[Part]) -> list[int]:
    """Recover consecutive ids, such as patients 101 to 160. Each part has its own, or all have the whole table's."""
    indexes = [part.index for part in parts if part.index]
    if len(indexes) < len(parts) or not (indexes[0]["name"] or indexes[0]["start"]):
        return []
    ranges = [range(index["start"], index["stop"], index["step"]) for index in indexes]
    ranges = ranges[:1] if len(set(ranges)) == 1 and not parts[0].partition else ranges
    return list(chain(*ranges)) if sum(map(len, ranges)) == sum(part.n_rows for part in parts) else []


def _as_text(column: Any) -> list[str]:
    return ["" if value is None else str(value) for value in column.to_pylist()]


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
