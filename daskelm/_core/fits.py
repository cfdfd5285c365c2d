"""From the class sums to one fit's genes and reference, and with the basis samples to its embeddings."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Block, Record, random_stream
from daskelm._core.batches import Batches, Corrections, by_batch, in_row_order, pool_batches
from daskelm._core.embedding import Embedding, Projection, fit_embedding
from daskelm._core.members import Placed, join_placed, place_samples
from daskelm._core.moments import ClassSums, sums_without
from daskelm._core.novelty import silent_genes
from daskelm._core.reference import Reference
from daskelm._core.relevance import GeneScores, score_genes
from daskelm._core.splits import Roles


@dataclass(frozen=True)
class Fit(Record):
    scores: GeneScores
    reference: Reference
    corrections: Corrections | None


def summarise_fit(
    sums: ClassSums, fit: int, sizes: Array, projection: Projection, roles: Roles, batches: Batches | None
) -> Fit:
    """``sizes`` are those of the classes without the part ``fit``."""
    if batches is None:
        by_class, squares = sums_without(sums, fit, len(sizes))
        scores = score_genes(by_class, squares, sizes, floor=projection.floor, most=projection.n_genes)
        return Fit(scores, Reference.of(by_class, squares, sizes), None)
    used, counts = roles.labels >= 0, np.zeros((roles.parts.max() + 1, len(batches.has), len(sizes)), int)
    np.add.at(counts, (roles.parts[used], batches.codes[used], roles.labels[used]), 1)
    reference, corrections = pool_batches(sums, fit, counts, batches.has, cells=batches.are_cells)
    coverage = counts[np.arange(len(counts)) != fit].sum(axis=(0, 2)) @ batches.has / sizes.sum()
    # These are the sums that the samples would have had without their batches' offsets and gaps.
    means = reference.means.astype(np.float64)
    by_class, squares = sizes[:, None] * means, sizes @ means**2 + sizes.sum() * reference.within**2
    scores = score_genes(by_class, squares, sizes, floor=projection.floor, most=projection.n_genes, coverage=coverage)
    if not batches.are_cells:
        # What a study lacks is then estimated around a point that favours no class.
        middle = reference.middle[scores.genes]
        scores = replace(scores, mean=middle, centroids=means[:, scores.genes] - middle)
    return Fit(scores, reference, corrections)


def chosen_genes(fits: list[Fit]) -> Array:
    return np.unique(np.concatenate([fit.scores.genes for fit in fits]))


def embed_fit(
    fit: Fit,
    genes: Array,
    values: Array,
    rows: Array,
    batches: Array | None,
    power: float,
    projection: Projection,
    seed: int,
) -> Embedding:
    """``values`` are the basis samples' on ``genes``. The fit trains on these ``rows``, of these ``batches``."""
    columns = np.searchsorted(genes, fit.scores.genes)
    values = values[rows] if len(columns) == len(genes) else values.take(columns, axis=1)[rows]
    if fit.corrections and batches is not None:
        fit.corrections.apply(values, batches, fit.scores.genes, fit.scores.mean)
    embedding = fit_embedding(fit.scores, values, power, projection.n_components, random_stream(seed, "basis"))
    return replace(embedding, silent=silent_genes(fit.reference.means)) if projection.of_cells else embedding


def place_batches(
    scaled: Block, rows: Array, labels: Array, embedding: Embedding, batches: Batches, corrections: Corrections
) -> Placed:
    """Each batch's samples go through the embedding as it is for their genes and offsets."""
    pieces = []
    for batch, at in by_batch(batches.codes[rows]):
        own = embedding.restricted(batches.has[batch]).after(corrections.gain[batch], corrections.shift[batch])
        pieces.append(
            (at, place_samples(scaled[at], labels[at], own, batches.scales[batch].unit / batches.common.unit))
        )
    return in_row_order(pieces, join_placed)
