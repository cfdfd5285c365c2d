"""Match a query's genes to a model's by name."""

from __future__ import annotations

import re

import pandas as pd

from daskelm._core.arrays import Array
from daskelm._errors import DataError
from daskelm._files import open_binary


def match_genes(model_genes: pd.DataFrame, query_genes: pd.DataFrame) -> Array:
    """For each of the query's genes, the number of the model's gene that it is, or -1."""
    return model_genes.index.get_indexer(query_genes.index)


def read_gene_list(location: str) -> list[str]:
    """The first field of each line."""
    with open_binary(location) as file:
        lines = file.read().decode("utf-8-sig", "replace").splitlines()
    names = [re.split("[\t,;]", line)[0].strip(' "') for line in lines if not line.startswith("#")]
    if not any(names):
        raise DataError(f"{location} lists no genes. Put one on each line.")
    return list(filter(None, names))
