"""From blocks to their sums, and from those to each kind's embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.align.batches import Corrections, Pooled
from daskelm._core.arrays import Array, Block, dense_columns, random_stream, stack
from daskelm._core.devices import open_device
from daskelm._core.embedding.gram import directions_of, gram_of
from daskelm._core.embedding.projection import Embedding
from daskelm._core.embedding.relevance import GeneScores
from daskelm._core.members.kinds import Kind, Projected, Published
from daskelm._core.stats import ClassStats, Survey, survey, survey_ranges
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Ref, few_at_a_time
from daskelm._graphs.reading import LEAST_BLOCKS_TO_GROUP, Reader, together
from daskelm._plan.memory import SUMS_FAN_IN
from daskelm._plan.plan import Plan

# The drawn samples for an embedding that only serves to judge the members, and is not kept.
ENOUGH_TO_JUDGE = 1_000


@dataclass(frozen=True)
class Embeddings:
    survey: Ref
    by_kind: list[list[Ref]]  # and by fit
    corrections: list[Ref]  # by fit, where there are batches
    whole: Ref | None = None  # all the labelled samples, `Pooled`


def add_ranges(reader: Reader, plan: Plan) -> Embeddings:
    graph, sent = reader.graph, reader.graph.send("plan", plan)
    leaves = [graph.call("gene-ranges", _ranges, *block, sent) for block in reader.one_pass(plan.labelled_blocks)]
    ranges = graph.milestone(graph.tree("merge-ranges", Survey.merge, leaves))
    embedding = graph.call("embedding", Published.of_ranges, plan.pool.kinds[0], ranges, plan.pool.n_classes)
    return Embeddings(ranges, [[embedding] * plan.pool.n_fits], [])


def add_embeddings(reader: Reader, plan: Plan) -> Embeddings:
    graph, sent, pool = reader.graph, reader.graph.send("plan", plan), plan.pool
    blocks = reader.one_pass(plan.labelled_blocks)
    # Where workers read many blocks themselves, a task also does the tree's first merge, so that fewer sums travel.
    is_grouped = len(blocks) >= LEAST_BLOCKS_TO_GROUP and len({source for source, _ in blocks}) == 1
    leaves = [
        graph.call("class-sums", _survey, few[0][0], tuple(block for _, block in few), sent)
        for few in few_at_a_time(blocks, SUMS_FAN_IN if is_grouped else 1)
    ]
    sums = graph.milestone(graph.tree("merge-sums", Survey.merge, leaves, SUMS_FAN_IN))
    fits = [graph.call("pool-batches", _pooled, sums, fit, sent) for fit in range(pool.n_fits)]
    holds_all = np.array_equal(pool.sizes[-1], plan.class_sizes)
    whole = fits[-1] if holds_all else graph.call("pool-batches", _pooled, sums, -1, sent)
    corrections = [graph.call("corrections", getattr, fit, "corrections") for fit in fits if plan.batches]
    choices = dict.fromkeys(kind.genes for kind in pool.kinds)
    scores = {choice: [graph.call("rank-genes", choice, fit) for fit in fits] for choice in choices}
    drawing = [ref for choice in dict.fromkeys(k.genes for k in pool.kinds if k.n_drawn) for ref in scores[choice]]
    genes = graph.call("choose-genes", _all_chosen, drawing)
    graph.stage = "basis"
    pieces = add_basis_samples(reader, plan, genes)
    # One task takes all the pieces: they are small, and a tree would copy them at every level.
    drawn, by_kind = graph.call("gather-basis-samples", stack, pieces), list[list[Ref]]()
    for kind in pool.kinds:
        by_kind.append([])
        for fit, (pooled, chosen) in enumerate(zip(fits, scores[kind.genes], strict=True)):
            directions = None
            if isinstance(kind, Projected) and kind.n_gram and len(plan.roles.gram):
                directions = _add_directions(reader, plan, kind, fit, corrections[fit] if corrections else None, chosen)
            graph.stage = "embedding"
            by_kind[-1].append(
                graph.call("embedding", _embedding, kind, fit, pooled, chosen, genes, drawn, directions, sent)
            )
    return Embeddings(sums, by_kind, corrections, whole)


def add_basis_samples(reader: Reader, plan: Plan, genes: Ref) -> list[Ref]:
    """Return pieces of the basis samples' scaled values on some genes."""
    graph, sent = reader.graph, reader.graph.send("plan", plan)
    return [graph.call("basis-samples", _values, *b, sent, genes) for b in reader.holding(plan.roles.basis, genes)]


def _add_directions(reader: Reader, plan: Plan, kind: Projected, fit: int, corrections: Ref | None, scores: Ref) -> Ref:
    graph, sent = reader.graph, reader.graph.send("plan", plan)
    graph.stage, rows = "gram", plan.roles.gram[plan.roles.parts[plan.roles.gram] != fit]
    groups = together(reader.holding(rows, scores))
    leaves = [graph.call("gram", _gram, *few, sent, fit, corrections, scores, kind) for few in groups]
    gram = graph.tree("merge-grams", sum, leaves, SUMS_FAN_IN)
    return graph.milestone(graph.call("directions", directions_of, gram, len(rows), scores, kind, plan.pool.seed))


