"""The Gram matrix of many samples' weighted genes, which gives more principal directions than a draw can."""

import numpy as np

from daskelm._core.align.batches import Corrections
from daskelm._core.arrays import Array, Block, dense_columns, random_stream, spans
from daskelm._core.devices import Device
from daskelm._core.embedding.directions import gram_directions
from daskelm._core.embedding.projection import gene_weights
from daskelm._core.embedding.relevance import GeneScores
from daskelm._core.members.kinds import MOST_GRAM_GENES, Projected


def gram_of(
    scaled: Block, batches: Array, corrections: Corrections | None, scores: GeneScores, kind: Projected, device: Device
) -> Array:
    kept = _first_chosen(scores)
    centre, gain = (values[kept] for values in gene_weights(scores, kind.power))
    gram = device.put(np.zeros((len(kept), len(kept)), np.float32))
    for rows in (slice(*rows) for rows in spans(scaled.shape[0], 4096)):
        values = dense_columns(scaled[rows], scores.genes[kept])
        if corrections:
            corrections.apply(values, batches[rows], scores.genes[kept], centre)
        values -= centre
        values *= gain
        values = device.put(values)
        gram += values.T @ values
    return device.get(gram)


def directions_of(gram: Array, n_samples: int, scores: GeneScores, kind: Projected, seed: int) -> Array:
    """Return columns on all the scored genes."""
    found = gram_directions(gram, n_samples, kind.n_components, kind.most_directions, random_stream(seed, "basis"))
    directions = np.zeros((len(scores.genes), found.shape[1]), np.float32)
    directions[_first_chosen(scores)] = found
    return directions


def _first_chosen(scores: GeneScores) -> Array:
    return np.sort(scores.order[:MOST_GRAM_GENES])
