"""Bulk cohorts, whose classes lie close together beside a platform's effect, so that their shares must be assumed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtrc, softmax

from daskelm._core.align.aligner import Aligner, Alignment, Classifier
from daskelm._core.align.batches import BatchScales, Pooled, pool, say_in_level
from daskelm._core.align.mapping import FLOOR, PLATFORM, is_foreign, is_outside, map_alone, on_quantiles
from daskelm._core.arrays import Array, Block, dense, dense_columns
from daskelm._core.scale.detection import FEW_GENES, Preview
from daskelm._core.scale.normalisation import Scale, fit_ranks
from daskelm._core.stats import ClassStats, Survey, floored
from daskelm._core.transform import Samples, Step, Transform

# Added to a gene's spread on both sides of a batch's gain, in median spreads.
GAIN_FLOOR = 1.0
# A model of one study is calibrated for no other platform, so a mapped sample's logits shrink by this factor.
MAPPED_TRUST = 0.7
# Counts with more than this share of zeros are never mapped.
SHALLOW = 0.8


@dataclass(frozen=True)
class ToReference(Alignment):
    """Map each sample that does not fit the reference on to it; or, once a cohort has been measured, align them all."""

    is_dense = True

    stats: ClassStats  # on the genes
    genes: Array
    scale: Scale  # the model's
    fill: Array  # for the other genes
    given: str
    is_stated: bool
    correction: tuple[Array, Array] | None = None  # the cohort's gain and shift
    maps_all: bool = False  # whether those apply to the reference's quantiles, or else to the model's own scale
    is_doubted: bool = False

    @property
    def maps_alone(self) -> bool:
        return self.scale.method == "ranks" or (len(self.genes) >= FEW_GENES and not self.is_stated)

    def restricted(self, present: Array) -> Self:
        kept = np.flatnonzero(present[self.genes])
        correction = self.correction and (self.correction[0][kept], self.correction[1][kept])
        return replace(
            self, stats=self.stats.on(kept), genes=self.genes[kept], fill=self.fill * present, correction=correction
        )

    def __call__(self, samples: Samples) -> Samples:
        if not len(self.genes) or not (self.maps_alone or self.correction):
            return samples
        given, scores, is_mapped = self.compared(samples)
        is_mapped, remoteness, is_alone = is_mapped | self.maps_all, samples.remoteness.copy(), not self.correction
        if is_mapped.any():
            scores[is_mapped] = on_quantiles(given[is_mapped], self.stats)
            outside = is_outside(given[is_mapped], scores[is_mapped], self.stats, alone=is_alone)
            remoteness[np.flatnonzero(is_mapped)[outside]] = np.inf
        elif is_alone:
            return samples
        values, changed = np.array(dense(samples.values)), np.flatnonzero(is_mapped | (not is_alone))
        values[changed] = self.fill
        if self.correction:
            gain, shift = self.correction
            values[:, self.genes] = np.where(np.isnan(scores), self.stats.middle, scores * gain + shift)
        else:
            values[np.ix_(changed, self.genes)] = map_alone(scores[changed], self.stats)
        # A model of several studies is calibrated on whole studies that it aligned.
        trust = np.where(is_mapped & (is_alone or self.scale.method != "ranks"), MAPPED_TRUST, 1)
        # A platform's offsets lengthen a sample's vector, and add nothing along its class's.
        stretch = np.where(is_mapped, np.sqrt(1 + PLATFORM), 1)
        is_mapped &= ~samples.is_empty & is_alone
        return replace(samples, values=values, is_mapped=is_mapped, trust=trust, remoteness=remoteness, stretch=stretch)

    def compared(self, samples: Samples) -> tuple[Array, Array, Array]:
        """Return the values as given and as normalised, on the reference's genes; and which samples do not fit it."""
        given, scale = dense_columns(samples.given, self.genes), self.scale
        own = np.where(np.isnan(given), np.nan, dense_columns(samples.values, self.genes))
        if not self.maps_alone or scale.method == "ranks":
            return given, own, np.full(len(given), self.maps_alone)
        is_unusable = np.any((~np.isfinite(own) & ~np.isnan(given)) | ((given < 0) & scale.of_counts), axis=1)
        # A shallow library is far from the reference too, but its ranks are nearly all ties, and its scale is known.
        are_counts = scale.of_counts & ((self.given != scale.given) | ~np.any(given % 1 > 0, axis=1))
        is_shallow = are_counts & (np.mean(given == 0, axis=1) > SHALLOW)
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

    def steps(self, scale: Scale, stats: ClassStats | None, given: str, *, is_stated: bool) -> list[Step]:
        steps = super().steps(scale, stats, given, is_stated=is_stated)
        if stats is None:
            return steps
        genes = np.flatnonzero(stats.spread)
        return [*steps, ToReference(stats.on(genes), genes, scale, scale.fill, given, is_stated)]

    def unmatched_scale(self, trained: Scale, *, is_signed: bool) -> str | None:
        """Samples that the model's own scale cannot take are mapped."""
        return trained.given

    def fit(
        self,
        draw: Block,
        alone: Samples,
        transform: Transform,
        classify: Classifier,
        prevalence: Array | None,
        typical: Array,
    ) -> Alignment | None:
        """Match the cohort's means and spreads, and then put the mean of its class means at the reference's."""
        whole = transform.step(ToReference)
        step = whole if transform.present is None else whole.restricted(transform.present)
        if not len(step.genes):
            return None
        stats, prevalence = step.stats, step.stats.prevalence if prevalence is None else prevalence
        given, scores, is_mapped = step.compared(transform.before(ToReference, draw))
        is_mapped |= (maps_all := bool(is_mapped.mean() > 0.5))
        scores[is_mapped] = on_quantiles(given[is_mapped], stats)
        counts = np.maximum(np.sum(~np.isnan(scores), axis=0), 1)
        deviations = np.nan_to_num(scores - (mean := np.nansum(scores, axis=0) / counts))
        gain, shift = _matching(mean, np.sqrt(np.sum(deviations**2, axis=0) / counts), stats, prevalence)
        deviations *= gain
        expected = stats.means - prevalence @ stats.means
        seen, due = _class_scores(deviations, stats), _class_scores(expected, stats)
        shares = _soft_classes(seen, prevalence)
        # The reference counts for one sample of each class, and so stands in for a class that the cohort lacks.
        shift += (expected - (shares.T @ deviations + expected) / (shares.sum(axis=0) + 1)[:, None]).mean(axis=0)
        is_doubted = _speaks_against(prevalence, classify(alone.coordinates)[0], seen, due, maps_all)
        correction = np.zeros((2, len(whole.genes)))
        correction[:, np.searchsorted(whole.genes, step.genes)] = gain, shift
        return replace(whole, correction=(correction[0], correction[1]), maps_all=maps_all, is_doubted=is_doubted)


