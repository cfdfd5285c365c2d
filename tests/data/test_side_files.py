"""The files beside a matrix give the same result however they were saved."""

import pytest
from helpers import by_gene, cohort, run, saved

from daskelm import load_model, open_dataset
from daskelm._data.tables.lists import read_gene_list

X, Y = cohort(12, 50)


@pytest.mark.parametrize(
    "text",
    [
        "type0,first\n",
        "type0,first,\n",
        "new,old\nfirst,type0\n",
        "Our names,\n\nold,new\ntype0,first\n",
        ",Old,Remark,New\n0,type0,checked,first\n",
    ],
    ids=["bare", "trailing comma", "reversed", "title", "more columns"],
)
def test_a_file_of_renames(tmp_path, text):
    saved(tmp_path / "data.csv", X.assign(kind=Y).to_csv())
    saved(tmp_path / "names.csv", text)
    run(*"train data.csv --label kind --rename names.csv --members 3 -o m.delm".split(), cwd=tmp_path)
    assert load_model(tmp_path / "m.delm").rename == {"type0": "first"}


@pytest.mark.parametrize("start", ["", "Gene symbol\n", "Our panel of 2024\n\ngene\n"])
def test_a_gene_list(tmp_path, start):
    assert read_gene_list(str(saved(tmp_path / "genes.txt", f"{start}TP53\nACTB\nMYC\n"))) == ["TP53", "ACTB", "MYC"]


def test_a_spreadsheets_marks_make_no_class(tmp_path):
    labels = Y.str.replace("type", "type ")
    typed = labels.to_csv().replace("P0,type 0", "P0,#REF!").replace("P1,type 1", "P1,type\xa01")
    data = open_dataset(saved(tmp_path / "matrix.tsv", by_gene(X)), labels=saved(tmp_path / "labels.csv", typed))
    assert list(data.samples["subtype"].fillna("gap")) == ["gap", *labels[1:]]
