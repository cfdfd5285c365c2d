"""The HDF5 files other than AnnData's: 10x Genomics' .h5, and loom."""

import html
from typing import Any

import pandas as pd

from daskelm._data.annotated import named_genes, noting_empty_droplets, of_one_type, require_annotated
from daskelm._data.annotations import require_distinct, table_of
from daskelm._data.containers import ContainedMatrix, open_container, read_vector
from daskelm._data.contents import Contents, ReadOptions
from daskelm._errors import DataError, listing, require_choice

# Cell Ranger 2's names and then 3's. In a file of probes, id names each probe and gene_id its gene.
TENX_COLUMNS = {"genes": "id", "gene_names": "symbol", "id": "id", "gene_id": "id", "name": "symbol"}
TENX_COLUMNS |= {"feature_type": "feature_type", "genome": "genome"}
GENE_IDS = ("Accession", "ensembl_id", "Gene", "var_names", "gene_name", "_index", "id")
CELL_IDS = ("CellID", "obs_names", "cell_names", "cell_id", "_index", "id")


def read_10x(location: str, options: ReadOptions) -> Contents:
    with open_container(location, is_zarr=False) as root:
        groups = [name for name in root if not hasattr(root[name], "dtype") and "barcodes" in root[name]]
        if options.layer is None and len(groups) > 1:
            raise DataError(f"{location} holds the genomes {listing(groups)}. Choose one with --layer.")
        name = options.layer or groups[0]
        require_choice("layer", name, groups)
        group = root[name]
        features = group.get("features", group)
        columns = {ours: read_vector(features[key], location) for key, ours in TENX_COLUMNS.items() if key in features}
        genes = table_of(columns.pop("id"), columns)
        samples = table_of(read_vector(group["barcodes"], location))
        n_genes, n_samples = map(int, read_vector(group["shape"], location)[:2])
    require_annotated((n_samples, n_genes), samples, genes, location)
    matrix = ContainedMatrix(location, False, name, (n_samples, n_genes))
    require_distinct(samples.index, location)
    contents = Contents(matrix, samples, genes, location, "10x h5")
    return of_one_type(noting_empty_droplets(contents), options.feature_type)


def read_loom(location: str, options: ReadOptions) -> Contents:
    is_transposed = options.genes != "columns"
    with open_container(location, is_zarr=False) as root:
        layers = {"matrix": "matrix"} | {name: f"layers/{name}" for name in root.get("layers", ())}
        layer = options.layer or "matrix"
        require_choice("layer", layer, layers)
        n_rows, n_columns = root[layers[layer]].shape
        shape = (n_columns, n_rows) if is_transposed else (n_rows, n_columns)
        of_genes, of_cells = ("row_attrs", "col_attrs")[:: 1 if is_transposed else -1]
        if options.id_column is not None:
            require_choice("id_column", options.id_column, [*root[of_genes], *root[of_cells]])
        notes = [f"Of {listing(layers)}, the values are those of {layer!r} (--layer)."] * (len(layers) > 1)
        samples = _annotations(root[of_cells], CELL_IDS, shape[0], options, location, notes)
        genes = _annotations(root[of_genes], GENE_IDS, shape[1], options, location, notes)
        described = list(root[of_genes])
    require_annotated(shape, samples, genes, location)
    matrix = ContainedMatrix(location, False, layers[layer], shape, is_transposed=is_transposed)
    if options.id_column not in described:
        genes = named_genes(genes, None, notes)
    return of_one_type(Contents(matrix, samples, genes, location, "loom", tuple(notes)), options.feature_type)


def _annotations(
    group: Any, id_names: tuple[str, ...], length: int, options: ReadOptions, location: str, notes: list[str]
) -> pd.DataFrame:
    columns = {}
    for name, values in group.items():
        if getattr(values, "ndim", 0) == 1 and not values.dtype.names:
            column = read_vector(values, location)
            # Before version 3, other than ASCII was written as XML escapes.
            columns[name] = [html.unescape(text) for text in column] if values.dtype.kind == "S" else column
    names = [name for name in id_names if name in columns and len(set(map(str, columns[name]))) > min(length, 2) - 1]
    chosen = options.id_column if options.id_column in columns else next(iter(names), None)
    what = "genes" if id_names is GENE_IDS else "cells"
    notes.append(f"The {what} are {f'named by {chosen!r}' if chosen else 'numbered'} (--id-column).")
    return table_of(columns.pop(chosen) if chosen else length, columns)
