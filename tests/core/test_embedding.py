from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist

from daskelm._core.embedding.directions import principal_directions
from daskelm._core.embedding.projection import common_frame, fit_embedding
from daskelm._core.embedding.relevance import score_genes
from daskelm._core.recipes import RECIPES
from daskelm._core.stats import ClassStats, survey_ranges


def cohort(n_samples, n_genes, n_factors=4):
    """Three unequal classes, under factors that have nothing to do with them."""
    rng = np.random.default_rng(0)
    labels = np.arange(n_samples) % 6 // 2 * (np.arange(n_samples) % 5 > 0)
    values = rng.normal(size=(n_samples, n_factors)) @ rng.normal(size=(n_factors, n_genes))
    values += rng.normal(size=values.shape) + 0.4 * rng.normal(size=(3, n_genes))[labels]
    return (values * rng.uniform(0.5, 2, n_genes) + 5).astype(np.float32), labels


def scores_of(values, labels, most=10_000, floor=0.2, n_classes=3):
    values = values.astype(np.float64)
    sums = np.array([values[labels == c].sum(axis=0) for c in range(n_classes)])
    return score_genes(
        ClassStats(np.arange(n_classes), np.bincount(labels, minlength=n_classes), sums, (values**2).sum(axis=0)),
        floor=floor,
        most=most,
    )


def within_classes(values, labels):
    return values - np.array([values[labels == c].mean(axis=0) for c in range(3)])[labels]


def embedding_of(values, labels, power, n_components, most=10_000):
    scores = scores_of(values, labels, most)
    return fit_embedding(scores, values[:, scores.genes], labels, power, n_components, np.random.default_rng(0))


def naive_scores(values, labels, floor=0.2):
    """Each gene's relevance f, and s + s0."""
    values = values.astype(np.float64)
    class_means = np.array([values[labels == label].mean(axis=0) for label in labels])
    s0 = floor * np.median(values.std(axis=0))
    return class_means.var(axis=0) / ((values - class_means).std(axis=0) + s0) ** 2, values.std(axis=0) + s0


def weighted_genes(values, labels, power):
    relevance, spread = naive_scores(values, labels)
    return (values - values.mean(axis=0, dtype=float)) * relevance**power / spread


def share_outside(vectors, basis):
    return np.linalg.norm(vectors - vectors @ basis @ basis.T) / np.linalg.norm(vectors)


@pytest.mark.parametrize(("floor", "most"), [(0.2, 50), (1.0, 7)])
def test_gene_scores_follow_their_definition(floor, most):
    values, labels = cohort(40, 30)
    relevance, spread = naive_scores(values, labels, floor)
    scores, genes = scores_of(values, labels, most, floor), np.sort(np.argsort(-relevance)[:most])
    assert_array_equal(scores.genes, genes)
    assert_allclose(scores.relevance, relevance[genes])
    assert_allclose(scores.spread, spread[genes])
    assert_allclose(scores.mean + scores.centroids, [values[labels == c].mean(0, float)[genes] for c in range(3)])


def test_constant_genes_and_empty_classes_change_no_score():
    values, labels = cohort(40, 30)
    padded = np.hstack([values, np.tile(np.float32([0, 0.1, 12345.678]), (40, 20))])
    scores = scores_of(padded, labels, n_classes=4)
    assert_array_equal(scores.genes, range(30))
    assert_allclose(scores.relevance, scores_of(values, labels).relevance)
    assert not scores.centroids[3].any()


def test_a_gene_that_is_constant_within_classes_scores_highest_but_finite():
    values, labels = cohort(40, 30)
    values[:, 4] = 3.3 * labels
    relevance = scores_of(values, labels).relevance
    assert relevance.argmax() == 4
    assert np.isfinite(relevance).all()


@pytest.mark.parametrize("power", [0, 0.5, 1.5])
@pytest.mark.parametrize("shape", [(400, 30), (200, 12)])
def test_with_enough_components_the_embedding_keeps_the_weighted_genes_geometry(shape, power):
    values, labels = cohort(*shape)
    embedded, weighted = embedding_of(values, labels, power, 256)(values), weighted_genes(values, labels, power)
    weighted /= np.sqrt((weighted**2).sum(axis=1).mean())
    assert embedded.shape[1] <= min(shape[0] - 1, shape[1])
    assert_allclose(embedded @ embedded.T, weighted @ weighted.T, atol=1e-3)


@pytest.mark.parametrize("shape", [(60, 90), (90, 16), (150, 300), (300, 150)], ids=str)
def test_the_basis_spans_the_centroids_and_the_leading_singular_vectors(shape):
    values, labels = cohort(*shape)
    embedding, weighted = embedding_of(values, labels, 0.25, 4), weighted_genes(values, labels, 0.25)
    basis = embedding.basis.astype(np.float64)
    assert_allclose(basis.T @ basis, np.eye(4 + 2), atol=1e-4)
    leading = np.linalg.svd(within_classes(weighted, labels), full_matrices=False).Vh[:4]
    assert subspace_angles(basis, leading.T).max() < 0.1
    assert share_outside(np.array([weighted[labels == c].mean(axis=0) for c in range(3)]), basis) < 1e-4
    assert (embedding(values) ** 2).sum(axis=1).mean() == pytest.approx(1, abs=1e-4)


