"""From a query's genes and scale to the model's embeddings."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np
import scipy.sparse as sp

from daskelm._core.align import cohorts
from daskelm._core.align.cells import CellAlignment
from daskelm._core.align.cohorts import CohortAlignment
from daskelm._core.arrays import (
    SLAB_VALUES,
    Array,
    Block,
    Record,
    dense,
    dense_columns,
    row_sums,
    spans,
    stored,
    with_values,
)
from daskelm._core.embedding.fused import can_fuse, project
from daskelm._core.embedding.projection import Embedding
from daskelm._core.reference import Reference
from daskelm._core.scale.detection import FEW_GENES
from daskelm._core.scale.normalisation import Scale, undo_log
from daskelm._model.ensemble import Ensemble

Alignment = CellAlignment | CohortAlignment
# In place of a scale's name: one that is not known, and one on which each gene's mean has been taken off.
UNKNOWN, CENTRED = "unknown", "centred"
# A model of one study is calibrated for no other platform, so a mapped sample's logits shrink by this factor.
MAPPED_TRUST = 0.7
# Counts with more than this share of zeros are never mapped.
SHALLOW = 0.8


@dataclass(frozen=True)
class Embedded(Record):
    """Some samples as the members see them. Each array has a row for each."""

    coordinates: list[Array]  # by embedding
    cosines: Array  # (samples, classes) to the class means, over the genes
    strangeness: Array  # what a batch's alignment puts in place of those, or NaN; infinite outside the reference
    loudness: Array
    trust: Array
    is_mapped: Array  # whether it was mapped on to the reference alone
    is_empty: Array
    n_missing: Array

    def __getitem__(self, rows: Array) -> Embedded:
        return Embedded([x[rows] for x in self.coordinates], *(getattr(self, f.name)[rows] for f in fields(self)[1:]))


def join_embedded(pieces: list[Embedded]) -> Embedded:
    coordinates = list(map(np.concatenate, zip(*(piece.coordinates for piece in pieces), strict=True)))
    return Embedded(coordinates, *(np.concatenate([getattr(p, f.name) for p in pieces]) for f in fields(Embedded)[1:]))


@dataclass(frozen=True)
class Adapter(Record):
    given: str  # the query's scale
    gene_map: Block | None  # (query genes, model genes); None where they are the same
    absent: Array  # the model's genes that the query lacks
    scale: Scale
    coverage: float  # the present genes' share of the training counts
    embeddings: list[Embedding]
    genes: Array  # those on which the query is compared with the reference
    reference: Reference | None  # on those genes; None where the query is never mapped or aligned
    maps_alone: bool  # whether a bulk sample that does not fit the reference is mapped on to it
    matches: Array | None = None  # for the compiled pass, where it is used: each query gene's in the model, or -1

    def embed(self, block: Block, alignment: Alignment | None = None) -> Embedded:
        """Outside the compiled pass it works in float64."""
        if self.matches is not None and can_fuse(block, scale := replace(self.scale, given=self.given)):
            return self._fused(block, scale, alignment)
        is_narrowed = sp.issparse(block) and self.embeddings[0].basis is not None and self.reference is None
        width = max(len(e.genes) for e in self.embeddings) if is_narrowed else max(block.shape[1], len(self.scale.fill))
        slabs = spans(block.shape[0], max(SLAB_VALUES // width, 8))
        return join_embedded([self._embed(block[start:stop].astype(np.float64), alignment) for start, stop in slabs])

    def scaled(self, block: Block) -> Block:
        """On the model's genes and scale, with missing values filled."""
        if self.scale.method == "ranks":
            return np.zeros((block.shape[0], len(self.scale.fill)))
        if self.given == CENTRED:
            return self._uncentred(self._on_genes(block))
        # A sample that this transform cannot take comes out as nonsense, and is then mapped instead.
        with np.errstate(all="ignore" if self.maps_alone else None):
            linear = self._on_genes(undo_log(block, self.given))
            scaled = self.scale.of_linear(self.scale.on_levels(linear) if self.given == UNKNOWN else linear)
        if len(self.absent) and self.embeddings[0].basis is None:
            # The papers' recipes know nothing of how genes vary together, so the mean is their best estimate.
            scaled = np.array(dense(scaled))
            scaled[:, self.absent] = self.scale.fill[self.absent]
        return scaled

    def as_judged(self, block: Block) -> Block:
        """As `scaled`, and mapped on to the reference where a sample that is judged alone would be."""
        scaled = self.scaled(block := block.astype(np.float64))
        return self._on_reference(block, scaled, None)[0] if self.maps_alone else scaled

    def unmapped(self, block: Block) -> Array:
        """Coordinates in the first embedding, had nothing been mapped; not finite where the scale cannot take one."""
        with np.errstate(all="ignore"):
            if self.scale.method != "ranks":
                return self.embeddings[0](self.scaled(block))
            share = self.scale.share.copy()
            share[self.absent] = 0
            return self.embeddings[0](replace(self.scale, share=share)(self._on_genes(block)))

    def compared(self, block: Block, scaled: Block) -> tuple[Array, Array, Array]:
        """A cohort's values as given and as scaled, on the reference's genes; and which samples do not fit it."""
        assert self.reference is not None
        given = dense_columns(self._on_genes(block), self.genes)
        own = np.where(np.isnan(given), np.nan, dense_columns(scaled, self.genes))
        if not self.maps_alone or self.scale.method == "ranks":
            return given, own, np.full(len(given), self.maps_alone)
        is_unusable = np.any((~np.isfinite(own) & ~np.isnan(given)) | ((given < 0) & self.scale.of_counts), axis=1)
        # A shallow library is far from the reference too, but its ranks are nearly all ties, and its scale is known.
        are_counts = self.scale.of_counts & ((self.given != self.scale.given) | ~np.any(given % 1 > 0, axis=1))
        is_shallow = are_counts & (np.mean(given == 0, axis=1) > SHALLOW)
        return given, own, is_unusable | (cohorts.is_foreign(own, self.reference) & ~is_shallow)

    def _fused(self, block: Block, scale: Scale, alignment: Alignment | None) -> Embedded:
        found, n = project(block, scale, self.embeddings[0], self.matches), block.shape[0]
        coordinates, strangeness = found.coordinates, np.full(n, np.nan)
        if isinstance(alignment, CellAlignment):
            own = project(block, scale, alignment.own_space, self.matches)
            coordinates, strangeness = alignment(own.coordinates, coordinates)
        loudness, nothing = self.coverage * found.loudness, np.zeros(n, np.int32)
        return Embedded(
            [coordinates], found.cosines, strangeness, loudness, np.ones(n), nothing > 0, found.is_empty, nothing
        )

    def _embed(self, block: Block, alignment: Alignment | None) -> Embedded:
        n_samples, scaled, present = block.shape[0], self.scaled(block), self._on_genes(block)
        n_missing, n_measured = _count(present, np.isnan(stored(present))), present.shape[1] - len(self.absent)
        # Among a handful of features, zero throughout is a value like any other.
        can_be_zeros = present.shape[1] < FEW_GENES and not self.scale.of_counts
        is_empty = n_missing == (n_measured if can_be_zeros else _count(present, stored(present) != 0))
        strangeness, is_mapped = np.full(n_samples, np.nan), np.zeros(n_samples, bool)
        if isinstance(alignment, CohortAlignment) or self.maps_alone:
            cohort = alignment if isinstance(alignment, CohortAlignment) else None
            scaled, is_mapped, is_outside = self._on_reference(block, scaled, cohort)
            strangeness[is_outside] = np.inf
        placed = [embedding.place(scaled) for embedding in self.embeddings]
        coordinates, cosines = [x for x, _ in placed], np.mean([cosines for _, cosines in placed], axis=0)
        if isinstance(alignment, CellAlignment):
            coordinates[0], strangeness = alignment(alignment.own_space(scaled), coordinates[0])
        # A platform's offsets lengthen a sample's vector, and add nothing along its class's.
        cosines[is_mapped] *= np.sqrt(1 + cohorts.PLATFORM)
        loudness = self.coverage * self.embeddings[0].loudness(scaled) * (self.given != CENTRED)
        # One of several studies is calibrated on whole studies that it aligned.
        trust = np.where(is_mapped & (alignment is None or self.scale.method != "ranks"), MAPPED_TRUST, 1)
        is_mapped &= ~is_empty & (alignment is None)
        return Embedded(coordinates, cosines, strangeness, loudness, trust, is_mapped, is_empty, n_missing)

    def _on_reference(
        self, block: Block, scaled: Block, alignment: CohortAlignment | None
    ) -> tuple[Block, Array, Array]:
        """The values, which samples were mapped, and which of those are outside the reference."""
        assert self.reference is not None
        given, scores, is_mapped = self.compared(block, scaled)
        is_mapped, is_outside = is_mapped | bool(alignment and alignment.is_mapped), np.zeros(len(given), bool)
        if is_mapped.any():
            scores[is_mapped] = cohorts.on_quantiles(given[is_mapped], self.reference)
            is_outside[is_mapped] = cohorts.is_outside(
                given[is_mapped], scores[is_mapped], self.reference, alone=alignment is None
            )
        elif alignment is None:
            return scaled, is_mapped, is_outside
        scaled, changed = np.array(dense(scaled)), np.flatnonzero(is_mapped | bool(alignment))
        scaled[changed] = self.scale.fill
        scaled[np.ix_(changed, self.genes)] = (
            alignment(scores) if alignment else cohorts.map_alone(scores[changed], self.reference)
        )
        return scaled, is_mapped, is_outside

    def _uncentred(self, centred: Block) -> Array:
        """Cells whose genes were standardised get the reference's means and spreads instead."""
        assert self.reference is not None
        scores, scaled = np.nan_to_num(dense_columns(centred, self.genes)), np.zeros(centred.shape)
        scores /= np.maximum(np.sqrt(np.mean(scores**2, axis=1, keepdims=True)), 1e-30)
        scaled[:, self.genes] = self.reference.mean + scores * self.reference.spread
        return scaled

    def _on_genes(self, block: Block) -> Block:
        return block if self.gene_map is None else block @ self.gene_map


