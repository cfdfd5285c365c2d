"""The report of a query's calls, gathered as they stream by."""

import os
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.describing.reporting import tissue_facts, write_page
from daskelm._api.describing.sample_pages import MOST_PAGES, TOP_GENES, sample_pages
from daskelm._api.describing.summary import describe_contents
from daskelm._api.querying.calls import REASONS, Thresholds
from daskelm._api.querying.query import Query
from daskelm._core.arrays import Array, join_rows, random_stream
from daskelm._core.calls.class_plane import class_plane
from daskelm._errors import listing, redact, text_of
from daskelm._files import Location
from daskelm._graphs.explanation import add_explanation
from daskelm._graphs.prediction import add_traces, send_alignments
from daskelm._model.ensemble import Model
from daskelm._model.predictor import Trace
from daskelm._report.findings import QueryFindings, QueryMap
from daskelm._runtime.choosing import running_on

# The map shows at most so many samples, of so many coordinates in all, from so many blocks. Samples that get
# pages are fewer than each, and so are all drawn.
MOST_SAMPLES, MOST_VALUES, MOST_BLOCKS = 2_000, 2**21, 32


def with_map(model: Model, query: Query, thresholds: Thresholds) -> tuple[Query, QueryMap]:
    """The query comes back with its alignments, so that they are found only once."""
    query, is_few = query.with_alignments(verbose=False), query.layout.shape[0] <= MOST_PAGES
    predictor = replace(query.predictor, with_probabilities=True) if is_few else query.predictor
    with running_on(query.contents, "Drawing the map", verbose=False) as runner:
        alignments, rows, reader = query.alignments(runner), _drawn_rows(query), query.reader()
        batches = query.batching.codes[rows] if query.batching else np.zeros(len(rows), int)
        sent = send_alignments(reader, alignments)
        traces = runner.compute(reader.graph, add_traces(reader, rows, predictor, batches, sent))
        explained = list(query.in_waves(runner, partial(add_explanation, top=TOP_GENES))) if is_few else []
    pages = list(sample_pages(model, query, thresholds, join_rows(traces), join_rows(explained))) if is_few else []
    return query, replace(_map(query, traces, thresholds, is_aligned=any(alignments.values())), pages=pages)


def write_query_report(
    path: Location,
    model: Model,
    query: Query,
    thresholds: Thresholds,
    counts: Counter[Any],
    drawn: QueryMap,
    notices: list[str],
) -> None:
    """``counts`` are of the samples, by label, call and reason."""
    from daskelm._report.page import render_query

    table = pd.DataFrame(0, pd.Index(list(map(text_of, model.classes)), name="label"), REASONS)
    for (label, _, reason), count in counts.items():
        table.loc[text_of(label), reason] += count
    table = table.rename(columns=lambda reason: (reason or "called").replace(" ", "_"))
    table.insert(0, "samples", table.sum(axis=1))
    source = redact(query.contents.source)
    name = os.path.basename(source)
    facts = {
        "read": describe_contents(query.contents),
        "genes": str(query.coverage),
        "batches": listing(query.batching.names, 12)
        if query.batching and query.is_aligned
        else "none: each sample is judged alone",
        "model": f"trained on {model.provenance.source}: {model.class_sizes.sum():,} samples, recipe {model.recipe}",
        **tissue_facts(model),
        "thresholds": f"confidence {thresholds.min_confidence}, novelty quantile {thresholds.novelty_quantile}",
    }
    if not drawn.pages:
        facts["pages"] = f"none: only a query of up to {MOST_PAGES} samples gets one for each"
    # A report travels, so it names no folder.
    notices = [notice.replace(source, name) for notice in dict.fromkeys(notices)]
    write_page(path, render_query(QueryFindings(model, name, facts, notices, table, drawn)))


def _drawn_rows(query: Query) -> Array:
    most = int(np.clip(MOST_VALUES // query.predictor.ensemble.embeddings[0].n_dimensions, 50, MOST_SAMPLES))
    return query.layout.draw(most, MOST_BLOCKS, random_stream(0, "map"))


def _map(query: Query, traces: list[Trace], thresholds: Thresholds, *, is_aligned: bool) -> QueryMap:
    answers, centroids = join_rows([t.answers for t in traces]), query.predictor.ensemble.embeddings[0].centroids
    given, alone, aligned = np.concatenate([trace.coordinates for trace in traces]).swapaxes(0, 1)
    if any(trace.is_mapped.any() for trace in traces):
        stages = {"Before: as given": np.where(np.isfinite(given), given, np.nan), "Mapped, each sample alone": alone}
    else:
        stages = {"Before: each sample alone" if is_aligned else "Each sample alone": alone}
    stages |= {"After: aligned by batch": aligned} if is_aligned else {}
    axes, n_class_axes = class_plane(centroids, aligned)
    calls = np.where(thresholds.reasons(answers, query.tree) == 0, answers.labels, -1)
    return QueryMap(centroids @ axes, {title: x @ axes for title, x in stages.items()}, calls, n_class_axes)
