"""The moments of labelled samples: those of training, or of an update."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from daskelm._core.arrays import Array, dense_columns, random_stream
from daskelm._core.embedding.fitting import chosen_genes
from daskelm._core.growth import moments_of
from daskelm._core.reference import Reference
from daskelm._core.scale.normalisation import Scale
from daskelm._core.splits import draw_rows
from daskelm._core.stats import ClassSums, class_sums, merge_class_sums, sums_without
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Ref
from daskelm._graphs.reading import Reader
from daskelm._model.adapter import Adapter
from daskelm._plan.memory import SUMS_FAN_IN
from daskelm._plan.plan import Plan

# The factors come from a draw of at most so many samples, and of values.
MOST_DRAWN, MOST_DRAWN_VALUES = 4_000, 2**24
AS_THEY_ARE = Scale("none", "none", 1.0, *[np.empty(0)] * 3)


def add_training_moments(reader: Reader, plan: Plan, sums: Ref, fit: Ref) -> Ref:
    """Of all the labelled samples. With batches the last ``fit`` has seen them all, and taken out their offsets."""
    graph, rows = reader.graph, plan.roles.basis
    strata = plan.roles.labels[rows].astype(int)
    if plan.batches:
        reference = graph.call("reference", getattr, fit, "reference")
        strata += plan.batches.codes[rows].astype(int) * plan.pool.n_classes
    else:
        reference = graph.call("reference", _reference, sums, plan.class_sizes)
    genes, sent = graph.call("choose-genes", chosen_genes, [fit]), graph.send("plan", plan)
    return _add_moments(reader, reference, plan.class_sizes, genes, rows, strata, _as_trained, sent)


def add_new_moments(reader: Reader, adapter: Adapter, labels: Array, n_classes: int) -> Ref:
    """On the genes and scale of the ``adapter``'s model."""
    graph, genes = reader.graph, adapter.embeddings[0].genes
    sent, sizes = graph.send("model", adapter), np.bincount(labels[labels >= 0], minlength=n_classes)
    leaves = [
        graph.call("class-sums", _sums, source, block, sent, labels[block.start : block.stop], n_classes)
        for source, block in reader.holding(np.flatnonzero(labels >= 0))
    ]
    reference = graph.call(
        "reference", _reference, graph.tree("merge-sums", merge_class_sums, leaves, SUMS_FAN_IN), sizes
    )
    rows = draw_rows(labels, min(MOST_DRAWN, MOST_DRAWN_VALUES // len(genes)), random_stream(0, "draw"), power=1)
    return _add_moments(reader, reference, sizes, graph.send("genes", genes), rows, labels[rows], _adapted, sent)


def _add_moments(
    reader: Reader,
    reference: Ref,
    sizes: Array,
    genes: Ref,
    rows: Array,
    strata: Array,
    read: Callable[..., Array],
    scaler: Ref,
) -> Ref:
    graph = reader.graph
    drawn = [
        graph.call("basis-samples", read, source, block, block.among(rows), scaler, genes)
        for source, block in reader.holding(rows, genes)
    ]
    return graph.call("moments", moments_of, reference, sizes, genes, drawn, strata, random_stream(0, "factors"))


def _reference(sums: ClassSums, sizes: Array) -> Reference:
    return Reference.of(*sums_without(sums, -1, len(sizes)), sizes)


def _as_trained(source: Matrix, block: BlockSpan, rows: Array, plan: Plan, genes: Array) -> Array:
    return dense_columns(plan.scaled(block.read(source, rows), rows), genes)


def _adapted(source: Matrix, block: BlockSpan, rows: Array, adapter: Adapter, genes: Array) -> Array:
    return dense_columns(adapter.as_judged(block.read(source, rows)), genes).astype(np.float32)


def _sums(source: Matrix, block: BlockSpan, adapter: Adapter, labels: Array, n_classes: int) -> ClassSums:
    scaled = adapter.as_judged(block.read(source))
    return class_sums(scaled, labels, np.zeros(len(labels), int), [AS_THEY_ARE], block.layout.slab_rows, n_classes)
