"""The linear classifier that cross-validation sets beside the ensemble: class-weighted logistic regression."""

from __future__ import annotations

import threading
import warnings
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, Record, random_stream, stack, within
from daskelm._core.scale import Scale
from daskelm._core.splits import draw_rows
from daskelm._data.matrix import Matrix
from daskelm._engine.blocks import BlockSpan
from daskelm._engine.graph import Graph, Ref
from daskelm._engine.job import Job, Roles
from daskelm._engine.training import TrainingRefs
from daskelm._model.ensemble import Ensemble

# It is fitted in one task, which must hold this many values a few times over.
MOST_VALUES = 2**25
WORKING_BYTES = 20


@dataclass(frozen=True)
class Baseline(Record):
    scale: Scale
    genes: Array
    weights: Array  # (genes, classes)
    intercept: Array  # (classes,)

    def __call__(self, block: Block) -> Array:
        """Labels (1, samples)."""
        return (self.scale(block)[:, self.genes] @ self.weights + self.intercept).argmax(axis=1)[None]


def baseline_size(job: Job, n_samples: int) -> tuple[int, int]:
    """The samples that it trains on, and the values of each. A wide matrix gives up genes before samples."""
    width = job.layout.row_values
    if _is_narrowed(job, n_samples):
        width = job.recipe.n_genes
    return min(max(MOST_VALUES // width, 2 * job.n_classes), n_samples), width


def add_baseline(graph: Graph, training: TrainingRefs) -> Ref:
    inputs = training.inputs
    job, labels = inputs.job, inputs.roles.labels
    n_samples = int(np.count_nonzero(labels >= 0))
    rows = draw_rows(labels, baseline_size(job, n_samples)[0], random_stream(job.settings.seed, "baseline"), power=0.5)
    sent_rows = graph.send("baseline-rows", rows)
    if _is_narrowed(job, n_samples):
        genes = graph.call("baseline-genes", embedded_genes, training.ensemble)
    else:
        genes = graph.call("baseline-genes", np.arange, job.layout.shape[1])
    pieces = [
        graph.call("baseline-samples", scaled_rows, *block, sent_rows, inputs.scale, genes)
        for block in inputs.blocks_with(rows)
    ]
    return graph.call("baseline", fit_baseline, pieces, sent_rows, genes, inputs.sent_roles, inputs.scale, job)


def embedded_genes(ensemble: Ensemble) -> Array:
    return ensemble.embeddings[0].genes


def scaled_rows(source: Matrix, block: BlockSpan, rows: Array, scale: Scale, genes: Array) -> Block:
    scaled = scale(block.read(source, rows[within(rows, block.start, block.stop)]))
    return scaled if len(genes) == scaled.shape[1] else scaled[:, genes]


def fit_baseline(pieces: list[Block], rows: Array, genes: Array, roles: Roles, scale: Scale, job: Job) -> Baseline:
    from sklearn.linear_model import LogisticRegression

    values, labels = stack(pieces), roles.labels[rows]
    mean, spread = np.zeros(len(genes)), np.ones(len(genes))
    # Standardising is the custom for cohorts. For sparse counts it would only blow up the rarely seen genes.
    if not sp.issparse(values):
        mean, spread = values.mean(axis=0), values.std(axis=0)
        spread[spread <= 1e-6 * np.abs(mean)] = np.inf
        values = (values - mean) / spread
    classes = np.unique(labels)
    weights, intercept = np.zeros((len(genes), job.n_classes)), np.full(job.n_classes, -np.inf)
    intercept[classes] = 0
    if len(classes) > 1:
        with _QUIET_SOLVER:
            fitted = LogisticRegression(class_weight="balanced", max_iter=200).fit(values, labels)
        # With two classes scikit-learn scores only the second.
        scored = classes[-len(fitted.coef_) :]
        weights[:, scored] = (fitted.coef_ / spread).T
        intercept[scored] = fitted.intercept_ - mean @ weights[:, scored]
    return Baseline(scale, genes, weights, intercept)


class _QuietSolver:
    """Threads that each used ``catch_warnings`` would restore each other's filters, so they share one use of it."""

    def __init__(self) -> None:
        self._lock, self._stack, self._n_inside = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        from sklearn.exceptions import ConvergenceWarning

        with self._lock:
            if not self._n_inside:
                self._stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", category=ConvergenceWarning, module=r"sklearn\.linear_model\._logis")
            self._n_inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if not self._n_inside:
                self._stack.close()


_QUIET_SOLVER = _QuietSolver()


def _is_narrowed(job: Job, n_samples: int) -> bool:
    return n_samples * job.layout.row_values > MOST_VALUES and 0 < job.recipe.n_genes < job.layout.row_values
