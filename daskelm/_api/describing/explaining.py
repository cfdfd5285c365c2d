"""The tables of each class's top genes, and of each sample's."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.querying.calls import Thresholds
from daskelm._api.querying.query import Query
from daskelm._core.arrays import Array
from daskelm._data.lazy_table import ids_of
from daskelm._errors import require_whole, warn
from daskelm._graphs.explanation import add_explanation
from daskelm._model.ensemble import Model
from daskelm._model.explanation import top_genes
from daskelm._runtime.choosing import running_on

SYMBOL = re.compile(r"[A-Za-z][A-Za-z0-9.-]{1,11}( ?/// ?.+)?")
ACCESSION = re.compile(r"[A-Za-z]*\d{5,}.*")


def explanation(model: Model, top: int) -> pd.DataFrame:
    require_whole("top", top, 1)
    genes, weights, stability = top_genes(model, top)
    numbers = {"weight": weights.ravel(), "stability": stability.ravel()}
    table = _table(model, {"label": np.repeat(model.classes, genes.shape[1])}, genes.ravel(), numbers)
    return table[table["weight"] != 0].reset_index(drop=True)


def sample_explanations(model: Model, query: Query, top: int, *, verbose: bool) -> Iterator[pd.DataFrame]:
    """A table for each block."""
    require_whole("top", top, 1)
    add = partial(add_explanation, top=top)
    query = query.with_alignments(verbose=verbose)
    reasons = pd.concat(table["reason"] for table in query.tables(Thresholds(), verbose=verbose))
    if counts := reasons[reasons != ""].value_counts().to_dict():
        warn(
            f"{sum(counts.values()):,} of {len(reasons):,} samples would get no call, and their genes explain a label "
            f"that is in doubt: {', '.join(f'{reason} ({count:,})' for reason, count in counts.items())}."
        )
    with running_on(query.contents, "Explaining", verbose=verbose) as runner:
        for block, (labels, genes, added, _) in zip(query.layout.blocks, query.in_waves(runner, add), strict=True):
            rows, columns = np.nonzero(added > 0)
            about = {"sample": ids_of(query.contents.table, *block)[rows], "label": model.classes[labels[rows]]}
            yield _table(model, about, genes[rows, columns], {"contribution": added[rows, columns]})


def _table(model: Model, before: dict[str, Any], genes: Array, after: dict[str, Array]) -> pd.DataFrame:
    ids = np.array(model.gene_ids or range(model.n_genes), object)
    table = pd.DataFrame(before | {"gene": ids[genes]} | after)
    return table.assign(gene=gene_names(model)[genes], gene_id=ids[genes]) if _symbols(model) else table


def gene_names(model: Model) -> Array:
    """Return each gene's symbol, or else its id, or else its number."""
    ids = np.array(model.gene_ids or range(model.n_genes), object)
    return np.where(symbols := np.array(_symbols(model) or "", object), symbols, ids)


def _symbols(model: Model) -> list[str] | None:
    """The gene column that looks most like symbols, unless the ids do."""
    best = max([model.gene_ids or [], *model.gene_columns.values()], key=_share_of_symbols)
    return best if _share_of_symbols(best) > _share_of_symbols(model.gene_ids or []) + 0.1 else None


def _share_of_symbols(names: list[str]) -> float:
    some = names[:: len(names) // 1000 + 1]
    return sum(bool(SYMBOL.fullmatch(name)) and not ACCESSION.fullmatch(name) for name in some) / max(len(some), 1)
