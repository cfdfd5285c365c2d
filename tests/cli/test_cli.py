import io
import json
import os
import re

import numpy as np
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
    (folder / "renames.csv").write_text("type0,first\n")
    cohort(seed=1)[0].iloc[:, ::-1].to_csv(folder / "query.csv")
    result = run(*"train counts.tsv.gz --labels clinical.csv --label subtype -o model.delm".split(), cwd=folder)
    (folder / "summary.txt").write_text(result.stdout)
    return folder


def test_train_then_predict(folder):
    summary = (folder / "summary.txt").read_text()
    assert all(part in summary for part in ("60 samples x 300 genes", "median-of-ratios", "kept 25 of 51", "1.000"))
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
        (f"{TRAIN} subtype --rename renames.csv -o renames.csv", "would overwrite the input"),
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
    printed = run("demo").stdout
    assert int(re.search(r"Pruned vote.* (\d+) of 20", printed)[1]) >= 19
    called, withheld = ([int(x) for x in pair] for pair in re.findall(r"where it .* (\d+) of (\d+)", printed)[2:])
    assert called[1] + withheld[1] == 700 and called[0] / called[1] > withheld[0] / withheld[1] + 0.2


def test_the_demos_data_is_saved_and_replaces_nothing(tmp_path):
    for _ in range(2):
        assert len(run("demo", "--save-data", tmp_path).stdout.splitlines()) == len(list(tmp_path.iterdir())) == 3
    (tmp_path / "blood.h5ad").write_text("mine")
    assert "Name another folder" in run("demo", "--save-data", tmp_path, expect=2).stderr
    assert (tmp_path / "blood.h5ad").read_text() == "mine"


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


@pytest.fixture(scope="module")
def sites(folder):
    """Two labelled files with their genes in different orders, and a model that can be updated."""
    for seed, name in enumerate(["berlin", "lima"], 2):
        values, labels = cohort(seed=seed)
        table = values.iloc[:, :: 1 if name == "berlin" else -1].assign(**{f"{name}_type": labels})
        table.rename(index=f"{name}-{{}}".format).to_csv(folder / f"{name}.csv")
    daskelm.ELMEnsembleClassifier(3, updatable=True, random_state=0).fit(X, Y).save(folder / "grows.delm")
    return [folder / "berlin.csv", folder / "lima.csv"]


LABELS = ["--label", "berlin_type", "--label", "lima_type"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("flags", [[], ["--batch"]])
def test_several_queries_give_what_they_give_in_python(folder, sites, flags):
    model, batches = daskelm.load_model(path := folder / "model.delm"), bool(flags) or None

    def table(command):
        return pd.read_csv(io.StringIO(run(command, path, *sites, *flags).stdout), sep="\t")

    calls = model.annotate(sites, batches=batches)
    assert len(calls) == 120
    np.testing.assert_allclose(table("predict")["confidence"], calls["confidence"], atol=1e-4)
    genes = model.explain(samples=sites, batches=batches)
    np.testing.assert_allclose(table("explain")["contribution"], genes["contribution"], atol=1e-4)
    scores = json.loads(run("validate", path, *sites, *LABELS, "--json", *flags).stdout)
    assert scores == model.validate(sites, ["berlin_type", "lima_type"], batches=batches).summary()


def test_an_update_takes_several_batches_and_keeps_the_models_own_settings(folder, sites):
    flags = ["--batch", "--min-coverage", 0.5, "-o", folder / "grown.delm"]
    run("update", folder / "grows.delm", *sites, *LABELS, *flags)
    grown = daskelm.load_model(folder / "grown.delm")
    assert (grown.summary()["samples"], grown.min_coverage) == (180, "auto")


@pytest.mark.parametrize("command", ["predict", "explain", "validate --label kind", "update --label kind -o more.delm"])
def test_every_query_takes_a_least_coverage(folder, sites, command):
    cohort(seed=4)[0].iloc[:, :150].assign(kind=Y).to_csv(folder / "half.csv")
    arguments = [*command.split(), "grows.delm", "half.csv", "--min-coverage", 0.99]
    assert "at least 99% by importance" in run(*arguments, cwd=folder, expect=2).stderr
