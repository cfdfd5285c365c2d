import json
import os
import re

import pandas as pd
import pytest
from helpers import SHARED, cohort, needs_shared, run

import daskelm

X, Y = cohort()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    X.T.to_csv(folder / "counts.tsv.gz", sep="\t")
    Y[::-1].to_frame().assign(site="A", odd=["x", *"yz" * 29, "y"]).to_csv(folder / "clinical.csv")
    cohort(seed=1)[0].iloc[:, ::-1].to_csv(folder / "query.csv")
    result = run(*"train counts.tsv.gz --labels clinical.csv --label subtype -o model.delm".split(), cwd=folder)
    (folder / "summary.txt").write_text(result.stdout)
    return folder


def test_train_then_predict(folder):
    summary = (folder / "summary.txt").read_text()
    assert all(part in summary for part in ("60 samples x 300 genes", "median-of-ratios", "kept 13 of 51", "1.000"))
    run("predict", "model.delm", "query.csv", "-o", "calls.tsv", cwd=folder)
    calls = pd.read_csv(folder / "calls.tsv", sep="\t", index_col="sample")
    assert calls["label"].to_dict() == Y.to_dict()
    assert run("predict", "model.delm", "query.csv", cwd=folder).stdout == (folder / "calls.tsv").read_text()


def test_convert_and_inspect(folder):
    run("convert", "counts.tsv.gz", "store.zarr", "--labels", "clinical.csv", cwd=folder)
    found = json.loads(run("inspect", "store.zarr", "--json", cwd=folder).stdout)
    assert (found["samples"], found["genes"], found["scale"]) == (60, 300, "counts")
    assert "type0 (20)" in found["sample_columns"]["subtype"]
    assert json.loads(run("inspect", "model.delm", "--json", cwd=folder).stdout)["members"] == 51


@pytest.mark.slow
def test_simulate_and_a_papers_recipe_on_workers(tmp_path):
    run(*"simulate s.zarr --samples 500 --genes 200 --classes 3 --workers 2".split(), cwd=tmp_path)
    result = run(*"train s.zarr --label label --paper velm-ap --members 10 --keep 3 -o m".split(), cwd=tmp_path)
    assert "kept 3 of 10, by g-mean" in result.stdout
    assert "training score" in result.stdout


TRAIN = "train counts.tsv.gz --labels clinical.csv --label"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{TRAIN} subtipe -o model.delm", "Did you mean 'subtype'"),
        (f"{TRAIN} site -o model.delm", "only one class"),
        (f"{TRAIN} odd -o model.delm", "--drop-rare"),
        (f"{TRAIN} subtype -o nowhere/model.delm", "folder does not exist"),
        (f"{TRAIN} subtype -o clinical.csv", "would overwrite the input"),
        (f"{TRAIN} subtype -o model.delm --workers 1 --memory-limit lots", "such as 2GB"),
        (f"{TRAIN} subtype -o model.delm --hidden 2000000 --workers 1 --memory-limit 1GB", "memory (--memory-limit"),
        ("inspect query.csv --scale counts", "Add --model"),
        ("predict model.delm absent.csv -o model.txt", "absent.csv: it does not exist"),
        ("predict query.csv query.csv -o model.txt", "not a daskelm model"),
    ],
)
def test_bad_input_exits_2_and_harms_nothing(folder, command, message):
    def files():
        return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}

    before = files()
    result = run(*command.split(), cwd=folder, expect=2)
    assert message in result.stderr
    assert not result.stdout
    assert files() == before


@pytest.mark.slow
def test_demo():
    assert int(re.search(r"Pruned vote.* (\d+) of 20", run("demo").stdout)[1]) >= 19


@pytest.mark.slow
@needs_shared
def test_golub_for_ten_seeds():
    training, test = (
        daskelm.open_dataset(SHARED / f"splits/golub_leukemia_{part}.csv.gz") for part in ("train", "test")
    )
    for seed in range(10):
        model = daskelm.ELMEnsembleClassifier(random_state=seed).fit(training, "label")
        assert (model.predict(test) == test.samples["label"]).sum() >= 31


def test_help_imports_no_numerical_library():
    for arguments in (["--help"], ["train", "--help"]):
        imported = run(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert "daskelm._cli.main" in imported
        assert not re.search(r"\| +(numpy|scipy|pandas|dask|sklearn)\b", imported)


def test_a_dry_run_prints_the_plan_and_writes_nothing(folder):
    plan = run(*TRAIN.split(), *"subtype -o dry.delm --dry-run --workers 64 --memory-limit 2GB".split(), cwd=folder)
    assert all(part in plan.stdout for part in ("64 workers", "Peak memory", "folds, 60 samples"))
    assert re.search(r"(?ms)^sums +\d+ .*^member +51 ", plan.stdout)
    assert not (folder / "dry.delm").exists()
