"""Match a query's genes to a model's by name."""

from __future__ import annotations

import pandas as pd

from daskelm._core.arrays import Array


def match_genes(model_genes: pd.DataFrame, query_genes: pd.DataFrame) -> Array:
    """For each of the query's genes, the number of the model's gene that it is, or -1."""
    return model_genes.index.get_indexer(query_genes.index)
