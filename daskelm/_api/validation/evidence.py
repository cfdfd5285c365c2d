"""From each sample's answers to scores with intervals, and to curves."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from daskelm._core.arrays import Array
from daskelm._core.evidence.intervals import Resampled, differences, intervals, resample

LIMITS = ["estimate", "low", "high"]
MOST_CURVES, MOST_POINTS = 10, 400


@dataclass(frozen=True)
class Evidence:
    classes: Array
    truth: Array  # (samples,)
    groups: Array | None
    labels: Array  # (repeats, samples)
    probabilities: Array  # (repeats, samples, classes)
    baseline: Array  # its probabilities, or no columns
    seed: int
    positive: int  # of two classes

    def metrics(self) -> pd.DataFrame:
        """More than two classes have no one sensitivity, but each its own."""
        rows = intervals(self._resampled.overall)
        if len(self.classes) == 2:
            by_class = intervals(self._resampled.by_class)
            rows |= {name: by_class[name][self.positive] for name in ("sensitivity", "specificity")}
        return pd.DataFrame(rows.values(), pd.Index(rows, name="metric"), LIMITS)

    def class_metrics(self) -> pd.DataFrame:
        by_name = intervals(self._resampled.by_class)
        index = pd.MultiIndex.from_product([self.classes, list(by_name)], names=["label", "metric"])
        return pd.DataFrame(np.stack(list(by_name.values()), axis=1).reshape(-1, len(LIMITS)), index, LIMITS)

    def versus_baseline(self) -> pd.DataFrame | None:
        if not self.baseline.shape[2]:
            return None
        theirs = resample(self.truth, self.groups, self.baseline.argmax(axis=2), self.baseline, self.seed)
        rows = differences(self._resampled, theirs)
        table = pd.DataFrame(rows.values(), pd.Index(rows, name="metric"), ["difference", "low", "high"])
        table.insert(0, "baseline", [float(score) for score in theirs.overall().values()])
        return table

    def curves(self) -> dict[int, list[Array]]:
        """By class, for the largest: each repeat's ROC curve (2, points). Of two classes, only the positive one's."""
        sizes = np.bincount(self.truth, minlength=len(self.classes))
        largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_CURVES]).tolist()
        drawn = (
            label for label in ([self.positive] if len(sizes) == 2 else largest) if 0 < sizes[label] < len(self.truth)
        )
        return {label: [_curve(self.truth == label, x[:, label]) for x in self.probabilities] for label in drawn}

    @cached_property
    def _resampled(self) -> Resampled:
        return resample(self.truth, self.groups, self.labels, self.probabilities, self.seed)


def _curve(is_own: Array, probabilities: Array) -> Array:
    points = np.array(roc_curve(is_own, probabilities)[:2])
    return points[:, np.unique(np.linspace(0, points.shape[1] - 1, MOST_POINTS).round().astype(int))]
