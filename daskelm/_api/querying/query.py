"""Fit a model to a query's genes and scale, or refuse the query."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.data.objects import contents_of
from daskelm._api.data.screening import require_no_stray_negatives, require_one_scale, warn_of_padded_query
from daskelm._api.querying.calls import Thresholds, call_columns, require_share
from daskelm._api.querying.suitability import query_scale, warn_of_zeros
from daskelm._core.arrays import Array, column_sums, stored, with_values
from daskelm._core.detection import HANDFUL
from daskelm._core.layout import Layout
from daskelm._core.mixing import usual_samples
from daskelm._data.annotations import has_ids, table_of, text_of
from daskelm._data.blocks import naming_bad_values, probe_of
from daskelm._data.contents import Contents
from daskelm._data.genes.matching import Matching, match_genes
from daskelm._data.read_options import Hints
from daskelm._errors import DataError, listing, redact, warn, worded
from daskelm._graphs.graph import Graph, few_at_a_time
from daskelm._graphs.prediction import add_prediction
from daskelm._graphs.reading import Reader
from daskelm._graphs.task import one_blas_thread
from daskelm._model.ensemble import Model
from daskelm._model.explanation import gene_importance
from daskelm._model.predictor import Answers, Predictor, predictor_for
from daskelm._runtime.choosing import runner_showing

logger = logging.getLogger(__name__)

# Below this share of the importance, absent genes are worth a warning rather than a notice.
WELL_COVERED = 0.9
# Blocks for each thread in one graph.
WAVE = 32


@dataclass(frozen=True)
class Coverage:
    """How much of a model's genes a query has."""

    n_present: int
    n_genes: int
    importance: float

    def __str__(self) -> str:
        return (
            f"{self.n_present:,} of the model's {self.n_genes:,} genes ({self.n_present / self.n_genes:.1%} by count, "
            f"{self.importance:.1%} by importance)"
        )


@dataclass(frozen=True)
class Query:
    contents: Contents
    classes: Array
    layout: Layout
    predictor: Predictor
    coverage: Coverage
    notes: list[str]

    def answers(self, *, verbose: bool) -> Iterator[Answers]:
        """Each block's, in row order. The client holds one wave's at a time."""
        n_missing, blocks = 0, self.layout.blocks
        with runner_showing("Predicting", verbose=verbose) as runner, naming_bad_values(self.contents):
            capacity = runner.capacity()
            waves = few_at_a_time(blocks, WAVE * capacity.n_workers * capacity.n_threads)
            for at, wave in enumerate(waves):
                reader, runner.wave = Reader(Graph(), self.contents.matrix, self.layout), (at, len(waves))
                for answers in runner.compute(reader.graph, add_prediction(reader, wave, self.predictor)):
                    n_missing += int(answers.n_missing.sum())
                    yield answers
        if n_missing:
            warn(f"{n_missing:,} missing values were filled with their gene's training mean.")

    def labels(self, *, verbose: bool) -> Array:
        return np.concatenate([answers.labels for answers in self.answers(verbose=verbose)])

    def tables(self, thresholds: Thresholds, *, verbose: bool) -> Iterator[pd.DataFrame]:
        """Each block's calls."""
        ids, names = self.contents.samples.index.rename("sample"), [f"p({text_of(label)})" for label in self.classes]
        for answers, (start, stop) in zip(self.answers(verbose=verbose), self.layout.blocks, strict=True):
            columns = call_columns(answers, self.classes, self.predictor.calibration, thresholds)
            yield pd.DataFrame(columns | dict(zip(names, answers.probabilities.T, strict=False)), ids[start:stop])


