"""Delimited text as people save it. Each form must give the clean file's values, or an error that names the remedy."""

import bz2
import csv
import gzip
import io
import lzma
import re
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import assert_holds, by_gene, cohort, saved

from daskelm import DataError, open_dataset
from daskelm._data import limits, spool
from daskelm._data.tables import lines

COUNTS, LABELS = cohort(6, 30)
TABLE = (COUNTS / 8).rename(index={"P1": "Bé 1"})
TEXT = by_gene(TABLE)


@pytest.fixture
def read(tmp_path):
    return lambda content, **options: open_dataset(saved(tmp_path / "matrix.txt", content), **options)


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


FORMS = {
    "clean": TEXT,
    "samples in rows": TABLE.to_csv(),
    "commas": by_gene(TABLE, sep=","),
    "pipes": by_gene(TABLE, sep="|"),
    "spaces": by_gene(TABLE, sep=" "),
    "semicolons and decimal commas": by_gene(TABLE, sep=";", decimal=","),
    "tabs and decimal commas": by_gene(TABLE, decimal=","),
    "quoted decimal commas": by_gene(TABLE, sep=",", decimal=","),
    "all quoted": by_gene(TABLE, sep=",", quoting=csv.QUOTE_ALL),
    "Excel's sep line": "sep=;\n" + by_gene(TABLE, sep=";"),
    "stray spaces": TEXT.replace("\t", " ,  ").replace("\n", " \n"),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "no last newline": TEXT.rstrip(),
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "latin-1")},
    "gzip": gzip.compress(TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode("utf-16")),
    "xz": lzma.compress(TEXT.encode()),
    "zip from a Mac": zipped(**{"a.tsv": TEXT, "__MACOSX/._a.tsv": "junk"}),
    "titles": "Table S2: counts, by sample\n\n# made by us\n" + TEXT,
    "padded title": "Table S2" + "\t" * 6 + "\n" + TEXT,
    "empty rows": TEXT.replace("\nENSG00000000007", "\n\n\t\t\t\t\t\t\nENSG00000000007") + "\t\t\n\n",
    "footnote": TEXT + "\nSource: our own work\n",
    "header as a comment": "#" + TEXT,
    "header one short": TEXT.removeprefix("gene\t"),
    "empty corner": TEXT.removeprefix("gene"),
    "separator at each end": TEXT.replace("\n", "\t\n"),
    "separator at each row's end": TEXT.replace("\n", "\t\n").replace("\t\n", "\n", 1),
    "header again": TEXT.replace("\nENSG00000000007", "\n" + TEXT.split("\n")[0] + "\nENSG00000000007"),
    "pandas' row numbers": TABLE.T.rename_axis("gene").reset_index().to_csv(),
    "pandas' row numbers, samples in rows": TABLE.reset_index().to_csv(),
    "ids in the last column": TABLE.T.assign(gene=TABLE.columns).to_csv(index=False),
    "a row of dashes": TEXT.replace("\n", "\n" + "\t-" * 6 + "\n", 1),
    "summary rows": by_gene(TABLE.assign(__no_feature=9e4, ambiguous=7, Total=1e5)),
    "summary column": by_gene(pd.concat([TABLE, TABLE.sum().to_frame("Total").T])),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_matrix(read, form):
    assert_holds(read(FORMS[form]), TABLE)


def test_annotation_columns_are_not_samples(read):
    table = TABLE.T.rename_axis("Accession").reset_index()
    table.insert(0, "Description", [f"protein {n // 2}, putative" for n in range(30)])
    table.insert(2, "Entrez_Gene_Id", range(500, 530))
    table.insert(4, "call", ["A", "P", "M"] * 10)
    table = table.assign(Length=900, Chr=["1"] * 29 + ["X"], **{"P5.Detection Pval": 0.01})
    data = assert_holds(read(table.to_csv(index=False)), TABLE)
    assert list(data.var) == ["Description", "Entrez_Gene_Id", "Length", "Chr"]


