"""Measure a laboratory once, so that a model can label its later samples one at a time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from daskelm._api.data.naming import nodes_of, renamed
from daskelm._api.querying.preparing import prepare_query
from daskelm._api.querying.query import Query
from daskelm._api.training.parameters import checked_sensitivity, operating_point
from daskelm._core.align.aligner import Site
from daskelm._core.arrays import Array, Block, random_stream, stack
from daskelm._core.calls.calibration import cut_for
from daskelm._core.splits import draw_rows
from daskelm._data.labels.targets import Targets
from daskelm._errors import DataError, listing, warn
from daskelm._graphs.prediction import most_drawn
from daskelm._graphs.reading import add_draw
from daskelm._graphs.task import one_blas_thread
from daskelm._model.ensemble import Ensemble, Model
from daskelm._runtime.choosing import running_on

# The mean of one sample would be that sample, in the model's file.
FEWEST_LABELLED = 3


def adapted(model: Model, X: Any, y: Any, sensitivity: Any, given: Mapping[str, Any], **reading: Any) -> Model:
    """``given`` are the estimator's parameters, and ``reading`` is for `prepare_query`."""
    if model.ensemble.stats is None or model.ensemble.site:
        problem = "is adapted already" if model.ensemble.site else "keeps no class means to align a laboratory to"
        raise DataError(f"This model {problem}. Adapt one that was trained with the default recipe.")
    if y is None and sensitivity is not None:
        raise DataError("A cut for --sensitivity is set on samples of that class. Give their labels (--label).")
    if y is not None and reading["prevalence"] is not None:
        raise DataError("The labels show the mix of classes. Leave out --prevalence.")
    options = {
        "min_coverage": given["min_coverage"],
        "device": given["device"],
        "batches": True,
        "has_labels": y is not None,
    }
    query = prepare_query(model, X, columns={"y": y}, **options, **reading)
    if query.batching and len(query.batching.names) > 1:
        raise DataError("A model is adapted to one laboratory at a time. Give one data set.")
    values, labels = _draw(model, query, None if y is None else renamed(query.values["y"], given["rename"]), given)
    with one_blas_thread():
        ensemble = replace(model.ensemble, site=_site(query, values, labels, has_cut=sensitivity is not None))
        if labels is not None and (sensitivity := checked_sensitivity(sensitivity)):
            ensemble = _with_cut(ensemble, query, values, Targets(model.classes, labels, None), sensitivity)
    source = query.contents.name
    note = f"{values.shape[0]:,} {'unlabelled' if labels is None else 'labelled'} samples of {source}"
    note += "".join(f", with a cut for a sensitivity of {x:g} for {name}" for name, x in (sensitivity or {}).items())
    return replace(model, ensemble=ensemble, provenance=replace(model.provenance, adapted_to=note))


def _draw(model: Model, query: Query, names: Any, given: Mapping[str, Any]) -> tuple[Block, Array | None]:
    """Return the values of a bounded draw of the samples that are not empty, and their classes if they have any."""
    reader, labels = query.reader(), np.zeros(query.layout.shape[0], int)
    if names is not None:
        labels = np.where((nodes := nodes_of(names, model)) < len(model.classes), nodes, -1)
        if labels.max() < 0:
            raise DataError(f"No label is one of the model's classes ({listing(model.classes, 12)}). Use --rename.")
        if n_others := np.count_nonzero(labels < 0):
            warn(f"{n_others:,} of {len(labels):,} samples are of none of the model's classes, and are left out.")
    rows = draw_rows(labels, most_drawn(reader), random_stream(0, "draw"), power=1)
    with running_on(query.contents, "Adapting", verbose=given["verbose"]) as runner:
        values = stack(runner.compute(reader.graph, add_draw(reader, rows)))
    kept = np.flatnonzero(~query.predictor.embed(values).is_empty)
    return values[kept], None if names is None else labels[rows[kept]]


def _site(query: Query, values: Block, labels: Array | None, *, has_cut: bool) -> Site:
    fewest = query.predictor.ensemble.aligner.fewest_samples if labels is None else FEWEST_LABELLED
    if values.shape[0] < fewest:
        others = ", or labels for a few of each class (--label)" * (labels is None)
        raise DataError(
            f"Adapting takes {fewest} samples with values, and there are {values.shape[0]}. Give more{others}."
        )
    if labels is not None and len(np.unique(labels)) == 1:
        if not has_cut:
            raise DataError(
                "Samples of one class cannot show how a laboratory shifts the others. Add some of another class, or "
                "set a cut on these with --sensitivity."
            )
        is_ranked = bool(query.predictor.embed(values).is_mapped.mean() > 0.5)
        return Site(np.empty(0), np.empty(0), is_ranked, has_cut=True)
    alignment = query.predictor.align([values], 0, query.mix, labels)
    if alignment is None:
        raise DataError("The samples have none of the genes that vary in the model. Check their names.")
    return replace(alignment.as_site(), has_cut=has_cut)


def _with_cut(
    ensemble: Ensemble, query: Query, values: Block, targets: Targets, sensitivity: dict[str, float]
) -> Ensemble:
    label, share = operating_point(sensitivity, targets) or (0, 0.0)
    if not targets.sizes[label]:
        raise DataError(f"No sample is of the class that --sensitivity names ({listing(sensitivity)}). Add some.")
    predictor = query.predictor.for_ensemble(ensemble)
    cut = cut_for(predictor.tally(predictor.embed(values).coordinates), targets.labels, label, share)
    return replace(ensemble, calibration=replace(ensemble.calibration, cut=cut))
