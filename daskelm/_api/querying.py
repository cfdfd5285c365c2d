"""Fit a model to a query's genes and scale, or refuse the query."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskelm._api.bad_values import naming_bad_values
from daskelm._api.inputs import contents_of
from daskelm._data.annotations import has_ids, table_of
from daskelm._data.dataset import Contents, Hints
from daskelm._data.genes import match_genes
from daskelm._engine.blocks import Layout, layout_of, read_probe
from daskelm._engine.prediction import predict_blocks
from daskelm._engine.runner import Runner
from daskelm._errors import DataError
from daskelm._model.ensemble import Model
from daskelm._model.predictor import Answers, Predictor, predictor_for


@dataclass(frozen=True)
class Query:
    contents: Contents
    layout: Layout
    predictor: Predictor

    def answers(self, runner: Runner) -> Iterator[Answers]:
        n_missing = 0
        with naming_bad_values(self.contents):
            for answers in predict_blocks(runner, self.contents.matrix, self.layout, self.predictor):
                n_missing += answers.n_missing
                yield answers
        if n_missing:
            warnings.warn(f"{n_missing:,} missing values were filled with their gene's training mean.", stacklevel=2)


def prepare_query(model: Model, X: Any) -> Query:
    contents = contents_of(X, Hints(gene_ids=frozenset(model.gene_ids or ())))
    matches = None
    if model.gene_ids is not None and has_ids(contents.genes):
        matches = match_genes(table_of(model.gene_ids, model.gene_columns), contents.genes)
        if len(set(matches[matches >= 0])) < model.n_genes:
            raise DataError(f"{contents.source} has {np.sum(matches >= 0):,} of the model's {model.n_genes:,} genes.")
    elif len(contents.genes) != model.n_genes:
        raise DataError(
            f"X has {len(contents.genes)} features, but ELMEnsembleClassifier is expecting {model.n_genes} features as "
            "input. Genes can be matched only where both the training data and the query name them."
        )
    with naming_bad_values(contents):
        probe = read_probe(contents.matrix)
    layout = replace(
        layout_of(contents.matrix.shape, probe), dtype=np.float64, nonnegative=model.ensemble.scale.of_counts
    )
    return Query(contents, layout, predictor_for(model.ensemble, model.ensemble.scale.given, matches))
