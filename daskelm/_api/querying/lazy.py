"""A query's calls as an xarray Dataset whose chunks are the prediction graph's results."""

from __future__ import annotations

from operator import getitem

import numpy as np
import xarray as xr

from daskelm._api.querying.calls import Thresholds, call_columns
from daskelm._api.querying.query import Query
from daskelm._core.arrays import Array
from daskelm._data.annotations import has_ids, text_of
from daskelm._data.lazy_table import LazyTable, LazyVector
from daskelm._model.predictor import Answers

# Unlike objects, zarr can write this type without looking at the values first.
TEXT = np.dtypes.StringDType()


def lazy_calls(query: Query, thresholds: Thresholds) -> xr.Dataset:
    reader, blocks, samples = query.reader(), query.layout.blocks, query.contents.table
    graph = reader.graph
    classes = (
        query.classes if query.classes.dtype.kind in "biufmM" else np.array(list(map(text_of, query.classes)), TEXT)
    )
    answers, sent = query.add_answers(reader, blocks, query.add_alignments(reader)), graph.send("classes", classes)
    calls = [graph.call("calls", _columns, of_block, sent, thresholds) for of_block in answers]
    types = {"label": classes.dtype, "call": TEXT, "confidence": np.float64, "agreement": np.float64, "reason": TEXT}
    like = {name: np.empty(0, kind) for name, kind in types.items()} | {"probability": np.empty((0, len(classes)))}
    columns = {name: [graph.call("column", getitem, of_block, name) for of_block in calls] for name in like}
    if isinstance(samples, LazyTable) and samples.ids is not None:
        ids, like["sample"] = graph.send("id-location", samples.ids), np.empty(0, TEXT)
        columns["sample"] = [graph.call("sample-ids", _ids, ids, *block) for block in blocks]
    arrays = graph.arrays(columns, [stop - start for start, stop in blocks], like)
    # An index would load the ids.
    lazy_ids = xr.Coordinates({"sample": ("sample", arrays.pop("sample"))} if "sample" in arrays else {}, indexes={})
    is_indexed = not isinstance(samples, LazyTable) and has_ids(samples)
    return xr.Dataset(
        {name: (("sample", "classes")[: array.ndim], array) for name, array in arrays.items()},
        {"classes": classes} | ({"sample": query.contents.samples.index.to_numpy(object)} if is_indexed else {}),
    ).assign_coords(lazy_ids)


def _ids(ids: LazyVector, start: int, stop: int) -> Array:
    return ids[start:stop].astype(TEXT)


def _columns(answers: Answers, classes: Array, thresholds: Thresholds) -> dict[str, Array]:
    columns = call_columns(answers, classes, thresholds) | {"probability": answers.probabilities}
    return {name: values.astype(TEXT) if values.dtype == object else values for name, values in columns.items()}