def prepare_query(
    model: Model,
    X: Any,
    scale: str,
    *,
    min_coverage: float,
    with_probabilities: bool = False,
    columns: tuple[str, ...] = (),
) -> Query:
    """``columns`` are sample columns that ``X`` must have."""
    require_share("min_coverage", min_coverage)
    contents = _contents(model, X, columns)
    matching = _matching(model, contents)
    matches = matching.genes
    probed, of_counts, is_stated = probe_of(contents), model.ensemble.scale.of_counts, scale not in ("auto", None)
    probe, rows = probed.values, probed.rows
    require_no_stray_negatives(contents, probed, of_counts=of_counts)
    coverage = _coverage(model, matches)
    _require_coverage(coverage, min_coverage, model, contents)
    # A gene that no sample has a value for is as good as absent.
    is_blank = column_sums(with_values(probe, np.isnan(stored(probe)))) == probe.shape[0]
    if (
        is_blank.any()
        and not is_blank.all()
        and (measured := _coverage(model, matches[~is_blank])).importance < min_coverage
    ):
        _require_coverage(measured, min_coverage, model, contents)
    matched = np.flatnonzero(matches >= 0)
    require_one_scale(contents, probe if len(matched) < HANDFUL else probe[:, matched], rows, is_stated=is_stated)
    given = query_scale(model, probed, matched, scale, redact(contents.source))
    with one_blas_thread():
        is_padded = warn_of_padded_query(model, contents, probe, rows, given, matches)
    if not is_padded and not is_stated:
        warn_of_zeros(model, probe[:, matched], contents.source)
    notes = matching.notes
    if given != model.ensemble.scale.given:
        notes.append(f"The values are taken for {given}, and brought to the model's scale (--scale).")
    for note in notes:
        logger.info("%s", worded(note))
    usual = usual_samples(probe, given, is_stated=is_stated)
    layout = replace(Layout.of(contents.matrix.shape, probe), dtype=np.float64, nonnegative=of_counts, usual=usual)
    # A block's coordinates travel from task to task, and under the papers' recipes they are all its genes.
    layout = replace(layout, row_values=max(layout.row_values, sum(e.n_dimensions for e in model.ensemble.embeddings)))
    with one_blas_thread():
        predictor = predictor_for(model.ensemble, given, matches)
    return Query(
        contents, model.classes, layout, replace(predictor, with_probabilities=with_probabilities), coverage, notes
    )


def _contents(model: Model, X: Any, columns: tuple[str, ...]) -> Contents:
    """The columns that gave training its labels and groups are no genes here either."""
    genes = model.gene_names
    own = [name for role in ("label", "group") if (name := model.provenance.get(role)) and name not in genes]
    if isinstance(X, pd.DataFrame):
        columns = (*columns, *(name for name in own if name in X.columns))
    contents = contents_of(X, Hints(gene_ids=genes, columns=columns))
    return contents.with_columns(name for name in own if np.count_nonzero(contents.genes.index == name) == 1)


def _matching(model: Model, contents: Contents) -> Matching:
    if model.gene_ids is not None and has_ids(contents.genes):
        return match_genes(table_of(model.gene_ids, model.gene_columns), contents.genes)
    if len(contents.genes) != model.n_genes:
        raise DataError(
            f"X has {len(contents.genes)} features, but ELMEnsembleClassifier is expecting {model.n_genes} features as "
            "input. Genes can be matched only where both the training data and the query name them."
        )
    return Matching(np.arange(model.n_genes), [])


def _coverage(model: Model, matches: Array) -> Coverage:
    present = np.unique(matches[matches >= 0])
    importance = 1.0 if len(present) == model.n_genes else float(gene_importance(model)[present].sum())
    return Coverage(len(present), model.n_genes, importance)


def _require_coverage(coverage: Coverage, least: float, model: Model, contents: Contents) -> None:
    has = f"{redact(contents.source)} has {coverage}"
    if not coverage.n_present or coverage.importance < least:
        override = ", or accept less with --min-coverage" if coverage.n_present else ""
        raise DataError(
            f"{has}, and at least {least:.0%} by importance is needed. Its genes begin "
            f"{listing(contents.genes.index, 3)}, and the model's {listing(model.gene_ids or (), 3)}. Name them alike "
            f"(--gene-map), or train on the genes that the query has (--genes){override}."
        )
    if coverage.importance < WELL_COVERED:
        warn(f"{has}. The others are estimated from these, so expect lower accuracy.")
    elif coverage.n_present < coverage.n_genes:
        logger.info("%s. The others are estimated from these.", has)
