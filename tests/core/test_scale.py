import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from daskelm._core.arrays import dense
from daskelm._core.scale.detection import Profile
from daskelm._core.scale.normalisation import by_library, fit_scale, per_cell

pytestmark = pytest.mark.parametrize("storage", [np.array, sp.csr_array])
KINDS = [("counts", True), ("counts", False), ("intensity", False), ("none", False)]


def counts(depth=200):
    rng = np.random.default_rng(0)
    means = depth * rng.lognormal(0, 0.4, (20, 1)) * rng.lognormal(0, 2, 200)
    return rng.poisson(means * rng.gamma(20, 1 / 20, means.shape)).astype(np.float32)


def fitted(block, given="counts", cells=False):
    return fit_scale(block, Profile.of(block), given, per_cell if cells else by_library)


@pytest.mark.parametrize(("copies", "total"), [(1, 200), (60, 10_000)])
def test_cells_become_log_counts_per_ten_thousand_or_per_gene_of_a_panel(storage, copies, total):
    values = np.tile(counts(0.2), copies)
    expected = np.log1p(total * values / values.sum(axis=1, keepdims=True))
    assert_allclose(dense(fitted(storage(values), cells=True)(storage(values))), expected, rtol=1e-5)


def test_deep_libraries_are_divided_by_median_of_ratios_size_factors(storage):
    values = counts()
    everywhere = values[:, values.min(axis=0) > 0]
    factors = np.median(everywhere / np.exp(np.log(everywhere).mean(axis=0)), axis=1, keepdims=True)
    assert_allclose(dense(fitted(storage(values))(storage(values))), np.log1p(values / factors), rtol=1e-5)


def test_one_dominant_gene_does_not_move_a_deep_librarys_other_genes(storage):
    values = counts()
    scale, spiked = fitted(storage(values)), values.copy()
    spiked[:, 0] += values.sum(axis=1)
    assert_allclose(dense(scale(storage(spiked)))[:, 1:], dense(scale(storage(values)))[:, 1:], atol=0.02)


def test_without_reference_genes_libraries_are_brought_to_the_median_depth(storage):
    values = counts() * (np.arange(200) % 20 != np.arange(20)[:, None])
    totals = values.sum(axis=1, keepdims=True)
    expected = np.log1p(values * float(f"{np.median(totals):.3g}") / totals)
    assert_allclose(dense(fitted(storage(values))(storage(values))), expected, rtol=1e-5)


@pytest.mark.parametrize("cells", [True, False])
def test_a_samples_depth_does_not_matter(storage, cells):
    values = counts()
    values[3, 20:] = 0
    scale = fitted(storage(values[4:]), cells=cells)
    assert_allclose(dense(scale(storage(values * 7))), dense(scale(storage(values))), rtol=1e-5)


@pytest.mark.parametrize("cells", [True, False])
def test_an_empty_sample_stays_zero_and_does_not_change_the_fit(storage, cells):
    values = counts()
    values[0] = 0
    scaled = dense(fitted(storage(values), cells=cells)(storage(values)))
    assert not scaled[0].any()
    assert_allclose(scaled, dense(fitted(storage(values[1:]), cells=cells)(storage(values))), rtol=1e-5)


@pytest.mark.parametrize(("given", "log"), [("log1p", np.log), ("log2p1", np.log2), ("log10p1", np.log10)])
def test_logged_counts_give_what_the_counts_give(storage, given, log):
    plain, logged = storage(counts()), storage(log(counts() + 1))
    assert_allclose(dense(fitted(logged, given)(logged)), dense(fitted(plain)(plain)), rtol=1e-4)


def test_intensities_become_asinh_over_the_median_magnitude(storage):
    values = counts() - 20
    expected = np.arcsinh(values / np.median(np.abs(values[values != 0])))
    assert_allclose(dense(fitted(storage(values), "intensity")(storage(values))), expected, rtol=1e-5)


def test_scaled_values_stay_as_they_are(storage):
    values = counts() - 20
    assert_array_equal(dense(fitted(storage(values), "none")(storage(values))), values)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("given", "cells"), KINDS)
def test_each_sample_is_scaled_on_its_own_and_the_block_is_left_alone(storage, given, cells, dtype):
    values = counts().astype(dtype)
    values[2, :9] = np.nan
    scale, block = fitted(storage(counts()), given, cells), storage(values)
    scaled = scale(block)
    assert (type(scaled), scaled.dtype) == (type(block), dtype)
    assert_allclose(dense(scaled)[:4], [dense(scale(block[[row]]))[0] for row in range(4)], rtol=1e-6)
    assert_array_equal(dense(block), values)


@pytest.mark.parametrize(("given", "cells"), KINDS)
def test_a_missing_value_becomes_the_genes_mean(storage, given, cells):
    values = counts()
    values[:5, 7] = np.nan
    scaled = dense(fitted(storage(values), given, cells)(storage(values)))
    assert_allclose(scaled[:5, 7], scaled[5:, 7].mean(), rtol=1e-3)


@pytest.mark.parametrize(("given", "cells"), KINDS)
def test_wholly_missing_genes_and_samples_come_out_finite(storage, given, cells):
    values = counts()
    values[3] = values[:, 7] = np.nan
    assert np.isfinite(dense(fitted(storage(values), given, cells)(storage(values)))).all()


@pytest.mark.parametrize("cells", [True, False])
@pytest.mark.parametrize("n_present", [100, 25])
def test_absent_genes_do_not_inflate_the_others(storage, cells, n_present):
    values, present = counts(), np.arange(200) < n_present
    scale = fitted(storage(values), cells=cells)
    whole = dense(scale(storage(values)))[:, present]
    as_missing = dense(scale(storage(np.where(present, values, np.nan))))[:, present]
    as_panel = dense(scale.restricted(present)(storage(values * present)))[:, present]
    assert_allclose(as_missing, as_panel, rtol=1e-4)
    assert abs(np.mean(as_panel - whole)) < 0.1
