"""Bulk cohorts, whose classes lie close together beside a platform's effect, so that their shares must be assumed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import chdtrc, softmax

from daskelm._core.align.aligner import Aligner, Alignment, Classifier, Draw, Reference, Site
from daskelm._core.align.batches import BatchScales, Pooled, pool, say_in_level
from daskelm._core.align.mapping import FLOOR, PLATFORM, is_foreign, map_alone, on_quantiles
from daskelm._core.arrays import Array, dense, dense_columns
from daskelm._core.calls.limits import Limits
from daskelm._core.calls.tissue import LEAST_CORRELATION, Tissue, correlations, has_levels, tissue_of
from daskelm._core.scale.detection import CENTRED_SHARE, FEW_GENES, Preview
from daskelm._core.scale.normalisation import Scale, fit_ranks
from daskelm._core.stats import ClassStats, Survey, floored
from daskelm._core.transform import NO_LABEL, Samples, Step, Transform

# Added to a gene's spread on both sides of a batch's gain, in median spreads.
GAIN_FLOOR = 1.0
# No sample that is mapped alone was calibrated on, so its logits shrink by this factor.
MAPPED_TRUST = 0.7


@dataclass(frozen=True)
class ToReference(Alignment):
    """Map each sample that does not fit the reference on to it; or, once a cohort has been measured, align them all."""

    is_dense = True

    stats: ClassStats  # on the genes
    genes: Array
    scale: Scale  # the model's
    fill: Array  # for the other genes
    is_stated: bool
    correction: tuple[Array, Array] | None = None  # the cohort's gain and shift
    maps_all: bool = False  # whether those apply to the reference's quantiles, or else to the model's own scale
    assumes_mix: bool = False
    shows_classes: bool = True
    is_elsewhere: bool = False  # whether the samples are known to be of another laboratory, mapped or not
    tissue: Tissue | None = None  # on the genes

    @property
    def maps_alone(self) -> bool:
        return self.scale.method == "ranks" or (len(self.genes) >= FEW_GENES and not self.is_stated)

    def restricted(self, present: Array) -> Self:
        kept = np.flatnonzero(present[self.genes])
        correction = self.correction and (self.correction[0][kept], self.correction[1][kept])
        tissue = self.tissue and replace(self.tissue, weights=self.tissue.weights[kept])
        fields: dict[str, Any] = {
            "genes": self.genes[kept],
            "fill": self.fill * present,
            "correction": correction,
            "tissue": tissue,
        }
        return replace(self, stats=self.stats.on(kept), **fields)

    def unaligned(self) -> Step:
        return replace(self, correction=None, maps_all=False, assumes_mix=False)

    def as_site(self) -> Site:
        whole = np.zeros((2, len(self.fill)), np.float32)
        whole[:, self.genes] = self.correction
        return Site(whole[0], whole[1], self.maps_all, self.assumes_mix)

    def __call__(self, samples: Samples) -> Samples:
        if not len(self.genes) or not (self.maps_alone or self.correction):
            return samples
        given, scores, is_mapped = self.compared(samples)
        is_mapped, is_alone = is_mapped | self.maps_all, not self.correction
        scores[is_mapped] = on_quantiles(given[is_mapped], self.stats)
        match = self._match(given, scores, is_alone)
        least = np.where(
            is_mapped | (not is_alone) | self.is_elsewhere,
            self.tissue.least if self.tissue else LEAST_CORRELATION,
            np.nan,
        )
        own_label = samples.own_label if self.shows_classes else np.full(len(given), NO_LABEL)
        samples = replace(samples, match=match[:, None], least_match=least, own_label=own_label)
        if is_alone and not is_mapped.any():
            return samples
        values, changed = np.array(dense(samples.values)), np.flatnonzero(is_mapped | (not is_alone))
        values[changed] = self.fill
        if self.correction:
            gain, shift = self.correction
            values[:, self.genes] = np.where(np.isnan(scores), self.stats.middle, scores * gain + shift)
        else:
            values[np.ix_(changed, self.genes)] = map_alone(scores[changed], self.stats)
        # A cell, most of whose genes are not seen, has had its scores shrunk by its own noise already.
        trust = np.where(is_mapped & is_alone & ~_are_cells(given), MAPPED_TRUST, 1)
        # A platform's offsets lengthen a sample's vector, and add nothing along its class's.
        stretch = np.where(is_mapped, np.sqrt(1 + PLATFORM), 1)
        is_mapped &= ~samples.is_empty & is_alone
        return replace(samples, values=values, is_mapped=is_mapped, trust=trust, stretch=stretch)

    def _match(self, given: Array, scores: Array, is_alone: bool) -> Array:
        """Return the correlation with the reference's levels. Centred values have none to compare."""
        is_centred = (given < 0).sum(axis=1) > CENTRED_SHARE * (~np.isnan(given)).sum(axis=1)
        if not has_levels(self.stats):
            # Nothing says what each gene's usual level is, unless the sample's own cohort does.
            return np.where(is_centred | (not is_alone), np.nan, 0)
        weights = self.tissue.weights if self.tissue else np.ones(len(self.genes))
        # Where the tissue can be checked, a sample alone must show it.
        is_centred &= not (self.tissue and is_alone)
        return np.where(is_centred, np.nan, correlations(scores, self.stats.mean, weights))

    def compared(self, samples: Samples) -> tuple[Array, Array, Array]:
        """Return the values as given and as normalised, on the reference's genes; and which samples do not fit it."""
        given = dense_columns(samples.given, self.genes)
        own = np.where(np.isnan(given), np.nan, dense_columns(samples.values, self.genes))
        if not self.maps_alone or self.scale.method == "ranks":
            return given, own, np.full(len(given), self.maps_alone)
        # A shallow cell is far from a reference of cells too, but on the same scale, and its ranks are mostly ties.
        is_shallow = _are_cells(given) & (self.scale.method == "total")
        is_unusable = np.any((~np.isfinite(own) & ~np.isnan(given)), axis=1)
        return given, own, is_unusable | (is_foreign(own, self.stats) & ~is_shallow)


