"""The row ranges that tasks work on. They follow from the values alone, so storage cannot change a result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import SLAB_VALUES, Array, Block, spans
from daskelm._core.scale.mixtures import Logged, Unlogged

BLOCK_VALUES = 2**22
MOST_BLOCK_ROWS = 8192
# From this many values on, compiled kernels win back the time that they take to load.
COMPILED_FROM = 2**24


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, int]
    is_sparse: bool  # the kernels, whatever the storage
    row_values: int  # that a typical row holds in that form
    dtype: type = np.float32
    nonnegative: bool = False
    usual: Logged | Unlogged | None = None  # what every sample must be like

    @classmethod
    def of(cls, shape: tuple[int, int], preview: Block) -> Layout:
        is_sparse = sp.issparse(preview)
        return cls(shape, is_sparse, max(preview.nnz // preview.shape[0], 1) if is_sparse else shape[1])

    @property
    def block_rows(self) -> int:
        return int(np.clip(BLOCK_VALUES // self.row_values, 16, MOST_BLOCK_ROWS))

    @property
    def is_compiled(self) -> bool:
        return self.is_sparse and self.shape[0] * self.row_values >= COMPILED_FROM

    @property
    def slab_rows(self) -> int:
        return max(SLAB_VALUES // self.row_values, 1)

    @property
    def blocks(self) -> list[tuple[int, int]]:
        return spans(self.shape[0], self.block_rows)

    def draw(self, most: int, most_blocks: int, rng: np.random.Generator) -> Array:
        """Return sorted random rows from a few evenly spread blocks, so that reading them takes no whole pass."""
        blocks = self.blocks
        places = np.linspace(0, len(blocks) - 1, min(len(blocks), most_blocks)).round().astype(int)
        return np.sort(rng.permutation(np.concatenate([np.arange(*blocks[at]) for at in places]))[:most])
