"""Fit a model to a query's genes, scales and batches, or refuse the query."""

import logging
import os
from collections.abc import Callable, Mapping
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
from daskelm._api.querying.query import Coverage, Query
from daskelm._core.arrays import Array, column_sums, stored, with_values
from daskelm._core.devices import DEVICES
from daskelm._core.layout import Layout
from daskelm._core.scale.detection import CENTRED, SCALES, UNKNOWN, Preview
from daskelm._core.scale.verdict import Trained, Verdict, judge_query
from daskelm._core.splits import rows_by_class
from daskelm._data.annotations import has_ids, table_of
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents, Hints
from daskelm._data.genes import Matching, match_genes
from daskelm._data.labels.targets import class_numbers
from daskelm._errors import DataError, listing, redact, require_choice, warn, worded, wrong_argument
from daskelm._graphs.task import one_blas_thread
from daskelm._model.ensemble import Model
from daskelm._model.explanation import gene_importance
from daskelm._model.hierarchy import tree_of
from daskelm._model.predictor import Predictor

logger = logging.getLogger(__name__)

# Below this share of the importance, absent genes are worth a warning rather than a notice.
WELL_COVERED = 0.9


def prepare_query(
    model: Model,
    X: Any,
    scale: str,
    *,
    min_coverage: float,
    device: str = "cpu",
    with_probabilities: bool = False,
    columns: Mapping[str, Any] | None = None,
    batches: Any = None,
    prevalence: Mapping[Any, float] | None = None,
    layer: Any = None,
    clusters: Any = None,
    with_embedding: bool = False,
    with_members: bool = False,
) -> Query:
    """``columns`` are further arguments, each a column's name or a value for each sample, for the query's ``values``.

    The embedding comes with the probabilities.
    """
    require_share("min_coverage", min_coverage)
    # No training sample need have had all the genes of several studies, so the narrowest study is the measure.
    min_coverage *= model.least_coverage
    require_choice("device", device, DEVICES)
    is_aligned = batches is not None and batches is not False
    named = {**(columns or {}), "clusters": clusters, "batches": None if isinstance(batches, bool) else batches}
    contents, values, batching = with_sample_values(*without_lists_of_one(X, named, layer), partial(_contents, model))
    tree, importance = tree_of(model), cache(partial(gene_importance, model))
    clustered = None if clusters is None else clusters_of(values["clusters"], batching.parts if batching else (), tree)
    batching, matching = _batching(model, contents, batching) if is_aligned else batching, _matching(model, contents)
    mix, coverage = _mix(model, prevalence, is_aligned), _coverage(model, matching.genes, importance)
    _require_coverage(coverage, min_coverage, model, contents)
    _require_housekeepers(model, matching.genes, contents)
    stated, notes, overall = None if scale == "auto" else scale, matching.notes, preview_of(contents)
    require_choice("scale", stated or "auto", ("auto", *SCALES))
    layout, verdicts, transforms, made = Layout.of(contents.matrix.shape, overall.values), [], [], {}
    with one_blas_thread():
        for batch, rows in enumerate(rows_by_class(batching.codes) if batching else [None]):
            preview, own, has = (
                overall if rows is None else preview_of(contents, rows),
                contents,
                np.arange(layout.shape[1]),
            )
            if batching and batching.has is not None:
                has = np.flatnonzero(batching.has[batch])
                own = replace(contents, genes=contents.genes.iloc[has], source=batching.names[batch])
                preview = Preview(preview.values[:, has], preview.rows)
                _require_coverage(_coverage(model, matching.genes[has], importance), min_coverage, model, own)
                _require_housekeepers(model, matching.genes[has], own)
            matches = np.full(layout.shape[1], -1)
            matches[has] = _measured(
                model, own, preview, matching.genes[has], min_coverage, importance, of_batch=is_aligned
            )
            verdicts.append(_judged(model, own, preview, matches[has], stated))
            if (key := (verdicts[-1].scale, matches.tobytes())) not in made:
                made[key] = model.ensemble.transform(
                    key[0], matches, is_stated=bool(stated), compiled=layout.is_compiled
                )
            transforms.append(made[key])
        if len(made) == 1:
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
        nonnegative=model.ensemble.scale.of_counts and not any(verdict.is_signed for verdict in verdicts),
        usual=verdicts[0].usual if len(verdicts) == 1 else None,
    )
    has_probabilities = with_probabilities or with_embedding or bool(model.hierarchy)
    predictor = Predictor(model.ensemble, transforms, has_probabilities, with_embedding, device, with_members)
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
    )


