"""Write a query's calls into its AnnData, where scanpy looks for them, and over nothing of the user's."""

from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.querying.calls import Thresholds
from daskelm._api.querying.query import Query
from daskelm._core.arrays import Array
from daskelm._data.annotations import distinct_names
from daskelm._errors import DataError, printable, text_of, wrong_argument
from daskelm._host import require_memory

COLUMNS = ("label", "call", "confidence", "reason", "cluster_call")
# In a zarr store a column's name is a folder's.
LONGEST_NAME_BYTES = 240


def check_key(X: Any, key: Any) -> None:
    from anndata import AnnData

    if not isinstance(key, str) or not key or _heading(key, None) != key:
        raise wrong_argument("key_added", key, "a plain name without a slash, such as 'type'")
    if not isinstance(X, AnnData):
        raise DataError(
            f"key_added writes into an AnnData, and X is of the type {type(X).__name__}. Leave it out, and use the "
            "table that is returned."
        )
    if X.is_view:
        raise DataError(
            "X is a view of another AnnData, which key_added would not change. Annotate the whole, or a copy of the "
            "view."
        )
    record = X.obsm.get(f"{key}_checksums", pd.DataFrame())
    theirs = [] if isinstance(record, pd.DataFrame) else [f"obsm[{key + '_checksums'!r}]"]
    theirs += [f"obs.index, which is named {X.obs.index.name!r}"] * (X.obs.index.name in _places(key, "obs"))
    for part in ("obs", "obsm"):
        for name in (name for name in _places(key, part) if name in getattr(X, part)):
            if theirs or name not in record or not np.array_equal(record[name], _checksums(getattr(X, part)[name])):
                theirs.append(f"{part}[{name!r}]")
    if theirs:
        raise DataError(
            f"key_added={key!r} would replace what daskelm did not write, or what has been changed since: "
            f"{', '.join(theirs)}. Choose another key, or delete or rename those first."
        )


def annotate_in_place(data: Any, key: str, query: Query, thresholds: Thresholds, *, verbose: bool) -> pd.DataFrame:
    """Return the table of calls. The query's predictor must give probabilities and coordinates."""
    n_classes, width = len(query.classes), query.predictor.ensemble.embeddings[0].n_dimensions
    remedy = "Write them to a store with annotate_lazy."
    require_memory(data.n_obs * (16 * n_classes + 8 * width), "The probabilities and the embedding", remedy)
    answers = list(query.answers(verbose=verbose))
    table = pd.concat(query.tables_of(answers, thresholds))
    columns = {f"{key}_{name}": _column(table[name]) for name in COLUMNS if name in table}
    headings = distinct_names(_heading(text_of(label), data.obs_names.name) for label in query.classes)
    probabilities = pd.DataFrame(np.concatenate([block.probabilities for block in answers]), data.obs_names, headings)
    matrices = {f"{key}_probability": probabilities, f"X_{key}": np.concatenate([x.coordinates for x in answers])}
    # An earlier run's cluster calls are of other calls, and scanpy's colours go by the order of its categories.
    for name in (name for name in _places(key, "obs") if name in data.obs):
        data.uns.pop(f"{name}_colors", None)
        del data.obs[name]
    for name, column in columns.items():
        data.obs[name] = column
    data.obsm.update(matrices)
    # There is one for each cell, so that they follow the cells through sorting, subsetting and saving.
    checksums = {name: _checksums(values) for name, values in (columns | matrices).items()}
    data.obsm[f"{key}_checksums"] = pd.DataFrame(checksums, data.obs_names)
    return table


def _places(key: str, part: str) -> list[str]:
    return [f"{key}_{name}" for name in COLUMNS] if part == "obs" else [f"{key}_probability", f"X_{key}"]


def _checksums(values: Any) -> Array:
    table = pd.DataFrame(values if isinstance(values, pd.DataFrame | pd.Series | pd.Categorical) else np.array(values))
    return pd.util.hash_pandas_object(table, index=False).to_numpy().astype(np.uint32)


def _column(values: pd.Series) -> Any:
    if values.name == "confidence":
        return values.to_numpy()
    if values.dtype.kind in "biuf":
        return pd.Categorical(values)
    codes, labels = pd.factorize(values)
    # HDF5 holds no NUL in text.
    words = np.array([text_of(label).replace("\0", "\\x00") for label in labels], object)
    return pd.Categorical(words[codes])


def _heading(name: str, index_name: Any) -> str:
    """Return a column's name that both an h5ad and a zarr store can hold."""
    name = printable(name).replace("/", "|").replace("\\", "|").encode()[:LONGEST_NAME_BYTES].decode(errors="ignore")
    return f"p({name})" if name in ("_index", "zarr.json", index_name) or name.startswith((".", "__")) else name
