"""What must hold for any data, tried on seeded random cases."""

import tempfile
from dataclasses import asdict
from unittest.mock import patch

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import cells, values_of, write_store
from hypothesis import given, settings
from hypothesis import strategies as st

from daskelm import ELMEnsembleClassifier, open_dataset
from daskelm._core.members import elm
from daskelm._core.stats import Survey, survey, survey_ranges

DATA = cells(200, 80, density=0.2)
SEEDS = st.integers(0, 2**16)
quick = settings(max_examples=12, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module", params=["cells", "cohort", "paper"])
def model(request):
    return ELMEnsembleClassifier(11, n_keep=9, n_hidden=30, recipe=request.param, random_state=0).fit(DATA, "label")


@quick
@given(SEEDS, st.integers(16, 200), st.sampled_from(["sparse", "columns", "dense", "dask"]))
def test_a_samples_answer_depends_on_neither_order_nor_blocks_nor_storage(model, seed, block_rows, storage):
    rng = np.random.default_rng(seed)
    rows = rng.permutation(200)[: rng.integers(1, 200)]
    values = values_of(DATA)[rows]
    forms = {"sparse": sp.csr_array, "columns": sp.csc_matrix, "dense": np.asfortranarray}
    query = forms.get(storage, lambda x: da.from_array(x, chunks=(rng.integers(9, 99), 30)))(values)
    with patch("daskelm._core.layout.MOST_BLOCK_ROWS", block_rows):
        found = model.predict_proba(query)
    np.testing.assert_allclose(found, model.predict_proba(DATA)[rows], atol=1e-4)


def leaves(value):
    return [leaf for field in value.values() for leaf in leaves(field)] if isinstance(value, dict) else [value]


@quick
@given(SEEDS, st.lists(st.integers(1, 59), min_size=2, max_size=2, unique=True), st.sampled_from("SRL"))
def test_sums_merge_associatively(seed, cuts, kind):
    rng = np.random.default_rng(seed)
    values, labels, parts = rng.poisson(2, (60, 7)).astype(np.float32), rng.integers(0, 4, 60), rng.integers(0, 3, 60)
    reduce, merge = {
        "S": (
            lambda at: survey(values[at], labels[at], np.column_stack([parts, parts % 2])[at], [abs] * 2, 9),
            Survey.merge,
        ),
        "R": (lambda at: survey_ranges(values[at], labels[at], abs), Survey.merge),
        "L": (lambda at: elm.least_squares(values[at], labels[at], np.ones(4)), elm.merge_least_squares),
    }[kind]
    a, b, c = map(reduce, np.split(np.arange(60), sorted(cuts)))
    for merged in (merge([merge([a, b]), c]), merge([a, merge([b, c])]), merge([a, b, c])):
        np.testing.assert_equal(leaves(asdict(merged)), leaves(asdict(reduce(np.arange(60)))))


@quick
@given(
    SEEDS,
    st.integers(1, 30),
    st.integers(1, 30),
    st.sampled_from(["u1", "i4", "f4", "f8"]),
    st.booleans(),
    st.integers(5, 99),
)
def test_a_store_gives_back_what_was_written(seed, n_samples, n_genes, dtype, is_sparse, chunk):
    rng = np.random.default_rng(seed)
    values = (rng.gamma(2, 9, (n_samples, n_genes)) * (rng.random((n_samples, n_genes)) < rng.random())).astype(dtype)
    obs = pd.DataFrame(
        {"note": rng.choice(["é 1", "=x", "007"], n_samples), "age": rng.random(n_samples)},
        [f"s{n}" for n in range(n_samples)],
    )
    data = anndata.AnnData(
        sp.csr_matrix(values) if is_sparse else values, obs, pd.DataFrame(index=[f"g{n}" for n in range(n_genes)])
    )
    with tempfile.TemporaryDirectory() as folder, patch("daskelm._data.stores.writer.CHUNK_VALUES", chunk):
        back = open_dataset(write_store(data, f"{folder}/s.zarr")).to_anndata()
    np.testing.assert_array_equal(values_of(back), values, strict=True)
    pd.testing.assert_frame_equal(back.obs, obs, check_dtype=False, check_index_type=False)
