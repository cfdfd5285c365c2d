"""An update's two stages: merge the new samples' sums, and train on them beside a simulation of the old ones."""

import math
from dataclasses import replace

import numpy as np

from daskelm._api.data.naming import families_of
from daskelm._api.querying.query import Query
from daskelm._api.training.parameters import class_multipliers
from daskelm._core.align.batches import Pooled
from daskelm._core.arrays import Array, random_stream
from daskelm._core.growth import Variation, merged, put_real, simulated
from daskelm._core.layout import Layout
from daskelm._core.members.kinds import Shape
from daskelm._core.recipes import RECIPES
from daskelm._core.scale.detection import Preview
from daskelm._core.splits import draw_rows, quotas
from daskelm._core.stats import ClassStats
from daskelm._core.transform import MatchGenes
from daskelm._data.labels.targets import Targets
from daskelm._data.matrix import MemoryMatrix
from daskelm._graphs.graph import Graph
from daskelm._graphs.growth import add_new_samples, add_new_values
from daskelm._graphs.task import one_blas_thread
from daskelm._graphs.training import add_training
from daskelm._model.ensemble import Ensemble, Model
from daskelm._model.parameters import Parameters
from daskelm._model.predictor import Predictor
from daskelm._plan.memory import plan_memory
from daskelm._plan.plan import plan_training
from daskelm._runtime.runner import Runner

# The simulation is held in memory.
MOST_SIMULATED, MOST_SIMULATED_VALUES = 10_000, 2**25


def grown(
    stats: ClassStats,
    variation: Variation,
    query: Query,
    labels: Array,
    known: Array,
    kept: Array,
    n_classes: int,
    runner: Runner,
) -> tuple[ClassStats, Variation]:
    """``known`` are the old classes' numbers among all the classes, and ``kept`` those that remain."""
    reader = query.reader()
    sums, new = runner.compute(reader.graph, add_new_samples(reader, query.predictor, labels, query.batches, n_classes))
    with one_blas_thread():
        old = replace(stats, classes=known), variation.renumbered(known)
        return merged(*old, sums, new, _measured(query), kept, n_classes, has_offsets=query.batching is not None)


def relearn(
    model: Model,
    stats: ClassStats,
    variation: Variation,
    query: Query,
    targets: Targets,
    parameters: Parameters,
    runner: Runner,
) -> tuple[Ensemble, Array, Array]:
    """Train as `fit` does, on the genes that it would choose. Also return the new rows that took part, and their labels
    from the result."""
    before, n_classes, n_samples = model.ensemble, len(targets.classes), int(stats.counts.sum())
    recipe = RECIPES[model.recipe].suited_to(Shape(n_samples, model.n_genes, n_classes), parameters.n_members)
    rng, reader, codes = random_stream(parameters.random_state, "simulation"), query.reader(), query.batches
    with one_blas_thread():
        genes = np.unique(np.concatenate([x(Pooled.of(stats)).genes for x in {kind.genes for kind in recipe.kinds}]))
        # More samples than there really were would make the noise in their means look like markers.
        most = min(MOST_SIMULATED, MOST_SIMULATED_VALUES // len(genes))
        sizes = np.maximum(quotas(np.rint(stats.counts).astype(int), most, 0.5), 2)
        values, labels = simulated(stats, variation, genes, sizes, rng)
    rows = draw_rows(targets.labels, math.ceil(len(labels) * targets.sizes.sum() / n_samples), rng, power=0.5)
    real = np.vstack(runner.compute(reader.graph, add_new_values(reader, query.predictor, rows, codes, genes)))
    with one_blas_thread():
        places = put_real(values, labels, real, targets.labels[rows], codes[rows], _measured(query)[:, genes])
        preview = Preview(values[:256], np.arange(len(values))[:256])
        settled, layout = replace(parameters, recipe=model.recipe, updatable=False), Layout.of(values.shape, values)
        multipliers = class_multipliers(parameters, targets.classes)
        plan = plan_training(settled, layout, preview, "none", labels, None, n_classes, multipliers)
    memory = plan_memory(plan, runner.capacity())
    memory.require_fit()
    graph, families = Graph(memory), families_of(targets)
    after = runner.compute(graph, [add_training(graph, MemoryMatrix(values), plan).ensemble])[0].without_unread()
    with one_blas_thread():
        tally = Predictor(after, []).tally([embedding(values[places[places >= 0]]) for embedding in after.embeddings])
    assert recipe.novelty
    # The old quantiles stay, so the share in these genes is measured as it was for them.
    silent, in_counts = recipe.novelty.silent_genes(stats), before.embeddings[0].silent_in_counts
    embeddings = [replace(e, genes=genes[e.genes], silent=silent, silent_in_counts=in_counts) for e in after.embeddings]
    # Simulated samples are tidier than real ones, so what real held-out samples showed of confidence and novelty stays.
    old, novelty = before.novelty, after.novelty
    novelty = old and novelty and replace(novelty, ratios=old.ratios, silent_share=old.silent_share, louder=old.louder)
    after = replace(
        before,
        embeddings=embeddings,
        members=after.members,
        selection=replace(after.selection, method="simulation"),
        calibration=before.calibration if families is None else replace(before.calibration, families=families),
        kinds=after.kinds,
        pool=after.pool,
        novelty=novelty,
    )
    return after, rows[places >= 0], tally.winners()


def _measured(query: Query) -> Array:
    return np.array([transform.step(MatchGenes).repeats > 0 for transform in query.predictor.transforms])
