"""A query's calls as an xarray Dataset whose chunks are the prediction graph's results."""

from operator import getitem
from typing import Any

import numpy as np
import xarray as xr

from daskelm._api.querying.calls import Thresholds, call_columns
from daskelm._api.querying.clusters import Clusters, cluster_calls, counts_in
from daskelm._api.querying.notices import counts_of, notices, too_small
from daskelm._api.querying.query import Query
from daskelm._core.align.aligner import Alignment
from daskelm._core.arrays import Array
from daskelm._core.calls.label_tree import LabelTree
from daskelm._data.annotations import has_ids
from daskelm._data.lazy_table import LazyTable, LazyVector
from daskelm._errors import text_of, worded
from daskelm._graphs.graph import Graph, Ref
from daskelm._graphs.prediction import add_prediction, send_alignments
from daskelm._graphs.task import warn_client
from daskelm._model.predictor import Answers

# xarray cannot mask NumPy's strings, and loads objects before it writes them unless it is told that they are text.
TEXT, SAVED_TEXT = np.dtype(object), np.dtypes.StringDType()


def lazy_calls(query: Query, thresholds: Thresholds, extras: tuple[str, ...] = ()) -> xr.Dataset:
    """``extras`` are of what `counts_of` counts, and are added for a caller that gives the warnings itself."""
    reader, blocks, samples = query.reader(), query.layout.blocks, query.contents.table
    graph = reader.graph
    classes = (
        query.classes if query.classes.dtype.kind in "biufmM" else np.array(list(map(text_of, query.classes)), TEXT)
    )
    aligned = send_alignments(reader, query.aligned or {})
    if not aligned and query.batching and query.is_aligned:
        for batch, alignment in query.add_alignments(reader).items():
            message = too_small([query.batching.names[batch]], query.predictor)
            aligned[batch] = graph.call("check-alignment", _checking, alignment, message)
    answers = add_prediction(reader, blocks, query.predictor, query.codes, aligned)
    if not extras:
        messages = {name: worded(f"Some {text}") for name, text in notices(query.predictor).items()}
        answers = [graph.call("check-answers", _telling, of_block, messages) for of_block in answers]
    sent, tree = graph.send("classes", classes), graph.send("tree", query.tree)
    calls = [graph.call("calls", _columns, of_block, sent, thresholds, tree, extras) for of_block in answers]
    types = {"label": classes.dtype, "call": TEXT, "confidence": np.float64, "agreement": np.float64, "reason": TEXT}
    types["match"] = np.float64
    like = {name: np.empty(0, kind) for name, kind in types.items()} | {"probability": np.empty((0, len(classes)))}
    like |= {name: np.empty(0, np.int64) for name in extras}
    if query.predictor.with_coordinates:
        like["embedding"] = np.empty((0, query.predictor.ensemble.embeddings[0].n_dimensions), np.float32)
    columns = {name: [graph.call("column", getitem, of_block, name) for of_block in calls] for name in like}
    if isinstance(samples, LazyTable) and samples.ids is not None:
        ids, like["sample"] = graph.send("id-location", samples.ids), np.empty(0, TEXT)
        columns["sample"] = [graph.call("sample-ids", _ids, ids, *block) for block in blocks]
    if query.clusters:
        like["cluster_call"] = np.empty(0, TEXT)
        columns["cluster_call"] = _add_cluster_calls(graph, calls, blocks, query.clusters, tree, thresholds.unassigned)
    arrays = graph.arrays(columns, [stop - start for start, stop in blocks], like)
    # An index would load the ids.
    lazy_ids = xr.Coordinates(
        {"sample": _variable(("sample",), arrays.pop("sample"))} if "sample" in arrays else {}, indexes={}
    )
    is_indexed = not isinstance(samples, LazyTable) and has_ids(samples)
    return xr.Dataset(
        {
            name: _variable(("sample", "dimension" if name == "embedding" else "classes")[: array.ndim], array)
            for name, array in arrays.items()
        },
        {"classes": classes} | ({"sample": query.contents.samples.index.to_numpy(object)} if is_indexed else {}),
    ).assign_coords(lazy_ids)


def _variable(dimensions: tuple[str, ...], array: Any) -> xr.Variable:
    return xr.Variable(dimensions, array, encoding={"dtype": SAVED_TEXT} if array.dtype == TEXT else None)


def _checking(alignment: Alignment | None, too_few: str) -> Alignment | None:
    if alignment is None:
        warn_client(too_few)
    return alignment


def _telling(answers: Answers, messages: dict[str, str]) -> Answers:
    """Without counts, which would make every block wait for all the others."""
    for name, message in messages.items():
        if counts_of(answers)[name].any():
            warn_client(message)
    return answers


def _ids(ids: LazyVector, start: int, stop: int) -> Array:
    return ids[start:stop].astype(TEXT)


def _add_cluster_calls(
    graph: Graph, calls: list[Ref], blocks: list[tuple[int, int]], clusters: Clusters, tree: Ref, unassigned: str
) -> list[Ref]:
    """A block's cluster calls need only its clusters, so its answers are not held until the counts are in."""
    codes = [graph.send("clusters", clusters.codes[start:stop]) for start, stop in blocks]
    counts = [
        graph.call("count-calls", _counts, *pair, clusters.n_clusters, tree) for pair in zip(calls, codes, strict=True)
    ]
    majorities = graph.call("majorities", cluster_calls, graph.tree("merge-counts", sum, counts), tree, unassigned)
    return [graph.call("cluster-calls", _of_clusters, majorities, own) for own in codes]


def _counts(columns: dict[str, Array], codes: Array, n_clusters: int, tree: LabelTree) -> Array:
    return counts_in(columns["call"], codes, n_clusters, tree)


def _of_clusters(majorities: Array, codes: Array) -> Array:
    return majorities[codes].astype(TEXT)


def _columns(
    answers: Answers, classes: Array, thresholds: Thresholds, tree: LabelTree, extras: tuple[str, ...]
) -> dict[str, Array]:
    columns = call_columns(answers, classes, thresholds, tree) | {"probability": answers.probabilities}
    return columns | {"embedding": answers.coordinates} | {x: counts_of(answers)[x].astype(np.int64) for x in extras}