def _matching(mean: Array, spread: Array, stats: ClassStats, prevalence: Array) -> tuple[Array, Array]:
    """Return the gain and the shift that give a cohort the reference's moments, at this prevalence of the classes."""
    gain = floored(stats.spread_in(prevalence), GAIN_FLOOR) / floored(spread, GAIN_FLOOR)
    return gain, prevalence @ stats.means - mean * gain


def _class_scores(deviations: Array, stats: ClassStats) -> Array:
    """(samples, classes): a diagonal discriminant on genes weighted by their relevance."""
    effects = stats.means - stats.middle
    weights = effects * effects.var(axis=0) / floored(stats.within, FLOOR) ** 4
    return deviations @ weights.T / np.sqrt(np.maximum((weights * effects).sum(axis=1), 1e-30))


def _soft_classes(scores: Array, prevalence: Array) -> Array:
    """A softmax with the biases at which the classes have the shares ``prevalence``, by Sinkhorn's iteration."""
    shares = softmax(2 * scores / (scores.std() or 1.0), axis=1) + 1e-12
    for _ in range(50):
        shares *= prevalence / np.maximum(shares.mean(axis=0), 1e-300)
        shares /= shares.sum(axis=1, keepdims=True)
    return shares


def _speaks_against(prevalence: Array, calls: Array, seen: Array, due: Array, is_mapped: bool) -> bool:
    """``seen`` are the samples' centred class scores, and ``due`` those of the class means."""
    n, shares = len(calls), np.bincount(calls, minlength=len(prevalence)) / len(calls)
    chance = chdtrc(len(prevalence) - 1, n * np.sum((shares - prevalence) ** 2 / np.maximum(prevalence, 1 / n)))
    calls_differ = bool(np.abs(shares - prevalence).sum() / 2 > 0.25 and chance < 0.01)
    if not is_mapped:
        return calls_differ
    # A platform's offset moves all the calls one way, so they count only if the cohort also barely varies along the
    # class directions. A long tail that the assumed shares cannot explain counts by itself.
    variance, due_variance = np.maximum(seen.var(axis=0), 1e-30), np.maximum(prevalence @ due**2, 1e-30)
    skew, due_skew = np.mean(seen**3, axis=0) / variance**1.5, prevalence @ due**3 / due_variance**1.5
    excess = np.abs(skew - np.clip(skew, np.minimum(due_skew, 0), np.maximum(due_skew, 0))).mean()
    is_narrow = variance.mean() < 0.4**2 * due_variance.mean()
    return bool((calls_differ and is_narrow) or excess > max(1.0, 2.5 * np.sqrt(6 / n)))
