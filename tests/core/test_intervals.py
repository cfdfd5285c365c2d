import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.metrics import f1_score, roc_auc_score

from daskelm._core.evidence import intervals as evidence
from daskelm._core.evidence.intervals import differences, intervals, permutation_p_value, permuted_labels, resample


def answers(n_samples, n_classes=2, effect=1.0, seed=0):
    """The truth, and probabilities that have ties."""
    rng = np.random.default_rng(seed)
    truth = np.minimum(np.arange(n_samples) % (n_classes + 1), n_classes - 1)
    return truth, softmax(rng.normal(size=(n_samples, n_classes)) + effect * np.eye(n_classes)[truth], 1).round(2)


def resampled(truth, probabilities, groups=None):
    return resample(truth, groups, probabilities.argmax(axis=1)[None], probabilities[None], 0)


@pytest.mark.parametrize("n_right", [0, 20, 33, 34])
def test_a_shares_interval_is_clopper_and_pearsons(n_right):
    truth = np.arange(68) % 2
    labels = np.where(np.arange(68) // 2 < n_right, truth, 1 - truth)
    sums = resampled(truth, np.eye(2)[labels])
    for name in ("sensitivity", "specificity"):
        assert_allclose(intervals(sums.by_class)[name][1, 1:], binomtest(n_right, 34).proportion_ci(), atol=0.015)
    assert_allclose(intervals(sums.overall)["accuracy"][1:], binomtest(2 * n_right, 68).proportion_ci(), atol=0.015)


def test_intervals_are_those_of_scikit_learns_scores_on_resampled_samples():
    (truth, ours), (_, noise) = answers(300), answers(300, seed=1)
    theirs, rng = softmax(np.log(ours + 0.01) + noise, axis=1), np.random.default_rng(0)

    def scores(rows):
        area, other = (roc_auc_score(truth[rows], x[rows, 1]) for x in (ours, theirs))
        return area, f1_score(truth[rows], ours[rows].argmax(axis=1), average="macro"), area - other

    limits = np.quantile([scores(rng.integers(300, size=300)) for _ in range(150)], [0.025, 0.975], axis=0).T
    sums = resampled(truth, ours)
    found = [*map(intervals(sums.overall).get, ("auc", "macro_f1")), differences(sums, resampled(truth, theirs))["auc"]]
    assert_allclose(np.array(found)[:, 0], scores(slice(None)), atol=1e-3)
    assert_allclose(np.array(found)[:, 1:], limits, atol=0.015)


def test_two_classes_have_one_auc_however_their_probabilities_are_rounded():
    truth, second = np.array([0, 1, 0, 1]), np.array([1e-10, 1e-9, 0.3, 0.9], np.float32)
    areas = intervals(resampled(truth, np.column_stack([1 - second, second])).by_class)["auc"][:, 0]
    assert_allclose(areas, roc_auc_score(truth, second))


def test_copies_narrow_an_interval_only_if_they_are_not_grouped():
    truth, probabilities = answers(200, 3)
    copies = np.repeat(np.arange(200), 9)
    alone, grouped, ungrouped = (
        np.ptp(intervals(resampled(truth[rows], probabilities[rows], groups).overall)["auc"])
        for rows, groups in ((slice(None), None), (copies, copies), (copies, None))
    )
    assert_allclose([grouped, 3 * ungrouped], alone, rtol=0.12)


def test_dealing_many_samples_into_units_keeps_the_interval(monkeypatch):
    exact = intervals(resampled(*answers(2000)).overall)
    monkeypatch.setattr(evidence, "MOST_UNITS", 400)
    assert_allclose(list(intervals(resampled(*answers(2000)).overall).values()), list(exact.values()), atol=0.004)


def test_permutations_keep_groups_whole_and_labels_in_their_batch():
    groups, batches, rng = np.arange(60) // 3, np.arange(60) // 30, np.random.default_rng(0)
    labels = groups % 2 + batches
    labels[:4] = [0, 1, 1, -1]
    drawn = np.array([permuted_labels(labels, groups, batches, rng) for _ in range(30)])
    assert_array_equal(drawn[:, 3], -1)
    assert_array_equal(np.sort(drawn[:, :3]), [[0, 1, 1]] * 30)
    assert not np.ptp(drawn[:, 6:].reshape(30, -1, 3), axis=2).any()
    assert_array_equal(np.sort(drawn[:, 30:]), [np.sort(labels[30:])] * 30)
    assert np.ptp(np.delete(drawn, 3, axis=1), axis=0).all()


def test_a_tie_counts_against_the_p_value():
    assert permutation_p_value(0.1 + 0.2, [0.3, 0.2, 0.4, 0.1]) == 3 / 5
