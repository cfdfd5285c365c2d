import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata

from daskelm._core.calls.class_plane import class_plane
from daskelm._core.recipes import ALIGNERS
from daskelm._core.scale.normalisation import rank_shares
from daskelm._core.stats import survey

HAS = np.array([[1, 1, 1, 1, 1, 0], [1, 1, 1, 0, 1, 1], [1, 1, 0, 1, 1, 1]], bool)


def samples():
    """Three batches, each with its own mix of three classes, its own offsets and its own spread."""
    rng, batches = np.random.default_rng(0), np.repeat(np.arange(3), [40, 60, 50])
    labels = np.array([rng.choice(3, p=np.roll([0.6, 0.3, 0.1], batch)) for batch in batches])
    values = rng.normal(0, 2, (3, 6))[labels] + rng.normal(size=(150, 6)) * (1 + batches[:, None])
    return (values + rng.normal(0, 3, (3, 6))[batches]) * HAS[batches], labels, batches


def pooled(values, labels, batches, parts, fit, cells):
    sums = survey(values, labels, np.column_stack([parts, batches]), [np.asarray] * 3, 64)
    found = ALIGNERS["cells" if cells else "cohort"].pooled(sums, fit, HAS, 3)
    return found.stats, found.corrections


@pytest.mark.parametrize("cells", [True, False])
@pytest.mark.parametrize("fit", [0, 3])
def test_the_two_way_fit_is_least_squares_in_the_batches_that_have_the_gene(cells, fit):
    (values, labels, batches), parts = samples(), np.arange(150) % 3
    reference, corrections = pooled(values, labels, batches, parts, fit, cells)
    assert np.all(corrections.gain == 1) == cells
    for gene in range(6):
        rows = HAS[batches, gene] & (parts != fit)
        design = np.hstack([np.eye(3)[labels[rows]], np.eye(3)[batches[rows]]])
        gained = values[rows, gene] * corrections.gain[batches[rows], gene]
        residuals = gained - design @ np.linalg.lstsq(design, gained)[0]
        corrected = gained + corrections.shift[batches[rows], gene]
        assert_allclose(corrected - reference.means[labels[rows], gene], residuals, atol=2e-3)
        assert reference.within[gene] == pytest.approx(residuals.std(), rel=1e-3)


def test_a_held_out_cohort_is_centred_without_its_labels():
    values, labels, batches = samples()
    shuffled = np.where(batches == 0, np.roll(labels, 1), labels)
    (reference, first), (_, second) = (pooled(values, y, batches, batches, 0, False) for y in (labels, shuffled))
    assert_allclose([first.gain, first.shift], [second.gain, second.shift], atol=1e-5)
    corrected = values[batches == 0] * first.gain[0] + first.shift[0]
    assert_allclose(corrected.mean(axis=0)[HAS[0]], reference.mean[HAS[0]], atol=1e-4)


def test_rank_shares_are_mid_ranks_among_the_known_values():
    values = np.random.default_rng(0).poisson(2, (5, 30)).astype(float)
    values[1, ::3], values[2], values[3] = np.nan, np.nan, 7
    known = np.maximum(np.sum(~np.isnan(values), axis=1, keepdims=True), 1)
    assert_allclose(rank_shares(values), (rankdata(values, axis=1, nan_policy="omit") - 0.5) / known)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_class_plane_keeps_the_distances_between_few_centroids(n_classes):
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(n_classes, 7))
    axes, n_class_axes = class_plane(centroids, rng.normal(size=(20, 7)))
    assert n_class_axes == n_classes - 1
    assert_allclose(axes.T @ axes, np.eye(2), atol=1e-9)
    assert_allclose(*(np.linalg.norm(x - x[0], axis=1) for x in (centroids, centroids @ axes)))
    assert np.isfinite(class_plane(centroids[:, :1], np.ones((1, 1)))[0]).all()
