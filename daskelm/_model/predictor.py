"""An ensemble adapted to a query's batches, which labels it a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskelm._core.align.aligner import Alignment, Draw
from daskelm._core.arrays import (
    SLAB_VALUES,
    Array,
    Block,
    Record,
    by_batch,
    dense,
    in_row_order,
    spans,
    stack,
    take_rows,
)
from daskelm._core.calls.markers import Markers
from daskelm._core.calls.novelty import cosines
from daskelm._core.devices import open_device
from daskelm._core.members.elm import scores_side_by_side
from daskelm._core.members.voting import Tally, cast_vote, empty_tally, merge_tallies
from daskelm._core.transform import ANY_LABEL, NO_LABEL, MatchGenes, Project, Samples, Transform
from daskelm._model.ensemble import Ensemble

Alignments = Sequence[Alignment | None]
Teams = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Answers(Record):
    """Each array has a row for each sample."""

    labels: Array  # class numbers
    confidence: Array  # the label's probability
    least_confidence: Array  # that the model asks of a call
    is_cut: Array  # whether the operating point gave it the less probable label
    agreement: Array  # the share of the kept members that gave the label
    typicality: Array  # the share of held-out training samples that were less like their class
    match: Array
    is_unlike: Array  # by the model's own limits
    is_assumed: Array  # whether its label rests on the assumed mix of classes alone
    is_beyond_cut: Array  # whether it is from a platform on which the operating point does not hold
    is_unconfirmed: Array  # whether its class was learned from a single marker
    is_mapped: Array
    is_empty: Array
    n_missing: Array
    probabilities: Array  # (samples, classes), or no columns where they were not asked for
    coordinates: Array  # (samples, dimensions) in the first embedding, likewise
    members: Array  # (samples, kept members) their labels, likewise


@dataclass(frozen=True)
class Trace(Record):
    """What became of some samples."""

    coordinates: Array  # (samples, 3, dimensions) in the first embedding: as given, judged alone, and aligned
    is_mapped: Array  # when judged alone
    answers: Answers


@dataclass(frozen=True)
class Predictor(Record):
    ensemble: Ensemble
    transforms: list[Transform]  # by batch
    with_probabilities: bool = False
    with_coordinates: bool = False
    device: str = "cpu"
    with_members: bool = False
    centred: tuple[int, ...] = ()  # the batches whose genes were centred within themselves, at an unknown mix
    needs_only_labels: bool = False  # whether the answers' confidence and agreement will go unread

    def for_ensemble(self, ensemble: Ensemble) -> Predictor:
        """Return that of another ensemble, of the same genes, for the same query."""
        matches = [transform.step(MatchGenes) for transform in self.transforms]
        return replace(self, ensemble=ensemble, transforms=[ensemble.transform(x.given, x.matches) for x in matches])

    def by_batch(
        self,
        function: Callable[[Transform, Block], Any],
        block: Block,
        codes: Array | int = 0,
        alignments: Alignments = (),
    ) -> Any:
        """Apply a function to each batch's transform and samples, and return its results in row order.

        ``codes`` are the samples' batches, and the ``alignments`` are of those that occur, in order. A batch without
        one has each sample judged alone.
        """
        pieces = []
        for (batch, at), step in zip_longest(by_batch(np.broadcast_to(codes, block.shape[0])), alignments):
            values = block if len(at) == block.shape[0] else block[at]
            pieces.append((at, function(self.transforms[batch].including(step), values)))
        return in_row_order(pieces)

    def embed(self, block: Block, codes: Array | int = 0, alignments: Alignments = ()) -> Samples:
        samples, codes = self.by_batch(self._embed, block, codes, alignments), np.broadcast_to(codes, block.shape[0])
        return replace(
            samples, batch=codes, own_label=np.where(np.isin(codes, self.centred), NO_LABEL, samples.own_label)
        )

    def _embed(self, transform: Transform, block: Block) -> Samples:
        samples, alignment = transform(block), transform.step(Alignment)
        if alignment is None or not alignment.assumes_mix:
            return samples
        alone = transform.including(alignment.unaligned())(block)
        own = self.ensemble.calibration.labels(self.tally(alone.coordinates))
        return replace(samples, own_label=np.where(samples.own_label == ANY_LABEL, own, NO_LABEL))

    def scaled(self, block: Block, codes: Array) -> Block:
        """Return the values on the model's genes and scale, as it sees samples that are judged alone."""
        pieces = [(at, self.transforms[batch].before(Project, block[at]).values) for batch, at in by_batch(codes)]
        is_sparse = all(sp.issparse(values) for _, values in pieces)
        return in_row_order([(at, values if is_sparse else dense(values)) for at, values in pieces])

    def inputs(self, coordinates: list[Array]) -> list[Array]:
        """The members', by embedding."""
        return [embedding.inputs(own) for embedding, own in zip(self.ensemble.embeddings, coordinates, strict=True)]

    def tally(self, coordinates: list[Array]) -> Tally:
        return self.vote(self.inputs(coordinates), range(len(self.ensemble.members)))

    def short_tally(self, samples: Samples) -> Tally:
        """Return one with the full vote's winners. Where a first majority of the members agrees, no more are asked."""
        inputs, places = self.inputs(samples.coordinates), range(len(self.ensemble.members))
        majority = len(places) // 2 + 1
        tally = self.vote(inputs, places[:majority])
        # A cut is on all the members' scores, and the notice of an assumed mix is of confident labels only.
        needs_all = (samples.own_label != ANY_LABEL) | (self.ensemble.calibration.cut is not None)
        if places[majority:] and len(rows := np.flatnonzero((tally.votes.max(axis=1) < majority) | needs_all)):
            rest = self.vote(take_rows(inputs, rows), places[majority:])
            tally.votes[rows] += rest.votes
            tally.scores[rows] += rest.scores
        return tally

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

    def answer_block(self, block: Block, codes: Array, alignments: Alignments, teams: Teams) -> Answers:
        """Embed, vote and answer at once. The block is then still at hand, to match each cell with its label alone."""
        transform = self.transforms[0]
        markers = transform.step(Markers) if len(self.transforms) == 1 and not alignments else None
        counts = transform.counts(block) if markers and transform.present is None else None
        embedder = replace(self, transforms=[transform.without(Markers)]) if counts else self
        samples = embedder.embed(block, codes, alignments)
        if self.needs_only_labels:
            return self.answer(samples, self.short_tally(samples))
        inputs = self.inputs(samples.coordinates)
        tally = merge_tallies([self.vote(inputs, team) for team in teams])
        if markers and counts:
            match = markers.of_labels(counts, self.ensemble.calibration.labels(tally))
            samples = replace(samples, match=match[:, None])
        return self.answer(samples, tally)

    def answer(self, samples: Samples, tally: Tally) -> Answers:
        calibration, limits, site = self.ensemble.calibration, self.ensemble.limits, self.ensemble.site
        labels, rows = calibration.labels(tally), np.arange(len(tally.votes))
        probabilities, typicality = np.zeros(tally.scores.shape), self._typicality(samples, labels)
        is_unread = self.needs_only_labels and np.all(samples.own_label == ANY_LABEL)
        for batch, at in () if is_unread else by_batch(samples.batch):
            confusion = self.transforms[batch].confusion
            probabilities[at] = calibration.probabilities(take_rows(tally, at), samples.trust[at, None], confusion)
        match, is_own = np.broadcast_to(samples.match, probabilities.shape)[rows, labels], np.isnan(samples.least_match)
        # Off the training platform every sample is less like its class than held-out ones, so only its match counts.
        is_unlike = np.where(
            is_own, (typicality < limits.typicality) | (match < limits.match), match < samples.least_match
        )
        if novelty := self.ensemble.novelty:
            is_unlike |= novelty.foreignness(samples.placed[0].silent_share) > 0.95
            # The cosine is of the cell as it came, with whatever offset its batch has.
            least_cosines = limits.likeness * np.maximum(1 - novelty.typical, 1e-6)
            is_unlike |= is_own & (samples.placed[0].cosines[rows, labels] < least_cosines[labels])
        has_cut, runner_up = calibration.cut is not None, np.partition(probabilities, -2, axis=1)[:, -2]
        return Answers(
            labels=labels,
            confidence=probabilities[rows, labels],
            # An operating point is met only if its labels are given.
            least_confidence=np.clip(2 * runner_up, limits.least_confidence, limits.confidence) * (not has_cut),
            is_cut=labels != probabilities.argmax(axis=1),
            agreement=tally.votes[rows, labels] / len(self.ensemble.members),
            typicality=np.where(is_unlike & samples.is_mapped, 0, typicality),
            match=match,
            is_unlike=is_unlike,
            is_assumed=(samples.own_label != ANY_LABEL) & (samples.own_label != labels),
            is_beyond_cut=samples.is_mapped & has_cut & (not (site and site.has_cut and site.is_ranked)),
            is_unconfirmed=np.isin(labels, limits.unconfirmed),
            is_mapped=samples.is_mapped,
            is_empty=samples.is_empty,
            n_missing=samples.n_missing,
            probabilities=probabilities if self.with_probabilities else np.empty((len(labels), 0)),
            coordinates=samples.coordinates[0].astype(np.float32)
            if self.with_coordinates
            else np.empty((len(labels), 0)),
            members=self._member_labels(samples) if self.with_members else np.empty((len(labels), 0), int),
        )

    def align(
        self, pieces: list[Block], batch: int, prevalence: Array | None, labels: Array | None = None
    ) -> Alignment | None:
        """Measure a batch's effect from a draw of its samples, unless too few of them have values."""
        ensemble, transform, values = self.ensemble, self.transforms[batch], stack(pieces)
        alone = transform(values)
        if len(rows := np.flatnonzero(~alone.is_empty)) < (ensemble.aligner.fewest_samples if labels is None else 1):
            return None
        draw = Draw(values[rows], take_rows(alone, rows), prevalence, take_rows(labels, rows))
        typical = ensemble.novelty.typical if ensemble.novelty else np.ones(len(ensemble.embeddings[0].centroids))
        return ensemble.aligner.fit(draw, transform, self._classify, typical, ensemble.limits)

    def trace(self, block: Block, codes: Array, alignments: Alignments) -> Trace:
        alone = self.embed(block, codes)
        final = self.embed(block, codes, alignments) if alignments else alone
        stages = np.stack([x.coordinates[0] for x in (self.by_batch(_unmapped, block, codes), alone, final)], axis=1)
        return Trace(stages, alone.is_mapped, self.answer(final, self.tally(final.coordinates)))

    def _member_labels(self, samples: Samples) -> Array:
        inputs = self.inputs(samples.coordinates)
        return np.column_stack([self.vote(inputs, [at]).winners() for at in range(len(self.ensemble.members))])

    def _classify(self, coordinates: list[Array]) -> tuple[Array, Array]:
        return (tally := self.tally(coordinates)).winners(), self.ensemble.calibration.probabilities(tally)

    def _typicality(self, samples: Samples, labels: Array) -> Array:
        novelty, embeddings = self.ensemble.novelty, self.ensemble.embeddings
        if novelty is None:
            return np.ones(len(labels))
        if novelty.is_over_genes:
            likeness = [placed.cosines[np.arange(len(labels)), labels] for placed in samples.placed]
        else:
            likeness = [cosines(x, e.centroids[labels]) for x, e in zip(samples.coordinates, embeddings, strict=True)]
        ratios = (1 - np.mean(likeness[: novelty.n_embeddings], axis=0)) / (novelty.typical[labels] * samples.tolerance)
        return novelty.typicality(ratios, samples.placed[0].silent_share)


def _unmapped(transform: Transform, block: Block) -> Samples:
    """The coordinates are not finite where the model's own scale cannot take a sample."""
    with np.errstate(all="ignore"):
        return transform.without(Alignment)(block)