class CohortAligner(Aligner):
    name, fewest_samples = "cohort", 8
    assumes_prevalence = maps_alone = is_dense = True

    def describe(self) -> str:
        return f"The batches' spreads within classes were equalised. {super().describe()}"

    def scales(self, codes: Array, has: Array, previews: Sequence[Preview], given: Sequence[str]) -> BatchScales:
        """Cohorts meet as normal scores, which no platform's scale changes."""
        if has.sum(axis=1).min() < FEW_GENES:
            return super().scales(codes, has, previews, given)
        scales = [fit_ranks(preview.values, genes) for preview, genes in zip(previews, has, strict=True)]
        return BatchScales(codes, has, scales, fit_ranks(np.zeros((1, has.shape[1]), np.float32), has.max(axis=0)))

    def pooled(self, survey: Survey, without: int, has: Array, n_classes: int) -> Pooled:
        """A batch that lies wholly in the part that is left out is matched as a query would be, without its labels."""
        batches, gain = survey.by_batch(without), np.ones(has.shape)
        sizes, measured = np.array([x.counts.sum() for x in batches.values()]), has[list(batches)]
        freedom = sizes / np.maximum(sizes - [len(x.classes) for x in batches.values()], 1)
        own = np.array([x.within for x in batches.values()]) * np.sqrt(freedom)[:, None] * measured
        typical = np.array([np.median(row[genes]) or 1.0 for row, genes in zip(own, measured, strict=True)])[:, None]
        shape = np.sqrt(sizes @ (own / typical) ** 2 / np.maximum(sizes @ measured, 1)) + GAIN_FLOOR
        level = np.average(typical[:, 0], weights=sizes * say_in_level(batches, has))
        gain[list(batches)] = level * shape / (own + GAIN_FLOOR * typical)
        pooled = pool(batches, has, n_classes, gain)
        assert pooled.corrections is not None
        for (_, batch), held in zip(survey.strata.tolist(), survey.stats, strict=True):
            if batch not in batches:
                stats = pooled.stats.on(genes := np.flatnonzero(has[batch]))
                matched = _matching(held.mean[genes], held.spread[genes], stats, stats.prevalence)
                pooled.corrections.gain[batch, genes], pooled.corrections.shift[batch, genes] = matched
        # What a study lacks is then estimated around a point that favours no class.
        return replace(pooled, centre=pooled.stats.middle)

    def tissue(self, survey: Survey, batches: BatchScales) -> Tissue | None:
        cohorts = survey.by_batch()
        return (
            tissue_of(list(cohorts.values()), batches.has[list(cohorts)]) if batches.common.method == "ranks" else None
        )

    def steps(self, reference: Reference, given: str, *, is_stated: bool) -> list[Step]:
        scale, stats, site, tissue = reference.scale, reference.stats, reference.site, reference.tissue
        assert stats is not None
        genes = np.flatnonzero(stats.spread)
        tissue = tissue and replace(tissue, weights=tissue.weights[genes])
        step = ToReference(stats.on(genes), genes, scale, scale.fill, is_stated, tissue=tissue)
        if site:
            correction = (site.gain[genes], site.shift[genes]) if len(site.gain) else None
            step = replace(step, correction=correction, maps_all=site.is_ranked, assumes_mix=site.assumes_mix)
            step = replace(step, is_elsewhere=True)
        return [*super().steps(reference, given, is_stated=is_stated), step]

    def fit(
        self, draw: Draw, transform: Transform, classify: Classifier, typical: Array, limits: Limits
    ) -> Alignment | None:
        """Match the cohort's means and spreads, and then put the mean of its class means at the reference's."""
        whole = transform.step(ToReference)
        step = whole if transform.present is None else whole.restricted(transform.present)
        if not len(step.genes):
            return None
        stats, shares = step.stats, None if draw.labels is None else np.eye(len(typical))[draw.labels]
        prevalence = draw.prevalence if shares is None else shares.mean(axis=0)
        assumes_mix, prevalence = prevalence is None, stats.prevalence if prevalence is None else prevalence
        given, scores, is_mapped = step.compared(transform.before(ToReference, draw.values))
        is_mapped |= (maps_all := bool(is_mapped.mean() > 0.5))
        scores[is_mapped] = on_quantiles(given[is_mapped], stats)
        counts = np.maximum(np.sum(~np.isnan(scores), axis=0), 1)
        deviations = np.nan_to_num(scores - (mean := np.nansum(scores, axis=0) / counts))
        gain, shift = _matching(mean, np.sqrt(np.sum(deviations**2, axis=0) / counts), stats, prevalence)
        deviations *= gain
        expected = stats.means - prevalence @ stats.means
        shares = (
            _soft_classes(deviations @ (weights := _class_weights(stats)), prevalence) if shares is None else shares
        )
        # The reference counts for one sample of each class, and so stands in for a class that the cohort lacks.
        shift += (expected - (shares.T @ deviations + expected) / (shares.sum(axis=0) + 1)[:, None]).mean(axis=0)
        correction = np.zeros((2, len(whole.genes)))
        correction[:, np.searchsorted(whole.genes, step.genes)] = gain, shift
        step = replace(whole, correction=(correction[0], correction[1]), maps_all=maps_all, assumes_mix=assumes_mix)
        return replace(step, shows_classes=not assumes_mix or _shows_classes(deviations, weights))


