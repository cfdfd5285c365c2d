"""Dask and xarray objects in and out give what the eager calls give."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.delayed import Delayed
from dask.utils import key_split
from distributed import get_task_stream
from helpers import active, assert_same_model, cells, cohort, needs_dot, values_of, write_store

from daskelm import DataError, ELMEnsembleClassifier, open_dataset

DATA = cells(240, 120, density=0.2)
DATA.obs["depth"], DATA.var["symbol"] = np.arange(240.0), [f"S{n}" for n in range(120)]


def estimator(**parameters):
    return ELMEnsembleClassifier(**{"n_members": 11, "n_hidden": 30, "n_keep": 9, "random_state": 0} | parameters)


@pytest.fixture(scope="module")
def model():
    return estimator().fit(DATA, "label")


@pytest.fixture(params=["sparse", "dense"])
def data(request, tmp_path):
    stored = DATA.copy()
    stored.X = DATA.X if request.param == "sparse" else values_of(DATA)
    return open_dataset(write_store(stored, tmp_path / "cells.zarr"))


def refuse(*_, **__):
    raise AssertionError("something was computed")


def test_a_delayed_fit_is_the_eager_one_and_leaves_the_estimator_unfitted(model, data):
    unfitted = estimator()
    with dask.config.set(scheduler=refuse):
        task = unfitted.fit_delayed(data, "label")
    assert isinstance(task, Delayed)
    assert [key_split(key) for key in task.__dask_graph__()].count("member") == 11
    first, second, classes = dask.compute(task, estimator(n_keep=3).fit_delayed(DATA, "label"), task.classes_)
    assert_same_model(first, model)
    assert_same_model(task.persist().compute(), model)
    assert (len(second.kept_), list(classes)) == (3, list(model.classes_))
    assert not hasattr(unfitted, "classes_")


@needs_dot
def test_a_delayed_fit_can_be_drawn(tmp_path):
    pytest.importorskip("graphviz")
    estimator().fit_delayed(DATA, "label").visualize(filename=str(tmp_path / "fit.dot"))
    assert "member" in (tmp_path / "fit.dot").read_text()


@pytest.mark.slow
def test_lazy_objects_on_a_cluster(model, two_workers, tmp_path, small_blocks):
    expected, store = estimator().fit(DATA, "label"), write_store(DATA, tmp_path / "cells.zarr")
    with active(two_workers) as client:
        for fitted in dask.compute(*(estimator().fit_delayed(source, "label").persist() for source in (store, DATA))):
            assert_same_model(fitted, expected)
        with get_task_stream(client) as stream:
            model.annotate_lazy(store).to_zarr(tmp_path / "calls.zarr", consolidated=False)
    assert len(stream.data) >= 5
    written = xr.open_zarr(tmp_path / "calls.zarr", consolidated=False)
    assert list(written["call"].values) == list(model.annotate(DATA)["call"])


def test_the_kept_members_vote_through_the_tree(model, small_blocks):
    names = [key_split(key) for key in model.annotate_lazy(DATA).__dask_graph__()]
    assert [names.count(name) for name in ("embed-query", "vote", "merge-votes")] == [5, 10, 5]


def test_with_many_blocks_one_task_gives_the_trees_answers(model, small_blocks, monkeypatch):
    expected = model.predict_proba(DATA), model.annotate(DATA)
    monkeypatch.setattr("daskelm._graphs.prediction.LEAST_BLOCKS_TO_GROUP", 5)
    names = [key_split(key) for key in model.annotate_lazy(DATA).__dask_graph__()]
    assert [names.count(name) for name in ("embed-and-vote", "vote")] == [5, 0]
    np.testing.assert_array_equal(model.predict_proba(DATA), expected[0])
    pd.testing.assert_frame_equal(model.annotate(DATA), expected[1])


@pytest.mark.parametrize("labels", [DATA.obs["label"], pd.factorize(DATA.obs["label"])[0]], ids=["text", "numbers"])
def test_lazy_calls_are_the_eager_ones(labels, tmp_path, small_blocks):
    model = estimator().fit(DATA, labels)
    with dask.config.set(scheduler=refuse):
        lazy = model.annotate_lazy(DATA, min_confidence=0.8)
    assert all(isinstance(variable.data, da.Array) for variable in lazy.data_vars.values())
    lazy.to_zarr(tmp_path / "calls.zarr", consolidated=False)
    written, expected = (
        xr.open_zarr(tmp_path / "calls.zarr", consolidated=False),
        model.annotate(DATA, min_confidence=0.8),
    )
    for name, column in expected.reset_index().items():
        assert list(written[name].values) == list(column)
    assert list(written["classes"].values) == list(model.classes_)
    np.testing.assert_array_equal(written["probability"], model.predict_proba(DATA))


def test_a_selection_from_the_xarray_trains_and_predicts(model, data, small_blocks):
    with dask.config.set(scheduler=refuse):
        X = data.to_xarray()
    assert (X.dims, isinstance(X.data, da.Array), X.data.npartitions) == (("sample", "gene"), True, 5)
    np.testing.assert_array_equal(X, values_of(DATA))
    assert list(X["symbol"].values) == list(DATA.var["symbol"])
    part = X.sortby("depth", ascending=False).isel(sample=slice(0, 200), gene=slice(None, None, -1))
    assert list(model.predict(part)) == list(model.predict(DATA)[:39:-1])
    mask = DATA.obs["label"].to_numpy() != "c1"
    assert_same_model(estimator().fit(X[mask], "label"), estimator().fit(DATA[mask].copy(), "label"))


def test_a_mask_selects_samples(model, data):
    mask = data.samples["depth"] % 3 == 0
    for given in (mask, mask.to_numpy(), mask[::-1], list(mask)):
        part = data[given]
        assert list(part.samples.index) == list(DATA.obs_names[::3])
        np.testing.assert_array_equal(values_of(part.to_anndata()), values_of(DATA)[::3])
    assert list(model.predict(part[part.samples["depth"] > 99])) == list(model.predict(DATA)[102::3])
    for bad in (mask[:9], mask.astype(int), "label", 3, mask.astype("boolean").where(mask)):
        with pytest.raises(DataError, match="True or False for each of its 240 samples"):
            data[bad]


def test_a_dask_arrays_chunk_is_computed_once_a_pass(small_blocks):
    X, y = cohort(600, 50)
    computed = []

    def note(chunk, block_id):
        computed.append(block_id)
        return chunk

    array = da.from_array(X.to_numpy(), chunks=(230, 25)).map_blocks(note, meta=X.to_numpy()[:0])
    model = estimator().fit(array, y)
    # The probe, the sums, the basis and the coordinates.
    assert set(pd.Series(computed).value_counts()) == {4}
    computed.clear()
    model.predict(array)
    assert set(pd.Series(computed).value_counts()) == {2}
    assert_same_model(model, estimator().fit(X.to_numpy(), y))


def test_an_xarrays_row_numbers_are_no_gene_ids(model):
    order = np.random.default_rng(0).permutation(120)
    coordinates = {"gene": 3 * np.arange(120), "feature_id": ("gene", DATA.var_names[order])}
    assert list(model.predict(xr.DataArray(values_of(DATA)[:, order], coordinates, ("cell", "gene")))) == list(
        model.predict(DATA)
    )


def test_lazy_calls_can_be_masked_and_are_written_without_being_loaded(model, tmp_path):
    calls, eager = model.annotate_lazy(DATA), model.annotate(DATA)
    is_sure = eager["confidence"] > (cut := eager["confidence"].median())
    assert list(calls.where(calls["confidence"] > cut)["label"].isnull().values) == list(~is_sure)
    assert list(calls["probability"].idxmax("classes").values) == list(eager["label"])
    with dask.config.set(scheduler=refuse):
        writing = calls.to_zarr(tmp_path / "calls.zarr", consolidated=False, compute=False)
    writing.compute()
    assert list(xr.open_zarr(tmp_path / "calls.zarr", consolidated=False)["call"].values) == list(eager["call"])


def test_lazy_calls_warn_when_they_are_computed():
    X, y = cohort(120, 200, n_classes=2, effect=1.0)
    model = estimator().fit(X[:60], y[:60])
    for query, batches, message in (
        (X[60:][y[60:] == "type0"], True, "rests only on the assumed mix"),
        (X[60:64], True, "labelled alone"),
        (np.log2(X[60:] + 1) * 3 - 20, None, "Some samples lie far"),
    ):
        calls = model.annotate_lazy(query, batches=batches)
        with pytest.warns(UserWarning, match=message):
            calls.compute()


def test_values_that_name_their_samples_are_not_taken_by_position(tmp_path):
    X, y = cohort(30, 60)
    X.index = y.index = pd.Index(np.arange(1001, 1031), name="sample")
    data, backwards = open_dataset(write_store(X, tmp_path / "x.zarr")), y[::-1]
    as_xarray = xr.DataArray(backwards.to_numpy(), {"sample": backwards.index.astype(str)})
    for labels in (backwards, as_xarray):
        assert list(data[labels == "type0"].samples.index) == list(y.index[y == "type0"].astype(str))
        with pytest.raises(DataError, match="another order"):
            estimator().fit(X, labels)
    with pytest.raises(DataError, match="False for all 30"):
        data[y == "none"]


def test_an_array_with_gaps_among_booleans_can_be_saved(tmp_path):
    flagged = DATA.copy()
    flagged.obs["flag"] = pd.array([True, False, None] * 80)
    flagged.write_h5ad(tmp_path / "x.h5ad")
    open_dataset(tmp_path / "x.h5ad").to_xarray().to_zarr(tmp_path / "x.zarr", consolidated=False)
    saved = xr.open_zarr(tmp_path / "x.zarr", consolidated=False)["flag"].values
    np.testing.assert_array_equal(saved[:3], [1, 0, np.nan])


@pytest.mark.slow
def test_lazy_objects_of_dask_input_do_not_hang_a_cluster(model, two_workers, tmp_path):
    store, holed = write_store(DATA, tmp_path / "cells.zarr"), values_of(DATA).astype(float)
    holed[0, 0] = np.nan
    with active(two_workers):
        for X in (xr.open_zarr(store, consolidated=False), da.from_array(values_of(DATA), 100).persist()):
            fitted = estimator().fit_delayed(X, DATA.obs["label"].to_numpy()).compute()
            assert list(fitted.annotate_lazy(X)["label"].values) == list(model.predict(DATA))
        with pytest.warns(UserWarning, match="Some missing values"):
            model.annotate_lazy(holed).compute()
