"""What an updatable model keeps of labelled samples: those of training, or of an update."""

import numpy as np

from daskelm._core.arrays import Array, dense_columns, random_stream
from daskelm._core.growth import variation_of
from daskelm._core.scale.normalisation import Scale
from daskelm._core.splits import draw_rows
from daskelm._core.stats import ClassStats, Survey, survey
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.embedding import add_basis_samples
from daskelm._graphs.graph import Ref
from daskelm._graphs.reading import Reader
from daskelm._model.predictor import Predictor
from daskelm._plan.memory import SUMS_FAN_IN
from daskelm._plan.plan import Plan

# The factors come from a draw of at most so many samples, and of values.
MOST_DRAWN, MOST_DRAWN_VALUES = 4_000, 2**24
AS_THEY_ARE = Scale("none", "none", 1.0, *[np.empty(0)] * 3)


def add_training_variation(reader: Reader, plan: Plan, stats: Ref, embedding: Ref) -> Ref:
    graph, rows = reader.graph, plan.roles.basis
    strata = plan.batches_of(rows) * plan.pool.n_classes + plan.roles.labels[rows]
    genes = graph.call("choose-genes", getattr, embedding, "genes")
    drawn = add_basis_samples(reader, plan, genes)
    return graph.call("variation", variation_of, stats, genes, drawn, strata)


def add_new_samples(reader: Reader, predictor: Predictor, labels: Array, batches: Array, n_classes: int) -> list[Ref]:
    """Return their `Survey` and their `Variation`, on the model's genes and scale."""
    graph, genes = reader.graph, predictor.ensemble.embeddings[0].genes
    sent = graph.send("model", predictor), graph.send("batches", batches)
    leaves = [
        graph.call("class-sums", _survey, source, block, labels[block.start : block.stop], *sent)
        for source, block in reader.holding(np.flatnonzero(labels >= 0))
    ]
    sums = graph.tree("merge-sums", Survey.merge, leaves, SUMS_FAN_IN)
    stats = graph.call("class-stats", ClassStats.merge, graph.call("strata", getattr, sums, "stats"), n_classes)
    rows = draw_rows(labels, min(MOST_DRAWN, MOST_DRAWN_VALUES // len(genes)), random_stream(0, "draw"), power=1)
    strata = batches[rows].astype(int) * n_classes + labels[rows]
    drawn = add_new_values(reader, predictor, rows, batches, genes)
    return [sums, graph.call("variation", variation_of, stats, graph.send("genes", genes), drawn, strata)]


def add_new_values(reader: Reader, predictor: Predictor, rows: Array, batches: Array, genes: Array) -> list[Ref]:
    """Return pieces of some rows' values on some of the model's genes."""
    sent = reader.graph.send("model", predictor), reader.graph.send("batches", batches)
    chosen = reader.graph.send("genes", genes)
    return [
        reader.graph.call("basis-samples", _values, source, block, block.among(rows), chosen, *sent)
        for source, block in reader.holding(rows, chosen)
    ]


def _values(source: Matrix, block: BlockSpan, rows: Array, genes: Array, predictor: Predictor, batches: Array) -> Array:
    return dense_columns(predictor.scaled(block.read(source, rows), batches[rows]), genes).astype(np.float32)


def _survey(source: Matrix, block: BlockSpan, labels: Array, predictor: Predictor, batches: Array) -> Survey:
    batches = batches[block.start : block.stop]
    scaled, strata = predictor.scaled(block.read(source), batches), np.column_stack([0 * batches, batches])
    return survey(scaled, labels, strata, [AS_THEY_ARE] * len(predictor.transforms), block.layout.slab_rows)
