"""What a scale and an embedding do to sparse counts, in one compiled pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block
from daskelm._core.embedding.projection import Embedding
from daskelm._core.scale.detection import LOGS
from daskelm._core.scale.normalisation import Scale


@dataclass(frozen=True)
class Projected:
    coordinates: Array
    cosines: Array
    loudness: Array
    is_empty: Array


def can_fuse(block: Block, scale: Scale) -> bool:
    """Missing values are left to the NumPy kernels."""
    is_suited = sp.issparse(block) and block.dtype == np.float32 and scale.method == "total"
    return is_suited and scale.given in ("counts", *LOGS) and not np.isnan(block.data.min(initial=0))


def add_to_sums(block: Block, scale: Scale, groups: Array, strata: Array, sums: Array, squares: Array) -> None:
    """A negative group leaves a row out."""
    from daskelm._core.embedding.compiled import sum_rows

    # Group by group, so that one group's sums stay in the processor's cache.
    rows = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
    sum_rows(*_rows(block, scale), rows, groups, strata, sums, squares)


def project(block: Block, scale: Scale, embedding: Embedding, matches: Array | None = None) -> Projected:
    """``matches`` gives for each of the block's genes a model's gene of its own, or -1."""
    from daskelm._core.embedding.compiled import project_rows

    assert embedding.basis is not None
    n_genes, n_dimensions = len(scale.fill), embedding.n_dimensions
    matches = np.arange(n_genes) if matches is None else matches
    slots, silent = np.full(n_genes + 1, -1, np.int32), np.zeros(n_genes + 1, np.float32)
    slots[embedding.genes], silent[embedding.silent] = np.arange(len(embedding.genes)), 1
    columns = embedding.basis if embedding.profiles is None else np.hstack([embedding.basis, embedding.profiles.T])
    centre, gain, columns = (np.ascontiguousarray(x, np.float32) for x in (embedding.centre, embedding.gain, columns))
    counted = (matches >= 0).astype(np.float32) if matches.min() < 0 else np.ones(0, np.float32)
    genes = (counted, silent[matches], slots[matches])
    products, facts = project_rows(*_rows(block, scale), *genes, centre, gain, columns)
    origin = centre.astype(np.float64) * gain
    products -= (origin @ columns).astype(np.float32)
    coordinates, lengths = products[:, :n_dimensions], np.sqrt(np.maximum(facts[:, 2] + origin @ origin, 0))
    dots = coordinates @ embedding.centroids.T if embedding.profiles is None else products[:, n_dimensions:]
    return Projected(coordinates, embedding.cosines(dots, lengths), facts[:, 1], facts[:, 0] == 0)


def _rows(block: Block, scale: Scale) -> tuple[Array, Array, Array, float, float]:
    """One type for each argument, so that a kernel is compiled once. Unsigned indices need no check of their sign."""
    indices = np.require(block.indices, np.int32, ["C", "W"]).view(np.uint32)
    return (
        np.require(block.data, None, ["C", "W"]),
        indices,
        block.indptr.astype(np.int64),
        LOGS.get(scale.given, 0.0),
        float(scale.unit),
    )
