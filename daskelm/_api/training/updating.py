"""A model learns new samples without its old ones: their moments are merged, and it is trained on a simulation."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from daskelm._api.data.labelling import required_labels
from daskelm._api.data.naming import families_of, on_leaves, parents_among, renamed
from daskelm._api.describing.contradictions import contradicted
from daskelm._api.querying.calls import Thresholds
from daskelm._api.querying.preparing import prepare_query
from daskelm._api.querying.query import Query
from daskelm._api.training.parameters import class_multipliers
from daskelm._api.training.provenance import study_of, today, trained_on, value_sum_of
from daskelm._core.arrays import Array, random_stream
from daskelm._core.calls.novelty import silent_genes
from daskelm._core.embedding.fitting import score_reference
from daskelm._core.evidence.contradictions import better_names
from daskelm._core.evidence.metrics import confusion_matrix
from daskelm._core.growth import Moments, merged, simulated
from daskelm._core.layout import Layout
from daskelm._core.scale.detection import Preview
from daskelm._core.splits import quotas
from daskelm._data.annotations import text_of
from daskelm._data.blocks import naming_bad_values
from daskelm._data.labels.targets import Targets, with_new_classes
from daskelm._data.matrix import MemoryMatrix
from daskelm._errors import DataError, listing, redact, warn
from daskelm._graphs.graph import Graph
from daskelm._graphs.growth import add_new_moments
from daskelm._graphs.task import one_blas_thread
from daskelm._graphs.training import add_training
from daskelm._model.ensemble import Ensemble, Model
from daskelm._model.predictor import Answers, join_answers
from daskelm._model.provenance import Update
from daskelm._plan.memory import plan_memory
from daskelm._plan.plan import plan_training
from daskelm._plan.settings import RECIPES
from daskelm._runtime.choosing import require_device, runner_showing
from daskelm._runtime.runner import Runner

# More samples than there really were keep the simulation's own luck small.
SIMULATED_FOR_EACH = 3
# The simulation is held in memory.
MOST_SIMULATED, MOST_SIMULATED_VALUES = 10_000, 2**25


def updated(model: Model, X: Any, y: Any, parameters: Mapping[str, Any], *, batches: Any, **reading: Any) -> Model:
    """``parameters`` are the estimator's, as they now are. ``reading`` is for `prepare_query`."""
    new_study = batches is True
    old, device, tree = model.ensemble.moments, parameters["device"], parameters["hierarchy"]
    if old is None:
        raise DataError("This model keeps no sums to add to. Train it again with --updatable.")
    require_device(device)
    # New samples need not have training's column of parents.
    columns = {
        "y": required_labels(y),
        "hierarchy": tree if isinstance(tree, str) and tree != model.parameters.hierarchy else None,
    }
    query = prepare_query(model, X, columns=columns, min_coverage=parameters["min_coverage"], device=device, **reading)
    answers = join_answers(list(query.answers(verbose=parameters["verbose"])))
    given, hierarchy, n_coarse = _on_leaves(query, parameters["rename"], tree, model)
    classes, places, labels = with_new_classes(given, model.classes, n_coarse)
    targets = Targets(classes, labels, None, hierarchy=hierarchy)
    labels = _without_empty(targets, places, answers.is_empty)
    _warn_of_discord(answers, labels, places, classes, new_study=new_study)
    if seen := trained_on(model, query.parts(targets)):
        warn(f"The new samples seem to be those of {seen}, which the model has learned already. They now count twice.")
    kept = _leaves(classes, hierarchy)
    added = [text_of(label) for label in np.delete(classes, places)]
    if new_study and not np.isin(labels, places).any():
        raise DataError(
            "The new samples share no class with the model, so their study's offset cannot be told from their "
            "biology. Add samples of a known class, or leave out --new-study."
        )
    if added:
        warn(
            f"New classes: {listing(added, 12)}. If one is another word for a known class, rename it first (--rename)."
        )
    if model.hierarchy and (roots := [name for name in added if name not in dict(hierarchy)]):
        warn(f"The hierarchy gives {listing(roots)} no parent. Name one with --hierarchy, unless that is meant.")
    if any(e.prototypes and len(e.prototypes.bias) > len(places) for e in model.ensemble.embeddings):
        warn(
            "This model has learned many states within its classes, and an update keeps only the coarser ones. It may "
            "lose accuracy: validate it, or train again on all the data."
        )
    adapter, reader = query.predictor.adapters[0], query.reader()
    with runner_showing("Updating", verbose=parameters["verbose"]) as runner:
        with naming_bad_values(query.contents):
            (new,) = runner.compute(reader.graph, [add_new_moments(reader, adapter, labels, len(classes))])
        measured = ~np.isin(np.arange(model.n_genes), adapter.absent)
        with one_blas_thread():
            moments = merged(old.among(places, len(classes)), new, measured, is_new_study=new_study).only(kept)
        ensemble = _relearned(model, moments, classes[kept], device, runner)
    if (families := families_of(replace(targets, classes=classes[kept]))) is not None:
        ensemble = replace(ensemble, calibration=replace(ensemble.calibration, families=families))
    name, value_sum = (
        os.path.basename(redact(query.contents.source)),
        value_sum_of(query.contents, targets, model.parameters.panel_genes),
    )
    study = replace(study_of(name, query.contents, targets, value_sum=value_sum), samples=int(new.sizes.sum()))
    provenance = replace(model.provenance, updates=[*model.provenance.updates, Update(today(), study, added)])
    model = replace(model, classes=classes[kept], class_sizes=moments.sizes, hierarchy=hierarchy)
    return replace(model, ensemble=ensemble, provenance=provenance)


