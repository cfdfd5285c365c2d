"""An ensemble adapted to a query's batches, which labels it a block at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from daskelm._core.align import cells as cell_alignment
from daskelm._core.align import cohorts as cohort_alignment
from daskelm._core.align.batches import by_batch, in_row_order
from daskelm._core.arrays import SLAB_VALUES, Array, Block, Record, random_stream, spans, stack
from daskelm._core.calls.novelty import centroid_typicality
from daskelm._core.devices import open_device
from daskelm._core.members.elm import scores_side_by_side
from daskelm._core.members.voting import Tally, cast_vote, empty_tally
from daskelm._model.adapter import Adapter, Alignment, Embedded, adapter_for, join_embedded
from daskelm._model.ensemble import Ensemble


@dataclass(frozen=True)
class Answers(Record):
    """Each array has a row for each sample."""

    labels: Array  # class numbers
    confidence: Array  # the label's probability
    is_cut: Array  # whether the operating point gave it the less probable label
    agreement: Array  # the share of the kept members that gave the label
    typicality: Array  # the share of held-out training samples that were less like their class
    is_mapped: Array
    is_empty: Array
    n_missing: Array
    probabilities: Array  # (samples, classes), or no columns where they were not asked for
    coordinates: Array  # (samples, dimensions) in the first embedding, likewise


@dataclass(frozen=True)
class Trace(Record):
    """What became of some samples."""

    coordinates: Array  # (samples, 3, dimensions) in the first embedding: as given, judged alone, and aligned
    is_mapped: Array  # when judged alone
    answers: Answers


def join_answers(pieces: Sequence[Answers]) -> Answers:
    return Answers(*(np.concatenate([getattr(piece, field.name) for piece in pieces]) for field in fields(Answers)))


@dataclass(frozen=True)
class Predictor(Record):
    ensemble: Ensemble
    adapters: list[Adapter]  # by batch
    with_probabilities: bool = False
    with_coordinates: bool = False
    device: str = "cpu"

    @classmethod
    def of(cls, ensemble: Ensemble) -> Predictor:
        """For a query of one batch, with the training data's genes and scale."""
        return cls(ensemble, [adapter_for(ensemble)])

    def embed(
        self, block: Block, batches: Array | int = 0, alignments: Mapping[int, Alignment] | None = None
    ) -> Embedded:
        """``batches`` are those of the block's samples. One without an alignment has each sample judged alone."""
        pieces = [
            (
                at,
                self.adapters[batch].embed(
                    block if len(at) == block.shape[0] else block[at], (alignments or {}).get(batch)
                ),
            )
            for batch, at in by_batch(np.broadcast_to(batches, block.shape[0]))
        ]
        return in_row_order(pieces, join_embedded)

    def inputs(self, coordinates: list[Array]) -> list[Array]:
        """The members', by embedding."""
        return [embedding.inputs(own) for embedding, own in zip(self.ensemble.embeddings, coordinates, strict=True)]

    def tally(self, coordinates: list[Array]) -> Tally:
        return self.vote(self.inputs(coordinates), range(len(self.ensemble.members)))

    def vote(self, inputs: list[Array], places: Sequence[int]) -> Tally:
        """That of the members at these places."""
        members = [self.ensemble.members[at] for at in places]
        n_samples, n_classes = len(inputs[0]), members[0].output.shape[1]
        tally, device = empty_tally(n_samples, n_samples, n_classes), open_device(self.device)
        for at, values in enumerate(inputs):
            own = [member for member in members if member.embedding == at]
            for start, stop in spans(n_samples, max(4 * SLAB_VALUES // (len(members) * n_classes), 64)) if own else ():
                for scores in device.get(scores_side_by_side(own, device.put(values[start:stop]))):
                    cast_vote(Tally(tally.votes[start:stop], tally.scores[start:stop]), scores.argmax(axis=1), scores)
        return tally

    def answer(self, embedded: Embedded, tally: Tally) -> Answers:
        labels, rows = self.ensemble.calibration.labels(tally), np.arange(len(tally.votes))
        probabilities = self.ensemble.calibration.probabilities(tally, embedded.trust[:, None])
        return Answers(
            labels=labels,
            confidence=probabilities[rows, labels],
            is_cut=labels != probabilities.argmax(axis=1),
            agreement=tally.votes[rows, labels] / len(self.ensemble.members),
            typicality=self._typicality(embedded, labels),
            is_mapped=embedded.is_mapped,
            is_empty=embedded.is_empty,
            n_missing=embedded.n_missing,
            probabilities=probabilities if self.with_probabilities else np.empty((len(labels), 0)),
            coordinates=embedded.coordinates[0].astype(np.float32)
            if self.with_coordinates
            else np.empty((len(labels), 0)),
        )

    def align(self, pieces: list[Block], batch: int, mix: Array | None) -> Alignment | None:
        """From a draw of a batch's samples; None if too few have values. A cohort is taken to have the ``mix``."""
        ensemble, adapter, values = self.ensemble, self.adapters[batch], stack(pieces)
        alone = adapter.embed(values)
        rows = np.flatnonzero(~alone.is_empty)
        if len(rows) < fewest_to_align(ensemble):
            return None
        values = values[rows].astype(np.float64)
        scaled = adapter.scaled(values)
        if ensemble.of_cells:
            typical = ensemble.novelty.typical if ensemble.novelty else np.ones(len(adapter.embeddings[0].centroids))
            rng = random_stream(0, "neighbours")
            return cell_alignment.align_cells(scaled, adapter.embeddings[0], typical, self._probabilities, rng)
        if adapter.reference is None:
            return None
        given, scores, is_foreign = adapter.compared(values, scaled)
        is_mapped = bool(is_foreign.mean() > 0.5)
        is_foreign |= is_mapped
        scores[is_foreign] = cohort_alignment.on_quantiles(given[is_foreign], adapter.reference)
        calls, mix = self.tally(alone[rows].coordinates).winners(), adapter.reference.mix if mix is None else mix
        return cohort_alignment.align_cohort(scores, adapter.reference, mix, calls, is_mapped=is_mapped)

    def trace(self, block: Block, batches: Array, alignments: Mapping[int, Alignment]) -> Trace:
        alone = self.embed(block, batches)
        final = self.embed(block, batches, alignments) if alignments else alone
        given = [(at, self.adapters[batch].unmapped(block[at])) for batch, at in by_batch(batches)]
        stages = np.stack([in_row_order(given, np.concatenate), alone.coordinates[0], final.coordinates[0]], axis=1)
        return Trace(stages, alone.is_mapped, self.answer(final, self.tally(final.coordinates)))

    def _probabilities(self, coordinates: Array) -> Array:
        return self.ensemble.calibration.probabilities(self.tally([coordinates.astype(np.float32)]))

    def _typicality(self, embedded: Embedded, labels: Array) -> Array:
        ensemble = self.ensemble
        if ensemble.novelty is None:
            centroids = [embedding.centroids[labels] for embedding in ensemble.embeddings]
            return centroid_typicality(embedded.coordinates, centroids, ensemble.calibration.similarities)
        ratios = (1 - embedded.cosines[np.arange(len(labels)), labels]) / ensemble.novelty.typical[labels]
        ratios = np.where(np.isnan(embedded.strangeness), ratios, embedded.strangeness)
        return ensemble.novelty.typicality(ratios, embedded.loudness)


def fewest_to_align(ensemble: Ensemble) -> int:
    return cell_alignment.FEWEST_CELLS if ensemble.of_cells else cohort_alignment.FEWEST_SAMPLES