def _count(block: Block, marked: Array) -> Array:
    return row_sums(with_values(block, marked.astype(np.int32)))


def can_map(ensemble: Ensemble, n_genes: int) -> bool:
    """Whether the model can take values on any scale, from a query with so many of its genes."""
    return ensemble.reference is not None and (n_genes >= FEW_GENES or ensemble.scale.method == "ranks")


def adapter_for(
    ensemble: Ensemble,
    given: str | None = None,
    matches: Array | None = None,
    *,
    is_stated: bool = False,
    compiled: bool = False,
) -> Adapter:
    """``given`` is the query's scale. ``matches`` gives for each of its genes the model's gene that it is, or -1."""
    scale, embeddings, n_genes = ensemble.scale, ensemble.embeddings, len(ensemble.scale.fill)
    matches, gene_map, given = np.arange(n_genes) if matches is None else matches, None, given or scale.given
    matched = np.flatnonzero(matches >= 0)
    repeats = np.bincount(matches[matched], minlength=n_genes)
    if not np.array_equal(matches, np.arange(n_genes)):
        # Counts of one gene add up. Other repeated measurements of it are averaged.
        weights = np.ones(len(matched)) if scale.of_counts else 1 / repeats[matches[matched]]
        gene_map = sp.csr_array((weights, (matched, matches[matched])), (len(matches), n_genes))
    if not repeats.all():
        scale, embeddings = (
            scale.restricted(repeats > 0),
            [embedding.restricted(repeats > 0) for embedding in embeddings],
        )
    adapter = Adapter(
        given,
        gene_map,
        np.flatnonzero(repeats == 0),
        scale,
        scale.unit / ensemble.scale.unit,
        embeddings,
        np.empty(0, int),
        None,
        False,
    )
    if compiled and ensemble.of_cells and repeats.max() == 1:
        adapter = replace(adapter, matches=matches)
    if ensemble.reference is None or (ensemble.of_cells and given != CENTRED):
        return adapter
    genes = np.flatnonzero((repeats > 0) & (ensemble.reference.spread > 1e-6 * np.abs(ensemble.reference.mean)))
    maps_alone = not ensemble.of_cells and can_map(ensemble, len(genes)) and (not is_stated or scale.method == "ranks")
    return (
        replace(adapter, genes=genes, reference=ensemble.reference.on(genes), maps_alone=maps_alone)
        if len(genes)
        else adapter
    )
