"""No output's contents belie its suffix."""

import gzip
import os

import pytest
from helpers import cohort, run, saved

from daskelm import DataError, ELMEnsembleClassifier


@pytest.mark.parametrize(
    "command",
    [
        "predict m.delm data.csv -o calls.xlsx",
        "predict m.delm data.csv -o calls.H5AD",
        "predict m.delm data.csv -o calls.csv.bz2",
        "predict m.delm data.csv --report report.pdf",
        "explain m.delm -o genes.xlsx.gz",
        "explain m.delm -o genes.zarr",
        "cv data.csv --label kind -o folds.parquet",
        "validate m.delm data.csv --label kind -o scores.json",
        "train data.csv --label kind -o model.pkl",
        "update m.delm data.csv --label kind -o model.delm.gz",
        "report m.delm -o report.html.gz",
        "convert data.csv data.h5ad",
        "simulate cells.csv --samples 20 --genes 20 --classes 2",
    ],
)
def test_another_formats_suffix_is_refused_before_anything_is_read(tmp_path, command):
    """The inputs do not exist, so reading one would give another error."""
    assert "End its name in ." in run(*command.split(), cwd=tmp_path, expect=2).stderr
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("command", ["predict m.delm data.csv", "explain m.delm", "cv data.csv --label kind"])
def test_a_workbook_that_is_there_is_kept(tmp_path, command):
    X, y = cohort(12, 50)
    ELMEnsembleClassifier(3).fit(X, y).save(tmp_path / "m.delm")
    X.assign(kind=y).to_csv(tmp_path / "data.csv")
    book = saved(tmp_path / "calls.xlsx", "earlier")
    result = run(*command.split(), "-o", book, cwd=tmp_path, expect=2)
    assert "no .xlsx file" in result.stderr
    assert (result.stdout, book.read_text()) == ("", "earlier")


def test_a_true_suffix_and_one_that_names_no_format_are_written(tmp_path):
    model = ELMEnsembleClassifier(3).fit(*cohort(12, 50))
    model.save(tmp_path / "m.delm")
    for name in ("genes.CSV.gz", "genes.v2"):
        run("explain", "m.delm", "-o", name, cwd=tmp_path)
    assert gzip.decompress((tmp_path / "genes.CSV.gz").read_bytes()).startswith(b"label,gene,")
    assert (tmp_path / "genes.v2").read_text().startswith("label\tgene\t")
    with pytest.raises(DataError, match=r"a web page, and no \.pdf file"):
        model.report(tmp_path / "report.pdf")
