"""From a block of values to the members' coordinates, as a list of steps: match genes, normalise, correct, project.

Training, validation, updates, prediction and explanation all run such a list.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import SLAB_VALUES, Array, Block, Record, join_rows, row_sums, spans, stored, with_values
from daskelm._core.embedding.fused import Counts, can_fuse
from daskelm._core.embedding.projection import Embedding, Placed
from daskelm._core.scale.detection import FEW_GENES
from daskelm._core.scale.normalisation import Scale, undo_log

ANY_LABEL, NO_LABEL = -1, -2


@dataclass(frozen=True)
class Samples(Record):
    """Some samples on their way through the steps. Each array has a row for each."""

    given: Block  # as they came, on the model's genes
    values: Any  # as the steps so far have left them: a block, or `Counts`
    is_empty: Array
    n_missing: Array
    coverage: Array  # the share of the training counts that is in the genes measured
    is_mapped: Array  # whether it was mapped on to the reference alone
    trust: Array  # a factor on its logits
    stretch: Array  # a factor on its cosines
    tolerance: Array  # a factor on its class's typical angle
    match: Array  # (samples, classes) as `annotate` reports it, or NaN; one column where it is the same for all
    least_match: Array  # below which it is unlike training, where a step has set that; or NaN
    own_label: Array  # where the mix of classes was assumed, its label without that, or NO_LABEL; else ANY_LABEL
    batch: Array
    placed: list[Placed] = field(default_factory=list)  # by embedding

    @classmethod
    def of(cls, block: Block) -> Samples:
        ones, zeros = np.ones(block.shape[0]), np.zeros(block.shape[0], np.int32)
        return cls(
            given=block,
            values=block,
            is_empty=zeros > 0,
            n_missing=zeros,
            coverage=ones,
            is_mapped=zeros > 0,
            trust=ones,
            stretch=ones,
            tolerance=ones,
            match=np.nan * ones[:, None],
            least_match=np.nan * ones,
            own_label=zeros + ANY_LABEL,
            batch=zeros,
        )

    @property
    def coordinates(self) -> list[Array]:
        return [placed.coordinates for placed in self.placed]

    def place(self, embedding: Embedding) -> Placed:
        placed = self.values.placed(embedding) if isinstance(self.values, Counts) else embedding.place(self.values)
        return Placed(
            placed.coordinates,
            placed.cosines * self.stretch[:, None].astype(placed.cosines.dtype),
            placed.silent_share * self.coverage,
        )


class Step(Record):
    is_dense: ClassVar[bool] = False  # whether it fills in a sparse block
    supersedes: ClassVar[tuple[type, ...]] = ()  # the kinds of step whose results it overwrites

    def __call__(self, samples: Samples) -> Samples:
        raise NotImplementedError

    def restricted(self, present: Array) -> Self:
        """Return the step for samples in which only the ``present`` genes (a mask) were measured."""
        return self

    @property
    def maps_alone(self) -> bool:
        """Whether it takes samples on any scale, so that what the earlier steps make of them need not be valid."""
        return False


@dataclass(frozen=True)
class MatchGenes(Step):
    """Undo any log, put the values on the model's genes, and note what is missing."""

    matches: Array  # for each of the query's genes, the model's gene that it is, or -1
    given: str  # the query's scale
    scale: Scale  # the model's

    @property
    def repeats(self) -> Array:
        """For each of the model's genes, how many of the query's it is."""
        return np.bincount(self.matches[self.matches >= 0], minlength=len(self.scale.fill))

    def __call__(self, samples: Samples) -> Samples:
        given = self._on_genes(samples.given)
        linear = undo_log(samples.given, self.given)
        n_missing = _count(given, np.isnan(stored(given)))
        # Among a few features, zero throughout is a value like any other.
        can_be_zeros = given.shape[1] < FEW_GENES and not self.scale.of_counts
        is_empty = n_missing == (np.count_nonzero(self.repeats) if can_be_zeros else _count(given, stored(given) != 0))
        values = given if linear is samples.given else self._on_genes(linear)
        return replace(samples, given=given, values=values, is_empty=is_empty, n_missing=n_missing)

    def _on_genes(self, block: Block) -> Block:
        matches, matched, repeats = self.matches, np.flatnonzero(self.matches >= 0), self.repeats
        if np.array_equal(matches, np.arange(len(repeats))):
            return block
        # Counts of one gene add up. Other repeated measurements of it are averaged.
        weights = np.ones(len(matched)) if self.scale.of_counts else 1 / repeats[matches[matched]]
        return block @ sp.csr_array((weights, (matched, matches[matched])), (len(matches), len(repeats)))


def _count(block: Block, marked: Array) -> Array:
    return row_sums(with_values(block, marked.astype(np.int32)))


