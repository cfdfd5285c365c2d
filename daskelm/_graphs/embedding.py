"""From blocks to their sums, and from those to the embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskelm._core.arrays import Array, Block, dense_columns, stack
from daskelm._core.devices import open_device
from daskelm._core.embedding.fitting import Fit, chosen_genes, directions_of, embed_fit, gram_of, summarise_fit
from daskelm._core.embedding.projection import Embedding, Projection
from daskelm._core.stats import (
    ClassSums,
    Ranges,
    class_sums,
    gene_ranges,
    merge_class_sums,
    merge_ranges,
    range_embedding,
)
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Ref, few_at_a_time
from daskelm._graphs.reading import LEAST_BLOCKS_TO_GROUP, Reader, together
from daskelm._plan.memory import SUMS_FAN_IN
from daskelm._plan.plan import Plan


def add_ranges(reader: Reader, plan: Plan) -> tuple[Ref, list[Ref], list[list[Ref]]]:
    """As `add_projections`. No label shapes this embedding, so the fits share it."""
    graph, sent = reader.graph, reader.graph.send("plan", plan)
    leaves = [graph.call("gene-ranges", _ranges, *block, sent) for block in reader.one_pass(plan.labelled_blocks)]
    ranges = graph.milestone(graph.tree("merge-ranges", merge_ranges, leaves))
    embedding = graph.call("embedding", range_embedding, ranges, plan.class_sizes)
    return ranges, [], [[embedding] * plan.pool.n_fits]


def add_projections(reader: Reader, plan: Plan, projection: Projection) -> tuple[Ref, list[Ref], list[list[Ref]]]:
    """The sums, the fits, and the embeddings by power and fit."""
    graph, sent = reader.graph, reader.graph.send("plan", plan)
    blocks = reader.one_pass(plan.labelled_blocks)
    # Where workers read many blocks themselves, a task also does the tree's first merge, so that fewer sums travel.
    is_grouped = len(blocks) >= LEAST_BLOCKS_TO_GROUP and len({source for source, _ in blocks}) == 1
    leaves = [
        graph.call("class-sums", _sums, few[0][0], tuple(block for _, block in few), sent)
        for few in few_at_a_time(blocks, SUMS_FAN_IN if is_grouped else 1)
    ]
    sums = graph.milestone(graph.tree("merge-sums", merge_class_sums, leaves, SUMS_FAN_IN))
    fits = [graph.call("rank-genes", _fit, sums, number, sent, projection) for number in range(plan.pool.n_fits)]
    genes = graph.call("choose-genes", chosen_genes, fits)
    graph.stage = "basis"
    pieces = [graph.call("basis-samples", _values, *b, sent, genes) for b in reader.holding(plan.roles.basis, genes)]
    # One task takes all the pieces: they are small, and a tree would copy them at every level.
    values = graph.call("gather-basis-samples", np.concatenate, pieces)
    directions = [
        _add_directions(reader, plan, fit, at) if len(plan.roles.gram) else None for at, fit in enumerate(fits)
    ]
    graph.stage = "embedding"
    return (
        sums,
        fits,
        [
            [
                graph.call("embedding", _embedding, fit, genes, values, sent, at, power, projection, directions[at])
                for at, fit in enumerate(fits)
            ]
            for power in projection.powers
        ],
    )


def _add_directions(reader: Reader, plan: Plan, fit: Ref, number: int) -> Ref:
    graph, sent, projection = reader.graph, reader.graph.send("plan", plan), plan.recipe.projection
    assert projection is not None
    graph.stage, rows = "gram", plan.roles.gram[plan.roles.parts[plan.roles.gram] != number]
    leaves = [
        graph.call("gram", _gram, *few, sent, fit, number, projection.powers[0])
        for few in together(reader.holding(rows, fit))
    ]
    gram = graph.tree("merge-grams", sum, leaves, SUMS_FAN_IN)
    counts = (projection.n_components, plan.most_directions)
    return graph.milestone(graph.call("directions", directions_of, gram, len(rows), fit, *counts, plan.pool.seed))


def _gram(sources: list[Matrix], blocks: Sequence[BlockSpan], plan: Plan, fit: Fit, number: int, power: float) -> Array:
    gram, drawn = np.zeros((1, 1), np.float32), plan.roles.gram[plan.roles.parts[plan.roles.gram] != number]
    pieces: list[Block] = []
    gathered = drawn[:0]
    for source, block in zip(sources, blocks, strict=True):
        rows = block.among(drawn)
        pieces.append(plan.scaled(block.read(source, rows), rows))
        gathered = np.concatenate([gathered, rows])
        # Each product writes the whole matrix, so a thin draw is gathered over several blocks.
        if block is blocks[-1] or len(gathered) >= (block.stop - block.start) // 2:
            codes = plan.batches.codes[gathered] if plan.batches else None
            gram = gram + gram_of(stack(pieces), codes, fit, power, open_device(plan.pool.device))
            pieces, gathered = [], drawn[:0]
    return gram


def _ranges(source: Matrix, block: BlockSpan, plan: Plan) -> Ranges:
    open_device(plan.pool.device)
    return gene_ranges(block.read(source), plan.roles.labels[block.start : block.stop], plan.scale)


def _sums(source: Matrix, blocks: Sequence[BlockSpan], plan: Plan) -> ClassSums:
    # A worker that lacks the device should say so now, and not after a pass over the data.
    open_device(plan.pool.device)
    partials, batches = [], plan.batches
    for block in blocks:
        rows, scales = slice(block.start, block.stop), batches.scales if batches else [plan.scale]
        strata = plan.roles.parts[rows].astype(int) * len(scales) + (batches.codes[rows] if batches else 0)
        values, labels, layout = block.read(source), plan.roles.labels[rows], plan.layout
        sums = class_sums(
            values, labels, strata, scales, layout.slab_rows, plan.pool.n_classes, compiled=layout.is_compiled
        )
        partials.append(replace(sums, missing=batches.n_missing(values, rows)) if batches and sums.missing else sums)
    return merge_class_sums(partials) if len(partials) > 1 else partials[0]


def _fit(sums: ClassSums, number: int, plan: Plan, projection: Projection) -> Fit:
    return summarise_fit(sums, number, plan.pool.sizes[number], projection, plan.roles, plan.batches)


def _values(source: Matrix, block: BlockSpan, plan: Plan, genes: Array) -> Array:
    rows = block.among(plan.roles.basis)
    return dense_columns(plan.scaled(block.read(source, rows), rows), genes)


def _embedding(
    fit: Fit,
    genes: Array,
    values: Array,
    plan: Plan,
    number: int,
    power: float,
    projection: Projection,
    directions: Array | None,
) -> Embedding:
    rows = np.flatnonzero(plan.roles.parts[plan.roles.basis] != number)
    batches = plan.batches.codes[plan.roles.basis[rows]] if plan.batches else None
    return embed_fit(fit, genes, values, rows, batches, power, projection, plan.pool.seed, directions)
