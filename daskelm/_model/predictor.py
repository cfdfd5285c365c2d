"""An ensemble adapted to one query's genes and scale, which labels it a block at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, Record, dense, row_sums, spans, stored, with_values
from daskelm._core.calibration import Calibration, similarity
from daskelm._core.detection import HANDFUL
from daskelm._core.elm import Member
from daskelm._core.embedding import Embedding
from daskelm._core.scale import Scale, undo_log
from daskelm._core.voting import cast_vote, empty_tally
from daskelm._model.ensemble import Ensemble

SLAB_VALUES = 2**20


@dataclass(frozen=True)
class Answers(Record):
    """Each array has a row for each sample."""

    labels: Array  # class numbers
    confidence: Array  # the label's probability
    agreement: Array  # the share of the kept members that gave the label
    similarity: Array  # to the label's centroid
    is_empty: Array
    n_missing: Array
    probabilities: Array  # (samples, classes), or no columns where they were not asked for


@dataclass(frozen=True)
class Predictor(Record):
    given: str  # the query's scale
    gene_map: Block | None  # (query genes, model genes); None where they are the same
    absent: Array  # the model's genes that the query lacks
    scale: Scale
    embeddings: list[Embedding]
    members: list[Member]
    calibration: Calibration
    with_probabilities: bool = False

    @property
    def n_classes(self) -> int:
        return self.members[0].output.shape[1]

    def __call__(self, block: Block) -> Answers:
        return join_answers([self._answer(linear) for linear in self.slabs(block)])

    def slabs(self, block: Block, width: int = 1) -> Iterator[Block]:
        """A few rows at a time, unlogged and on the model's genes; fewer if the caller needs ``width`` values for each.

        They are float64, in which a sample's place in its block changes its scores by no more than about 1e-15.
        """
        is_narrowed = sp.issparse(block) and self.embeddings[0].basis is not None
        n_genes = (
            max(len(e.genes) for e in self.embeddings) if is_narrowed else max(block.shape[1], len(self.scale.fill))
        )
        for start, stop in spans(
            block.shape[0], max(SLAB_VALUES // max(n_genes, width, len(self.members[0].output)), 8)
        ):
            linear = undo_log(block[start:stop].astype(np.float64), self.given)
            yield linear if self.gene_map is None else linear @ self.gene_map

    def coordinates(self, linear: Block) -> list[Array]:
        scaled = self.scale.of_linear(linear)
        if len(self.absent) and self.embeddings[0].basis is None:
            # The papers' recipes know nothing of how genes vary together, so the mean is their best estimate.
            scaled = np.array(dense(scaled))
            scaled[:, self.absent] = self.scale.fill[self.absent]
        return [embedding(scaled) for embedding in self.embeddings]

    def _answer(self, linear: Block) -> Answers:
        coordinates, n_samples = self.coordinates(linear), linear.shape[0]
        tally = empty_tally(n_samples, n_samples, self.n_classes)
        for member in self.members:
            scores = member.scores(coordinates[member.embedding])
            cast_vote(tally, scores.argmax(axis=1), scores)
        labels, probabilities = tally.winners(), self.calibration.probabilities(tally)
        cosines = [similarity(x, e.centroids, labels) for x, e in zip(coordinates, self.embeddings, strict=True)]
        n_missing, n_measured = _count(linear, np.isnan(stored(linear))), linear.shape[1] - len(self.absent)
        # Among a handful of features, zero throughout is a value like any other.
        can_be_zeros = linear.shape[1] < HANDFUL and not self.scale.of_counts
        return Answers(
            labels=labels,
            confidence=probabilities.max(axis=1),
            agreement=tally.votes.max(axis=1) / len(self.members),
            similarity=np.mean(cosines, axis=0),
            is_empty=n_missing == (n_measured if can_be_zeros else _count(linear, stored(linear) != 0)),
            n_missing=n_missing,
            probabilities=probabilities if self.with_probabilities else np.empty((n_samples, 0)),
        )


def _count(block: Block, marked: Array) -> Array:
    return row_sums(with_values(block, marked.astype(np.int32)))


def join_answers(pieces: Sequence[Answers]) -> Answers:
    return Answers(*(np.concatenate([getattr(piece, field.name) for piece in pieces]) for field in fields(Answers)))


def predictor_for(ensemble: Ensemble, given: str | None = None, matches: Array | None = None) -> Predictor:
    """``given`` is the query's scale. ``matches`` gives for each of its genes the model's gene that it is, or -1."""
    scale, n_genes = ensemble.scale, len(ensemble.scale.fill)
    predictor = Predictor(
        given or scale.given, None, np.empty(0, int), scale, ensemble.embeddings, ensemble.members, ensemble.calibration
    )
    if matches is None or np.array_equal(matches, np.arange(n_genes)):
        return predictor
    matched = np.flatnonzero(matches >= 0)
    repeats = np.bincount(matches[matched], minlength=n_genes)
    # Counts of one gene add up. Other repeated measurements of it are averaged.
    weights = np.ones(len(matched)) if scale.of_counts else 1 / repeats[matches[matched]]
    predictor = replace(
        predictor, gene_map=sp.csr_array((weights, (matched, matches[matched])), (len(matches), n_genes))
    )
    if repeats.all():
        return predictor
    return replace(
        predictor,
        absent=np.flatnonzero(repeats == 0),
        scale=scale.restricted(repeats > 0),
        embeddings=[embedding.restricted(repeats > 0) for embedding in ensemble.embeddings],
    )