def test_guesses_can_be_overridden(read):
    text = by_gene(TABLE.rename(index={"P0": "Length", "P5": "score"}).assign(Total=1.0))
    assert read(text).shape == (5, 30)
    data = read(text, annotations="score", keep_summaries=True)
    assert (data.samples.index[0], data.shape, list(data.genes)) == ("Length", (5, 31), ["score"])
    assert read(TEXT, genes="columns").shape == (30, 6)
    assert_holds(read("a\tb\tc\td\te\tf\tg\n" + TEXT, header_line=2), TABLE)
    assert "Бé"[0] in read(TEXT.replace("Bé", "Б").encode("cp1251"), encoding="cp1251").samples.index[1]


def test_ids_stay_as_written(read):
    table = TABLE.set_axis([f"{n:04}" for n in range(6)]).set_axis(["NA", "007", "1e5", *map(str, range(27))], axis=1)
    assert_holds(read(by_gene(table)), table)
    assert_holds(read(table.to_csv(), genes="columns"), table)


def test_a_row_or_column_of_labels_is_no_gene(read):
    numbered = TABLE.assign(label=[0, 1] * 3, tissue=["liver", "gut"] * 3)
    for text in (numbered.to_csv(), by_gene(numbered.astype(object))):
        assert assert_holds(read(text), TABLE).obs.to_dict("list") == {
            "label": [0, 1] * 3,
            "tissue": ["liver", "gut"] * 3,
        }


def test_a_table_without_sample_ids_keeps_its_first_gene(read):
    for table in (COUNTS.assign(kind=LABELS), pd.concat([LABELS, COUNTS], axis=1)):
        np.testing.assert_array_equal(read(table.to_csv(index=False)).to_anndata().X, COUNTS)


def test_missing_values(read):
    data = read("gene,a,b,c,d\ng1,NA,1,,null\ng2,#VALUE!,2,N/A,\ng3,1,\u22122,1e2,+4\n").to_anndata()
    np.testing.assert_array_equal(data.X.T, [[np.nan, 1, np.nan, np.nan], [np.nan, 2, np.nan, np.nan], [1, -2, 100, 4]])


def test_thousands_marks_are_read_or_asked_about(read):
    np.testing.assert_array_equal(read("gene\ta\tb\ng1\t1,234.5\t1,000\n").to_anndata().X.T, [[1234.5, 1000]])
    ambiguous = "gene;a;b\ng1;1,234;17\ng2;5;2,000\n"
    with pytest.raises(DataError, match=r"'1,234'.*decimal="):
        read(ambiguous)
    assert [read(ambiguous, decimal=mark).to_anndata().X[0, 0] for mark in ".,"] == [1234, 1.234]


def test_a_decimal_comma_may_first_appear_far_down(read):
    text = "gene;a;b\n" + "".join(f"g{n};1;2\n" for n in range(900)) + "last;1,5;2\n"
    assert read(text).to_anndata().X[0, -1] == 1.5


def test_orientation_comes_from_the_labels_or_is_asked_for(read, tmp_path):
    table = pd.DataFrame(np.arange(12).reshape(4, 3), list("abcd"), list("uvw"))
    labels = saved(tmp_path / "labels.csv", "id,kind\na,1\nb,1\nc,2\nd,2\n")
    for text in (table.to_csv(), table.T.to_csv()):
        assert_holds(read(text, labels=labels), table)
        with pytest.raises(DataError, match=r"matrix.txt, line 1: cannot tell.*genes="):
            read(text).to_anndata()


def test_xena_s_corner_does_not_mislead(read):
    table = TABLE.set_axis(["RPL3", "ZNF12", *(f"AB{n}" for n in range(28))], axis=1)
    assert_holds(read(by_gene(table).replace("gene", "sample")), table)


