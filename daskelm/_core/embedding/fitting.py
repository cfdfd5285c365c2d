"""From the class sums to one fit's genes and reference, and with the basis samples to its embeddings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from daskelm._core.align.batches import Batches, Corrections, by_batch, in_row_order, pool_batches
from daskelm._core.arrays import Array, Block, Record, dense_columns, random_stream, spans
from daskelm._core.calls.novelty import silent_genes
from daskelm._core.devices import Device
from daskelm._core.embedding.directions import gram_directions
from daskelm._core.embedding.discriminant import fit_prototypes
from daskelm._core.embedding.fused import can_fuse, project
from daskelm._core.embedding.projection import Embedding, Projection, fit_embedding, gene_weights
from daskelm._core.embedding.relevance import GeneScores, score_genes, score_markers
from daskelm._core.members.pool import Placed, PoolDesign, join_placed, place_samples
from daskelm._core.reference import Reference
from daskelm._core.scale.normalisation import Scale
from daskelm._core.splits import Roles
from daskelm._core.stats import ClassSums, sums_without

# The Gram matrix is of the genes that were chosen first.
MOST_GRAM_GENES = 3_000


@dataclass(frozen=True)
class Fit(Record):
    scores: GeneScores
    reference: Reference
    corrections: Corrections | None
    unmeasured: Array  # genes that only batches outside the fit have


def summarise_fit(
    sums: ClassSums, fit: int, sizes: Array, projection: Projection, roles: Roles, batches: Batches | None
) -> Fit:
    """``sizes`` are those of the classes without the part ``fit``."""
    if batches is None:
        by_class, squares = sums_without(sums, fit, len(sizes))
        is_panel = projection.housekeepers is not None
        scores = (
            _panel(by_class, squares, sizes, projection) if is_panel else _scored(by_class, squares, sizes, projection)
        )
        return Fit(scores, Reference.of(by_class, squares, sizes), None, np.empty(0, int))
    used, counts = roles.labels >= 0, np.zeros((roles.parts.max() + 1, len(batches.has), len(sizes)), int)
    np.add.at(counts, (roles.parts[used], batches.codes[used], roles.labels[used]), 1)
    reference, corrections = pool_batches(sums, fit, counts, batches.has, cells=batches.are_cells)
    coverage = counts[np.arange(len(counts)) != fit].sum(axis=(0, 2)) @ batches.has / sizes.sum()
    scores = score_reference(reference, sizes, projection, coverage)
    if not batches.are_cells:
        # What a study lacks is then estimated around a point that favours no class.
        middle = reference.middle[scores.genes]
        scores = replace(scores, mean=middle, centroids=reference.means[:, scores.genes] - middle)
    return Fit(scores, reference, corrections, np.flatnonzero(coverage == 0))


def score_reference(
    reference: Reference, sizes: Array, projection: Projection, coverage: Array | float = 1.0
) -> GeneScores:
    """From the sums that samples of exactly these means and spreads would have."""
    means = reference.means.astype(np.float64)
    squares = sizes @ means**2 + sizes.sum() * reference.within.astype(np.float64) ** 2
    return _scored(sizes[:, None] * means, squares, sizes, projection, coverage)


def _scored(
    sums: Array, squares: Array, sizes: Array, projection: Projection, coverage: Array | float = 1.0
) -> GeneScores:
    score = score_markers if projection.of_cells else score_genes
    return score(sums, squares, sizes, floor=projection.floor, most=projection.n_genes, coverage=coverage)


def _panel(sums: Array, squares: Array, sizes: Array, projection: Projection) -> GeneScores:
    """With so few genes, each of several classes must bring its own."""
    others = np.delete(np.arange(len(squares)), list(projection.housekeepers or ()))
    score = score_markers if len(sizes) > 2 else score_genes
    scores = score(sums[:, others], squares[others], sizes, floor=projection.floor, most=projection.n_genes)
    return replace(scores, genes=others[scores.genes], signatures=None)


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
    directions: Array | None,
) -> Embedding:
    """``values`` are the basis samples' on ``genes``. The fit trains on these ``rows``, of these ``batches``."""
    columns = np.searchsorted(genes, fit.scores.genes)
    values = values[rows] if len(columns) == len(genes) else values.take(columns, axis=1)[rows]
    if fit.corrections and batches is not None:
        fit.corrections.apply(values, batches, fit.scores.genes, fit.scores.mean)
    embedding = fit_embedding(
        fit.scores, values, power, projection.n_components, random_stream(seed, "basis"), directions
    )
    has_silent = projection.of_cells and projection.housekeepers is None
    silent = np.setdiff1d(silent_genes(fit.reference.means), fit.unmeasured) if has_silent else embedding.silent
    return replace(embedding, silent=silent)


