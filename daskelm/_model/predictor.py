"""An ensemble adapted to one query's genes and scale, which labels it a block at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, Record, spans, stored
from daskelm._core.elm import Member
from daskelm._core.embedding import Embedding
from daskelm._core.scale import Scale, undo_log
from daskelm._core.voting import cast_vote, empty_tally
from daskelm._model.ensemble import Ensemble

SLAB_VALUES = 2**20


@dataclass(frozen=True)
class Answers(Record):
    labels: Array  # (samples,) class numbers
    agreement: Array  # (samples,) the share of the kept members that gave the label
    n_missing: int


@dataclass(frozen=True)
class Predictor(Record):
    given: str  # the query's scale
    gene_map: Block | None  # (query genes, model genes); None where they are the same
    scale: Scale
    embeddings: list[Embedding]
    members: list[Member]

    @property
    def n_classes(self) -> int:
        return self.members[0].output.shape[1]

    def __call__(self, block: Block) -> Answers:
        """Works in float64, where a sample's place in the block changes its scores by no more than about 1e-15."""
        widest = max(len(embedding.genes) for embedding in self.embeddings) if sp.issparse(block) else block.shape[1]
        rows = max(SLAB_VALUES // max(widest, len(self.members[0].output)), 32)
        return join_answers([self._answer(block[start:stop]) for start, stop in spans(block.shape[0], rows)])

    def _answer(self, block: Block) -> Answers:
        linear = undo_log(block.astype(np.float64), self.given)
        if self.gene_map is not None:
            linear = linear @ self.gene_map
        scaled = self.scale.of_linear(linear)
        coordinates = [embedding(scaled) for embedding in self.embeddings]
        tally = empty_tally(block.shape[0], block.shape[0], self.n_classes)
        for member in self.members:
            scores = member.scores(coordinates[member.embedding])
            cast_vote(tally, scores.argmax(axis=1), scores)
        return Answers(
            tally.winners(), tally.votes.max(axis=1) / len(self.members), int(np.isnan(stored(linear)).sum())
        )


def join_answers(pieces: Sequence[Answers]) -> Answers:
    return Answers(
        np.concatenate([piece.labels for piece in pieces]),
        np.concatenate([piece.agreement for piece in pieces]),
        sum(piece.n_missing for piece in pieces),
    )


def predictor_for(ensemble: Ensemble, given: str, matches: Array | None = None) -> Predictor:
    """``matches`` gives for each of the query's genes the model's gene that it is, or -1."""
    n_genes, gene_map = len(ensemble.scale.fill), None
    if matches is not None and not np.array_equal(matches, np.arange(n_genes)):
        matched = np.flatnonzero(matches >= 0)
        gene_map = sp.csr_array((np.ones(len(matched)), (matched, matches[matched])), shape=(len(matches), n_genes))
    return Predictor(given, gene_map, ensemble.scale, ensemble.embeddings, ensemble.members)
