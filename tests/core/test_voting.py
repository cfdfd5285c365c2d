import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from daskelm._core.evidence import metrics
from daskelm._core.members.voting import GrowingVote, Tally, cast_vote, empty_tally, merge_tallies, score_by_size


def tally_of(scores, with_scores=slice(None)):
    tally = empty_tally(scores.shape[1], *scores[0, with_scores].shape)
    for one in scores:
        cast_vote(tally, one.argmax(axis=1), one[with_scores])
    return tally


def naive_winner(scores):
    labels = scores.argmax(axis=1).tolist()
    return max(range(scores.shape[1]), key=lambda c: (labels.count(c), scores[:, c].sum(), -c))


def recount(labels, truth, n_classes):
    votes = [[column.count(c) for c in range(n_classes)] for column in labels.T.tolist()]
    return np.array([(v[true] == max(v)) / v.count(max(v)) for v, true in zip(votes, truth, strict=True)])


@pytest.mark.parametrize(
    ("votes", "scores", "winner"),
    [([1, 2, 0], [9, -9, 0], 1), ([2, 2, 1], [-3, -1, 9], 1), ([1, 2, 2], [9, 4, 4], 1)],
    ids=["votes first", "then summed scores", "then class order"],
)
def test_the_tie_rule(votes, scores, winner):
    assert_array_equal(Tally(np.array([votes]), np.array([scores], float)).winners(), [winner])


@pytest.mark.parametrize("cuts", [[], [1], [2, 3, 5]])
def test_merged_tallies_elect_the_naive_winner(cuts):
    scores = np.random.default_rng(0).integers(-2, 2, (6, 200, 4)).astype(float)
    parts = [tally_of(part) for part in np.split(scores, cuts)]
    merged = merge_tallies(parts)
    assert_array_equal(merged.winners(), [naive_winner(scores[:, k]) for k in range(200)])
    assert sum(part.votes.sum() for part in parts) == merged.votes.sum() == 6 * 200


def test_samples_without_scores_break_ties_by_class_order():
    scores, rows = np.random.default_rng(0).normal(size=(4, 60, 3)), np.arange(1, 60, 3)
    expected = [
        naive_winner(scores[:, k]) if k in rows else np.bincount(scores[:, k].argmax(1)).argmax() for k in range(60)
    ]
    assert_array_equal(tally_of(scores, rows).winners(rows), expected)


@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_a_growing_vote_equals_a_recount(n_classes):
    rng = np.random.default_rng(n_classes)
    labels, truth = rng.integers(n_classes, size=(8, 40)), rng.integers(n_classes, size=40)
    vote = GrowingVote(truth, n_classes)
    for size in range(8):
        expected = [recount(labels[[*range(size), i]], truth, n_classes) for i in range(size, 8)]
        assert_allclose(vote.hits_with(labels[size:]), expected)
        assert_allclose(vote.hits(), recount(labels[:size], truth, n_classes))
        vote.add(labels[size])


def test_scores_by_size_are_balanced_over_the_classes_that_occur():
    rng = np.random.default_rng(0)
    labels, truth = rng.integers(5, size=(6, 40)), np.repeat([0, 2, 3], [30, 8, 2])
    hits = [recount(labels[:size], truth, 5) for size in range(1, 7)]
    assert_allclose(score_by_size(labels, truth, 5), [np.mean([h[truth == c].mean() for c in (0, 2, 3)]) for h in hits])


def test_a_vote_counts_beyond_one_byte():
    labels = np.repeat([[1], [0]], [300, 100], axis=0).astype(np.uint8)
    assert_array_equal(score_by_size(labels, np.array([1], np.uint8), 2), np.ones(400))


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.choice([0, 1, 7, 198], 300, p=[0.6, 0.2, 0.1, 0.1]).astype(np.uint8)
    labels = np.where(rng.random(300) < 0.6, truth, rng.integers(200, size=300, dtype=np.uint8))
    assert metrics.balanced_accuracy(labels, truth) == pytest.approx(balanced_accuracy_score(truth, labels))
    assert_array_equal(metrics.confusion_matrix(labels, truth, 200), confusion_matrix(truth, labels, labels=range(200)))


def test_the_g_mean_is_the_root_of_the_product_and_does_not_underflow():
    assert_allclose(metrics.g_mean(np.array([[0.25, 1.0], [0.0, 0.9]])), [0.5, 0])
    assert metrics.g_mean(np.full(1000, 0.1)) == pytest.approx(0.1)
