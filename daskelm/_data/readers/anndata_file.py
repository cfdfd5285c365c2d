"""h5ad files and AnnData's zarr groups, of every age; and one modality of a MuData."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskelm._data.annotated import (
    FILTERED,
    GENE_WORDS,
    named_genes,
    noting_empty_droplets,
    of_one_type,
    require_annotated,
)
from daskelm._data.annotations import decoded, table_of
from daskelm._data.containers import ContainedMatrix, check_columns, open_container, read_vector, transposed
from daskelm._data.contents import Contents, ReadOptions, unreadable
from daskelm._data.vocabulary import as_numbers, heading, is_id_heading
from daskelm._errors import DataError, listing, require_choice

# By encoding: the attribute, or else the array, that names a group's members, and how their keys begin.
NUMBERED = {"dataframe 0.3.0": ("df:columns", "columns", "column"), "dict 0.2.0": ("dict:keys", "keys", "item")}


def read_h5ad(location: str, options: ReadOptions, is_zarr: bool = False) -> Contents:
    with open_container(location, is_zarr) as file:
        root, prefix, notes, feature_type = file, "", [], options.feature_type
        if "mod" in file and "X" not in file:
            modality = _modality(names := sorted(file["mod"]), feature_type, location)
            notes.append(f"Of MuData's modalities {listing(names)}, {modality!r} is used (--feature-type).")
            root, prefix, feature_type = file["mod"][modality], f"mod/{modality}/", None
        layers = _layers(root, location)
        if not layers or (options.layer is None and "X" not in layers and len(layers) > 1):
            raise DataError(f"{location} has no matrix X. Write one, or choose among {listing(layers)} with --layer.")
        layer = options.layer or next(iter(layers))
        require_choice("layer", layer, layers)
        if list(layers) != ["X"]:
            notes.append(f"Of {listing(layers, 12)}, the values are those of {layer!r} (--layer).")
        path, gene_path = layers[layer]
        unread: dict[str, str] = {}
        samples = _read_frame(root, "obs", location, unread)
        # A MuData's own table covers the cells of all its modalities, so it is joined by id.
        if prefix and "obs" in file and (shared := _read_frame(file, "obs", location, unread)).index.is_unique:
            samples = samples.assign(**{c: shared[c].reindex(samples.index).array for c in shared if c not in samples})
        genes = _read_genes(root, gene_path, location, options.id_column, notes)
        notes += [f"The sample column {name!r} is left out, as {reason}." for name, reason in unread.items()]
        shape, is_by_gene = _shape_and_order(root[path])
        require_annotated(shape, samples, genes, location)
    stored = ContainedMatrix(location, is_zarr, prefix + path, shape[::-1] if is_by_gene else shape)
    matrix = transposed(stored) if is_by_gene else stored
    format = "AnnData-zarr" if is_zarr else "h5ad"
    contents = Contents(matrix, samples, genes, location, format, tuple(notes), unread=unread)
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


def _layers(root: Any, location: str) -> dict[str, tuple[str, str]]:
    """Return the path of each matrix and of its table of genes, by the layer's name."""
    layers = {"X": ("X", "var"), "raw": ("raw.X", "raw.var") if "raw.X" in root else ("raw/X", "raw/var")}
    for name, key in (_keys(root["layers"], location) if "layers" in root else {}).items():
        layers[f"layers/{name}" if name in layers and layers[name][0] in root else name] = (f"layers/{key}", "var")
    return {name: at for name, at in layers.items() if at[0] in root and getattr(root[at[0]], "ndim", 2) == 2}


def _keys(group: Any, location: str) -> dict[str, str]:
    """The key of each member of a table or a mapping, by name. anndata 0.14 can number them, and list their names."""
    attribute, array, prefix = NUMBERED.get(_encoding(group), (None, None, None))
    if prefix is None:
        names = decoded(np.ravel(group.attrs["column-order"])).tolist() if "column-order" in group.attrs else group
        return {name: name for name in names}
    names = group.attrs[attribute] if attribute in group.attrs else read_vector(group[array], location)
    return {str(name): f"{prefix}_{at}" for at, name in enumerate(names)}


