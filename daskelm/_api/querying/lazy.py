"""A query's calls as an xarray Dataset whose chunks are the prediction graph's results."""

from __future__ import annotations

from operator import getitem

import numpy as np
import xarray as xr

from daskelm._api.querying.calls import Thresholds, call_columns
from daskelm._api.querying.query import Query
from daskelm._core.arrays import Array
from daskelm._core.calibration import Calibration
from daskelm._data.annotations import has_ids, text_of
from daskelm._graphs.graph import Graph
from daskelm._graphs.prediction import add_prediction
from daskelm._graphs.reading import Reader
from daskelm._model.predictor import Answers

# Unlike objects, zarr can write this type without looking at the values first.
TEXT = np.dtypes.StringDType()


def lazy_calls(query: Query, thresholds: Thresholds) -> xr.Dataset:
    graph, blocks, samples = Graph(), query.layout.blocks, query.contents.samples
    classes = (
        query.classes if query.classes.dtype.kind in "biufmM" else np.array(list(map(text_of, query.classes)), TEXT)
    )
    terms = graph.send("classes", classes), graph.send("calibration", query.predictor.calibration), thresholds
    answers = add_prediction(Reader(graph, query.contents.matrix, query.layout), blocks, query.predictor)
    calls = [graph.call("calls", _columns, of_block, *terms) for of_block in answers]
    types = {"label": classes.dtype, "call": TEXT, "confidence": np.float64, "agreement": np.float64, "reason": TEXT}
    like = {name: np.empty(0, kind) for name, kind in types.items()} | {"probability": np.empty((0, len(classes)))}
    columns = {name: [graph.call("column", getitem, of_block, name) for of_block in calls] for name in like}
    arrays = graph.arrays(columns, [stop - start for start, stop in blocks], like)
    return xr.Dataset(
        {name: (("sample", "classes")[: array.ndim], array) for name, array in arrays.items()},
        {"classes": classes} | ({"sample": samples.index.to_numpy(object)} if has_ids(samples) else {}),
    )


def _columns(answers: Answers, classes: Array, calibration: Calibration, thresholds: Thresholds) -> dict[str, Array]:
    columns = call_columns(answers, classes, calibration, thresholds) | {"probability": answers.probabilities}
    return {name: values.astype(TEXT) if values.dtype == object else values for name, values in columns.items()}
