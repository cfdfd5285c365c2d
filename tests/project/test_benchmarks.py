"""The benchmarks use private modules, so each is tried on a tiny size. Nothing is timed."""

import importlib
import re
import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT, cells, cohort

from daskelm import ELMEnsembleClassifier

BENCHMARKS = ROOT / "benchmarks"


@pytest.fixture(autouse=True)
def benchmark(monkeypatch, capsys):
    """Run one, and return what it printed."""
    monkeypatch.syspath_prepend(BENCHMARKS)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(BENCHMARKS / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_every_benchmark_imports():
    for path in BENCHMARKS.glob("*.py"):
        runpy.run_path(str(path))


def test_accuracy_skips_without_its_data(benchmark, tmp_path):
    assert benchmark("accuracy.py", tmp_path / "absent").count("skipped: needs") == 7


@pytest.mark.slow
def test_accuracy_on_a_folder_of_small_sets(benchmark, tmp_path, monkeypatch):
    def small(**parameters):
        return ELMEnsembleClassifier(3, n_keep=3, n_hidden=30, selection="holdout", **parameters)

    monkeypatch.setattr("daskelm.ELMEnsembleClassifier", small)
    (X, y), data = cohort(20, 60, effect=1, n_classes=2), cells(300, 200, 2, density=0.4)
    data.obs["lineage"] = data.obs["label"]
    for folder, name in (("bulk", "golub_leukemia"), ("rnaseq", "counts"), ("cells", None)):
        (tmp_path / folder).mkdir()
        if name:
            X.assign(label=y).to_csv(tmp_path / folder / f"{name}.csv.gz")
    for name, rows in (("pbmc_facs", slice(200)), ("pbmc3k", slice(200, None))):
        data[rows].copy().write_h5ad(tmp_path / "cells" / f"{name}.h5ad")
    (tmp_path / "many").symlink_to("cells")
    printed = benchmark("accuracy.py", tmp_path)
    rows = re.findall(r"(?m)^(?:mean|all genes) +([\d.]+) +([\d.]+)", printed)
    assert (len(rows), "skipped" in printed) == (5, False)
    assert np.array(rows, float).min() > 70, printed


def test_the_papers_pool_votes_as_the_estimator_does():
    X, y = cohort(30, 20)
    pool = importlib.import_module("papers").PaperPool(X.to_numpy(float), y.to_numpy(str), 5, seed=0)
    (labels,) = pool.labels(X.to_numpy(float), [pool.pruned("double-fault").order], [np.array([25])])
    assert list(labels) == list(
        ELMEnsembleClassifier.from_paper("df-d-elm", n_hidden=5, random_state=0).fit(X, y).predict(X)
    )


@pytest.mark.slow
def test_the_curves_are_measured_and_drawn(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_DIR", str(tmp_path))
    curves = importlib.import_module("curves")
    points = curves.by_cells(["daskelm", "sgd"], [400])
    lines = curves.draw(points, points[:1]).axes[0].lines
    assert [(line.get_label(), *line.get_xdata()) for line in lines] == [("daskelm", 400), ("SGD", 400)]
    assert points["Peak memory, GB"].between(0.05, 5).all()


def test_the_projection_builds_its_graph(benchmark):
    assert re.search(r"\b\d blocks, [\d,]+ tasks", benchmark("projection.py", 20_000))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_cohorts_label_each_other(benchmark, tmp_path, monkeypatch):
    monkeypatch.setattr("measure.SHARED", tmp_path)
    monkeypatch.setattr("logging.disable", lambda level: None)
    (folder := tmp_path / "studies/bulk/task").mkdir(parents=True)
    for seed in range(2):
        X, y = cohort(16, 60, effect=1, seed=seed, n_classes=2)
        X.assign(label=y).to_csv(folder / f"{seed}.csv.gz")
    scores = re.findall(r"(?m)^(?:\w+: score|logistic, \w+) +([\d.]+)", benchmark("studies.py", "cohorts"))
    assert len(scores) == 4 and min(map(float, scores)) > 80