def _encoding(element: Any) -> str:
    return " ".join(_text(element.attrs.get(f"encoding-{part}", "")) for part in ("type", "version"))


def _read_genes(root: Any, path: str, location: str, id_column: str | None, notes: list[str]) -> pd.DataFrame:
    unread: dict[str, str] = {}
    genes = _read_frame(root, path, location, unread)
    for name, reason in unread.items():
        is_id = name == id_column or (id_column is None and is_id_heading(name) and as_numbers(list(genes.index)))
        if is_id or name == FILTERED or heading(name) in ("featuretype", "featuretypes"):
            raise unreadable(location, name, reason)
        notes.append(f"The gene column {name!r} is left out, as {reason}.")
    return named_genes(genes, id_column, notes)


def _read_frame(root: Any, path: str, location: str, unread: dict[str, str]) -> pd.DataFrame:
    """A column in an unknown encoding is left out, and entered in ``unread`` with the reason."""
    from anndata.io import read_elem

    group = root[path]
    if hasattr(group, "dtype"):
        # Before anndata 0.7 a table was a compound array, with the index first.
        records: Any = read_vector(group, location)
        columns = {name: decoded(records[name]) for name in records.dtype.names if records[name].ndim == 1}
        return _old_frame(columns, records.dtype.names[0], root, "uns/{}_categories", location)
    index = _text(group.attrs.get("_index", "_index"))
    if _text(group.attrs.get("encoding-version", "0.1.0")) == "0.1.0":
        check_columns(group[index], [group[name] for name in group if name != index], location)
        columns = {name: read_vector(group[name], location) for name in group if getattr(group[name], "ndim", 0) == 1}
        return _old_frame(columns, index, group, "__categories/{}", location)
    keys, elements, columns = _keys(group, location), dict[Any, Any](), dict[Any, Any]()
    index_key = f"column_{group.attrs['df:index']}" if "df:index" in group.attrs else index
    # An index may be stored once, and be a column too.
    names = [name for name, key in keys.items() if key != index_key or name == index]
    for name in names:
        try:
            elements[name] = group[keys[name]]
        except DataError:  # the storage has failed, which says nothing of the column
            raise
        except ValueError as error:  # zarr's word for a data type or a codec that it does not know
            unread[name] = f"zarr cannot open it ({error})"
    check_columns(ids := group[index_key], list(elements.values()), location)
    for column, element in (elements | {None: ids}).items():
        try:
            with warnings.catch_warnings(action="ignore"):
                columns[column] = read_elem(element)
        except Exception as error:
            # anndata does not export this class.
            if type(error).__name__ != "IORegistryError":
                raise
            reason = f"the installed anndata does not know its encoding, {_encoding(element)!r}"
            if column is None:
                raise unreadable(location, f"{path}/{index_key}", reason) from None
            unread[column] = reason
    return table_of(columns.pop(None), columns)


def _old_frame(columns: dict[str, Any], index: str, root: Any, categories: str, location: str) -> pd.DataFrame:
    """Build a table as anndata wrote it up to 0.7, with each column's categories at a path that is made of its name."""
    for name, codes in columns.items():
        if (path := categories.format(name)) in root and codes.dtype.kind in "iu":
            columns[name] = pd.Categorical.from_codes(codes, read_vector(root[path], location))
    return table_of(columns.pop(index), columns)


def _text(attribute: Any) -> str:
    return str(decoded(np.ravel(attribute))[0])


def _shape_and_order(element: Any) -> tuple[tuple[int, int], bool]:
    """Return a matrix's shape, and whether it is sparse and stored gene by gene."""
    if hasattr(element, "dtype"):
        return element.shape, False
    n_samples, n_genes = map(int, element.attrs.get("h5sparse_shape", element.attrs.get("shape")))
    encoding = _text(element.attrs.get("h5sparse_format") or element.attrs["encoding-type"])
    return (n_samples, n_genes), not encoding.startswith("csr")
