"""Open a file as a Dataset."""

from __future__ import annotations

from dataclasses import replace

from daskelm._data.dataset import Contents, Dataset, Hints, ReadOptions
from daskelm._data.labels import join_labels, read_labels
from daskelm._data.readers import read_contents
from daskelm._errors import require_choice
from daskelm._files import Location, resolve


def open_dataset(path: Location, *, labels: Location | None = None, genes: str | None = None) -> Dataset:
    """Open an expression matrix. Its format is told from its content, and large values stay on disk.

    Parameters
    ----------
    path
        A file, a store, or an fsspec URL such as ``s3://bucket/cells.zarr``.
    labels
        A table of sample annotations, joined by sample id.
    genes
        ``"rows"`` or ``"columns"``, for a table that does not show which its genes are.

    Raises
    ------
    DataError
        If the file cannot be read without guessing.
    """
    if genes is not None:
        require_choice("genes", genes, ("rows", "columns"))
    location = resolve(path)
    table = None if labels is None else read_labels(resolve(labels))

    def load(hints: Hints) -> Contents:
        if table is None or labels is None:
            return read_contents(location, ReadOptions(genes, hints))
        contents = read_contents(location, ReadOptions(genes, replace(hints, sample_ids=frozenset(table.index))))
        return join_labels(contents, table, resolve(labels))

    return Dataset(load)
