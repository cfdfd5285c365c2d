"""The graph from blocks to class sums, and from those to the default recipe's embeddings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from daskelm._core.arrays import Array, dense_columns, random_stream, within
from daskelm._core.embedding import Embedding, fit_embedding
from daskelm._core.moments import ClassSums, class_sums, merge_class_sums, sums_without
from daskelm._core.relevance import GeneScores, score_genes
from daskelm._core.scale import Scale
from daskelm._data.matrix import Matrix
from daskelm._engine.blocks import BlockSpan
from daskelm._engine.graph import SUMS_FAN_IN, Graph, Ref, batches
from daskelm._engine.inputs import Inputs
from daskelm._engine.job import Job, Roles

# This many samples give a class's mean to within 1% of its spread, and summing more would be most of a large run.
MOST_SUMMED_OF_A_CLASS = 2**14
# With fewer, grouping the blocks would leave workers without a task.
LEAST_BLOCKS_TO_GROUP = 64


def add_embeddings(graph: Graph, inputs: Inputs) -> tuple[list[list[Ref]], Ref]:
    """The embeddings by power and fit, and the number of missing values."""
    job, roles, scale = inputs.job, inputs.sent_roles, inputs.scale
    sums = graph.milestone(add_sums(graph, inputs))
    scores = [graph.call("rank-genes", rank_genes, sums, fit, job) for fit in range(job.n_fits)]
    genes = graph.call("choose-genes", chosen_genes, scores)
    blocks = inputs.blocks_with(inputs.roles.basis)
    pieces = [graph.call("basis-samples", basis_samples, *block, roles, scale, genes) for block in blocks]
    # One task takes all the pieces: they are small, and a tree would copy them at every level.
    values = graph.call("gather-basis-samples", np.concatenate, pieces)
    embeddings = [
        [
            graph.call("embedding", embed_genes, scores[fit], genes, values, roles, fit, power, job)
            for fit in range(job.n_fits)
        ]
        for power in job.recipe.powers
    ]
    return embeddings, graph.call("count-missing", attrgetter("missing"), sums)


def add_sums(graph: Graph, inputs: Inputs) -> Ref:
    """Where workers read many blocks themselves, a task also does the tree's first merge, so that fewer sums travel."""
    blocks = inputs.labelled_blocks
    is_grouped = len(blocks) >= LEAST_BLOCKS_TO_GROUP and len({source for source, _ in blocks}) == 1
    leaves = []
    for group in batches(blocks, SUMS_FAN_IN if is_grouped else 1):
        sources, spans = zip(*group, strict=True)
        leaves.append(
            graph.call("class-sums", sum_blocks, sources[0], spans, inputs.sent_roles, inputs.scale, inputs.job)
        )
    return graph.tree("merge-sums", merge_class_sums, leaves, SUMS_FAN_IN)


def sum_blocks(source: Matrix, blocks: Sequence[BlockSpan], roles: Roles, scale: Scale, job: Job) -> ClassSums:
    partials = [sum_block(source, block, roles, scale, job) for block in blocks]
    return merge_class_sums(partials) if len(partials) > 1 else partials[0]


def sum_block(source: Matrix, block: BlockSpan, roles: Roles, scale: Scale, job: Job) -> ClassSums:
    rng, sizes = random_stream(job.settings.seed, "sums", block.start), job.sizes.max(axis=0)

    def draw(label: int, rows: Array) -> Array:
        if sizes[label] <= MOST_SUMMED_OF_A_CLASS:
            return rows
        return np.sort(rng.choice(rows, math.ceil(len(rows) * MOST_SUMMED_OF_A_CLASS / sizes[label]), replace=False))

    labels, parts = (of_sample[block.start : block.stop] for of_sample in (roles.labels, roles.parts))
    return class_sums(block.read(source), labels, parts, job.n_classes, scale, job.layout.slab_rows, draw)


def rank_genes(sums: ClassSums, fit: int, job: Job) -> GeneScores:
    by_class, squares = sums_without(sums, fit, job.n_classes)
    return score_genes(by_class, squares, job.sizes[fit], floor=job.recipe.floor, most=job.recipe.n_genes)


def chosen_genes(scores: Sequence[GeneScores]) -> Array:
    return np.unique(np.concatenate([of_fit.genes for of_fit in scores]))


def basis_samples(source: Matrix, block: BlockSpan, roles: Roles, scale: Scale, genes: Array) -> Array:
    return dense_columns(scale(block.read(source, roles.basis[within(roles.basis, block.start, block.stop)])), genes)


def embed_genes(
    scores: GeneScores, genes: Array, values: Array, roles: Roles, fit: int, power: float, job: Job
) -> Embedding:
    training, columns = np.flatnonzero(roles.parts[roles.basis] != fit), np.searchsorted(genes, scores.genes)
    values = values[training] if len(columns) == len(genes) else values.take(columns, axis=1)[training]
    return fit_embedding(scores, values, power, job.recipe.n_components, random_stream(job.settings.seed, "basis"))