def _without_empty(targets: Targets, known: Array, is_empty: Array) -> Array:
    labels = np.where(is_empty, -1, targets.labels)
    sizes = np.bincount(labels[labels >= 0], minlength=len(targets.classes))
    if not sizes.any() or np.any(np.delete(sizes, known) < 2):
        raise DataError(
            "Too few of the new samples have any value for the model's genes: a new class needs 2. Check the matrix, "
            "and --layer."
        )
    if n_empty := int(targets.sizes.sum() - sizes.sum()):
        warn(f"{n_empty:,} of the new samples have only zeros or missing values, and are left out.")
    return labels


def _warn_of_discord(answers: Answers, labels: Array, known: Array, classes: Array, *, new_study: bool) -> None:
    """The model as it is has not seen the new samples, so they test it, and it tests their labels."""
    if not (rows := np.isin(labels, known)).any():
        return
    confusion = confusion_matrix(known[answers.labels[rows]], labels[rows], len(classes))
    if pairs := better_names(confusion, known):
        warn(contradicted("the new samples", "the model as it was", pairs, classes))
    elif not new_study and np.mean(answers.typicality[rows] < Thresholds.novelty_quantile) > 0.5:
        warn(
            "Most of the new samples of known classes are unlike training, and the difference is learned as part of "
            "their classes. If they are from another study, give --new-study; if of another tissue, leave them out."
        )


def _on_leaves(query: Query, rename: Any, tree: Any, model: Model) -> tuple[Any, list[list[str]], int]:
    labels, column = renamed(query.values["y"], rename), None
    if "hierarchy" in query.values or (isinstance(tree, str) and tree in query.contents.table.columns):
        column = renamed(
            query.values["hierarchy"] if "hierarchy" in query.values else query.contents.column(tree), rename
        )
    elif tree is None or isinstance(tree, str):
        tree = {}
    return on_leaves(labels, tree, column, drop_rare=False, model=model)


def _leaves(classes: Array, hierarchy: list[list[str]]) -> Array:
    """As in training, a class whose children have samples is no longer one."""
    names = list(map(text_of, classes))
    is_parent = np.isin(names, list(parents_among(names, dict(hierarchy))))
    if np.count_nonzero(~is_parent) < 2:
        raise DataError(f"--hierarchy leaves only one of the classes ({listing(names)}) as a leaf. Two are needed.")
    if is_parent.any():
        warn(
            f"{listing(classes[is_parent])} will be known only by the children that the new samples bring, since the "
            "model learns from the leaves. It can still be a call."
        )
    return np.flatnonzero(~is_parent)


def _relearned(model: Model, moments: Moments, classes: Array, device: str, runner: Runner) -> Ensemble:
    settings = replace(model.parameters, device=device, scale="none", recipe=model.recipe, updatable=False)
    multipliers = class_multipliers(settings, classes)
    with one_blas_thread():
        genes = _best_genes(model, moments)
        sizes = quotas(
            SIMULATED_FOR_EACH * moments.sizes, min(MOST_SIMULATED, MOST_SIMULATED_VALUES // len(genes)), 0.5
        )
        values, labels = simulated(
            moments, genes, np.maximum(sizes, 2), random_stream(settings.random_state, "simulation")
        )
        preview = Preview(values[:256], np.arange(len(values))[:256])
        layout = Layout.of(values.shape, preview.values)
        plan = plan_training(settings, layout, preview, "none", labels, None, len(classes), multipliers)
    memory = plan_memory(plan, runner.capacity())
    memory.require_fit()
    graph, before = Graph(memory), model.ensemble
    after: Ensemble = runner.compute(graph, [add_training(graph, MemoryMatrix(values), plan).ensemble])[0]
    silent = silent_genes(moments.means) if before.of_cells else np.empty(0, int)
    # Simulated samples are tidier than real ones, so what real held-out samples showed of confidence and novelty stays.
    return replace(
        before,
        embeddings=[replace(e, genes=genes[e.genes], silent=silent) for e in after.embeddings],
        members=after.members,
        selection=replace(after.selection, method="simulation"),
        novelty=before.novelty and after.novelty and replace(before.novelty, typical=after.novelty.typical),
        reference=moments.reference,
        moments=moments,
    )


def _best_genes(model: Model, moments: Moments) -> Array:
    """Those that training on all the samples would choose."""
    projection, sizes = RECIPES[model.recipe].projection, moments.sizes
    assert projection is not None
    return score_reference(moments.reference, sizes, projection.suited_to(model.n_genes, len(sizes), 1)).genes
