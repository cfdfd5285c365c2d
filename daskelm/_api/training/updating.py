"""A model learns new samples without its old ones: their moments are merged, and it is trained on a simulation."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np

from daskelm._api.data.labelling import per_sample
from daskelm._api.data.naming import families_of, renamed
from daskelm._api.querying.preparing import prepare_query
from daskelm._api.training.parameters import checked_settings, class_multipliers
from daskelm._api.training.provenance import today
from daskelm._core.arrays import Array, random_stream
from daskelm._core.detection import Probe
from daskelm._core.fits import score_reference
from daskelm._core.growth import Moments, merged, simulated
from daskelm._core.layout import Layout
from daskelm._core.novelty import silent_genes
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
from daskelm._model.hierarchy import tree_of
from daskelm._plan.memory import plan_memory
from daskelm._plan.plan import plan_training
from daskelm._plan.settings import RECIPES
from daskelm._runtime.choosing import require_device, runner_showing
from daskelm._runtime.runner import Runner

# More samples than there really were keep the simulation's own luck small.
SIMULATED_FOR_EACH = 3
# The simulation is held in memory.
MOST_SIMULATED, MOST_SIMULATED_VALUES = 10_000, 2**25


def updated(model: Model, X: Any, y: Any, *, new_study: bool, device: str, verbose: bool, **reading: Any) -> Model:
    """``reading`` is for `prepare_query`."""
    old = model.ensemble.moments
    if old is None:
        raise DataError("This model keeps no sums to add to. Train it again with --updatable.")
    require_device(device)
    query = prepare_query(model, X, columns=(y,) if isinstance(y, str) else (), **reading)
    classes, places, labels = with_new_classes(
        _as_in_training(per_sample(query.contents, y, "y"), model), model.classes
    )
    added = [text_of(label) for label in np.delete(classes, places)]
    if new_study and not np.isin(labels, places).any():
        raise DataError(
            "The new samples share no class with the model, so their study's offset cannot be told from their "
            "biology. Add samples of a known class, or leave out --new-study."
        )
    if added:
        warn(f"New classes: {listing(added, 12)}. If one is another word for a known class, rename it first.")
    if any(e.prototypes and len(e.prototypes.bias) > len(places) for e in model.ensemble.embeddings):
        warn(
            "This model has learned many states within its classes, and an update keeps only the coarser ones. It may "
            "lose accuracy: validate it, or train again on all the data."
        )
    adapter, reader = query.predictor.adapters[0], query.reader()
    with runner_showing("Updating", verbose=verbose) as runner:
        with naming_bad_values(query.contents):
            (new,) = runner.compute(reader.graph, [add_new_moments(reader, adapter, labels, len(classes))])
        measured = ~np.isin(np.arange(model.n_genes), adapter.absent)
        with one_blas_thread():
            moments = merged(old.among(places, len(classes)), new, measured, is_new_study=new_study)
        ensemble = _relearned(model, moments, classes, device, runner)
    if (families := families_of(Targets(classes, labels, None, hierarchy=model.hierarchy))) is not None:
        ensemble = replace(ensemble, calibration=replace(ensemble.calibration, families=families))
    update = {
        "date": today(),
        "source": os.path.basename(redact(query.contents.source)),
        "samples": int(new.sizes.sum()),
        "new_classes": added,
    }
    provenance = model.provenance | {"updates": [*model.provenance.get("updates", []), update]}
    return replace(model, ensemble=ensemble, classes=classes, class_sizes=moments.sizes, provenance=provenance)


def _as_in_training(labels: Any, model: Model) -> Any:
    """A parent's name is no class, so such a sample counts as unlabelled."""
    parents = tree_of(model).names[len(model.classes) :]
    return renamed(renamed(labels, dict(model.parameters.get("rename") or ())), dict.fromkeys(parents))


def _relearned(model: Model, moments: Moments, classes: Array, device: str, runner: Runner) -> Ensemble:
    settings = replace(
        checked_settings(model.parameters | {"device": device}), scale="none", recipe=model.recipe, updatable=False
    )
    weights = model.parameters["class_weight"]
    multipliers = class_multipliers(dict(weights) if isinstance(weights, list) else weights, classes)
    with one_blas_thread():
        genes = _best_genes(model, moments)
        sizes = quotas(
            SIMULATED_FOR_EACH * moments.sizes, min(MOST_SIMULATED, MOST_SIMULATED_VALUES // len(genes)), 0.5
        )
        values, labels = simulated(moments, genes, np.maximum(sizes, 2), random_stream(settings.seed, "simulation"))
        probe = Probe(values[:256], np.arange(len(values))[:256])
        layout = Layout.of(values.shape, probe.values)
        plan = plan_training(settings, layout, probe, "none", labels, None, len(classes), multipliers)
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
