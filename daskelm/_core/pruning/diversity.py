"""How the members' predictions differ. Definitions are in Lu et al. 2014 and Kuncheva and Whitaker 2003."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Record, spans
from daskelm._core.evidence.metrics import hits_by_class


@dataclass(frozen=True)
class Dissimilarity(Record):
    """Some members' prediction vectors, and the counts that compare them."""

    labels: Array  # (members, samples)
    truth: Array  # (samples,)
    disagreement: Array  # (members, members) samples given different labels
    double_fault: Array  # (members, members) samples that both get wrong
    hits: Array  # (members, classes) samples labelled rightly

    @property
    def class_sizes(self) -> Array:
        return np.bincount(self.truth, minlength=self.hits.shape[1])


def dissimilarity_of_one(labels: Array, truth: Array, n_classes: int) -> Dissimilarity:
    hits = hits_by_class(labels, truth, n_classes)
    return Dissimilarity(
        labels[None], truth, np.zeros((1, 1), np.int64), np.array([[len(truth) - hits.sum()]]), hits[None]
    )


def merge_dissimilarities(partials: Sequence[Dissimilarity]) -> Dissimilarity:
    """Join partial results in order, counting only the pairs that none has counted yet."""
    labels, truth = np.vstack([matrices.labels for matrices in partials]), partials[0].truth
    disagreement = np.zeros((len(labels), len(labels)), np.int64)
    double_fault = np.zeros_like(disagreement)
    start = 0
    for matrices in partials:
        stop = start + len(matrices.labels)
        disagreement[start:stop, start:stop] = matrices.disagreement
        double_fault[start:stop, start:stop] = matrices.double_fault
        if start:
            across = _count_pairs(labels[:start], matrices.labels, truth)
            for matrix, counts in zip((disagreement, double_fault), across, strict=True):
                matrix[:start, start:stop] = counts
                matrix[start:stop, :start] = counts.T
        start = stop
    return Dissimilarity(labels, truth, disagreement, double_fault, np.vstack([matrices.hits for matrices in partials]))


def _count_pairs(first: Array, second: Array, truth: Array) -> tuple[Array, Array]:
    differ = np.zeros((len(first), len(second)), np.int64)
    both_wrong = np.zeros_like(differ)
    for start, stop in spans(len(truth), 8192):
        these, those, right = first[:, start:stop], second[:, start:stop], truth[start:stop]
        # float32 holds these counts exactly.
        both_wrong += ((these != right).astype(np.float32) @ (those != right).astype(np.float32).T).astype(np.int64)
        for at, labels in enumerate(those):
            differ[:, at] += np.bitwise_count(np.packbits(these != labels, axis=1)).sum(axis=1, dtype=np.int64)
    return differ, both_wrong


def kappa(matrices: Dissimilarity) -> Array:
    """Cohen's kappa of each pair's labels; 1 where both give one and the same label throughout."""
    n_samples = len(matrices.truth)
    shares = np.array([np.bincount(labels, minlength=matrices.hits.shape[1]) for labels in matrices.labels]) / n_samples
    by_chance = 1 - shares @ shares.T
    return 1 - _ratio(matrices.disagreement / n_samples, by_chance, 0.0)


def q_and_correlation(double_fault: Array, n_samples: int) -> tuple[Array, Array]:
    """Yule's Q and the correlation of each pair's errors; NaN where a member is always right or always wrong."""
    d = double_fault / n_samples
    b, c = np.diag(d)[None, :] - d, np.diag(d)[:, None] - d
    a = (n_samples + double_fault - np.add.outer(np.diag(double_fault), np.diag(double_fault))) / n_samples
    margins = np.sqrt((a + b) * (c + d) * (a + c) * (b + d))
    return _ratio(a * d - b * c, a * d + b * c, np.nan), _ratio(a * d - b * c, margins, np.nan)


def pool_diversity(matrices: Dissimilarity) -> dict[str, float]:
    """Each measure for the whole pool; the pairwise ones as means over the pairs for which they are defined."""
    n_members, n_samples = matrices.labels.shape
    n_right = np.zeros(n_samples)
    for labels in matrices.labels:
        n_right += labels == matrices.truth
    q, correlation = q_and_correlation(matrices.double_fault, n_samples)
    pairwise = {
        "disagreement": matrices.disagreement / n_samples,
        "double_fault": matrices.double_fault / n_samples,
        "kappa": kappa(matrices),
        "q": q,
        "correlation": correlation,
    }
    pairs = np.triu_indices(n_members, 1)
    return {name: _mean_defined(matrix[pairs]) for name, matrix in pairwise.items()} | {
        "entropy": float(np.minimum(n_right, n_members - n_right).mean() / max(n_members // 2, 1)),
        "kohavi_wolpert": float((n_right * (n_members - n_right)).mean() / n_members**2),
        "difficulty": float(np.var(n_right / n_members)),
    }


def _ratio(top: Array, bottom: Array, otherwise: float) -> Array:
    return np.divide(top, bottom, out=np.full(top.shape, otherwise), where=bottom > 0)


def _mean_defined(values: Array) -> float:
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else float("nan")