@dataclass(frozen=True)
class Normalise(Step):
    scale: Scale
    full_unit: float  # of the scale on all the model's genes

    def __call__(self, samples: Samples) -> Samples:
        return self.giving(samples, self.scale(samples.values))

    def giving(self, samples: Samples, values: Any) -> Samples:
        return replace(samples, values=values, coverage=samples.coverage * self.scale.unit / self.full_unit)

    def restricted(self, present: Array) -> Self:
        return replace(self, scale=self.scale.restricted(present))


@dataclass(frozen=True)
class Project(Step):
    embeddings: list[Embedding]
    usual: Array | None = None  # as for `Embedding.restricted`

    def __call__(self, samples: Samples) -> Samples:
        return replace(samples, placed=[samples.place(embedding) for embedding in self.embeddings])

    def restricted(self, present: Array) -> Self:
        return replace(self, embeddings=[embedding.restricted(present, self.usual) for embedding in self.embeddings])

    def after(self, corrections: Sequence[tuple[Array, Array]]) -> Self:
        """Fold a gain and a shift into each embedding, so that a sparse block is corrected and stays sparse."""
        return replace(self, embeddings=[e.after(*pair) for e, pair in zip(self.embeddings, corrections, strict=True)])


@dataclass(frozen=True)
class Transform(Record):
    steps: list[Step]
    dtype: type = np.float64  # outside the compiled pass
    compiled: bool = False  # whether the matrix is large enough to repay that pass
    # The genes that were measured. The steps are restricted to them only as they run, since batches may be many.
    present: Array | None = None
    confusion: Array | None = None  # (classes, classes) for lack of the others

    def __call__(self, block: Block) -> Samples:
        """Return the samples without their values, which may be large."""
        if self.present is not None:
            return self.ready()(block)
        steps = self.steps
        if counts := self.counts(block):
            normalise = self.step(Normalise)
            start = replace(normalise.giving(Samples.of(block), counts), is_empty=counts.are_empty())
            return replace(
                self._run(steps[list(map(type, steps)).index(Normalise) + 1 :], start), given=None, values=None
            )
        embeddings = self.step(Project).embeddings
        width = max(block.shape[1], embeddings[0].genes.max(initial=0))
        if sp.issparse(block) and not any(step.is_dense for step in steps):
            width = max(len(embedding.genes) for embedding in embeddings)
        # A product needs some dozens of rows to run at full speed.
        rows = spans(block.shape[0], max(SLAB_VALUES // max(int(width), 1), 256 // np.dtype(self.dtype).itemsize))
        slabs = (Samples.of(block[start:stop].astype(self.dtype, copy=False)) for start, stop in rows)
        return join_rows([replace(self._run(steps, slab), given=None, values=None) for slab in slabs])

    def before(self, kind: type[Step], block: Block) -> Samples:
        """Run the steps up to one of this kind. Before `Project`, the values are as the model sees its genes."""
        at = next(at for at, step in enumerate(self.steps) if isinstance(step, kind))
        return self._run(
            replace(self, steps=self.steps[:at]).ready().steps, Samples.of(block.astype(self.dtype, copy=False))
        )

    def step(self, kind: type[Any]) -> Any:
        """Return the step of this kind, or None."""
        return next((step for step in self.steps if isinstance(step, kind)), None)

    def including(self, step: Step | None) -> Transform:
        """Return it with this step in the place of one of its kind, or else at the end."""
        if step is None:
            return self
        steps = [step if type(own) is type(step) else own for own in self.steps if type(own) not in step.supersedes]
        return replace(self, steps=steps if self.step(type(step)) else [*steps, step])

    def without(self, kind: type[Step]) -> Transform:
        return replace(self, steps=[step for step in self.steps if not isinstance(step, kind)])

    def ready(self) -> Transform:
        """Return it with its steps restricted, which serves many blocks."""
        if self.present is None:
            return self
        return replace(self, steps=[step.restricted(self.present) for step in self.steps], present=None)

    def _run(self, steps: Sequence[Step], samples: Samples) -> Samples:
        with np.errstate(all="ignore" if any(step.maps_alone for step in self.steps) else None):
            for step in steps:
                samples = step(samples)
        return samples

    def counts(self, block: Block) -> Counts | None:
        """Return the block as the compiled pass takes it, if that can stand for the steps up to `Normalise`."""
        match, normalise = self.step(MatchGenes), self.step(Normalise)
        if not self.compiled or normalise is None or any(step.is_dense for step in self.steps):
            return None
        if any(e.basis is None for e in self.step(Project).embeddings) or (match and match.repeats.max() > 1):
            return None
        scale = replace(normalise.scale, given=match.given) if match else normalise.scale
        return Counts(block, scale, match and match.matches) if can_fuse(block, scale) else None
