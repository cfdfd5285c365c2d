"""Find genes whose zeros stand for no measurement, as after an outer join.

A zero's surprise is minus the log of its probability. Some genes are truly off where a model expects them, in another
tissue or sex, but then about as many others are all but off. Padding leaves exact zeros and no such neighbours.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, column_sums, dense_columns, stored, with_values
from daskelm._core.scale.detection import FEW_GENES, Profile

IMPROBABLE = 15
# Of the genes that should show, this many and this share must be zero throughout.
FEWEST_GENES = 8
LEAST_SHARE = 0.02
MOST_GENES = 2000
# The shape of the negative binomial: counts vary more than Poisson's law allows.
SHAPE = 2
# Of a zero in a gene whose measurements lie far from zero.
SURPRISE_OF_LEVEL = 3.0
# Where zeros are common, a sample may lack any gene, however high its mean.
MOST_SURPRISE_OF_A_CELL = 0.7


@dataclass(frozen=True)
class Padding:
    samples: Array  # rows of the preview
    genes: Array  # those found, by falling surprise; a wide matrix has more
    share: float  # of the genes that should show in those samples


def padded_counts(counts: Block, means: Array, classes: Array, least: Array) -> Padding | None:
    """``means`` (classes, genes) are counts in any unit, 0 where unknown. Genes are held to ``least``, in that unit."""
    known = with_values(counts, np.nan_to_num(stored(counts)))
    depths = known @ means.any(axis=0).astype(known.dtype) / _single_counts(known)
    # A sample's counts are only of the genes that were measured, which may be a small panel.
    totals = means @ (column_sums(known) > 0)
    return _search(counts, depths[:, None], least / np.maximum(totals[:, None], 1e-30), classes)


def padded_levels(values: Block, is_high: Array, classes: Array) -> Padding | None:
    """For values that are no counts. ``is_high`` (classes, genes) marks the genes that should be far from zero."""
    mean = SHAPE * np.expm1(SURPRISE_OF_LEVEL / SHAPE)
    return _search(values, np.ones((values.shape[0], 1)), is_high * mean, classes)


def padded_in_training(linear: Block, labels: Array, profile: Profile, *, of_counts: bool) -> Padding | None:
    """Genes that some samples lack, though others of the same class have them."""
    classes = np.unique(labels, return_inverse=True)[1]
    sizes = with_values(linear, np.abs(np.nan_to_num(stored(linear))))
    members = [sizes[np.flatnonzero(classes == at)] for at in range(classes.max() + 1)]
    totals = np.array([column_sums(rows) for rows in members])
    if of_counts:
        return padded_counts(linear, totals, classes, totals)
    n_seen = np.array([column_sums(with_values(rows, stored(rows) > 0)) for rows in members])
    is_high = (n_seen >= 2) & (totals > n_seen * profile.median / 2)
    return padded_levels(linear, is_high, classes) if profile.zero < 0.6 else None


def _single_counts(counts: Block) -> Array:
    """What one count has become in each sample. A low quantile errs towards less depth, and so less surprise."""
    rows = np.split(counts.data, counts.indptr[1:-1]) if sp.issparse(counts) else counts
    positive = (row[row > 0] for row in rows)
    return np.array([np.partition(row, len(row) // 4)[len(row) // 4] if len(row) else 1.0 for row in positive])


def _search(values: Block, depths: Array, means: Array, classes: Array) -> Padding | None:
    """A sample should have its depth times its class's row of ``means``."""
    genes = np.flatnonzero(np.bincount(classes, depths.ravel(), len(means)) @ means >= IMPROBABLE)
    genes = genes[:: len(genes) // MOST_GENES + 1]
    if values.shape[1] < FEW_GENES or len(genes) < FEWEST_GENES:
        return None
    chosen = dense_columns(values, genes)
    # An empty sample has no gene, and a missing value is no zero.
    rows = np.flatnonzero(np.any(np.abs(chosen) > 0, axis=1))
    is_zero = chosen[rows] == 0
    if not is_zero.any():
        return None
    surprise = SHAPE * np.log1p(depths[rows] * means[:, genes][classes[rows]] / SHAPE).astype(np.float32)
    surprise[np.isnan(chosen[rows])] = 0
    if np.quantile(is_zero.mean(axis=1), 0.1) > 0.3:
        np.minimum(surprise, MOST_SURPRISE_OF_A_CELL, out=surprise)
    seen, chance = (np.abs(chosen[rows]) > 0).astype(np.float32), -np.expm1(-surprise)
    subsets = np.array(list(_subsets(is_zero * surprise)), np.float32)
    n_seen, n_expected = subsets @ seen, subsets @ chance
    # A part of the samples is held to no more than the rest shows, and a cell type has genes at every lower level.
    trust = np.minimum((1 - subsets) @ seen / np.maximum((1 - subsets) @ chance, 1e-6), 1)
    trust[0], most_faint = 1, np.maximum(trust * n_expected / 3, 2)
    most_faint[0] = 2
    surprises = trust * (subsets @ surprise)
    should_show = surprises >= IMPROBABLE
    is_padded = should_show & (n_seen == 0)
    n_padded, n_faint = is_padded.sum(axis=1), (should_show & (n_seen > 0) & (n_seen <= most_faint)).sum(axis=1)
    shares = n_padded / np.maximum(should_show.sum(axis=1), 1)
    is_found = (n_padded >= FEWEST_GENES) & (shares >= LEAST_SHARE) & (n_padded > 3 * n_faint)
    if not is_found.any():
        return None
    best = np.argmax(is_found * n_padded * subsets.sum(axis=1))
    order = np.argsort(-surprises[best], kind="stable")
    return Padding(rows[subsets[best] > 0], genes[order[is_padded[best, order]]], float(shares[best]))


def _subsets(surprises: Array) -> Iterator[Array]:
    """Masks of samples of one source, perhaps: all, then those at either end of the file or of a pattern of zeros."""
    n_samples = len(surprises)
    yield np.ones(n_samples, bool)
    pattern = np.minimum(surprises, SURPRISE_OF_LEVEL)
    pattern -= pattern.mean(axis=0)
    leading = np.linalg.eigh(pattern @ pattern.T)[1][:, -3:]
    sizes = np.unique(np.geomspace(5, max(n_samples, 5), 12).astype(int))
    for ranks in (np.arange(n_samples), *leading.argsort(axis=0).argsort(axis=0).T):
        for size in sizes[sizes < n_samples]:
            yield from (ranks < size, ranks >= n_samples - size)
