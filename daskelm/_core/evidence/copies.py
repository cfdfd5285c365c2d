"""Recognise a sample that is there twice, and a data set whose rows have been reordered, by their values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.stats import rankdata

from daskelm._core.arrays import Array, Block, Record, column_sums, dense_columns, random_stream, stored, with_values
from daskelm._core.scale.detection import FEW_GENES

MOST_GENES, SKETCH_SIZE = 256, 16
# Copies differ by less than this share of the usual distance between samples. Rounding to two decimals moves a
# sample's ranks by a tenth as much, and measuring it again by ten times as much.
TOLERANCE = 0.02
# Samples that could be alike by more than this chance, as shallow cells and a few flags can, are no copies.
CHANCE = 1e-3


@dataclass(frozen=True)
class Sketcher(Record):
    """A few numbers for each sample, from its ranks on some genes, which no log or size factor changes."""

    genes: Array
    bits: Array  # (genes,) what a value other than zero tells of which sample has it
    least_bits: float

    @classmethod
    def of(cls, preview: Block, shared: Array, n_samples: int) -> Sketcher:
        """Choose among the ``shared`` genes those that are most often seen."""
        n_seen = column_sums(with_values(preview, np.abs(stored(preview)) > 0))
        shuffled = random_stream(0, "copies").permutation(shared)
        genes = np.sort(shuffled[np.argsort(-n_seen[shuffled], kind="stable")[:MOST_GENES]])
        values = np.sort(np.nan_to_num(dense_columns(preview, genes)), axis=0)
        n_levels = np.sum((np.diff(values, axis=0, prepend=-np.inf) > 0) & (values != 0), axis=0)
        bits = np.log2(np.maximum(n_levels * len(values) / np.maximum(n_seen[genes], 1), 1))
        return cls(genes, bits, float(np.log2(n_samples**2 / CHANCE)))

    @property
    def is_ranked(self) -> bool:
        """Whether the genes are so many that their order tells samples apart."""
        return len(self.genes) >= FEW_GENES

    def __call__(self, block: Block) -> Array:
        """Return the sketches (samples, SKETCH_SIZE), with NaN for a sample that could be like another by chance."""
        values = np.nan_to_num(dense_columns(block, self.genes)).astype(np.float32)
        mix = random_stream(0, "sketch").standard_normal((len(self.genes), SKETCH_SIZE))
        # BLAS would round a row's product by its place in the block.
        sketches = np.einsum("ij,jk->ik", rankdata(values, axis=1) if self.is_ranked else values, mix)
        return np.where(((values != 0) @ self.bits >= self.least_bits)[:, None], sketches, np.nan)

    def originals(self, sketches: Array) -> Array:
        """Return for each sample the first that is the same as it, which may be itself."""
        originals, rows = np.arange(len(sketches)), np.flatnonzero(~np.isnan(sketches[:, 0]))
        if len(rows):
            distinct, kinds = np.unique(sketches[rows], axis=0, return_inverse=True)
            reach = self.is_ranked * TOLERANCE * np.sqrt(2 * distinct.var(axis=0).sum())
            nearest = KDTree(distinct).query(distinct, k=2, distance_upper_bound=reach)[1][:, 1]
            # The tree gives the number of points where none is within reach.
            near = np.flatnonzero(nearest < len(distinct))
            linked = _components(near, nearest[near], len(distinct))
            _, first, same = np.unique(linked[kinds], return_index=True, return_inverse=True)
            originals[rows] = rows[first][same]
        return originals


def with_copies_joined(groups: Array, originals: Array) -> Array:
    """Return the samples' groups, once those that share a sample have become one."""
    return _components(groups, groups[originals], int(groups.max()) + 1)[groups]


def _components(first: Array, second: Array, n_nodes: int) -> Array:
    links = sp.coo_array((np.ones(len(first)), (first, second)), (n_nodes, n_nodes))
    return connected_components(links, directed=False)[1]


def value_sum(block: Block, rows: Array) -> int:
    """Add up the bits of the values in the marked ``rows``. Neither their order nor their storage changes it."""
    values = stored(block if rows.all() else block[np.flatnonzero(rows)]).astype(np.float32, copy=False)
    # A NaN's bits differ from one reader to another.
    values = np.nan_to_num(values) if np.isnan(values.min(initial=0)) else values
    return merge_value_sums([int(values.view(np.uint32).sum(dtype=np.uint32))])


def merge_value_sums(sums: Iterable[int]) -> int:
    # The next bit is the sign, which a stored zero may have.
    return sum(sums) % 2**31