def _are_cells(values: Array) -> Array:
    return np.mean(values == 0, axis=1) > 0.5


def _matching(mean: Array, spread: Array, stats: ClassStats, prevalence: Array) -> tuple[Array, Array]:
    """Return the gain and the shift that give a cohort the reference's moments, at this prevalence of the classes."""
    gain = floored(stats.spread_in(prevalence), GAIN_FLOOR) / floored(spread, GAIN_FLOOR)
    return gain, prevalence @ stats.means - mean * gain


def _class_weights(stats: ClassStats) -> Array:
    """Return (genes, classes) a diagonal discriminant on genes weighted by their relevance."""
    effects = stats.means - stats.middle
    weights = effects * effects.var(axis=0) / floored(stats.within, FLOOR) ** 4
    return weights.T / np.sqrt(np.maximum((weights * effects).sum(axis=1), 1e-30))


def _shows_classes(deviations: Array, weights: Array) -> bool:
    """Say whether the classes' genes vary together in the cohort. If not, any split of it is one of noise."""
    together, apart = (deviations @ weights).var(axis=0).sum(), deviations.var(axis=0) @ np.square(weights).sum(axis=1)
    freedom = len(deviations) - 1
    return bool(chdtrc(freedom, freedom * together / max(apart, 1e-30)) < 0.01)


def _soft_classes(scores: Array, prevalence: Array) -> Array:
    """A softmax with the biases at which the classes have the shares ``prevalence``, by Sinkhorn's iteration."""
    shares = softmax(2 * scores / (scores.std() or 1.0), axis=1) + 1e-12
    for _ in range(50):
        shares *= prevalence / np.maximum(shares.mean(axis=0), 1e-300)
        shares /= shares.sum(axis=1, keepdims=True)
    return shares
