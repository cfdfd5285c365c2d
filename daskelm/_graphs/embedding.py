"""From blocks to their sums, and from those to the embeddings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daskelm._core.arrays import Array, dense_columns, random_stream
from daskelm._core.embedding import Embedding, Projection, fit_embedding, range_embedding
from daskelm._core.moments import (
    ClassSums,
    Ranges,
    class_sums,
    gene_ranges,
    merge_class_sums,
    merge_ranges,
    sums_without,
)
from daskelm._core.relevance import GeneScores, score_genes
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Ref, few_at_a_time
from daskelm._graphs.reading import Reader
from daskelm._plan.memory import SUMS_FAN_IN
from daskelm._plan.plan import Plan

# With fewer, grouping the blocks would leave workers without a task.
LEAST_BLOCKS_TO_GROUP = 64


def add_ranges(reader: Reader, plan: Plan) -> tuple[Ref, list[list[Ref]]]:
    """The sums, and the embeddings by power and fit. No label shapes this one, so the fits share it."""
    graph, sent = reader.graph, reader.graph.send("plan", plan)
    leaves = [graph.call("gene-ranges", _ranges, *block, sent) for block in reader.one_pass(plan.labelled_blocks)]
    ranges = graph.milestone(graph.tree("merge-ranges", merge_ranges, leaves))
    embedding = graph.call("embedding", range_embedding, ranges, plan.class_sizes)
    return ranges, [[embedding] * plan.pool.n_fits]


def add_projections(reader: Reader, plan: Plan, projection: Projection) -> tuple[Ref, list[list[Ref]]]:
    """The sums, and the embeddings by power and fit."""
    graph, sent, fits = reader.graph, reader.graph.send("plan", plan), range(plan.pool.n_fits)
    blocks = reader.one_pass(plan.labelled_blocks)
    # Where workers read many blocks themselves, a task also does the tree's first merge, so that fewer sums travel.
    is_grouped = len(blocks) >= LEAST_BLOCKS_TO_GROUP and len({source for source, _ in blocks}) == 1
    leaves = [
        graph.call("class-sums", _sums, few[0][0], tuple(block for _, block in few), sent)
        for few in few_at_a_time(blocks, SUMS_FAN_IN if is_grouped else 1)
    ]
    sums = graph.milestone(graph.tree("merge-sums", merge_class_sums, leaves, SUMS_FAN_IN))
    scores = [graph.call("rank-genes", _scores, sums, fit, plan.pool.sizes[fit], projection) for fit in fits]
    genes = graph.call("choose-genes", _genes, scores)
    graph.stage = "basis"
    pieces = [graph.call("basis-samples", _values, *b, sent, genes) for b in reader.holding(plan.roles.basis, genes)]
    # One task takes all the pieces: they are small, and a tree would copy them at every level.
    values = graph.call("gather-basis-samples", np.concatenate, pieces)
    graph.stage = "embedding"
    return sums, [
        [graph.call("embedding", _embedding, scores[fit], genes, values, sent, fit, power, projection) for fit in fits]
        for power in projection.powers
    ]


def _ranges(source: Matrix, block: BlockSpan, plan: Plan) -> Ranges:
    return gene_ranges(block.read(source), plan.roles.labels[block.start : block.stop], plan.scale)


def _sums(source: Matrix, blocks: Sequence[BlockSpan], plan: Plan) -> ClassSums:
    partials = []
    for block in blocks:
        labels, parts = plan.roles.labels[block.start : block.stop], plan.roles.parts[block.start : block.stop]
        rng, sizes = random_stream(plan.pool.seed, "sums", block.start), plan.pool.sizes.max(axis=0)
        partials.append(class_sums(block.read(source), labels, parts, plan.scale, plan.layout.slab_rows, sizes, rng))
    return merge_class_sums(partials) if len(partials) > 1 else partials[0]


def _scores(sums: ClassSums, fit: int, sizes: Array, projection: Projection) -> GeneScores:
    return score_genes(*sums_without(sums, fit, len(sizes)), sizes, floor=projection.floor, most=projection.n_genes)


def _genes(scores: Sequence[GeneScores]) -> Array:
    return np.unique(np.concatenate([of_fit.genes for of_fit in scores]))


def _values(source: Matrix, block: BlockSpan, plan: Plan, genes: Array) -> Array:
    return dense_columns(plan.scale(block.read(source, plan.roles.basis)), genes)


def _embedding(
    scores: GeneScores, genes: Array, values: Array, plan: Plan, fit: int, power: float, projection: Projection
) -> Embedding:
    training, columns = np.flatnonzero(plan.roles.parts[plan.roles.basis] != fit), np.searchsorted(genes, scores.genes)
    values = values[training] if len(columns) == len(genes) else values.take(columns, axis=1)[training]
    return fit_embedding(scores, values, power, projection.n_components, random_stream(plan.pool.seed, "basis"))