def _measured(
    model: Model,
    contents: Contents,
    preview: Preview,
    matches: Array,
    least: float,
    importance: Callable[[], Array],
    *,
    of_batch: bool,
) -> Array:
    """A gene that no sample has a value for is as good as absent. Only a batch may treat it so, for a sample alone must
    not depend on the others."""
    is_blank = column_sums(with_values(preview.values, np.isnan(stored(preview.values)))) == len(preview.rows)
    if is_blank.all() or not is_blank.any():
        return matches
    if (measured := _coverage(model, matches[~is_blank], importance)).importance < least:
        _require_coverage(measured, least, model, contents)
    return np.where(is_blank, -1, matches) if of_batch else matches


def _judged(model: Model, contents: Contents, preview: Preview, matches: Array, stated: str | None) -> Verdict:
    ensemble, matched = model.ensemble, np.flatnonzero(matches >= 0)
    maps = ensemble.can_map(np.unique(matches[matched]))
    trained = Trained(ensemble.scale, model.profile, model.parameters.scale != "auto", ensemble.aligner, maps)
    verdict = judge_query(preview, stated, matched, trained)
    heed(
        replace(verdict, findings={k: x for k, x in verdict.findings.items() if k != "zeros"}), contents, preview, model
    )
    if verdict.is_matched and not warn_of_padded_query(model, contents, preview, verdict.scale, matches):
        # Padding is the likelier cause of many zeros, where it is found.
        heed(
            replace(verdict, findings={k: x for k, x in verdict.findings.items() if k == "zeros"}),
            contents,
            preview,
            model,
        )
    return verdict


def _batching(model: Model, contents: Contents, batching: Batching | None) -> Batching:
    if model.ensemble.stats is None:
        raise DataError(
            "This model keeps too little of its training data to align a batch to it: it is of a paper's recipe, "
            "or from an earlier daskelm. Train it again with the defaults, or leave out --batch."
        )
    return batching or Batching([os.path.basename(redact(contents.source))], np.zeros(len(contents.table), np.int8))


def _mix(model: Model, prevalence: Mapping[Any, float] | None, is_aligned: bool) -> Array | None:
    if prevalence is None:
        return None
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


def _coverage(model: Model, matches: Array, importance: Callable[[], Array]) -> Coverage:
    present = np.unique(matches[matches >= 0])
    return Coverage(
        len(present), model.n_genes, 1.0 if len(present) == model.n_genes else float(importance()[present].sum())
    )


def _require_coverage(coverage: Coverage, least: float, model: Model, contents: Contents) -> None:
    has = f"{redact(contents.source)} has {coverage}"
    if not coverage.n_present or coverage.importance < least:
        override = ", or accept less with --min-coverage" if coverage.n_present else ""
        raise DataError(
            f"{has}, and at least {100 * least:.3g}% by importance is needed. Its genes begin "
            f"{contents.first_genes()}, and the model's {listing(model.gene_ids or (), 3)}. Name them alike"
            f"{contents.of_a_file(' (--gene-map)')}, or train on the genes that the query has (--genes){override}."
        )
    if coverage.importance < WELL_COVERED:
        warn(f"{has}. The others are estimated from these, so expect lower accuracy.")
    elif coverage.n_present < coverage.n_genes and coverage.importance < 1 - 1e-9:
        logger.info("%s. The others are estimated from these.", has)


def _require_housekeepers(model: Model, matches: Array, contents: Contents) -> None:
    if len(lacking := np.setdiff1d(model.ensemble.scale.housekeepers, matches)):
        names = listing(np.array(model.gene_ids)[lacking])
        raise DataError(f"{redact(contents.source)} lacks {names}, by which the panel's counts are scaled. Add them.")
