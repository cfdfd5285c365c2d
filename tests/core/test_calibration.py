import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import log_loss

from daskelm._core.calls.calibration import Calibration, calibration_error, fit_calibration, reliability
from daskelm._core.members.voting import Tally, cast_vote, empty_tally

NOTHING = np.empty(0)


def tally_of(n_samples, n_classes, n_members, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    shared, tally = rng.normal(0, 0.4, (n_samples, n_classes)), empty_tally(n_samples, n_samples, n_classes)
    for _ in range(n_members):
        scores = shared + rng.normal(0, noise, shared.shape)
        cast_vote(tally, scores.argmax(axis=1), scores)
    return tally


def labels_drawn_from(probabilities):
    return np.random.default_rng(1).multinomial(1, probabilities).argmax(axis=1)


@pytest.mark.parametrize("weights", [(0, 0), (100, 0), (0, 100), (3, 1)])
@pytest.mark.parametrize(("n_classes", "n_members"), [(2, 1), (2, 4), (7, 5), (100, 2)])
def test_the_largest_probability_is_the_winners_alone(weights, n_classes, n_members):
    tally = tally_of(300, n_classes, n_members, noise=2)
    probabilities = Calibration(*weights, NOTHING).probabilities(tally)
    assert_array_equal(probabilities == probabilities.max(axis=1, keepdims=True), np.eye(n_classes)[tally.winners()])
    assert_allclose(probabilities.sum(axis=1), 1)


def test_a_winner_that_the_scores_put_behind_is_levelled_with_those_ahead():
    tally = Tally(np.array([[2, 1, 0], [3, 0, 0]]), 3 * np.log([[0.3, 0.5, 0.2], [0.5, 0.3, 0.2]]))
    assert_allclose(Calibration(1, 0, NOTHING).probabilities(tally), [[0.4, 0.4, 0.2], [0.5, 0.3, 0.2]], 1e-5)


def test_the_fit_is_as_likely_as_the_best_of_a_grid():
    tally = tally_of(3000, 4, 9)

    def modelled(score_weight, vote_weight):
        return softmax((score_weight * tally.scores + vote_weight * tally.votes) / 9, axis=1)

    truth = labels_drawn_from(modelled(3, 1))
    fitted = fit_calibration(tally, truth)
    best = min(log_loss(truth, modelled(a, b)) for a in np.arange(1, 5, 0.5) for b in np.arange(0, 3, 0.5))
    assert log_loss(truth, modelled(fitted.score_weight, fitted.vote_weight)) < best + 1e-4
    assert calibration_error(fitted.reliability) < 0.03


def test_votes_that_say_nothing_give_even_odds():
    tally = tally_of(2000, 4, 9)
    fitted = fit_calibration(tally, np.arange(2000) % 4)
    assert_allclose(fitted.probabilities(tally), 0.25, atol=0.05)


def test_a_few_right_answers_do_not_imply_certainty():
    truth = np.arange(8) % 2
    tally = Tally(5 * np.eye(2, dtype=int)[truth], 5 * (2 * np.eye(2)[truth] - 1))
    assert_allclose(fit_calibration(tally, truth).probabilities(tally).max(axis=1), 9 / 10, atol=1e-3)


def test_reliability_bins_and_their_error():
    confidence, is_right = np.tile([0.9, 0.6], 10), np.arange(20) % 4 != 1
    assert_allclose(reliability(confidence, is_right), [[10, 0.6, 0.5], [10, 0.9, 1]])
    assert_allclose(reliability(confidence[:2], is_right[:2]), [[2, 0.75, 0.5]])
    assert calibration_error(np.array([[1, 0.6, 0.2], [3, 0.8, 0.9]])) == pytest.approx((0.4 + 3 * 0.1) / 4)
