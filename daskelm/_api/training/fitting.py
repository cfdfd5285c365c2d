"""From the estimator's parameters and labelled data to a plan, and from that to a model."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np

from daskelm._api.data.copies import allowing_for_copies
from daskelm._api.data.findings import heed
from daskelm._api.data.labelling import Batching, labelled_contents
from daskelm._api.data.naming import families_of
from daskelm._api.data.screening import warn_of_empty_classes, warn_of_padded_training
from daskelm._api.describing.contradictions import contradicted
from daskelm._api.training.batching import prepare_batches
from daskelm._api.training.genes import on_training_genes
from daskelm._api.training.parameters import checked_parameters, class_multipliers, operating_point, trainable
from daskelm._api.training.provenance import shareable, study_records, today
from daskelm._core.align.batches import BatchScales
from daskelm._core.arrays import Array
from daskelm._core.layout import Layout
from daskelm._core.scale.detection import Preview
from daskelm._core.scale.verdict import judge_training
from daskelm._data.annotations import has_ids
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents
from daskelm._data.genes import extract_for, name_columns
from daskelm._data.labels.targets import Targets
from daskelm._errors import DataError, recording_warnings, warn
from daskelm._files import Location
from daskelm._graphs.graph import Graph, Ref
from daskelm._graphs.task import one_blas_thread
from daskelm._graphs.training import Trained, add_training
from daskelm._model.ensemble import Model
from daskelm._model.explanation import gene_importance
from daskelm._model.parameters import Parameters
from daskelm._model.provenance import Provenance
from daskelm._plan.memory import Capacity, plan_memory
from daskelm._plan.plan import Plan, plan_training
from daskelm._runtime.checkpoint import Checkpoint
from daskelm._runtime.choosing import running_on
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
    parameters: Parameters  # as the user gave them; the plan's may be more definite
    batching: Batching | None
    provenance: Provenance
    scales: BatchScales | None  # the batches', before the plan cut them down to any panel

    def replanned(self, targets: Targets, n_hidden: int | str) -> Plan:
        """Plan another fit of the same matrix, with which it can share blocks."""
        plan, preview = self.plan, preview_of(self.contents, np.flatnonzero(targets.labels >= 0))
        facts = (plan.scale.given, targets.labels, targets.groups, len(targets.classes), plan.pool.multipliers)
        with one_blas_thread():
            other = plan_training(
                replace(plan.parameters, n_hidden=n_hidden), plan.layout, preview, *facts, self.scales
            )
        return replace(other, families=plan.families, sensitivity=plan.sensitivity)

    def graph(self, capacity: Capacity) -> tuple[Graph, Ref]:
        """Return the training graph, and its `Trained`."""
        memory = plan_memory(self.plan, capacity)
        memory.require_fit()
        graph = Graph(memory)
        return graph, add_training(graph, self.contents.matrix, self.plan).outcome

    def checkpoint(self, folder: Location | None, random_state: Any) -> Checkpoint | None:
        if folder is not None and not isinstance(random_state, Integral):
            raise DataError("A checkpoint can be resumed only with the same seed. Set --seed to a number.")
        return None if folder is None else Checkpoint(folder, self.contents.matrix, self.plan)

    def run(self, checkpoint: Checkpoint | None = None) -> Model:
        logger.info("Recipe: %s. Scale: %s.", self.plan.recipe.name, self.plan.scale.describe())
        with running_on(self.contents, "Training", verbose=self.parameters.verbose) as runner:
            graph, result = self.graph(runner.capacity())
            trained = checkpoint.compute(runner, graph, result) if checkpoint else runner.compute(graph, [result])[0]
        return self.finisher()(trained)

    def finisher(self) -> Callable[[Trained], Model]:
        """Return what makes a model of the trained ensemble. It holds no data, and so can travel to a worker."""
        genes, plan, provenance = self.contents.genes, self.plan, self.provenance
        columns = [*(study.label for study in provenance.studies), provenance.group, provenance.batch]
        return partial(
            _model_of,
            has=plan.batches.has if plan.batches else None,
            classes=self.targets.classes,
            class_sizes=self.targets.sizes,
            n_genes=len(genes),
            gene_ids=list(genes.index) if has_ids(genes) else None,
            gene_columns=name_columns(genes),
            gene_table=extract_for(genes),
            profile=plan.profile,
            recipe=plan.recipe.name,
            hierarchy=self.targets.hierarchy,
            sample_columns=[name for name in (*columns, self.parameters.hierarchy) if isinstance(name, str)],
            parameters=self.parameters,
            settings=self.parameters,
            provenance=provenance,
        )


def prepare_fit(
    given: Mapping[str, Any],
    X: Any,
    y: Any,
    groups: Any,
    batches: Any = None,
    layer: Any = None,
    *,
    is_tested: bool = False,
) -> Fitting:
    """Check and plan a fit with the ``given`` parameters. One that ``is_tested`` is always searched for copies."""
    parameters, date = trainable(checked_parameters(given)), today()
    with recording_warnings() as messages, one_blas_thread():
        labelling = {name: given[name] for name in ("drop_rare", "rename", "hierarchy")}
        whole, labelled, batching = labelled_contents(X, y, groups, batches, layer=layer, **labelling)
        preview = preview_of(whole, labelled.labelled)
        studies = study_records(whole, preview, labelled, batching, parameters.panel_genes, label=y, layer=layer)
        contents, targets, plan, scales = _planned(parameters, whole, preview, labelled, batching, is_tested)
    source = contents.name
    provenance = Provenance(
        source=source,
        studies=studies,
        files=list(batching.studies) if batching and batching.studies else [source],
        batches=batching.names if batching else [],
        group=targets.columns.get("group"),
        batch=targets.columns.get("batch"),
        versions={"daskelm": __version__} | {name: version(name) for name in ("numpy", "scipy", "dask")},
        date=date,
        warnings=shareable(messages, [contents, *(batching.parts if batching else ())], targets.classes),
    )
    return Fitting(contents, targets, plan, parameters, batching, provenance, scales)


def _planned(
    parameters: Parameters,
    contents: Contents,
    preview: Preview,
    targets: Targets,
    batching: Batching | None,
    is_tested: bool,
) -> tuple[Contents, Targets, Plan, BatchScales | None]:
    sensitivity = operating_point(parameters.sensitivity, targets)
    multipliers = class_multipliers(parameters, targets.classes)
    whole, stated = preview, parameters.stated_scale
    if (chosen := on_training_genes(contents, stated or whole.scale, parameters.panel_genes)) is not contents:
        if batching and batching.has is not None:
            batching = replace(batching, has=batching.has[:, contents.genes.index.get_indexer(chosen.genes.index)])
        contents, preview = chosen, preview_of(chosen, targets.labelled)
    is_small = parameters.selection != "training" and targets.sizes.sum() <= MEMORISED_UP_TO
    if is_tested or is_small or (batching and batching.parts):
        targets = allowing_for_copies(contents, preview, targets, batching, here=not is_tested)
    layout, fitted = Layout.of(contents.matrix.shape, preview.values), None
    if batching:
        fitted, parameters = prepare_batches(contents, batching, parameters)
    else:
        heed(verdict := judge_training(preview, stated, whole), contents)
        layout = replace(layout, usual=verdict.usual, nonnegative=verdict.are_whole_counts)
    facts = (targets.labels, targets.groups, len(targets.classes), multipliers)
    plan = plan_training(parameters, layout, preview, fitted.common.given if fitted else verdict.scale, *facts, fitted)
    if not batching:
        warn_of_padded_training(contents, preview, targets.labels, plan.scale)
    return contents, targets, replace(plan, families=families_of(targets), sensitivity=sensitivity), fitted


def _model_of(trained: Trained, has: Array | None, provenance: Provenance, **facts: Any) -> Model:
    model = Model(trained.ensemble.without_unread(), provenance=provenance, **facts)
    with recording_warnings() as messages:
        _warn_of_result(model)
        for batch, pairs in trained.contradictions.items():
            whose = repr(provenance.batches[batch]) if provenance.batches else "the held-out samples"
            warn(contradicted(whose, "a model of the other samples", pairs, model.classes))
    # A single data set's values were added up in the first pass.
    studies = [x if x.value_sum is not None else replace(x, value_sum=trained.value_sum) for x in provenance.studies]
    provenance = replace(provenance, studies=studies, warnings=[*(provenance.warnings or ()), *messages])
    least = 1.0 if has is None or has.all() else float((has @ gene_importance(model)).min())
    return replace(model, provenance=provenance, least_coverage=least)


def _warn_of_result(model: Model) -> None:
    ensemble, selection = model.ensemble, model.ensemble.selection
    if ensemble.n_missing:
        warn(f"{ensemble.n_missing:,} missing values were filled with their gene's mean.")
    if selection.method == "training" and model.parameters.pruning != "none" and not selection.double_fault.any():
        warn(
            "Every member's training predictions are perfect, so pruning had nothing to tell them apart by. "
            "Use fewer hidden nodes than samples, or --selection=folds."
        )
    warn_of_empty_classes(model)
