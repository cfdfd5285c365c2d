"""A message names the file that has the fault, and advises only what would act on it."""

import logging

import openpyxl
import pandas as pd
import pytest
from helpers import by_gene, cohort, run, saved

from daskelm import DataError, ELMEnsembleClassifier, open_dataset

X, Y = cohort(12, 50)


@pytest.fixture
def matrix(tmp_path):
    return saved(tmp_path / "matrix.tsv", by_gene(X))


def refusal(call, *arguments, **options):
    with pytest.raises(DataError) as caught:
        call(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("labels", "column"),
    [(Y.where(Y.index != "P0", "alone"), "subtype"), (Y.str[:4], "subtype"), (Y, "kind")],
    ids=["a class of one", "one class", "no such column"],
)
def test_a_fault_in_the_labels_is_laid_to_their_file(matrix, tmp_path, labels, column):
    data = open_dataset(matrix, labels=saved(tmp_path / "clinical.csv", labels.to_csv()))
    message = refusal(ELMEnsembleClassifier(3).fit, data, column)
    assert "labels file clinical.csv" in message
    assert "matrix.tsv" not in message
    assert "labels=" not in message


def test_a_fault_in_the_matrixs_own_column_stays_with_it(tmp_path):
    path = saved(tmp_path / "matrix.csv", X.assign(kind="same").to_csv())
    data = open_dataset(path, labels=saved(tmp_path / "clinical.csv", Y.to_csv()))
    assert "matrix.csv has only one class" in refusal(ELMEnsembleClassifier(3).fit, data, "kind")


@pytest.mark.parametrize("content", [Y.to_csv().replace("P5,", "P5,a,b,"), Y.to_csv().replace("P5,", "P5\0,")])
def test_no_flag_of_the_matrix_is_advised_for_the_labels(matrix, tmp_path, content):
    message = refusal(open_dataset, matrix, labels=saved(tmp_path / "clinical.csv", content))
    assert message.startswith("The labels file: ")
    assert "clinical.csv, line 7" in message
    assert "=" not in message


@pytest.mark.parametrize(
    ("flag", "role"),
    [
        ("--gene-map", "gene map"),
        ("--genes", "gene list"),
        ("--rename", "file of renames"),
        ("--hierarchy", "hierarchy"),
    ],
)
def test_nor_for_any_other_side_file(matrix, tmp_path, flag, role):
    side = saved(tmp_path / "side.csv", "a,b\nc,d\0\n")
    message = run("train", matrix, "--label", "subtype", "--dry-run", flag, side, expect=2).stderr
    assert f"Error: The {role}: {side}, line 2" in message
    assert "--encoding" not in message


def test_each_workbook_is_advised_its_own_way_to_choose_a_sheet(matrix, tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("other")):
        for row in [("sample", "subtype"), *Y.items()]:
            sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert refusal(open_dataset, path).endswith("with open_dataset's sheet=.")
    assert refusal(open_dataset, matrix, labels=path).endswith("with open_dataset's labels_sheet=.")
    assert "sheet=" not in refusal(open_dataset, matrix, gene_map=path)
    assert "book.xlsx has no sheet 'third'" in refusal(open_dataset, matrix, labels=path, labels_sheet="third")


def test_names_that_a_gene_map_gave_are_laid_to_it(matrix, tmp_path):
    names = pd.Series(["1-Mar", "2-Sep", *(f"other{n}" for n in range(48))], X.columns.rename("id"), name="symbol")
    with pytest.warns(UserWarning, match="^In the gene map map.csv, 2 gene names look like dates"):
        data = open_dataset(matrix, gene_map=saved(tmp_path / "map.csv", names.to_csv()))
    model = ELMEnsembleClassifier(3).fit(X.set_axis([f"SYMBOL{n}" for n in range(50)], axis=1), Y)
    assert "after the gene map map.csv" in refusal(model.predict, data)
    message = refusal(open_dataset, matrix, gene_map=saved(tmp_path / "map.csv", "a\nb\n"))
    assert "map.csv must have two columns" in message
    assert "matrix.tsv" not in message


def test_a_tests_statistics_are_no_detection_calls(tmp_path, caplog):
    table = X.T.assign(**dict.fromkeys(["logFC", "t", "P.Value", "adj.P.Val", "P0.Detection Pval"], 0.5))
    with caplog.at_level(logging.INFO, "daskelm"):
        data = open_dataset(saved(tmp_path / "table.csv", table.to_csv(index_label="gene")))
    assert data.shape == X.shape
    assert list(data.genes.columns) == ["logFC", "t", "P.Value", "adj.P.Val"]
    assert "'adj.P.Val'" in caplog.text
    assert "detection calls" not in caplog.text


def test_a_label_may_be_called_detection(tmp_path):
    path = saved(tmp_path / "table.csv", X.assign(detection=["yes", "no"] * 6).to_csv())
    assert list(open_dataset(path).samples["detection"]) == ["yes", "no"] * 6
