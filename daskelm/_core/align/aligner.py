"""What a recipe does about batch effects. The base class aligns no query; those of `cohorts` and `cells` do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from daskelm._core.align.batches import BatchScales, Pooled, pool, shared_totals
from daskelm._core.arrays import Array, Array1D, Block, Record
from daskelm._core.calls.limits import Limits
from daskelm._core.calls.tissue import Tissue
from daskelm._core.scale.detection import Preview
from daskelm._core.scale.normalisation import Scale
from daskelm._core.stats import ClassStats, Survey
from daskelm._core.transform import Normalise, Samples, Step, Transform

# The ensemble's labels and probabilities for samples with these coordinates, by embedding.
Classifier = Callable[[list[Array]], tuple[Array, Array]]


@dataclass(frozen=True)
class Site(Record):
    """A laboratory's effect, which x * gain + shift takes off. Without them, only a cut was set there."""

    gain: Array1D  # (genes,) 0 for one that it does not measure
    shift: Array1D
    is_ranked: bool = False  # whether they apply to the reference's quantiles, or else to the model's own scale
    assumes_mix: bool = False
    has_cut: bool = False


@dataclass(frozen=True)
class Draw:
    """Some samples of one batch, and what is known of their classes."""

    values: Block
    alone: Samples
    prevalence: Array | None = None
    labels: Array | None = None


class Reference(Protocol):
    """What an aligner needs of a model."""

    @property
    def scale(self) -> Scale: ...
    @property
    def stats(self) -> ClassStats | None: ...
    @property
    def tissue(self) -> Tissue | None: ...
    @property
    def site(self) -> Site | None: ...


class Alignment(Step):
    """The step that takes off one batch's effect."""

    assumes_mix = False  # whether the classes' shares in the batch were neither known nor inferred

    def unaligned(self) -> Step:
        """Return the step for the same samples, were each alone. Only one that ``assumes_mix`` is asked."""
        raise NotImplementedError

    def as_site(self) -> Site:
        """Return what a model keeps of it, for later samples of the same laboratory."""
        raise NotImplementedError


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

    def tissue(self, survey: Survey, batches: BatchScales) -> Tissue | None:
        """Return what the training batches show of the tissue that they share."""
        return None

    def steps(self, reference: Reference, given: str, *, is_stated: bool) -> list[Step]:
        """Return the steps that take a query's samples, each alone, from their unlogged values to the model's scale."""
        return [Normalise(replace(reference.scale, given="counts"), reference.scale.unit)]

    def fit(
        self, draw: Draw, transform: Transform, classify: Classifier, typical: Array, limits: Limits
    ) -> Alignment | None:
        """Measure a batch's effect. ``typical`` are the classes' usual angles."""
        return None
