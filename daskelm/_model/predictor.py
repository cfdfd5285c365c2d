"""An ensemble adapted to one query's genes and scale, which labels it a block at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import SLAB_VALUES, Array, Block, Record, dense, row_sums, spans, stored, with_values
from daskelm._core.calibration import Calibration, similarity
from daskelm._core.detection import HANDFUL
from daskelm._core.elm import Member
from daskelm._core.embedding import Embedding, join_coordinates
from daskelm._core.scale import Scale, undo_log
from daskelm._core.voting import Tally, cast_vote, empty_tally
from daskelm._model.ensemble import Ensemble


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
class Embedded(Record):
    """Some samples as the members see them."""

    coordinates: list[Array]  # by embedding
    is_empty: Array
    n_missing: Array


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

    def embed(self, block: Block) -> Embedded:
        """It works in float64, in which a sample's place in its block changes its scores by about 1e-15."""
        is_narrowed = sp.issparse(block) and self.embeddings[0].basis is not None
        width = max(len(e.genes) for e in self.embeddings) if is_narrowed else max(block.shape[1], len(self.scale.fill))
        slabs = [self._embed(block[start:stop]) for start, stop in spans(block.shape[0], max(SLAB_VALUES // width, 8))]
        is_empty, n_missing = (np.concatenate([slab[at] for slab in slabs]) for at in (1, 2))
        return Embedded(join_coordinates([slab[0] for slab in slabs]), is_empty, n_missing)

    def _embed(self, block: Block) -> tuple[list[Array], Array, Array]:
        linear = undo_log(block.astype(np.float64), self.given)
        linear = linear if self.gene_map is None else linear @ self.gene_map
        scaled = self.scale.of_linear(linear)
        if len(self.absent) and self.embeddings[0].basis is None:
            # The papers' recipes know nothing of how genes vary together, so the mean is their best estimate.
            scaled = np.array(dense(scaled))
            scaled[:, self.absent] = self.scale.fill[self.absent]
        n_missing, n_measured = _count(linear, np.isnan(stored(linear))), linear.shape[1] - len(self.absent)
        # Among a handful of features, zero throughout is a value like any other.
        can_be_zeros = linear.shape[1] < HANDFUL and not self.scale.of_counts
        is_empty = n_missing == (n_measured if can_be_zeros else _count(linear, stored(linear) != 0))
        return [embedding(scaled) for embedding in self.embeddings], is_empty, n_missing

    def answer(self, embedded: Embedded, tally: Tally) -> Answers:
        labels, probabilities = tally.winners(), self.calibration.probabilities(tally)
        pairs = zip(embedded.coordinates, self.embeddings, strict=True)
        return Answers(
            labels=labels,
            confidence=probabilities.max(axis=1),
            agreement=tally.votes.max(axis=1) / len(self.members),
            similarity=np.mean([similarity(x, embedding.centroids, labels) for x, embedding in pairs], axis=0),
            is_empty=embedded.is_empty,
            n_missing=embedded.n_missing,
            probabilities=probabilities if self.with_probabilities else np.empty((len(labels), 0)),
        )


def vote(places: Sequence[int], predictor: Predictor, embedded: Embedded) -> Tally:
    """That of some of the predictor's members."""
    n_samples, members = len(embedded.is_empty), [predictor.members[at] for at in places]
    tally = empty_tally(n_samples, n_samples, predictor.n_classes)
    for rows in (slice(*rows) for rows in spans(n_samples, max(SLAB_VALUES // len(members[0].output), 8))):
        for member in members:
            scores = member.scores(embedded.coordinates[member.embedding][rows])
            cast_vote(Tally(tally.votes[rows], tally.scores[rows]), scores.argmax(axis=1), scores)
    return tally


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
