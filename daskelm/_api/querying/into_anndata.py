"""Write a query's calls into its AnnData, where scanpy looks for them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.querying.calls import Thresholds
from daskelm._api.querying.query import Query
from daskelm._data.annotations import distinct_names, text_of
from daskelm._errors import DataError, wrong_argument
from daskelm._host import require_memory


def check_key(X: Any, key: Any) -> None:
    from anndata import AnnData

    # A slash would make a group of it in an h5ad.
    if not isinstance(key, str) or not key or "/" in key:
        raise wrong_argument("key_added", key, "a name without a slash, such as 'type'")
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


def annotate_in_place(data: Any, key: str, query: Query, thresholds: Thresholds, *, verbose: bool) -> pd.DataFrame:
    """The query's predictor must give probabilities and coordinates. Returns the table of calls."""
    n_classes, width = len(query.classes), query.predictor.ensemble.embeddings[0].n_dimensions
    remedy = "Write them to a store with annotate_lazy."
    require_memory(data.n_obs * (16 * n_classes + 8 * width), "The probabilities and the embedding", remedy)
    answers = list(query.answers(verbose=verbose))
    table = pd.concat(query.tables_of(answers, thresholds))
    names = list(map(text_of, query.classes))
    labels = table["label"] if query.classes.dtype.kind in "biuf" else table["label"].map(text_of)
    columns = {name: pd.Categorical(table[name]) for name in ("call", "cluster_call") if name in table}
    for name in ("label", "call", "cluster_call"):
        # scanpy's colours go by the categories' order, and an earlier run's cluster calls are of other calls.
        data.uns.pop(f"{key}_{name}_colors", None)
    if "cluster_call" not in columns and f"{key}_cluster_call" in data.obs:
        del data.obs[f"{key}_cluster_call"]
    for name, column in {"label": pd.Categorical(labels), "confidence": table["confidence"].array, **columns}.items():
        data.obs[f"{key}_{name}"] = column
    probabilities = np.concatenate([block.probabilities for block in answers])
    # An h5ad takes no slash in a column's name.
    headings = distinct_names(name.replace("/", "|") for name in names)
    data.obsm[f"{key}_probability"] = pd.DataFrame(probabilities, data.obs_names, headings)
    data.obsm[f"X_{key}"] = np.concatenate([block.coordinates for block in answers])
    return table
