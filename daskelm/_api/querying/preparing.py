"""Fit a model to a query's genes, scales and batches, or refuse the query."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.data.findings import heed
from daskelm._api.data.labelling import Batching, with_sample_values, without_lists_of_one
from daskelm._api.data.objects import contents_of
from daskelm._api.data.screening import warn_of_padded_query
from daskelm._api.querying.calls import require_share
from daskelm._api.querying.clusters import clusters_of
from daskelm._api.querying.coverage import Coverage, require_enough
from daskelm._api.querying.query import Query
from daskelm._core.arrays import Array, column_sums, dense_columns, stored, with_values
from daskelm._core.calls.markers import Markers, best_correlation
from daskelm._core.devices import DEVICES
from daskelm._core.layout import Layout
from daskelm._core.scale.detection import CENTRED, SCALES, UNKNOWN, Preview
from daskelm._core.scale.verdict import Trained, Verdict, judge_query
from daskelm._core.splits import rows_by_class
from daskelm._core.transform import Transform
from daskelm._data.annotations import has_ids, table_of
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents, Hints
from daskelm._data.genes import Matching, match_genes
from daskelm._data.labels.targets import class_numbers
from daskelm._errors import DataError, listing, require_choice, warn, worded, wrong_argument
from daskelm._graphs.task import one_blas_thread
from daskelm._model.ensemble import Model
from daskelm._model.explanation import gene_importance
from daskelm._model.hierarchy import tree_of
from daskelm._model.predictor import Predictor

logger = logging.getLogger(__name__)


def prepare_query(
    model: Model,
    X: Any,
    scale: str,
    *,
    min_coverage: float | str,
    device: str = "cpu",
    with_probabilities: bool = False,
    columns: Mapping[str, Any] | None = None,
    batches: Any = None,
    prevalence: Mapping[Any, float] | None = None,
    layer: Any = None,
    clusters: Any = None,
    with_embedding: bool = False,
    with_members: bool = False,
    with_match: bool = True,
    has_labels: bool = False,
) -> Query:
    """``columns`` are further arguments, each a column's name or a value for each sample, for the query's ``values``.

    The embedding comes with the probabilities.
    """
    require_share("min_coverage", min_coverage)
    require_choice("device", device, DEVICES)
    is_aligned = batches is not None and batches is not False
    named = {**(columns or {}), "clusters": clusters, "batches": None if isinstance(batches, bool) else batches}
    contents, values, batching = with_sample_values(*without_lists_of_one(X, named, layer), partial(_contents, model))
    tree, importance = tree_of(model), cache(partial(gene_importance, model))
    clustered = None if clusters is None else clusters_of(values["clusters"], batching.parts if batching else (), tree)
    batching, matching = _batching(model, contents, batching) if is_aligned else batching, _matching(model, contents)
    matching, site = replace(matching, genes=model.ensemble.readable(matching.genes)), model.ensemble.site
    mix, coverage = _mix(model, prevalence, is_aligned), Coverage.of(model, matching.genes, importance)
    stated, notes, overall = None if scale == "auto" else scale, matching.notes, preview_of(contents)
    require_choice("scale", stated or "auto", ("auto", *SCALES))
    layout, verdicts, transforms = Layout.of(contents.matrix.shape, overall.values), [], []

    has_mix = mix is not None or has_labels or bool(site and len(site.gain) and not site.assumes_mix)

    @cache
    def transform_of(given: str, matches: bytes, is_stated: bool) -> Transform:
        genes = np.frombuffer(matches, int)
        return model.ensemble.transform(given, genes, is_stated=is_stated, compiled=layout.is_compiled)

    with one_blas_thread():
        for batch, rows in enumerate(rows_by_class(batching.codes) if batching else [None]):
            preview, own = overall if rows is None else preview_of(contents, rows), contents
            has, matches = np.arange(layout.shape[1]), np.full(layout.shape[1], -1)
            if batching and batching.has is not None:
                has = np.flatnonzero(batching.has[batch])
                own = replace(contents, genes=contents.genes.iloc[has], source=batching.names[batch])
                preview = Preview(preview.values[:, has], preview.rows)
            # A gene that no sample has a value for is as good as absent. Only a batch may treat it so, for a sample
            # alone must not depend on the others.
            is_blank = column_sums(with_values(preview.values, np.isnan(stored(preview.values)))) == len(preview.rows)
            measured = np.where(is_blank & ~is_blank.all(), -1, matching.genes[has])
            require_enough(model, own, measured, min_coverage, importance)
            matches[has] = measured if is_aligned else matching.genes[has]
            verdicts.append(verdict := _judged(model, own, preview, matches[has], stated, has_mix=has_mix))
            transforms.append(transform_of(verdict.scale, matches.tobytes(), verdict.is_obeyed))
        if not with_match and not is_aligned:
            transforms = [transform.without(Markers) for transform in transforms]
        if transform_of.cache_info().currsize == 1:
            transforms = [transforms[0].ready()] * len(transforms)
    for given in dict.fromkeys(verdict.scale for verdict in verdicts):
        if given not in (model.ensemble.scale.given, CENTRED, UNKNOWN):
            notes.append(f"The values are taken for {given}, and brought to the model's scale (--scale).")
    for note in notes:
        logger.info("%s", worded(note))
    layout = replace(
        layout,
        # A block's coordinates travel from task to task, and under the papers' recipes they are all its genes.
        row_values=max(layout.row_values, sum(e.n_dimensions for e in model.ensemble.embeddings)),
        dtype=model.ensemble.aligner.dtype,
        nonnegative=all(verdict.are_whole_counts for verdict in verdicts),
        usual=verdicts[0].usual if len(verdicts) == 1 else None,
    )
    has_probabilities = with_probabilities or with_embedding or bool(model.hierarchy)
    centred = tuple(batch for batch, verdict in enumerate(verdicts) if "centred on itself" in verdict.findings)
    predictor = Predictor(model.ensemble, transforms, has_probabilities, with_embedding, device, with_members, centred)
    return Query(
        contents,
        values,
        model.classes,
        layout,
        predictor,
        coverage,
        notes,
        batching,
        is_aligned,
        mix,
        tree,
        clustered,
        with_probabilities,
        [verdict.is_matched for verdict in verdicts],
    )


def _judged(
    model: Model, contents: Contents, preview: Preview, matches: Array, stated: str | None, *, has_mix: bool
) -> Verdict:
    ensemble, matched = model.ensemble, np.flatnonzero(matches >= 0)

    def likeness(given: str) -> float:
        assert ensemble.stats is not None
        scaled, genes = ensemble.transform(given, matches).before(Markers, preview.values).values, matches[matched]
        return best_correlation(dense_columns(scaled, np.unique(genes)), ensemble.stats.on(np.unique(genes)).means)

    maps, was_stated = ensemble.can_map(np.unique(matches[matched])), model.parameters.scale != "auto"
    trained = Trained(ensemble.scale, model.profile, was_stated, ensemble.aligner, maps, likeness)
    verdict = judge_query(preview, stated, matched, trained)
    if has_mix:
        verdict.findings.pop("centred on itself", None)
    heed(verdict, contents, model)
    if verdict.is_matched:
        warn_of_padded_query(model, contents, preview, verdict.scale, matches)
    return verdict


def _batching(model: Model, contents: Contents, batching: Batching | None) -> Batching:
    if model.ensemble.stats is None:
        raise DataError(
            "This model keeps too little of its training data to align a batch to it: it is of a paper's recipe, "
            "or from an earlier daskelm. Train it again with the defaults, or leave out --batch."
        )
    if model.ensemble.site:
        raise DataError("This model is adapted to a laboratory already. Leave out --batch, or use the original model.")
    return batching or Batching([contents.name], np.zeros(len(contents.table), np.int8))


def _mix(model: Model, prevalence: Mapping[Any, float] | None, is_aligned: bool) -> Array | None:
    if prevalence is None:
        return None
    if model.ensemble.site:
        raise DataError("This model is adapted already. Give --prevalence when you adapt the original one.")
    if not is_aligned:
        raise DataError("A class mix (--prevalence) serves only to align a batch. Add --batch, or leave it out.")
    shares = dict(prevalence) if isinstance(prevalence, Mapping | pd.Series) else {}
    if (
        not all(isinstance(x, Real) and 0 <= float(x) <= 1 for x in shares.values())
        or abs(sum(shares.values()) - 1) > 0.02
    ):
        raise wrong_argument("prevalence", prevalence, "each class's share of the samples, adding up to 1")
    classes = class_numbers(np.array(list(shares), object), model.classes)
    if unknown := [name for name, at in zip(shares, classes, strict=True) if not 0 <= at < len(model.classes)]:
        raise DataError(f"--prevalence names {listing(unknown)}, but the classes are {listing(model.classes, 12)}.")
    if not model.ensemble.aligner.assumes_prevalence:
        warn("The mix of cell types is inferred from the cells themselves, so --prevalence is not used.")
    return np.bincount(classes, list(shares.values()), len(model.classes)) / sum(shares.values())


def _contents(model: Model, X: Any, columns: tuple[str, ...], layer: str | None) -> Contents:
    """The columns that gave training its labels and groups are no genes here either."""
    genes = model.gene_names
    own = [name for name in model.sample_columns if name not in genes]
    if isinstance(X, pd.DataFrame):
        columns = tuple(dict.fromkeys([*columns, *(name for name in own if name in X.columns)]))
    contents = contents_of(X, Hints(gene_ids=genes, columns=columns), layer)
    return contents.with_columns(name for name in own if np.count_nonzero(contents.genes.index == name) == 1)


def _matching(model: Model, contents: Contents) -> Matching:
    if model.gene_ids is not None and has_ids(contents.genes):
        return match_genes(table_of(model.gene_ids, model.gene_columns), contents.genes, model.gene_table)
    if model.parameters.panel_size and model.gene_ids is None and len(contents.genes) == len(model.panel):
        return Matching(model.panel, [])
    if len(contents.genes) != model.n_genes:
        raise DataError(
            f"X has {len(contents.genes)} features, but ELMEnsembleClassifier is expecting {model.n_genes} features as "
            "input. Genes can be matched only where both the training data and the query name them."
        )
    return Matching(np.arange(model.n_genes), [])
