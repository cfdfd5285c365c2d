"""No output replaces what is read or what has appeared meanwhile, and every write is whole or an error."""

import os
import resource
import subprocess

import numpy as np
import pytest
import scipy.io
from helpers import DASKELM, by_gene, cells, cohort, run, saved, write_store

from daskelm import DataError, ELMEnsembleClassifier, load_model, open_dataset
from daskelm._data.stores import writer as store_writer

X, Y = cohort(12, 40)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("outputs") / "model.delm"
    ELMEnsembleClassifier(3, n_keep=3, random_state=0).fit(X, Y).save(path)
    return path


@pytest.fixture
def folder(tmp_path):
    saved(tmp_path / "run/barcodes.tsv", "\n".join(X.index))
    saved(tmp_path / "run/features.tsv", "\n".join(X.columns))
    scipy.io.mmwrite(tmp_path / "run/matrix.mtx", scipy.sparse.coo_array(X.T.to_numpy()))
    saved(tmp_path / "data.txt", by_gene(X))
    saved(tmp_path / "meta.txt", "cancer_study_identifier: a\ndatatype: CONTINUOUS\ndata_filename: data.txt\n")
    os.link(tmp_path / "data.txt", tmp_path / "hard.txt")
    (tmp_path / "links").mkdir()
    for sample in X.index:
        file = saved(tmp_path / f"raw/{sample}.txt", X.loc[sample].to_csv(sep="\t", header=False))
        (tmp_path / "links" / file.name).symlink_to(file)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "predict MODEL run -o run/barcodes.tsv",
        "predict MODEL meta.txt -o hard.txt",
        "train run/matrix.mtx --label label -o run/features.tsv",
        "cv links --label label --report raw/P3.txt",
    ],
)
def test_a_file_that_an_input_pulls_in_is_kept(model, folder, command):
    before = contents(folder)
    result = run(*command.replace("MODEL", str(model)).split(), cwd=folder, expect=2)
    assert "would overwrite the input" in result.stderr
    assert contents(folder) == before


def test_python_keeps_what_it_has_read_but_saves_a_model_again(model, folder):
    store = write_store(X, folder / "store")
    before, loaded = contents(folder), load_model(model)
    for data, output in ((folder / "run", folder / "run/matrix.mtx"), (store, store / "zarr.json")):
        loaded.predict(data)
        with pytest.raises(DataError, match="would overwrite the input"):
            loaded.save(output)
    with pytest.raises(DataError, match="would overwrite the input"):
        loaded.report(model)
    assert contents(folder) == before
    loaded.save(model)
    loaded.save(folder / "run/model.delm")


@pytest.mark.parametrize(("newcomer", "overwrite"), [("store", False), ("folder", True), ("file", True)])
def test_what_appears_at_the_target_meanwhile_is_kept(tmp_path, monkeypatch, newcomer, overwrite):
    target, finish, before = tmp_path / "out", store_writer.mark_complete, {}

    def finish_second(*arguments):
        monkeypatch.undo()
        if newcomer == "store":
            write_store(np.ones((3, 2)), target)
        else:
            saved(target / "thesis" if newcomer == "folder" else target, "draft")
        before.update({path: text for path, text in contents(tmp_path).items() if "partial" not in str(path)})
        finish(*arguments)

    monkeypatch.setattr(store_writer, "mark_complete", finish_second)
    with pytest.raises(DataError, match="exists"):
        write_store(X, target, overwrite=overwrite)
    assert contents(tmp_path) == before


def test_a_failed_store_is_removed_by_its_very_name(tmp_path):
    for name in ("run[1]", "run1"):
        (tmp_path / name).mkdir()
    with pytest.raises(DataError, match="infinite"):
        write_store(np.full((3, 2), np.inf), tmp_path / "run[1]/a.zarr")
    assert not contents(tmp_path)
    assert open_dataset(write_store(cells(20, 10), tmp_path / "run[1]/a*?#::b.zarr")).to_anndata().shape == (20, 10)


@pytest.mark.parametrize(("command", "unbuffered"), [("explain MODEL", "1"), ("--help", "1"), ("--help", "")])
def test_a_full_disk_under_standard_output_is_an_error(model, tmp_path, command, unbuffered):
    with open(tmp_path / "out", "wb") as file:
        result = subprocess.run(
            [*DASKELM, *command.replace("MODEL", str(model)).split()],
            stdout=file,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
        )
    assert result.returncode == 2
    assert result.stderr.startswith("Error: Cannot write standard output")
