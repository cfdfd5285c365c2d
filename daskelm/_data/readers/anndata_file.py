"""h5ad files and AnnData's zarr groups, of every age; and one modality of a MuData."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskelm._data.annotations import decoded, table_of
from daskelm._data.containers import (
    ContainedMatrix,
    check_frame,
    open_container,
    read_vector,
    require_annotated,
    transposed,
)
from daskelm._data.contents import Contents
from daskelm._data.droplets import noting_empty_droplets
from daskelm._data.genes.feature_types import GENE_WORDS, of_one_type
from daskelm._data.genes.id_column import named_genes
from daskelm._data.matrix import Matrix
from daskelm._data.read_options import ReadOptions
from daskelm._data.vocabulary import heading
from daskelm._errors import DataError, listing, require_choice


def annotations_of(frame: pd.DataFrame) -> pd.DataFrame:
    return table_of(frame.index, {str(name): frame[name] for name in frame.columns})


def read_h5ad(location: str, options: ReadOptions, is_zarr: bool = False) -> Contents:
    with open_container(location, is_zarr) as file:
        root, prefix, notes, feature_type = file, "", [], options.feature_type
        if "mod" in file and "X" not in file:
            modality = _modality(sorted(file["mod"]), feature_type, location)
            notes.append(
                f"Of MuData's modalities {listing(sorted(file['mod']))}, {modality!r} is used (--feature-type)."
            )
            root, prefix, feature_type = file["mod"][modality], f"mod/{modality}/", None
        layers = _layers(root)
        if not layers or (options.layer is None and "X" not in layers and len(layers) > 1):
            raise DataError(f"{location} has no matrix X. Write one, or choose among {listing(layers)} with --layer.")
        layer = options.layer or next(iter(layers))
        require_choice("layer", layer, layers)
        if list(layers) != ["X"]:
            notes.append(f"Of {listing(layers, 12)}, the values are those of {layer!r} (--layer).")
        path, gene_path = layers[layer]
        samples = _read_frame(root, "obs", location)
        if prefix and "obs" in file:
            samples = _with_shared_columns(samples, _read_frame(file, "obs", location))
        genes = named_genes(_read_frame(root, gene_path, location), options.id_column, notes)
        matrix = _matrix(location, is_zarr, prefix + path, root[path], samples, genes)
    contents = Contents(matrix, samples, genes, location, "AnnData-zarr" if is_zarr else "h5ad", tuple(notes))
    return of_one_type(noting_empty_droplets(contents), feature_type)


read_anndata_zarr = partial(read_h5ad, is_zarr=True)


def _modality(names: list[str], wanted: str | None, location: str) -> str:
    if wanted is not None:
        require_choice("feature_type", wanted, names)
        return wanted
    genes = names if len(names) == 1 else [name for name in names if heading(name) in GENE_WORDS]
    if len(genes) != 1:
        raise DataError(f"{location} is MuData of the modalities {listing(names)}. Choose one with --feature-type.")
    return genes[0]


def _with_shared_columns(own: pd.DataFrame, shared: pd.DataFrame) -> pd.DataFrame:
    """A MuData's own table covers the cells of all its modalities, so it is joined by id."""
    if not shared.index.is_unique:
        return own
    return own.assign(**{name: shared[name].reindex(own.index).array for name in shared if name not in own})


def _layers(root: Any) -> dict[str, tuple[str, str]]:
    """Each matrix's path, and that of its genes."""
    layers = {"X": ("X", "var"), "raw": ("raw.X", "raw.var") if "raw.X" in root else ("raw/X", "raw/var")}
    for name in root.get("layers", ()):
        layers[f"layers/{name}" if name in layers and layers[name][0] in root else name] = (f"layers/{name}", "var")
    return {
        name: paths for name, paths in layers.items() if paths[0] in root and getattr(root[paths[0]], "ndim", 2) == 2
    }


def _read_frame(root: Any, path: str, location: str) -> pd.DataFrame:
    from anndata.io import read_elem

    element = root[path]
    if hasattr(element, "dtype"):
        return _from_records(read_vector(element, location), root, location)
    check_frame(element, location)
    if _text(element.attrs.get("encoding-version", "0.1.0")) == "0.1.0":
        return _from_columns(element, location)
    with warnings.catch_warnings(action="ignore"):
        return annotations_of(read_elem(element))


def _from_columns(group: Any, location: str) -> pd.DataFrame:
    """As anndata 0.7 and converters from R write it, with the categories in a group of their own."""
    arrays = {name: group[name] for name in group if getattr(group[name], "ndim", 0) == 1}
    columns: dict[str, Any] = {name: read_vector(array, location) for name, array in arrays.items()}
    for name in columns:
        if (path := f"__categories/{name}") in group:
            columns[name] = pd.Categorical.from_codes(columns[name], read_vector(group[path], location))
    return table_of(columns.pop(_text(group.attrs.get("_index", "_index"))), columns)


def _from_records(records: Any, root: Any, location: str) -> pd.DataFrame:
    """Before anndata 0.7: one compound array, whose first field is the index, with the categories in uns."""
    index, *names = records.dtype.names
    columns = {name: decoded(records[name]) for name in names if records[name].ndim == 1}
    for name, codes in columns.items():
        if (path := f"uns/{name}_categories") in root and codes.dtype.kind in "iu":
            columns[name] = pd.Categorical.from_codes(codes, read_vector(root[path], location))
    return table_of(decoded(records[index]), columns)


def _text(attribute: Any) -> str:
    return str(decoded(np.ravel(attribute))[0])


def _matrix(
    location: str, is_zarr: bool, path: str, element: Any, samples: pd.DataFrame, genes: pd.DataFrame
) -> Matrix:
    attributes, is_dense = element.attrs, hasattr(element, "dtype")
    n_samples, n_genes = map(
        int, element.shape if is_dense else attributes.get("h5sparse_shape", attributes.get("shape"))
    )
    require_annotated((n_samples, n_genes), samples, genes, location)
    if is_dense or _text(attributes.get("h5sparse_format") or attributes["encoding-type"]).startswith("csr"):
        return ContainedMatrix(location, is_zarr, path, (n_samples, n_genes))
    return transposed(ContainedMatrix(location, is_zarr, path, (n_genes, n_samples)))
