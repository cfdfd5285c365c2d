"""What a recipe does about batch effects. The base class does nothing; `cohorts` and `cells` have the two that do."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from daskelm._core.align.batches import BatchScales, Pooled, pool, shared_totals
from daskelm._core.arrays import Array, Block
from daskelm._core.scale.detection import Preview
from daskelm._core.scale.normalisation import Scale
from daskelm._core.stats import ClassStats, Survey
from daskelm._core.transform import Normalise, Samples, Step, Transform

# The ensemble's labels and probabilities for samples with these coordinates, by embedding.
Classifier = Callable[[list[Array]], tuple[Array, Array]]


class Alignment(Step):
    """The step that takes off one batch's effect."""

    is_doubted = False  # whether the samples speak against what it had to assume


class Aligner:
    name: ClassVar[str] = "none"
    fewest_samples: ClassVar[int] = 0
    assumes_prevalence: ClassVar[bool] = False
    maps_alone: ClassVar[bool] = False  # whether a sample on any scale can be mapped by itself
    is_dense: ClassVar[bool] = False  # whether batches fill in a sparse matrix
    dtype: ClassVar[type] = np.float64  # in which a query is read

    def describe(self) -> str:
        """Return a sentence for a paper's methods, on training from several batches."""
        return "Each gene was fitted as a class mean plus a batch offset, and the offsets were taken off."

    def scales(self, codes: Array, has: Array, previews: Sequence[Preview], given: Sequence[str]) -> BatchScales:
        """Return the scales on which training batches meet. The previews are on all the genes."""
        return shared_totals(codes, has, previews, given)

    def pooled(self, survey: Survey, without: int, has: Array, n_classes: int) -> Pooled:
        """Take the batches' effects off every part of the training samples but one, with the help of their labels."""
        return pool(survey.by_batch(without), has, n_classes)

    def steps(self, scale: Scale, stats: ClassStats | None, given: str, *, is_stated: bool) -> list[Step]:
        """Return the steps that take a query's samples, each alone, from their unlogged values to the model's scale."""
        return [Normalise(replace(scale, given="counts"), scale.unit)]

    def unmatched_scale(self, trained: Scale, *, is_signed: bool) -> str | None:
        """Return the scale on which `steps` can read values of a kind that training did not have, if there is one."""
        return None

    def fit(
        self,
        draw: Block,
        alone: Samples,
        transform: Transform,
        classify: Classifier,
        prevalence: Array | None,
        typical: Array,
    ) -> Alignment | None:
        """Measure a batch's effect, without labels, from a ``draw`` of its samples and what they are ``alone``.

        ``typical`` are the classes' usual angles.
        """
        return None
