"""From the estimator's parameters and labelled data to a plan, and from that to a model."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np

from daskelm._api.data.copies import allowing_for_copies
from daskelm._api.data.labelling import Batching, labelled_contents
from daskelm._api.data.naming import families_of
from daskelm._api.data.screening import screen_training, warn_of_empty_classes, warn_of_padded_training
from daskelm._api.describing.contradictions import contradicted
from daskelm._api.training.batching import prepare_batches
from daskelm._api.training.genes import on_training_genes
from daskelm._api.training.parameters import checked_settings, class_multipliers, plain_parameters, with_sensitivity
from daskelm._api.training.provenance import shareable, study_records, today
from daskelm._core.arrays import Array
from daskelm._core.layout import Layout
from daskelm._core.scale.mixtures import usual_samples
from daskelm._data.annotations import has_ids
from daskelm._data.blocks import naming_bad_values, probe_of
from daskelm._data.contents import Contents
from daskelm._data.genes.matching import name_columns
from daskelm._data.labels.targets import Targets
from daskelm._errors import DataError, recording_warnings, redact, warn
from daskelm._files import Location
from daskelm._graphs.graph import Graph, Ref
from daskelm._graphs.task import one_blas_thread
from daskelm._graphs.training import Trained, add_training
from daskelm._model.ensemble import Model
from daskelm._model.explanation import gene_importance
from daskelm._plan.memory import Capacity, plan_memory
from daskelm._plan.plan import Plan, plan_training
from daskelm._runtime.checkpoint import Checkpoint
from daskelm._runtime.choosing import runner_showing
from daskelm._version import __version__

logger = logging.getLogger(__name__)

# A member has too few nodes to learn more samples than this by heart, so their copies flatter no selection score.
MEMORISED_UP_TO = 2_000


@dataclass(frozen=True)
class Fitting:
    """A fit that has been checked and planned, and needs only a scheduler."""

    contents: Contents
    targets: Targets
    plan: Plan
    parameters: Mapping[str, Any]  # the estimator's
    batching: Batching | None
    history: Mapping[str, Any]  # the part of the provenance that tells of the data and the day

    def replanned(self, targets: Targets, n_hidden: int | str) -> Plan:
        """Another fit of the same matrix, with which it can share blocks."""
        plan, probe = self.plan, probe_of(self.contents, np.flatnonzero(targets.labels >= 0))
        facts = (plan.scale.given, targets.labels, targets.groups, len(targets.classes), plan.pool.multipliers)
        with one_blas_thread():
            other = plan_training(replace(plan.settings, n_hidden=n_hidden), plan.layout, probe, *facts, plan.batches)
        return replace(other, families=plan.families)

    def graph(self, capacity: Capacity) -> tuple[Graph, Ref]:
        """The training graph, and its `Trained`."""
        memory = plan_memory(self.plan, capacity)
        memory.require_fit()
        graph = Graph(memory)
        return graph, add_training(graph, self.contents.matrix, self.plan).outcome

    def checkpoint(self, folder: Location | None) -> Checkpoint | None:
        if folder is not None and not isinstance(self.parameters["random_state"], Integral):
            raise DataError("A checkpoint can be resumed only with the same seed. Set --seed to a number.")
        return None if folder is None else Checkpoint(folder, self.contents.matrix, self.plan)

    def run(self, checkpoint: Checkpoint | None = None) -> Model:
        logger.info("Recipe: %s. Scale: %s.", self.plan.recipe.name, self.plan.scale.describe())
        with runner_showing("Training", verbose=self.parameters["verbose"]) as runner, naming_bad_values(self.contents):
            graph, result = self.graph(runner.capacity())
            trained = checkpoint.compute(runner, graph, result) if checkpoint else runner.compute(graph, [result])[0]
        return self.finisher()(trained)

    def finisher(self) -> Callable[[Trained], Model]:
        """What makes a model of the trained ensemble. It holds none of the data, and so can travel to a worker."""
        genes, plan = self.contents.genes, self.plan
        return partial(
            _model_of,
            has=plan.batches.has if plan.batches else None,
            classes=self.targets.classes,
            class_sizes=self.targets.sizes,
            n_genes=len(genes),
            gene_ids=list(genes.index) if has_ids(genes) else None,
            gene_columns=name_columns(genes),
            profile=plan.profile,
            recipe=plan.recipe.name,
            parameters=plain_parameters(self.parameters, plan.settings.seed),
            hierarchy=self.targets.hierarchy,
            provenance={
                "source": os.path.basename(redact(self.contents.source)),
                **self.targets.columns,
                **({"batches": self.batching.names} if self.batching else {}),
                **({"studies": list(self.batching.studies)} if self.batching and self.batching.studies else {}),
                **self.history,
                "seed": plan.settings.seed,
                "versions": {"daskelm": __version__} | {name: version(name) for name in ("numpy", "scipy", "dask")},
            },
        )


def prepare_fit(
    parameters: Mapping[str, Any],
    X: Any,
    y: Any,
    groups: Any,
    batches: Any = None,
    layer: Any = None,
    *,
    is_tested: bool = False,
) -> Fitting:
    """Check and plan a fit. One that ``is_tested`` on folds is searched for copies whatever its size."""
    date = today()
    with recording_warnings() as messages:
        fitting = _prepared(parameters, X, y, groups, batches, layer, is_tested)
    sources = [fitting.contents, *(fitting.batching.parts if fitting.batching else ())]
    warnings = shareable(messages, sources, fitting.targets.classes)
    return replace(fitting, history={**fitting.history, "date": date, "warnings": warnings})


def _prepared(
    parameters: Mapping[str, Any], X: Any, y: Any, groups: Any, batches: Any, layer: Any, is_tested: bool
) -> Fitting:
    settings = checked_settings(parameters)
    labelling = {name: parameters[name] for name in ("drop_rare", "rename", "hierarchy")}
    contents, targets, batching = labelled_contents(X, y, groups, batches, layer=layer, **labelling)
    settings = with_sensitivity(settings, parameters["sensitivity"], targets)
    if batching and settings.panel:
        raise DataError(
            "Batches are corrected over all their genes, which a panel does not measure. Leave out --batch and join "
            "the studies as one, or give the panel's genes by name (--genes)."
        )
    multipliers, labelled = (
        class_multipliers(parameters["class_weight"], targets.classes),
        targets.labelled,
    )
    with one_blas_thread():
        # The whole matrix shows its scale far better than a few chosen genes do.
        probe = probe_of(contents, labelled)
        studies = study_records(contents, probe, targets, batching, parameters["panel"], label=y, layer=layer)
        given = probe.scale if settings.scale == "auto" else settings.scale
        if (
            chosen := on_training_genes(contents, given, None if settings.panel else parameters["panel"])
        ) is not contents:
            if batching and batching.has is not None:
                batching = replace(batching, has=batching.has[:, contents.genes.index.get_indexer(chosen.genes.index)])
            contents, probe = chosen, probe_of(chosen, labelled)
        is_small = settings.selection != "training" and targets.sizes.sum() <= MEMORISED_UP_TO
        if is_tested or is_small or (batching and batching.parts):
            targets = allowing_for_copies(contents, probe, targets, batching, here=not is_tested)
        layout, fitted = Layout.of(contents.matrix.shape, probe.values), None
        if batching:
            fitted, settings = prepare_batches(contents, batching, targets.labels, settings)
        else:
            screen_training(contents, probe, settings.scale)
            layout = replace(layout, usual=usual_samples(probe.values, given, is_stated=settings.scale != "auto"))
        facts = (targets.labels, targets.groups, len(targets.classes), multipliers)
        plan = replace(plan_training(settings, layout, probe, given, *facts, fitted), families=families_of(targets))
        if not batching:
            warn_of_padded_training(contents, probe, targets.labels, plan.scale)
    return Fitting(contents, targets, plan, parameters, batching, {"data": studies})


def _model_of(trained: Trained, has: Array | None, **facts: Any) -> Model:
    first, *others = facts["provenance"]["data"]
    studies = [{"value_sum": trained.value_sum} | first, *others]
    model = Model(trained.ensemble, **facts | {"provenance": facts["provenance"] | {"data": studies}})
    if has is not None and not has.all():
        least = float((has @ gene_importance(model)).min())
        model = replace(model, provenance=model.provenance | {"least_coverage": least})
    with recording_warnings() as messages:
        _warn_of_result(model)
        for batch, pairs in trained.contradictions.items():
            whose = repr(model.provenance["batches"][batch]) if has is not None else "the held-out samples"
            warn(contradicted(whose, "a model of the other samples", pairs, model.classes))
    return replace(model, provenance=model.provenance | {"warnings": [*model.provenance["warnings"], *messages]})


def _warn_of_result(model: Model) -> None:
    ensemble, selection = model.ensemble, model.ensemble.selection
    if ensemble.n_missing:
        warn(f"{ensemble.n_missing:,} missing values were filled with their gene's mean.")
    if selection.method == "training" and model.parameters["pruning"] != "none" and not selection.double_fault.any():
        warn(
            "Every member's training predictions are perfect, so pruning had nothing to tell them apart by. "
            "Use fewer hidden nodes than samples, or --selection=folds."
        )
    warn_of_empty_classes(model)
