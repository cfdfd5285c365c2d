"""Parquet tables, in either orientation."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from pyarrow import ArrowException, parquet, types

from daskelm._data import vocabulary as words
from daskelm._data.annotations import has_ids, table_of
from daskelm._data.contents import Contents
from daskelm._data.limits import require_plausible_shape
from daskelm._data.read_options import ReadOptions
from daskelm._data.spool import BATCH_VALUES
from daskelm._data.tables.body import Body, assemble, is_label_row
from daskelm._data.tables.header import PREVIEW_CELLS, PREVIEW_ROWS, Table
from daskelm._data.tables.layout import TableLayout, infer_layout
from daskelm._data.tables.rows import Row
from daskelm._errors import DataError
from daskelm._files import damage_as, open_binary


def read_parquet(location: str, options: ReadOptions) -> Contents:
    faults = (ArrowException, OSError, ValueError)
    damaged = damage_as(faults, f"{location} is cut short or damaged", "Download or export it again.")
    with open_binary(location) as file, damaged:
        source = parquet.ParquetFile(file, buffer_size=2**14, pre_buffer=False, page_checksum_verification=True)
        n_rows, schema = source.metadata.num_rows, source.schema_arrow
        require_plausible_shape(n_rows, len(schema), location)
        table, order, texts = _preview(source, location)
        options = replace(options, header_line=1)
        layout = infer_layout(table, options, texts)
        body = Body.laid_out(layout)
        for batch in source.iter_batches(max(BATCH_VALUES // len(schema), 256), use_threads=False):
            cells = {at: _as_text(batch.column(order[at])) for at in layout.annotations}
            names = [] if options.keep_summaries else cells.get(0, [])
            left_out = {row: name for row, name in enumerate(names) if words.is_summary(name)}
            body.summaries += left_out.values()
            kept = [row for row in range(len(batch)) if row not in left_out]
            columns = [batch.column(order[at]).cast("float64", safe=False) for at in layout.values]
            body.values.add(np.stack([column.to_numpy(zero_copy_only=False) for column in columns], axis=1)[kept])
            for at, column in cells.items():
                body.of_rows[at] += [column[row] for row in kept]
    contents = assemble(table, layout, body, options, "Parquet")
    genes = contents.genes.index if layout.genes_in == "rows" and has_ids(contents.genes) else ()
    return _with_range_index(contents, schema, layout).with_columns([n for n in genes if is_label_row(n, options)])


def _with_range_index(contents: Contents, schema: Any, layout: TableLayout) -> Contents:
    """pandas keeps consecutive ids, such as patients 101 to 160, in the metadata alone."""
    axis = "genes" if layout.genes_in == "rows" else "table"
    table = getattr(contents, axis)
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and (index["name"] or index["start"]) and not has_ids(table):
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == len(table):
                return replace(contents, **{axis: table.set_axis(table_of(ids).index)})
    return contents


def _preview(source: Any, location: str) -> tuple[Table, list[int], list[int]]:
    """The first rows as text, with pandas' index moved to the front; that order; and the columns of text."""
    schema = source.schema_arrow
    index = [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]
    fields = list(schema)
    order = sorted(range(len(fields)), key=lambda at: fields[at].name not in index)
    n_rows = int(np.clip(PREVIEW_CELLS // max(len(fields), 1), 12, PREVIEW_ROWS))
    batch = next(source.iter_batches(n_rows), None)
    if batch is None or not fields:
        raise DataError(f"{location} has no rows, so there is no matrix. Check the export.")
    rows = [Row(0, list(cells)) for cells in zip(*(_as_text(batch.column(at)) for at in order), strict=True)]
    names = ["" if fields[at].name.startswith("__index_level_") else fields[at].name.strip() for at in order]
    kinds = (types.is_integer, types.is_floating, types.is_decimal, types.is_null)
    texts = [place for place, at in enumerate(order) if not any(kind(fields[at].type) for kind in kinds)]
    return Table(location, 1, names, rows, iter(()), source.metadata.num_rows <= n_rows, []), order, texts


def _as_text(column: Any) -> list[str]:
    return ["" if value is None else str(value) for value in column.to_pylist()]
