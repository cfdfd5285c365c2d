"""How often the 95% intervals hold a known truth."""

import numpy as np
import pytest

from daskelm._core.evidence import intervals as evidence


def true_scores(sizes, recalls):
    """A wrong sample gets the next class's label."""
    false = np.roll(sizes * (1 - recalls), 1)
    return {
        "accuracy": np.average(recalls, weights=sizes),
        "balanced_accuracy": recalls.mean(),
        "g_mean": np.exp(np.log(recalls).mean()),
        "macro_f1": np.mean(2 * sizes * recalls / (sizes + sizes * recalls + false)),
        "auc": np.mean(1 + recalls - false / (sizes.sum() - sizes)) / 2,
        "sensitivity": recalls[-1],
        "specificity": 1 - false[-1] / sizes[:-1].sum(),
    }


@pytest.mark.parametrize(
    ("sizes", "recalls", "replicates"),
    [
        ([15, 15], [0.95, 0.95], [5]),
        ([15, 15], [0.9, 0.9], [1, 1, 3, 20]),
        ([40, 40], [0.8, 0.8], [1]),
        ([100] * 7 + [3], [0.99] * 7 + [0.65], [1]),
        ([100, 100, 2, 2, 4], [0.99, 0.99, 0.6, 0.6, 0.6], [1, 4]),
        ([3] * 12, [0.65] * 12, [1]),
    ],
)
def test_intervals_hold_the_truth(sizes, recalls, replicates, monkeypatch):
    monkeypatch.setattr(evidence, "N_RESAMPLES", 400)
    rng, truth, held = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes), []
    expected = true_scores(np.array(sizes), np.array(recalls))
    for seed in range(200):
        labels = np.where(rng.random(len(truth)) < np.array(recalls)[truth], truth, (truth + 1) % len(sizes))
        rows = np.repeat(np.arange(len(truth)), rng.choice(replicates, len(truth)))
        sums = evidence.resample(truth[rows], rows, labels[None, rows], np.eye(len(sizes))[labels[None, rows]], seed)
        found = {name: x[-1] for name, x in evidence.intervals(sums.by_class).items()}
        found |= evidence.intervals(sums.overall)
        held.append([found[name][1] <= score <= found[name][2] for name, score in expected.items()])
    # Three standard errors of 200 runs below 0.95.
    assert np.mean(held, axis=0).min() > 0.9, dict(zip(expected, np.mean(held, axis=0), strict=True))


def test_donors_that_each_have_every_class_count_once_each():
    truth, donors = np.arange(3000) % 5, np.arange(3000) // 300
    found = evidence.intervals(evidence.resample(truth, donors, truth[None], np.eye(5)[truth][None], 0).overall)
    # Ten right of ten.
    assert [found[name][1] for name in ("accuracy", "balanced_accuracy")] == pytest.approx([0.025**0.1] * 2, abs=0.02)
