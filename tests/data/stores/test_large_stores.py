"""A large store's ids and columns stay on disk, and the results are those of loading them."""

import pickle
import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from click.testing import CliRunner
from helpers import assert_same_model, cells, graph_of, prepared, write_store

from daskelm import DataError, ELMEnsembleClassifier, cross_validate, open_dataset
from daskelm._api.data.labelling import labelled_contents
from daskelm._cli.data import inspect
from daskelm._cli.models import predict, train
from daskelm._data.lazy_table import LazyTable
from daskelm._graphs.graph import ClientData

pytestmark = pytest.mark.filterwarnings("ignore:.*(no label|single source file|[Cc]onsolidated)")
N = 600


def estimator(**parameters):
    defaults = {"n_members": 3, "n_keep": 3, "n_hidden": 20, "selection": "holdout", "random_state": 0}
    return ELMEnsembleClassifier(**defaults | parameters)


@contextmanager
def lazily(stretch=256, *, may_load=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("daskelm._data.readers.zarr_store.LAZY_ABOVE", 100)
        patch.setattr("daskelm._data.lazy_table.STRETCH", stretch)
        if not may_load:
            load = LazyTable.whole.func
            # The genes' table is always loaded.
            patch.setattr(LazyTable, "whole", property(lambda t: load(t) if len(t) < N else pytest.fail("loaded")))
        yield patch


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    data, at = cells(N, 80, 3), np.arange(N)
    label = data.obs["label"].where((at < 200) | (at > 520))
    data.obs = data.obs.assign(
        label=label,
        odd=label.where(at != 7, "odd").where(at != 8, "NA").where(at < 590, "Unknown").astype("category"),
        number=pd.Series(at // 150, data.obs_names, "Int64").where(at > 300),
        measured=at / 7,
        donor=at % 5,
        source_file=np.where(at < 560, "a", "b"),
    )
    path = write_store(data, tmp_path_factory.mktemp("large") / "cells.zarr")
    xr.Dataset({"appended": ("sample", at // 400)}).to_zarr(path, mode="a", consolidated=False)
    return path


@pytest.fixture(scope="module")
def model(store):
    return estimator().fit(store, "label")


def outcome(store, column, drop_rare):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            targets = labelled_contents(store, column, None, None, drop_rare=drop_rare)[1]
        except DataError as error:
            return str(error)
    labels, rows = pickle.loads(pickle.dumps(targets.labels)), targets.labelled[np.arange(len(targets.labelled))]
    arrays = [targets.classes, targets.sizes, labels[0:N], labels[250:520], labels[np.array([3, 7, 599])], rows]
    return [(array.dtype, array.tolist()) for array in arrays], [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("column", "drop_rare"),
    [("odd", True), ("odd", False), ("number", False), ("measured", False), ("appended", False)],
)
def test_streamed_labels_have_the_same_classes_warnings_and_errors(store, column, drop_rare):
    expected = outcome(store, column, drop_rare)
    with lazily():
        assert outcome(store, column, drop_rare) == expected


def test_a_column_of_ids_is_not_counted_to_its_end(store):
    with lazily() as patch:
        patch.setattr("daskelm._data.labels.lazy.MOST_LEVELS", 100)
        assert "256 different values in its first 256 samples" in outcome(store, "measured", False)


def test_the_model_is_the_same_and_tasks_get_no_array_by_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("daskelm._core.layout.MOST_BLOCK_ROWS", 1000)
    for name in ("census.MOST_CANDIDATES", "plan.MOST_CANDIDATES", "plan.MOST_GATHERED_SAMPLES", "roles.MOST_HELD_OUT"):
        monkeypatch.setattr(f"daskelm._plan.{name}", 500)
    monkeypatch.setattr("daskelm._plan.census.FEWEST_BLOCKS", 2)
    data = cells(21_000, 60, 3)
    data.obs.iloc[3000:3500, 0] = None
    store = write_store(data, tmp_path / "cells.zarr")
    expected, sizes = estimator().fit(store, "label"), []

    class Watching(pickle.Pickler):
        def persistent_id(self, value):
            sizes.append(len(value) if isinstance(value, list | dict) or np.ndim(getattr(value, "T", 0)) else 0)

    with lazily(8192), open(tmp_path / "sent", "wb") as file:
        assert_same_model(estimator().fit_delayed(store, "label").compute(), expected)
        for node in graph_of(estimator(), store, "label")[0].nodes.values():
            Watching(file).dump(node.value if isinstance(node, ClientData) else node.arguments)
    assert 500 < max(sizes) <= 3000


def test_the_commands_load_nothing(store, model, tmp_path, caplog):
    # inspect changes the level, and this restores it.
    caplog.set_level("WARNING", "daskelm")

    def output(command, *arguments):
        return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).output

    model.save(tmp_path / "model.delm")
    output(predict, tmp_path / "model.delm", store, "-o", tmp_path / "expected.tsv")
    with lazily() as patch:
        patch.setattr("daskelm._api.describing.summary.MOST_STRETCHES_DESCRIBED", 2)
        output(predict, tmp_path / "model.delm", store, "-o", tmp_path / "found.tsv")
        assert "600 samples" in output(train, store, "--label", "label", "--dry-run")
        described = output(inspect, store)
        assert "'donor'" in repr(open_dataset(store))
        assert "cell0" in open_dataset(store)._repr_html_()
    assert (tmp_path / "found.tsv").read_text() == (tmp_path / "expected.tsv").read_text()
    assert "'cell2' and 597 more" in described
    assert "donor: among 344 samples examined" in described


def test_lazy_calls_have_lazy_ids(store, model, tmp_path, small_blocks):
    with lazily():
        calls = model.annotate_lazy(store)
        assert calls["sample"].chunks
        assert "sample" not in calls.indexes
        calls.to_zarr(tmp_path / "calls.zarr", consolidated=False)
    found = xr.open_zarr(tmp_path / "calls.zarr", consolidated=False)["call"].to_series()
    assert found.to_dict() == model.annotate(store)["call"].to_dict()


def test_what_needs_whole_columns_still_gets_them(store):
    samples, grouped = open_dataset(store).samples, estimator().fit(store, "label", "donor")
    with lazily():
        assert_same_model(estimator().fit(store, "label", "donor"), grouped)
        result = cross_validate(estimator(), store, "label", n_folds=2, n_repeats=1, baseline=False)
        assert set(result.predictions.index) == set(samples["label"].dropna().index)
    with lazily(may_load=True):
        pd.testing.assert_frame_equal(open_dataset(store).samples, samples)


def test_errors_name_the_sample_and_a_rewritten_column(tmp_path):
    data = cells(N, 80, 3)
    data.X = sp.csr_matrix(data.X, dtype=np.float32)
    store = write_store(data, tmp_path / "cells.zarr")
    with lazily():
        labels = pickle.dumps(prepared(estimator(), store, "label").targets.labels)
        zarr.open_array(store / "label")[300:310] = "c0"
        with pytest.raises(DataError, match=r"'label'.*rewritten since it was counted"):
            pickle.loads(labels)[0:N]
        zarr.open_array(store / "data")[-1] = np.inf
        with pytest.raises(DataError, match="sample 'cell599'"):
            estimator().fit(store, "label")
