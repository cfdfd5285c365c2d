"""Values that would spoil a result silently: mixed scales, padded genes, stray negatives and empty classes."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import cohort

from daskelm import DataError, ELMEnsembleClassifier

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
BULK, SUBTYPES = cohort(48, 200)


def droplets(n_cells, depth=600):
    """Counts of three types, each with markers that the others lack."""
    rng, types = np.random.default_rng(n_cells), np.arange(n_cells) % 3
    means = np.random.default_rng(0).lognormal(0, 1.2, 300) * np.ones((3, 1))
    means[:, :60] *= np.arange(60) % 3 == np.arange(3)[:, None]
    means *= depth / means.sum(axis=1, keepdims=True)
    return rng.poisson(means[types] * rng.lognormal(0, 0.3, (n_cells, 1))).astype(float), types


def logged(counts):
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)


def fitted(X, y, **parameters):
    return ELMEnsembleClassifier(3, n_keep=3, n_hidden=20, random_state=0, **parameters).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return fitted(*droplets(300))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("depth", [60, 600])
@pytest.mark.parametrize("row", [0, 40], ids=["in the probe", "outside it"])
@pytest.mark.parametrize("is_raw", [True, False])
def test_one_sample_on_another_scale_is_named(model, form, depth, row, is_raw):
    counts, types = droplets(1000, depth)
    values, other = (logged(counts), counts) if is_raw else (counts, logged(counts))
    values[row] = other[row]
    for action in (model.predict, lambda X: fitted(X, types)):
        with pytest.raises(DataError, match=f"mix scales.*number {row + 1} looks {'un' * is_raw}logged"):
            action(form(values))


def test_logs_to_two_bases_are_a_mixture(model):
    values = logged(droplets(90)[0])
    values[45:] /= np.log(2)
    with pytest.raises(DataError, match="mix scales"):
        model.predict(values)


def test_a_stated_scale_turns_the_refusal_into_a_warning():
    values = BULK.astype(float)
    values.iloc[:3] = np.log2(values.iloc[:3] + 1)
    with pytest.raises(DataError, match="'P0' looks logged"):
        fitted(values, SUBTYPES)
    with pytest.warns(UserWarning, match="mix scales"):
        fitted(values, SUBTYPES, scale="counts")


@pytest.mark.parametrize("transform", [np.asarray, logged, sp.csr_array])
@pytest.mark.parametrize("rows", [slice(None), slice(100, None), slice(None, None, 2)])
def test_padded_genes_in_a_query_draw_a_warning(model, transform, rows):
    counts = droplets(200)[0]
    counts[rows, 250:] = 0
    with pytest.warns(UserWarning, match="padded with zeros.*Remove those genes"):
        model.predict(transform(counts))


def test_ordinary_queries_draw_none(model):
    counts, types = droplets(600)
    for query in (counts[types == 0], counts[:2], droplets(600, 30)[0], counts * 0.37, logged(counts[types == 1])):
        model.predict(query)


@pytest.mark.parametrize("values", [BULK, np.log2(BULK + 20.5) + np.linspace(0, 1, 200)], ids=["counts", "levels"])
def test_a_padded_cohort_draws_a_warning(values):
    padded = values.copy()
    padded.iloc[::2, 170:] = 0
    with pytest.warns(UserWarning, match="padded with zeros.*inner join"):
        fitted(padded, SUBTYPES)
    with pytest.warns(UserWarning, match="8 of 8 .* mapped"), pytest.warns(UserWarning, match="padded with zeros"):
        fitted(values, SUBTYPES).predict(padded.iloc[:16:2])


def test_an_outer_join_of_cells_draws_a_warning():
    counts, types = droplets(900)
    counts[600:, 250:] = 0
    with pytest.warns(UserWarning, match="padded with zeros"):
        fitted(counts, types)


def test_one_negative_count_is_named():
    spoiled = BULK.copy()
    spoiled.iloc[5, 7] = -1
    for action in (fitted(BULK, SUBTYPES).predict, lambda X: fitted(X, SUBTYPES)):
        with pytest.raises(DataError, match="'P5' and gene 'ENSG00000000007' is negative"):
            action(spoiled)


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_training_on_zeros_draws_a_warning(recipe):
    with pytest.warns(UserWarning, match="learned nothing"):
        fitted(BULK * 0, SUBTYPES, recipe=recipe)
    with pytest.warns(UserWarning, match="only zeros or missing values: 'type1'"):
        fitted(BULK.mul(SUBTYPES != "type1", axis=0), SUBTYPES, recipe=recipe)
