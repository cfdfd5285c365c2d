"""What the report of a few samples says of each."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from daskelm._api.describing.explaining import gene_names
from daskelm._api.querying.calls import Thresholds, call_columns
from daskelm._api.querying.query import Query
from daskelm._core.arrays import Array, take_rows
from daskelm._core.calls.class_plane import place_between
from daskelm._core.recipes import RECIPES
from daskelm._core.splits import quotas
from daskelm._data.lazy_table import ids_of
from daskelm._model.ensemble import Model
from daskelm._model.predictor import Trace
from daskelm._report.findings import SamplePage

# So many samples get a page each, and so many genes and classes fit on one.
MOST_PAGES, TOP_GENES, MOST_COMPARED = 24, 8, 4


def sample_pages(
    model: Model, query: Query, thresholds: Thresholds, trace: Trace, explained: list[Array]
) -> Iterator[SamplePage]:
    """Yield a page for every sample. The ``trace`` has their probabilities, and ``explained`` is `genes_behind`'s."""
    calls, ids = call_columns(trace.answers, model.classes, thresholds, query.tree), query.contents.table
    embedding, means, names = model.ensemble.embeddings[0], model.ensemble.class_means, gene_names(model)
    drawn = quotas(model.class_sizes, RECIPES[model.recipe].kinds[0].n_drawn, power=0.5)
    for row, sample in enumerate(ids_of(ids, 0, len(ids))):
        answer, (label, genes, added, values) = take_rows(trace.answers, row), take_rows(explained, row)
        order = np.lexsort((-answer.probabilities, np.arange(len(model.classes)) != label))
        compared, is_shown = order[:MOST_COMPARED], (added > 0) & np.isfinite(values)
        point, reason = trace.coordinates[row, -1], calls["reason"][row]
        node = label if reason else list(query.tree.names).index(calls["call"][row])
        yield SamplePage(
            sample=sample,
            call=calls["call"][row],
            reason=reason,
            answer=answer,
            order=order,
            called=np.flatnonzero(query.tree.holds[node, : len(order)]),
            is_aligned=bool(query.aligned and query.batching and query.aligned[query.batching.codes[row]]),
            held_out=_held_out(model, answer.confidence),
            genes=pd.DataFrame(means[compared][:, genes].T, names[genes], compared).assign(sample=values)[is_shown],
            places={x: place_between(embedding, drawn / drawn.sum(), point, x, label) for x in compared[1:]},
        )


def _held_out(model: Model, confidence: float) -> Array | None:
    """Return the bin of the calibration's reliability that is nearest in confidence, if its samples were held out."""
    bins = model.ensemble.calibration.reliability
    return bins[np.abs(bins[:, 1] - confidence).argmin()] if model.ensemble.selection.is_held_out else None