def _gram(
    sources: list[Matrix],
    blocks: Sequence[BlockSpan],
    plan: Plan,
    fit: int,
    corrections: Corrections | None,
    scores: GeneScores,
    kind: Projected,
) -> Array:
    gram, drawn = np.zeros((1, 1), np.float32), plan.roles.gram[plan.roles.parts[plan.roles.gram] != fit]
    pieces: list[Block] = []
    gathered, device = drawn[:0], open_device(plan.pool.device)
    for source, block in zip(sources, blocks, strict=True):
        rows = block.among(drawn)
        pieces.append(plan.scaled(block.read(source, rows), rows))
        gathered = np.concatenate([gathered, rows])
        # Each product writes the whole matrix, so a thin draw is gathered over several blocks.
        if block is blocks[-1] or len(gathered) >= (block.stop - block.start) // 2:
            gram = gram + gram_of(stack(pieces), plan.batches_of(gathered), corrections, scores, kind, device)
            pieces, gathered = [], drawn[:0]
    return gram


def _ranges(source: Matrix, block: BlockSpan, plan: Plan) -> Survey:
    open_device(plan.pool.device)
    return survey_ranges(block.read(source), plan.roles.labels[block.start : block.stop], plan.scale)


def _survey(source: Matrix, blocks: Sequence[BlockSpan], plan: Plan) -> Survey:
    # A worker that lacks the device should say so now, and not after a pass over the data.
    open_device(plan.pool.device)
    partials, batches, layout = [], plan.batches, plan.layout
    for block in blocks:
        rows, values = slice(block.start, block.stop), block.read(source)
        strata = np.column_stack([plan.roles.parts[rows], plan.batches_of(np.arange(block.start, block.stop))])
        found = survey(
            values, plan.roles.labels[rows], strata, plan.scales, layout.slab_rows, compiled=layout.is_compiled
        )
        partials.append(
            replace(found, n_missing=batches.n_missing(values, rows)) if batches and found.n_missing else found
        )
    return Survey.merge(partials) if len(partials) > 1 else partials[0]


def _pooled(sums: Survey, without: int, plan: Plan) -> Pooled:
    parts = [stats for (part, _), stats in zip(sums.strata, sums.stats, strict=True) if part != without]
    stats = ClassStats.merge(parts, plan.pool.n_classes).without_rare(plan.floor)
    if not plan.batches:
        return Pooled.of(stats)
    pooled = plan.recipe.aligner.pooled(sums, without, plan.batches.has, plan.pool.n_classes)
    return replace(pooled, stats=pooled.stats.where(stats.spread > 0, stats))


def _all_chosen(scores: list[GeneScores]) -> Array:
    return np.unique(np.concatenate([np.empty(0, int), *(own.genes for own in scores)]))


def _values(source: Matrix, block: BlockSpan, plan: Plan, genes: Array) -> Array:
    rows = block.among(plan.roles.basis)
    return dense_columns(plan.scaled(block.read(source, rows), rows), genes)


def _embedding(
    kind: Kind,
    fit: int,
    pooled: Pooled,
    scores: GeneScores,
    genes: Array,
    drawn: Array,
    directions: Array | None,
    plan: Plan,
) -> Embedding:
    """``drawn`` are the basis samples' values on ``genes``."""
    rows = np.flatnonzero(plan.roles.parts[plan.roles.basis] != fit)
    # The draw is as large as the most demanding kind's, and each other kind takes every so many of it.
    wanted = kind.n_drawn if fit == plan.pool.n_fits - 1 else min(kind.n_drawn, ENOUGH_TO_JUDGE)
    rows = rows[:: max(len(rows) // wanted, 1)] if wanted else rows[:0]
    values, columns = np.empty((len(rows), len(scores.genes)), np.float32), np.searchsorted(genes, scores.genes)
    # Row by row, which is faster than an index on both axes and makes no second copy.
    for row, own in zip(rows, values, strict=True):
        drawn[row].take(columns, out=own, mode="clip")
    if pooled.corrections:
        pooled.corrections.apply(values, plan.batches_of(plan.roles.basis[rows]), scores.genes, scores.mean)
    labels = plan.roles.labels[plan.roles.basis[rows]]
    embedding = kind.embed(scores, values, labels, random_stream(plan.pool.seed, "basis"), directions)
    if plan.recipe.novelty is None or kind.name != plan.pool.kinds[0].name:
        return embedding
    # A gene that only batches outside the fit have is not known to be silent.
    silent = plan.recipe.novelty.silent_genes(pooled.stats)
    return replace(embedding, silent=silent[pooled.coverage[silent] > 0])
