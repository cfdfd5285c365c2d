import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cosine

from daskelm._core.calls.novelty import Novelty, cosines, fit_novelty


@pytest.mark.parametrize("quantile", [0.01, 0.05, 0.5])
def test_the_cut_loses_its_quantile_of_each_class_however_tight_the_class(quantile):
    truth = np.arange(8000) % 2
    angles = np.random.default_rng(0).gamma(9, np.where(truth, 0.05, 0.001))
    novelty = fit_novelty(angles, np.zeros(8000), truth, 2)
    is_lost = novelty.typicality(angles / novelty.typical[truth], np.zeros(8000)) < quantile
    assert is_lost.mean() == pytest.approx(quantile, abs=1e-3)
    assert_allclose([is_lost[truth == label].mean() for label in (0, 1)], quantile, rtol=0.3)


def test_a_cell_far_louder_than_held_out_ones_is_strange_whatever_its_angle():
    novelty = fit_novelty(np.linspace(1, 2, 100), np.linspace(0, 0.04, 100), np.zeros(100, int), 1)
    assert_allclose(novelty.typicality(np.zeros(3), Novelty.louder * np.array([0, 0.02, 0.05])), [1, 0.5, 0], atol=1e-6)


def test_cosines_are_zero_at_the_centre():
    points, centroids = np.random.default_rng(0).normal(size=(2, 9, 5))
    assert_allclose(cosines(points, centroids), [1 - cosine(*pair) for pair in zip(points, centroids, strict=True)])
    assert_array_equal(cosines(0 * points, centroids), 0)