def with_line(number, change):
    rows = TEXT.split("\n")
    rows[number - 1] = change(rows[number - 1])
    return "\n".join(rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_line(9, lambda row: row.rsplit("\t", 2)[0]), "line 9: 5 fields"),
        (with_line(9, lambda row: row + "\t1"), "line 9: 8 fields"),
        (with_line(9, lambda row: row + "x"), "line 9: .* 'P5' is not a number"),
        (with_line(9, lambda row: row.rsplit("\t", 1)[0] + "\t1_0"), "line 9: '1_0'"),
        (with_line(9, lambda row: '"' + row), "line 9: a field opens a quote"),
        (with_line(9, lambda row: '"' + row).replace("ENSG00000000011", 'ENSG00000000011"'), "line 9: a field opens"),
        (TABLE.rename(lambda name: f"patient {name}").to_csv() + "patient P9", "line 8: 1 fields"),
        (TEXT.split("\n", 1)[1], "line 1 holds numbers.*header_line="),
        (TEXT.replace("P2", "P3"), "'P3' occur more than once"),
        (TABLE.rename(index={"P2": "P3"}).to_csv(), "'P3' occur more than once"),
        (TEXT.replace("P2", ""), "no sample id"),
        (TEXT.split("\n")[0], "no rows"),
        ("", "no table"),
        (gzip.compress(TEXT.encode())[:-30], "cut short"),
        (zipped(a=TEXT, b=TEXT), "holds 2 files"),
        (gzip.compress(b"X\n\0\0\0\3"), "R object"),
        ("<!DOCTYPE html><p>404", "web page"),
        (LABELS.to_csv(), "holds no matrix"),
    ],
    ids=lambda value: value if len(value) < 40 and isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(DataError, match=rf"matrix\.txt.*{message}"):
        read(content).to_anndata()


def test_limits_refuse_before_memory_fills(read, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 2**20)
    with pytest.raises(DataError, match="more than 1,000 times"):
        read(bz2.compress(b" " * 2**22))
    monkeypatch.setattr(lines, "LONGEST_LINE", 500)
    with pytest.raises(DataError, match="line 1: longer than the limit"):
        read(TABLE.add_suffix("-long").to_csv())


@pytest.mark.parametrize("common", ["0", "0.0", "7", "0.25"])
@pytest.mark.parametrize(("separator", "decimal"), ["\t.", ",.", ";,"])
def test_rows_parsed_together_equal_cells_parsed_alone(read, monkeypatch, common, separator, decimal):
    monkeypatch.setattr(spool, "BATCH_VALUES", 32 * 80)
    others = ["10", "00", "0.05", "-1e-3", " 3 ", "0.1234567890123456789", "9" * 25, str(2**53 + 1), "NA", "", "null"]
    rng = np.random.default_rng(0)
    cells = np.where(rng.random((300, 40)) < 0.02, rng.choice(others, (300, 40)), common)
    rows = [["gene", *(f"s{n}" for n in range(40))], *([f"ENSG{n:011}", *row] for n, row in enumerate(cells))]
    text = "\n".join(map(separator.join, rows)).replace(".", decimal)
    expected = [[np.nan if cell in ("NA", "", "null") else float(cell) for cell in row] for row in cells]
    values = read(text, decimal=decimal).to_anndata().X
    np.testing.assert_array_equal((values.toarray() if sp.issparse(values) else values).T, expected)


def test_the_first_of_two_faults_far_down_is_named(read):
    rows = ["gene,a,b,c", *(f"g{n},1,2,3" for n in range(900)), "g,1,2\t2,3", "h,1"]
    with pytest.raises(DataError, match=r"line 902: .* in the column 'b' is not a number"):
        read("\n".join(rows))


def test_converting_does_not_wait_for_scikit_learn(tmp_path):
    command = ["-m", "daskelm", "convert", saved(tmp_path / "matrix.txt", TEXT), tmp_path / "store"]
    result = subprocess.run([sys.executable, "-X", "importtime", *command], capture_output=True, text=True, check=True)
    assert not re.search(r"\| +(sklearn|distributed|anndata|xarray)$", result.stderr, re.M)


@pytest.mark.parametrize("is_by_gene", [True, False])
@pytest.mark.parametrize("density", [0.1, 1])
def test_a_table_larger_than_memory_goes_through_disk(read, monkeypatch, is_by_gene, density):
    monkeypatch.setattr(spool, "BATCH_VALUES", 100)
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 100)
    table = cohort(40, 50)[0] * (np.random.default_rng(0).random((40, 50)) < density).astype(float)
    table.iloc[30, 40], table.iloc[3, 4] = 0.1, np.nan
    dataset = read(by_gene(table) if is_by_gene else table.to_csv())
    assert dataset._contents().matrix.is_sparse == (density < 1)
    assert_holds(dataset, table)
    block = dataset._contents().matrix.read(7, 19)
    np.testing.assert_array_equal(block.toarray() if density < 1 else block, table[7:19])
