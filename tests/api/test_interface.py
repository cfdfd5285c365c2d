"""What the commands do can be done from Python, by public names."""

import json
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_same_model, by_gene, cohort, saved

import daskelm
from daskelm import DataError, ELMEnsembleClassifier

X, Y = cohort(18, 60)


@pytest.fixture(scope="module")
def model():
    return ELMEnsembleClassifier(3, random_state=0).fit(X, Y)


@contextmanager
def noted(starts):
    starts.append("started")
    yield


def test_simulated_data_is_converted_and_summarised(tmp_path):
    data = daskelm.simulate(50, 40, 3, density=0.3)
    assert daskelm.convert(data, tmp_path / "cells.zarr")["read"] == "50 samples x 40 genes (simulated)"
    stored = daskelm.open_dataset(tmp_path / "cells.zarr")
    assert isinstance(stored, daskelm.Dataset)
    assert (stored.to_anndata().X != data.to_anndata().X).nnz == 0
    assert json.loads(json.dumps(stored.summary()))["samples"] == 50
    assert "\nSamples " in str(stored.summary())
    with pytest.raises(DataError, match="would overwrite the input"):
        daskelm.convert(stored, tmp_path / "cells.zarr", overwrite=True)


def test_a_plan_is_for_workers_that_are_not_running_and_gives_fits_model(model):
    estimator = ELMEnsembleClassifier(3, random_state=0)
    plan = estimator.plan(X, Y, n_workers=64, memory_limit="2GB")
    assert "64 workers" in str(plan) and not hasattr(estimator, "classes_")
    assert plan.run()["read"].startswith("18 samples x 60 genes")
    assert_same_model(estimator, model)
    with pytest.raises(DataError, match="memory_limit="):
        estimator.set_params(n_hidden=2_000_000).plan(X, Y, n_workers=1, memory_limit="1GB").check_memory()
    with pytest.raises(DataError, match="pruning is 'best'"):
        estimator.set_params(pruning="best").check_params()


def test_results_are_written_as_they_would_be_returned(model, tmp_path):
    calls = model.annotate(X, min_confidence=0.9)
    summary = model.annotate_to(tmp_path / "calls.csv", X, min_confidence=0.9)
    model.annotate_to(tmp_path / "calls.zarr", X, min_confidence=0.9)
    assert summary["read"].startswith("18 samples")
    assert list(pd.read_csv(tmp_path / "calls.csv")["call"]) == list(calls["call"])
    assert list(xr.open_zarr(tmp_path / "calls.zarr", consolidated=False)["call"].values) == list(calls["call"])
    model.explain_to(tmp_path / "genes.csv", 2, samples=X)
    assert list(pd.read_csv(tmp_path / "genes.csv")["gene"]) == list(model.explain(2, samples=X)["gene"])
    result = model.validate(*cohort(18, 60, seed=1))
    assert isinstance(result, daskelm.Evaluation)
    result.write_predictions(tmp_path / "predictions.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "predictions.csv").iloc[:, -3:], result.probabilities, atol=1e-4)


def test_a_cluster_is_started_only_for_a_query_that_passes_its_checks(model, tmp_path):
    starts = []
    with pytest.raises(DataError, match="by importance"):
        model.annotate_to(tmp_path / "calls.csv", X.add_prefix("other"), cluster=noted(starts))
    with pytest.raises(DataError, match=r"no \.xlsx file"):
        model.annotate_to(tmp_path / "calls.xlsx", X, cluster=noted(starts))
    assert not starts and not list(tmp_path.iterdir())
    model.annotate_to(tmp_path / "calls.csv", X, cluster=noted(starts))
    assert starts == ["started"]


def test_a_report_keeps_the_warnings_of_opening_the_query(model, tmp_path):
    pytest.importorskip("matplotlib", reason="needs the report extra")
    with pytest.warns(UserWarning, match="1-Mar"):
        data = daskelm.open_dataset(saved(tmp_path / "query.tsv", by_gene(X.assign(**{"1-Mar": 1, "2-Sep": 2}))))
    model.annotate_to(tmp_path / "calls.csv", data, report=tmp_path / "calls.html")
    assert "1-Mar" in (tmp_path / "calls.html").read_text()


def test_files_of_genes_and_labels_are_read_for_the_parameters(tmp_path):
    assert daskelm.read_panel(saved(tmp_path / "panel.txt", "gene\nCD3E\nMS4A1\n")) == ["CD3E", "MS4A1"]
    assert daskelm.read_renames(saved(tmp_path / "renames.csv", "new,old\nB,B cell\n")) == {"B cell": "B"}
    with pytest.raises(DataError, match="'CD4 T' both 'T' and 'B'"):
        daskelm.read_hierarchy(saved(tmp_path / "tree.csv", "CD4 T,T\nCD4 T,B\n"))
