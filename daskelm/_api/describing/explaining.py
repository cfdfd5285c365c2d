"""The table of each class's top genes."""

from __future__ import annotations

import re
from numbers import Integral

import numpy as np
import pandas as pd

from daskelm._errors import DataError
from daskelm._model.ensemble import Model
from daskelm._model.explanation import top_genes

SYMBOL = re.compile(r"[A-Za-z][A-Za-z0-9.-]{1,11}( ?/// ?.+)?")
ACCESSION = re.compile(r"[A-Za-z]*\d{5,}.*")


def explanation(model: Model, top: int) -> pd.DataFrame:
    if not isinstance(top, Integral) or top < 1:
        raise DataError(f"top is {top!r}; it must be a whole number of at least 1.")
    best = top_genes(model, top)
    genes, ids = best.genes.ravel(), np.array(model.gene_ids or range(model.n_genes), object)
    table = pd.DataFrame(
        {
            "label": np.repeat(model.classes, best.genes.shape[1]),
            "gene": ids[genes],
            "weight": best.weights.ravel(),
            "stability": best.stability.ravel(),
        }
    )
    if symbols := _symbols(model):
        table = table.assign(gene=[symbols[gene] or ids[gene] for gene in genes], gene_id=ids[genes])
    return table[table["weight"] != 0].reset_index(drop=True)


def _symbols(model: Model) -> list[str] | None:
    """The gene column that looks most like symbols, unless the ids do."""
    best = max([model.gene_ids or [], *model.gene_columns.values()], key=_share_of_symbols)
    return best if _share_of_symbols(best) > _share_of_symbols(model.gene_ids or []) + 0.1 else None


def _share_of_symbols(names: list[str]) -> float:
    some = names[:: len(names) // 1000 + 1]
    return sum(bool(SYMBOL.fullmatch(name)) and not ACCESSION.fullmatch(name) for name in some) / max(len(some), 1)
