"""Sparse counts that are normalised only as they are summed or projected, in one compiled pass."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block
from daskelm._core.embedding.projection import Embedding, Placed
from daskelm._core.scale.detection import LOGS
from daskelm._core.scale.normalisation import Scale


def can_fuse(block: Block, scale: Scale) -> bool:
    """Missing and negative values are left to the NumPy kernels."""
    is_suited = sp.issparse(block) and block.dtype == np.float32 and scale.method == "total"
    return is_suited and scale.given in ("counts", *LOGS) and block.data.min(initial=0) >= 0


@dataclass(frozen=True)
class Counts:
    """It stands for ``scale(block)``, on the model's genes."""

    block: Block
    scale: Scale
    matches: Array | None = None  # for each of the block's genes, a model's gene of its own or -1

    def add_to_sums(self, groups: Array, strata: Array, sums: Array, squares: Array) -> None:
        """A negative group leaves a row out."""
        from daskelm._core.embedding.compiled import sum_rows, workspace

        # Group by group, so that one group's sums stay in the processor's cache.
        rows = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
        sum_rows(*self._rows(), rows, groups, strata, sums, squares, workspace(sums.shape[1]))

    def placed(self, embedding: Embedding) -> Placed:
        """Return what `Embedding.place` would. The embedding must have a basis."""
        from daskelm._core.embedding.compiled import aligned_zeros, project_rows, workspace

        assert embedding.basis is not None
        n_genes, n_dimensions = len(self.scale.fill), embedding.n_dimensions
        matches, counted = self._genes()
        slots, silent = np.full(n_genes + 1, -1, np.int32), np.zeros(n_genes + 1, np.float32)
        slots[embedding.genes], silent[embedding.silent] = np.arange(len(embedding.genes)), 1
        columns = embedding.basis if embedding.profiles is None else np.hstack([embedding.basis, embedding.profiles.T])
        centre, gain = (np.require(x, np.float32, ["C", "W"]) for x in (embedding.centre, embedding.gain))
        n_rows, width = self.block.shape[0], columns.shape[1]
        weighted, products, facts = aligned_zeros(*columns.shape), aligned_zeros(n_rows, width), np.zeros((n_rows, 2))
        np.multiply(columns, gain[:, None], out=weighted[:, :width])
        of_genes = (counted, silent[matches], embedding.silent_in_counts, slots[matches])
        project_rows(*self._rows(), *of_genes, centre, gain, weighted, products, facts, workspace(len(matches)))
        origin = centre.astype(np.float64) * gain
        products = products[:, :width] - (origin @ columns).astype(np.float32)
        coordinates, lengths = products[:, :n_dimensions], np.sqrt(np.maximum(facts[:, 1] + origin @ origin, 0))
        dots = coordinates @ embedding.centroids.T if embedding.profiles is None else products[:, n_dimensions:]
        return Placed(coordinates, embedding.cosines(dots, lengths), facts[:, 0])

    def weighed(self, weights: Array, labels: Array) -> Array:
        """Return (2, samples) each row's sums under its label's ``weights`` (2, classes, genes)."""
        from daskelm._core.embedding.compiled import weigh_rows, workspace

        (matches, counted), sums = self._genes(), np.empty((2, len(labels)), np.float32)
        # A gene that the model lacks counts as zero, so any weight serves for it.
        genes, weights = np.maximum(matches, 0).astype(np.uint32), np.require(weights, np.float32, ["C", "W"])
        rows = np.argsort(labels, kind="stable")
        weigh_rows(*self._rows(), counted, genes, rows, labels.astype(np.int64), weights, sums, workspace(len(genes)))
        return sums

    def are_empty(self) -> Array:
        block, is_stored = self.block, np.diff(self.block.indptr) > 0
        is_counted = np.ones(block.shape[1], np.float32) if self.matches is None else (self.matches >= 0).astype("f4")
        # Nearly every row begins with a count, which spares it the sum.
        firsts = block.indptr[:-1][is_stored]
        is_empty = np.ones(block.shape[0], bool)
        is_empty[is_stored] = block.data[firsts] * is_counted[block.indices[firsts]] == 0
        is_empty[is_empty] = block[np.flatnonzero(is_empty)] @ is_counted == 0
        return is_empty

    def _genes(self) -> tuple[Array, Array]:
        """Return the matches, and by gene whether it counts towards a row's total; or nothing, where all do."""
        matches = np.arange(len(self.scale.fill)) if self.matches is None else self.matches
        return matches, (matches >= 0).astype(np.float32) if matches.min() < 0 else np.ones(0, np.float32)

    def _rows(self) -> tuple[Array, Array, Array, float, float]:
        """Each argument has one type, so that a kernel is compiled once. Unsigned indices need no check of sign."""
        block = self.block
        data, indices = np.require(block.data, None, ["C", "W"]), np.require(block.indices, np.int32, ["C", "W"])
        base = LOGS.get(self.scale.given, 0.0)
        return data, indices.view(np.uint32), block.indptr.astype(np.int64), base, float(self.scale.unit)