def test_randomised_directions_capture_nearly_all_that_the_svd_does_without_a_spectral_gap():
    values, labels = cohort(200, 300, n_factors=60)
    weighted = weighted_genes(values, labels, 0).astype(np.float32)
    basis = principal_directions(weighted, 10, np.random.default_rng(0))
    assert ((weighted @ basis) ** 2).sum() > 0.95 * (np.linalg.svd(weighted, compute_uv=False)[:10] ** 2).sum()


@pytest.mark.parametrize("most", [10, 30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
def test_embedding_a_block_is_the_affine_map_and_leaves_the_block_alone(storage, dtype, most):
    values, labels = cohort(40, 30)
    values = np.where(values > 5, values, 0)
    embedding, block = embedding_of(values, labels, 1, 5, most), storage(values.astype(dtype))
    expected = ((values[:, embedding.genes] - embedding.centre) * embedding.gain) @ embedding.basis
    assert embedding(block).dtype == dtype
    assert_allclose(embedding(block), expected, atol=1e-5)
    assert_array_equal(sp.csr_array(block).toarray(), values)


@pytest.mark.parametrize("power", [0, 1])
def test_constant_values_embed_at_the_origin(power):
    values = np.full((12, 5), 3, np.float32)
    assert_array_equal(embedding_of(values, np.arange(12) % 3, power, 4)(values), np.zeros((12, 1)))


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_values_unit_does_not_matter(unit):
    values, labels = cohort(20, 30)
    plain, scaled = (embedding_of(v, labels, 1.5, 256)(v) for v in (values, values * np.float32(unit)))
    assert_allclose(scaled @ scaled.T, plain @ plain.T, atol=1e-3)


def test_the_papers_embedding_maps_each_range_to_plus_and_minus_one():
    values = np.array([[0, 7, -4], [5, 7, -2], [20, 7, -3]], float)
    embedding = RECIPES["paper"].kinds[0].of_ranges(survey_ranges(values, np.arange(3), lambda block: block), 3)
    assert_allclose(embedding(values), [[-1, 0, -1], [-0.5, 0, 1], [1, 0, 0]])
    assert_allclose(embedding.centroids, embedding(values))


@pytest.mark.parametrize("n_present", [3, 25])
def test_a_restricted_embedding_fills_in_the_gaussian_posterior_mean(n_present):
    values, labels = cohort(60, 50)
    embedding, rng = embedding_of(values, labels, 0.5, 5, most=40), np.random.default_rng(1)
    present = np.isin(np.arange(50), rng.choice(embedding.genes, n_present, replace=False))
    seen, basis = present[embedding.genes], embedding.basis.astype(float)
    joint = basis @ embedding.covariance @ basis.T + np.diag(embedding.noise.astype(float) ** 2)
    weighted = (values[:, embedding.genes].astype(float) - embedding.centre) * embedding.gain
    weighted[:, ~seen] = weighted[:, seen] @ np.linalg.solve(joint[seen][:, seen], joint[seen][:, ~seen])
    query = np.where(present, values.astype(float), np.nan)
    assert_allclose(embedding.restricted(present)(query), weighted @ basis, atol=1e-3)


@pytest.mark.parametrize("step", [1, 2], ids=["all genes", "half"])
@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
def test_placing_gives_the_cosines_to_the_class_means_over_the_genes_present(storage, step):
    values, labels = cohort(60, 50)
    present, weighted = np.arange(50) % step == 0, weighted_genes(values, labels, 0.5)
    embedding = embedding_of(values, labels, 0.5, 5).restricted(present)
    coordinates, cosines, _ = vars(embedding.place(storage(values))).values()
    means = np.array([weighted[labels == label].mean(axis=0) for label in range(3)])
    assert_allclose(cosines, 1 - cdist(weighted[:, present], means[:, present], "cosine"), atol=1e-4)
    assert_allclose(coordinates, embedding(values), atol=1e-6)


def test_genes_outside_an_embedding_are_not_missed():
    values, labels = cohort(60, 50)
    embedding = embedding_of(values, labels, 0.5, 5, most=40)
    assert_array_equal(embedding.restricted(np.isin(np.arange(50), embedding.genes))(values), embedding(values))


def test_the_common_frame_undoes_a_rotation_of_the_basis():
    values, labels = cohort(120, 200)
    embedding = embedding_of(values, labels, 0.5, 8, most=150)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10))).Q
    rotated = replace(embedding, basis=embedding.basis @ rotation)
    frame, other = (common_frame(one, 200, 64, seed=3) for one in (embedding, rotated))
    assert_allclose(frame @ frame.T, np.eye(10), atol=1e-5)
    assert_allclose(embedding(values) @ frame, rotated(values) @ other, atol=1e-4)


def test_a_sample_lands_in_nearly_the_same_place_under_a_folds_basis():
    values, labels = cohort(60, 400)
    whole, fold = embedding_of(values, labels, 0, 256), embedding_of(values[:48], labels[:48], 0, 256)
    here, there = (one(values[:48]) @ common_frame(one, 400, 256, seed=3) for one in (whole, fold))
    assert np.corrcoef(here.ravel(), there.ravel())[0, 1] > 0.9
