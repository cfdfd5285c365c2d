"""The examples, run as their docstrings say."""

import json
import re
import runpy
import sys
from pathlib import Path

import anndata
import pandas as pd
import pytest
from helpers import ROOT, cells, cohort, needs_dot

import daskelm

EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.filterwarnings("ignore:.*The others are estimated")


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Run one in an empty folder, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_the_cohort_example_leaves_a_report_a_model_and_right_calls(example):
    pytest.importorskip("matplotlib", reason="needs the report extra")
    assert "logistic regression" in example("cohort.py")
    folder, new = Path("cohort-results"), daskelm.open_dataset(Path(daskelm.__file__).parent / "_demo/khan_test.csv.gz")
    calls = pd.read_csv(folder / "calls.tsv", sep="\t", index_col="sample")
    assert (calls["label"] == new.samples["label"]).mean() >= 0.9
    assert list(daskelm.load_model(folder / "khan.delm").predict(new)) == list(calls["label"])
    assert "Cross-validation: khan_train.csv.gz" in (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_transfer_example_calls_known_types_and_withholds_the_unseen_one(example):
    example("transfer.py")
    obs = anndata.read_h5ad("labelled.h5ad").obs.astype(str)
    unseen, known = obs[obs["cell_type"] == "unseen"], obs[obs["cell_type"] != "unseen"]
    assert (known["daskelm_call"] == known["cell_type"]).mean() > 0.85
    assert (unseen["daskelm_call"] == "unassigned").mean() > 0.8


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_the_transfer_example_takes_files_whose_barcodes_repeat(example):
    data = cells(400, 300, 2, density=0.4)
    data[:300].copy().write_h5ad("reference.h5ad")
    query = anndata.AnnData(data.X[300:], obs=pd.DataFrame(index=["AAAC", "TTTG"] * 50), var=data.var)
    query.write_h5ad("query.h5ad")
    example(
        "transfer.py", "--reference", "reference.h5ad", "--label", "label", "--query", "query.h5ad", "-o", "out.h5ad"
    )
    labels = anndata.read_h5ad("out.h5ad").obs["daskelm_label"]
    assert (labels.to_numpy(str) == data.obs["label"][300:].to_numpy(str)).mean() > 0.7


@pytest.mark.slow
def test_the_papers_example_compares_every_method(example):
    printed = example("papers.py")
    rows = {name: (float(n), float(x)) for name, n, x in re.findall(r"^(\S.*?) +(\d+\.\d) +([\d.]+) ", printed, re.M)}
    members = {"ELM": 1, "V-ELM": 50, "D-D-ELM": 25, "DF-D-ELM": 25, "VELM_AP": 25, "random half": 25}
    assert {name: rows[name][0] for name in members} == members
    assert rows["ELM"][1] + 0.1 < rows["V-ELM"][1] <= rows["default recipe"][1]
    assert "not nested" in printed


def test_the_own_rule_example_takes_each_tables_own_folds(example, tmp_path):
    X, y = cohort(120, 6, effect=1, n_classes=2)
    table = X.assign(label=y, fold=[1] * 60 + [2] * 60, kind=["a", "b", "c"] * 40)
    table.to_csv("small.csv.gz", index=False)
    X.to_csv("no_folds.csv")
    printed = example("own_rule.py", str(tmp_path))
    assert printed.split()[:8] == "own rule V-ELM D-D-ELM DF-D-ELM VELM_AP random half".split()
    assert "no_folds" not in printed and printed.count("Wilcoxon") == 5

    rule = runpy.run_path(str(EXAMPLES / "own_rule.py"))["right_where_it_is_close"]
    model = daskelm.ELMEnsembleClassifier.from_paper("velm-ap", pruning=rule, n_hidden=20, random_state=0)
    X, halves = pd.get_dummies(X.assign(kind=table["kind"]), dtype=float), (slice(60), slice(60, None))
    by_hand = sum(model.fit(X[train], y[train]).score(X[test], y[test]) for train, test in (halves, halves[::-1]))
    assert float(re.search(r"(?m)^small +(\S+)", printed)[1]) == pytest.approx(50 * by_hand, abs=0.01)


@pytest.mark.slow
@needs_dot
def test_the_lazy_notebook_draws_the_graph_and_writes_the_calls(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # Outside a notebook, Dask may drop the drawing.
    drawings, names = [], {}
    monkeypatch.setattr(
        "dask.dot.graphviz_to_file", lambda graph, _, format: drawings.append(graph.pipe(format=format))
    )
    for cell in json.loads((EXAMPLES / "lazy.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert drawings[0].count(b">member<") == 11
    assert re.findall(r"(\d+) members", capsys.readouterr().out) == ["5", "11"]
    assert names["calls"]["probability"].chunks
    assert (names["written"]["label"].values == names["query"].samples["label"].to_numpy(str)).mean() > 0.8