def gram_of(scaled: Block, batches: Array | None, fit: Fit, power: float, device: Device) -> Array:
    """Of some samples' weighted genes."""
    scores, kept = fit.scores, _gram_genes(fit.scores)
    centre, gain = (values[kept] for values in gene_weights(scores, power))
    gram = device.put(np.zeros((len(kept), len(kept)), np.float32))
    for rows in (slice(*rows) for rows in spans(scaled.shape[0], 2048)):
        values = dense_columns(scaled[rows], scores.genes[kept])
        if fit.corrections and batches is not None:
            fit.corrections.apply(values, batches[rows], scores.genes[kept], centre)
        values -= centre
        values *= gain
        values = device.put(values)
        gram += values.T @ values
    return device.get(gram)


def directions_of(gram: Array, n_samples: int, fit: Fit, least: int, most: int, seed: int) -> Array:
    """Columns on all the fit's genes."""
    found = gram_directions(gram, n_samples, least, most, random_stream(seed, "basis"))
    directions = np.zeros((len(fit.scores.genes), found.shape[1]), np.float32)
    directions[_gram_genes(fit.scores)] = found
    return directions


def _gram_genes(scores: GeneScores) -> Array:
    return np.sort(
        np.argsort(-scores.relevance if scores.turns is None else scores.turns, kind="stable")[:MOST_GRAM_GENES]
    )


def with_prototypes(
    embedding: Embedding, gathered: list[Placed], place: int, fit: int, roles: Roles, pool: PoolDesign
) -> Embedding:
    training = np.flatnonzero(roles.parts[roles.gathered] != fit)
    coordinates, labels = gathered[place].coordinates[training], roles.labels[roles.gathered][training]
    rng = random_stream(pool.seed, "prototypes")
    return replace(embedding, prototypes=fit_prototypes(coordinates, labels, embedding.centroids, pool.sizes[fit], rng))


def place_block(
    block: Block,
    labels: Array,
    codes: Array,
    scales: list[Scale],
    embeddings: list[Embedding],
    corrections: list[Corrections],
    *,
    unit: float,
    compiled: bool,
) -> list[Placed]:
    """Under each embedding, as it is for each batch's genes and offsets. ``corrections`` go with them, if any.

    ``codes`` are the samples' batches, each with one of the ``scales``, and ``unit`` is that of the model's scale.
    """
    pieces: list[list[tuple[Array, Placed]]] = [[] for _ in embeddings]
    for batch, at in by_batch(codes):
        values, scale = block if len(at) == len(codes) else block[at], scales[batch]
        is_fused = compiled and embeddings[0].basis is not None and can_fuse(values, scale)
        scaled = None if is_fused else scale(values)
        for own, embedding, corrected in zip_longest(pieces, embeddings, corrections):
            if corrected:
                embedding = embedding.restricted(corrected.has[batch], 0.01 * embedding.n_dimensions).after(
                    corrected.gain[batch], corrected.shift[batch]
                )
            if is_fused:
                found = project(values, scale, embedding)
                placed = Placed(found.coordinates, 1 - found.cosines[np.arange(len(at)), labels[at]], found.loudness)
            else:
                placed = place_samples(scaled, labels[at], embedding)
            own.append((at, replace(placed, loudness=placed.loudness * scale.unit / unit)))
    return [in_row_order(own, join_placed) for own in pieces]
