"""Simulated single-cell counts, generated on demand so that any number of them fits in memory."""

from functools import lru_cache

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, random_stream, stack
from daskelm._data.annotations import table_of
from daskelm._data.contents import Contents
from daskelm._data.limits import MOST_SAMPLES
from daskelm._data.matrix import Matrix
from daskelm._errors import DataError
from daskelm._host import require_memory

MARKER_FOLD = 3.0
FAMILY_FOLD = 4.0
FAMILY_SIZE = 3
DEPTH_SPREAD = 0.3
# Rows come in groups, each from a random stream of its own, so that any range of them can be generated alone.
GROUP_COUNTS = 2**18
# Memory for each sample's id, the tables of each gene and class, and each count of a sample that is being drawn.
SAMPLE_BYTES, GENE_BYTES, CLASS_BYTES, COUNT_BYTES = 200, 500, 50_000, 50


class Population:
    """Classes in families of three. A family shares one set of raised genes, and each class raises its own markers.

    A sample mixes its class's profile with up to 60% of a sibling's, so siblings overlap.
    """

    def __init__(self, n_genes: int, n_classes: int, density: float, seed: int) -> None:
        rng = random_stream(seed, "population")
        self.base = rng.lognormal(0, 1.2, n_genes)
        self.base /= self.base.sum()
        n_families = -(-n_classes // FAMILY_SIZE)
        # Markers come from the better expressed half, where a shallow sample can show them.
        candidates = rng.permutation(np.argsort(-self.base)[: max(n_genes // 2, 1)])
        n_markers = int(np.clip(len(candidates) // (n_classes + n_families), 1, max(n_genes // 100, 10)))
        raised = np.resize(candidates, (n_classes + n_families, n_markers))
        self.markers, self.family_genes = raised[:n_classes], raised[n_classes:]
        self.class_shares = rng.permutation(1 / np.arange(2, n_classes + 2))
        self.class_shares /= self.class_shares.sum()
        self.depth = self._depth_for(density)
        # Looking a uniform integer up in a table of quantiles is many times faster than searching for it.
        self.base_table = _quantile_table(self.base, max(2**18, 16 * n_genes))
        self.raised_tables = np.array([genes[_quantile_table(self.base[genes], 4096)] for genes in raised])
        folds = np.repeat([MARKER_FOLD, FAMILY_FOLD], [n_classes, n_families])
        self.raised_shares = (folds - 1) * self.base[raised].sum(axis=1)

    def _depth_for(self, density: float) -> float:
        depths = np.geomspace(0.01, 1e4 * len(self.base), 300)
        base = self.base[:: max(len(self.base) // 20_000, 1)]
        return float(np.interp(density, [np.mean(-np.expm1(-depth * base)) for depth in depths], depths))

    def draw(self, labels: Array, rng: np.random.Generator) -> Block:
        n_classes, n_genes = len(self.markers), len(self.base)
        family = labels // FAMILY_SIZE
        sibling = np.minimum(family * FAMILY_SIZE + rng.integers(0, FAMILY_SIZE, len(labels)), n_classes - 1)
        mix = 0.6 * rng.beta(1, 2, len(labels))
        depths = self.depth * rng.lognormal(-(DEPTH_SPREAD**2) / 2, DEPTH_SPREAD, len(labels))
        sets = np.array([labels, sibling, n_classes + family])
        shares = self.raised_shares[sets] * np.array([1 - mix, mix, np.ones(len(labels))])
        depths /= 1 + shares.sum(axis=0)

        first_cell = np.arange(len(labels), dtype=np.int32) * np.int32(n_genes)
        cells = np.repeat(first_cell, rng.poisson(depths))
        cells += self.base_table.take(rng.integers(0, len(self.base_table), len(cells)))
        n_raised = rng.poisson(depths * shares).ravel()
        extra = self.raised_tables[np.repeat(sets.ravel(), n_raised), rng.integers(0, 4096, n_raised.sum())]
        cells = np.concatenate([cells, np.repeat(np.tile(first_cell, 3), n_raised) + extra.astype(np.int32)])
        cells.sort()
        starts = np.flatnonzero(np.diff(cells, prepend=np.int32(-1)))
        counts, cells = np.diff(starts, append=len(cells)).astype(np.int32), cells[starts]
        indptr = np.append(np.searchsorted(cells, first_cell), len(cells)).astype(np.int32)
        return sp.csr_array((counts, cells - np.repeat(first_cell, np.diff(indptr)), indptr), (len(labels), n_genes))


def _quantile_table(weights: Array, size: int) -> Array:
    return np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(size) + 0.5) / size).astype(np.int32)


_population = lru_cache(maxsize=2)(Population)


class SimulatedMatrix(Matrix):
    is_sparse = True
    is_portable = True
    dtype = np.dtype(np.int32)

    def __init__(self, n_samples: int, n_genes: int, n_classes: int, density: float, seed: int) -> None:
        if n_classes < 2 or n_samples < 2 * n_classes or not 2 <= n_genes <= 10**7 or not 0 < density < 1 or seed < 0:
            raise DataError(
                f"Cannot simulate {n_samples} samples, {n_genes} genes and {n_classes} classes at density {density} "
                f"with seed {seed}. Give at least 2 classes, 2 samples a class, 2 to 10,000,000 genes, a density "
                "between 0 and 1 and a seed of at least 0."
            )
        what = f"Simulating {n_samples:,} samples, {n_genes:,} genes and {n_classes:,} classes at density {density}"
        n_bytes = SAMPLE_BYTES * n_samples + GENE_BYTES * n_genes + CLASS_BYTES * n_classes
        if n_samples > MOST_SAMPLES:
            raise DataError(f"Cannot simulate {n_samples:,} samples; the limit is {MOST_SAMPLES:,}. Ask for fewer.")
        require_memory(n_bytes, what, "Ask for fewer.")
        self.shape, self.n_classes, self.density, self.seed = (n_samples, n_genes), n_classes, density, seed
        require_memory(n_bytes + COUNT_BYTES * self.population.depth, what, "Ask for fewer genes or a lower density.")
        self._group_rows = int(np.clip(GROUP_COUNTS / self.population.depth, 1, min(2**30 // n_genes, 4096)))

    @property
    def population(self) -> Population:
        return _population(self.shape[1], self.n_classes, self.density, self.seed)

    def labels(self) -> Array:
        groups = range(-(-self.shape[0] // self._group_rows))
        return np.concatenate([self._labels_of(group) for group in groups])[: self.shape[0]]

    def read(self, start: int, stop: int) -> Block:
        size, pieces = self._group_rows, []
        for group in range(start // size, (stop - 1) // size + 1):
            counts = self.population.draw(self._labels_of(group), random_stream(self.seed, "counts", group))
            whole = start <= group * size and (group + 1) * size <= stop
            pieces.append(counts if whole else counts[max(start - group * size, 0) : stop - group * size])
        return stack(pieces)

    def _labels_of(self, group: int) -> Array:
        rng = random_stream(self.seed, "labels", group)
        labels = rng.choice(self.n_classes, self._group_rows, p=self.population.class_shares)
        # The first rows go through the classes twice, so that none is too rare to train on.
        rows = group * self._group_rows + np.arange(self._group_rows)
        return np.where(rows < 2 * self.n_classes, rows % self.n_classes, labels).astype(np.int32)


def simulated_contents(n_samples: int, n_genes: int, n_classes: int, density: float, seed: int) -> Contents:
    """The samples have a ``label``. A gene's ``marker_of`` is the class in which it was raised, if any."""
    matrix = SimulatedMatrix(n_samples, n_genes, n_classes, density, seed)
    classes = [f"class{number:0{len(str(n_classes))}}" for number in range(1, n_classes + 1)]
    marker_of = np.full(n_genes, -1)
    marker_of[matrix.population.markers] = np.arange(n_classes)[:, None]
    labels, markers = (pd.Categorical.from_codes(codes, classes) for codes in (matrix.labels(), marker_of))
    samples = table_of((f"cell{at + 1}" for at in range(n_samples)), {"label": labels})
    genes = table_of((f"gene{at + 1}" for at in range(n_genes)), {"marker_of": markers})
    return Contents(matrix, samples, genes, "the simulation", "simulated")
