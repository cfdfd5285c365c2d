"""From labelled contents to a model."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from daskelm._api.bad_values import naming_bad_values
from daskelm._api.screening import (
    require_no_stray_negatives,
    require_one_scale,
    warn_of_empty_classes,
    warn_of_padded_training,
)
from daskelm._core.arrays import Array, Block
from daskelm._core.detection import LOGS
from daskelm._core.mixing import usual_samples
from daskelm._core.recipes import Settings
from daskelm._data.annotations import has_ids
from daskelm._data.dataset import Contents
from daskelm._data.genes import name_columns
from daskelm._data.targets import Targets
from daskelm._engine.blocks import Layout, layout_of, probe_rows, read_probe, require_usable
from daskelm._engine.checkpoint import Checkpoint
from daskelm._engine.execution import one_blas_thread
from daskelm._engine.job import Training, plan_training
from daskelm._engine.memory import plan_memory
from daskelm._engine.runner import Runner
from daskelm._engine.training import training_graph
from daskelm._errors import DataError, listing, redact, warn
from daskelm._model.ensemble import Ensemble, Model
from daskelm._version import __version__

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitting:
    """A fit that has been checked and planned, and needs only a scheduler."""

    contents: Contents
    targets: Targets
    training: Training


def plan_fitting(
    contents: Contents, targets: Targets, settings: Settings, class_weight: Any, *, is_scale_stated: bool
) -> Fitting:
    multipliers = _multipliers(class_weight, targets.classes)
    with naming_bad_values(contents), one_blas_thread():
        rows = probe_rows(contents.matrix, np.flatnonzero(targets.labels >= 0))
        probe = read_probe(contents.matrix, rows)
        require_one_scale(contents, probe, rows, is_stated=is_scale_stated)
        if is_scale_stated:
            require_usable(probe, rows, nonnegative=settings.scale in ("counts", *LOGS))
        else:
            require_no_stray_negatives(probe, rows, of_counts=None)
        training = _plan(layout_of(contents.matrix.shape, probe), probe, targets, multipliers, settings)
        warn_of_padded_training(contents, probe, rows, targets.labels, training.scale, training.profile)
    usual = usual_samples(probe, training.scale.given, is_stated=is_scale_stated)
    job = replace(training.job, layout=replace(training.job.layout, usual=usual))
    return Fitting(contents, targets, replace(training, job=job))


def plan_again(whole: Fitting, targets: Targets, settings: Settings, class_weight: Any) -> Training:
    """Another fit of the same matrix, with which it can share blocks."""
    contents, layout = whole.contents, replace(whole.training.job.layout, dtype=np.float32)
    with naming_bad_values(contents), one_blas_thread():
        probe = read_probe(contents.matrix, np.flatnonzero(targets.labels >= 0))
        return _plan(layout, probe, targets, _multipliers(class_weight, targets.classes), settings)


def _plan(layout: Layout, probe: Block, targets: Targets, multipliers: Array | None, settings: Settings) -> Training:
    return plan_training(layout, probe, targets.labels, targets.groups, len(targets.classes), multipliers, settings)


def fit_model(runner: Runner, fitting: Fitting, parameters: dict[str, Any], checkpoint: Checkpoint | None) -> Model:
    contents, training = fitting.contents, fitting.training
    logger.info("Recipe: %s. Scale: %s.", training.job.recipe.name, training.scale.describe())
    memory = plan_memory(training, runner.capacity())
    memory.require_fit()
    graph, result = training_graph(contents.matrix, training, memory)
    with naming_bad_values(contents):
        ensemble = checkpoint.compute(runner, graph, result) if checkpoint else runner.compute(graph, [result])[0]
    return model_of(fitting, ensemble, parameters)


def model_of(fitting: Fitting, ensemble: Ensemble, parameters: dict[str, Any]) -> Model:
    contents, targets, training = fitting.contents, fitting.targets, fitting.training
    _warn_about(ensemble, training.job.settings)
    genes = contents.genes
    model = Model(
        ensemble=ensemble,
        classes=targets.classes,
        class_sizes=targets.sizes,
        n_genes=len(genes),
        gene_ids=list(genes.index) if has_ids(genes) else None,
        gene_columns=name_columns(genes),
        profile=training.profile,
        recipe=training.job.recipe.name,
        parameters=parameters,
        provenance={
            "source": os.path.basename(redact(contents.source)),
            **targets.columns,
            "seed": training.job.settings.seed,
            "versions": {"daskelm": __version__} | {name: version(name) for name in ("numpy", "scipy", "dask")},
        },
    )
    warn_of_empty_classes(model)
    return model


def _multipliers(class_weight: Any, classes: Array) -> Array | None:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return None
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, Mapping):
        raise DataError(f"class_weight is {class_weight!r}; it must be 'balanced', None or a dict of weights by class.")
    unknown, unweighted = set(class_weight) - set(classes.tolist()), set(classes.tolist()) - set(class_weight)
    if unknown and unweighted:
        raise DataError(f"class_weight names {listing(unknown)}, but the classes are {listing(classes)}.")
    weights = np.array([class_weight.get(label, 1.0) for label in classes.tolist()], np.float64)
    if not np.all(np.isfinite(weights) & (weights >= 0)) or not weights.any():
        raise DataError(f"class_weight is {class_weight!r}; weights must be at least 0, and not all 0.")
    return weights


def _warn_about(ensemble: Ensemble, settings: Settings) -> None:
    selection = ensemble.selection
    if ensemble.n_missing:
        warn(f"{ensemble.n_missing:,} missing values were filled with their gene's mean.")
    if selection.method == "training" and settings.pruning != "none" and not selection.double_fault.any():
        warn(
            "Every member's training predictions are perfect, so pruning had nothing to tell them apart by. "
            "Use fewer hidden nodes than samples, or selection='folds'."
        )
