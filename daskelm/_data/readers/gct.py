"""GCT 1.2 and 1.3."""

from dataclasses import replace
from itertools import islice

from daskelm._data.annotations import cleaned, distinct_names, typed
from daskelm._data.contents import Contents, ReadOptions
from daskelm._data.limits import require_plausible_shape
from daskelm._data.tables.body import read_body
from daskelm._data.tables.header import find_table
from daskelm._data.tables.layout import TableLayout
from daskelm._data.tables.rows import open_rows
from daskelm._errors import DataError

# The Connectivity Map's mark for a missing annotation.
CMAP_MISSING = ("-666", "-666.0", "na")


def read_gct(location: str, options: ReadOptions) -> Contents:
    with open_rows(location, options, []) as rows:
        start = list(islice(rows, 2))
        sizes = " ".join(start[1].cells).split() if len(start) == 2 else []
        if len(sizes) not in (2, 4) or not all(size.isdecimal() and len(size) < 20 for size in sizes):
            raise DataError(f"{location}, line 2: a GCT file gives its numbers of genes and samples here. Add them.")
        n_genes, n_samples, n_gene_columns, n_sample_rows = [*map(int, sizes), 1, 0][:4]
        require_plausible_shape(n_samples, n_genes, location)
        table = find_table(rows, location, start[1].line + 1, [])
        first = 1 + n_gene_columns
        _require_size(location, "samples", n_samples, max(len(table.names) - first, 0), f"line {table.line} names")
        described = [row.cells for row in islice(table.rows, n_sample_rows)]
        table.preview = table.preview[n_sample_rows:]
        layout = TableLayout("rows", list(range(first, len(table.names))), list(range(first)))
        # Every row counts towards the declared size, so none is taken for a summary.
        contents = read_body(table, layout, replace(options, keep_summaries=True), f"GCT {start[0].cells[0][1:4]}")
    _require_size(location, "genes", n_genes, len(contents.genes) + len(contents.samples.columns), "it holds")
    names = distinct_names(cleaned(cells[0]) for cells in described)
    columns = {
        name: typed("" if cell.strip() in CMAP_MISSING else cell for cell in cells[first:]).array
        for name, cells in zip(names, described, strict=True)
    }
    genes = contents.genes.mask(contents.genes.isin(CMAP_MISSING), "")
    return replace(contents, table=contents.samples.assign(**columns), genes=genes)


def _require_size(location: str, what: str, declared: int, found: int, where: str) -> None:
    if declared != found or not found:
        raise DataError(
            f"{location}, line 2: declares {declared:,} {what}, but {where} {found:,}. "
            "Download it again if it was cut short, or else correct that line."
        )
