"""Each gene's mean by class and its spread within classes: what a model keeps of its training samples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskelm._core.arrays import Array, Array1D, Array2D, Record


@dataclass(frozen=True)
class Reference(Record):
    """On the model's scale, with the batches' offsets taken out."""

    means: Array2D  # (classes, genes); the middle for a class with no samples
    within: Array1D  # (genes,) standard deviation within classes
    mix: Array1D  # (classes,) shares of the training samples

    @classmethod
    def of(cls, sums: Array, squares: Array, sizes: Array) -> Reference:
        """From sums by class (classes, genes), sums of squares (genes,) and the class sizes."""
        means = sums / np.maximum(sizes, 1)[:, None]
        means[sizes == 0] = means[sizes > 0].mean(axis=0)
        within = np.sqrt(np.maximum(squares - sizes @ means**2, 0) / sizes.sum())
        return cls(means.astype(np.float32), within.astype(np.float32), sizes / sizes.sum())

    @cached_property
    def middle(self) -> Array:
        """The mean of the class means, where members that weigh classes equally are undecided."""
        return self.means.mean(axis=0, dtype=np.float64)

    @cached_property
    def mean(self) -> Array:
        return self.mix @ self.means

    @cached_property
    def spread(self) -> Array:
        return self.spread_in(self.mix)

    def spread_in(self, mix: Array) -> Array:
        """Each gene's standard deviation in a cohort of this mix."""
        return np.sqrt(self.within**2 + mix @ (self.means - mix @ self.means) ** 2)

    @property
    def is_centred(self) -> bool:
        """Whether the gene means differ too little to rank genes by, as with z-scores."""
        return bool(self.mean.var() < 0.25 * np.mean(self.spread**2))

    def on(self, genes: Array) -> Reference:
        return replace(self, means=self.means[:, genes], within=self.within[genes])


def floored(spread: Array, floor: float) -> Array:
    """With ``floor`` times the median added, so that a nearly constant gene does not look decisive."""
    varies = spread > 1e-6 * spread.max()
    return spread + (floor * np.median(spread[varies]) if varies.any() else 1.0)
