"""Labels files, which join by id; and several matrices joined into one."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_holds, by_gene, cohort, run, saved

from daskelm import DataError, ELMEnsembleClassifier, open_dataset

COUNTS, LABELS = cohort(12, 60)
SHUFFLED = LABELS.sample(frac=1, random_state=0)


@pytest.fixture
def read(tmp_path):
    def read(labels, counts=COUNTS, **options):
        return open_dataset(
            saved(tmp_path / "m.tsv", by_gene(counts)), labels=saved(tmp_path / "l.csv", labels), **options
        )

    return read


FORMS = {
    "another order": SHUFFLED.to_csv(),
    "ids in the last column": SHUFFLED.reset_index().iloc[:, ::-1].to_csv(),
    "header one short": SHUFFLED.to_csv().removeprefix("sample,"),
    "title and semicolons": "Clinical data\n\n" + SHUFFLED.to_csv(sep=";"),
    "stray spaces": SHUFFLED.to_csv().replace(",", " , "),
    "UTF-16": SHUFFLED.to_csv(sep="\t").encode("utf-16"),
    "samples in columns": SHUFFLED.to_frame().T.to_csv(),
    "a row twice": pd.concat([SHUFFLED, SHUFFLED[:1]]).to_csv(),
    "other samples too": SHUFFLED.to_csv() + "Q1,type0\nQ1,type1\n",
    "a note over two lines": SHUFFLED.to_frame().assign(note="one,\ntwo").to_csv(),
    "a column that is mostly empty": SHUFFLED.to_frame().assign(note=[""] * 11 + ["late"]).to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_labels_join_by_id(read, form):
    assert list(read(FORMS[form]).samples["subtype"]) == list(LABELS)


def test_a_labels_file_without_a_header_loses_no_sample(read):
    assert list(read(SHUFFLED.to_csv(header=False)).samples["label"]) == list(LABELS)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("X{}.A", "{}-A"), ("{}-A", "X{}.A"), ("/data/s{}.sorted.bam", "s{}"), ("00{}", "{}"), ("ACGTACGTACGT{}-1", None)],
)
def test_respelled_ids_join_with_a_notice(read, ours, theirs):
    keys = ["ACGT"[n % 4] + "ACGT"[n // 4] for n in range(12)] if theirs is None else range(12)
    labels = LABELS.set_axis([(theirs or ours[:-2]).format(key) for key in keys])[::-1]
    data = read(labels.to_csv(), COUNTS.set_axis([ours.format(key) for key in keys]))
    assert list(data.samples["subtype"]) == list(LABELS)
    assert "12 sample ids are matched apart from" in " ".join(data._contents().notes)


def test_a_respelling_that_is_not_one_to_one_is_not_used(read):
    data = read("id,kind\na-1,x\na 1,y\nb,z\n", COUNTS[:2].set_axis(["a.1", "b"]))
    assert list(data.samples["kind"].fillna("")) == ["", "z"]


def test_numeric_ids_do_not_join_on_row_numbers_or_ages(read):
    ids = list(map(str, range(12)))
    table = SHUFFLED.set_axis(SHUFFLED.index.str[1:]).rename_axis("patient").reset_index().assign(age=range(12))
    assert list(read(table.to_csv(), COUNTS.set_axis(ids)).samples["subtype"]) == list(LABELS)


def test_two_columns_of_ids_that_disagree_are_asked_about(read):
    text = LABELS.to_frame().assign(paired_with=SHUFFLED.index).to_csv()
    with pytest.raises(DataError, match=r"'sample' and 'paired_with'.*labels_id="):
        read(text)
    assert list(read(text, labels_id="sample").samples["subtype"]) == list(LABELS)


def test_labels_that_cannot_be_joined_are_refused(read):
    with pytest.raises(DataError, match=r"'P0'.*'QP0'"):
        read(LABELS.add_prefix("Q").to_csv())
    with pytest.raises(DataError, match="'P0' have several rows that differ"):
        read(LABELS.to_csv() + "P0,other\n")


def test_order_joins_only_labels_without_ids(read):
    with pytest.warns(UserWarning, match="by order alone"):
        assert list(read(LABELS.to_csv(index=False)).samples["subtype"]) == list(LABELS)
    with pytest.raises(DataError, match=r"11 labels.*12 samples"):
        read(LABELS[1:].to_frame().rename(columns={"subtype": "kind"}).to_csv(index=False))


def test_unlabelled_samples_are_counted_and_spellings_reported(read):
    labels = LABELS.copy()
    labels.iloc[:6] = ["NA", "", " type2 ", "Type0", "Type0", "type2"]
    with pytest.warns(UserWarning) as caught:
        model = ELMEnsembleClassifier(3).fit(read(labels[:-1].to_csv()), "subtype")
    assert list(model.classes_) == ["Type0", "type0", "type1", "type2"]
    messages = " ".join(str(warning.message) for warning in caught)
    assert "3 of 12 samples have no label" in messages
    assert "differ only by case: 'Type0', 'type0'" in messages


def test_several_files_convert_on_the_genes_they_share(tmp_path):
    saved(tmp_path / "a.tsv", by_gene(COUNTS.iloc[:5, :50]))
    saved(tmp_path / "b.csv", COUNTS.iloc[5:, :9:-1].add_suffix(".3").to_csv())
    saved(tmp_path / "labels.csv", SHUFFLED.to_csv())
    result = run(*"convert a.tsv b.csv both.zarr --labels labels.csv".split(), cwd=tmp_path)
    assert "share 40 genes: a.tsv loses 10, b.csv loses 10" in result.stderr
    obs = assert_holds(open_dataset(tmp_path / "both.zarr"), COUNTS.iloc[:, 10:50]).obs
    assert (list(obs["source_file"]), list(obs["subtype"])) == (["a.tsv"] * 5 + ["b.csv"] * 7, list(LABELS))


def test_files_that_share_ids_or_differ_in_scale(tmp_path):
    first, second = (saved(tmp_path / run / "counts.csv", COUNTS.to_csv()) for run in "ab")
    with pytest.warns(UserWarning, match="ids repeat"):
        assert list(open_dataset([first, second]).samples.index[[0, 12]]) == ["a/counts.csv:P0", "b/counts.csv:P0"]
    with pytest.raises(DataError, match="one scale"):
        open_dataset([first, saved(second, np.log1p(COUNTS).to_csv())])
    with pytest.raises(DataError, match="given twice"):
        open_dataset([first, first])


@pytest.mark.parametrize("heading", ["kind", "cell type"])
def test_a_single_column_of_labels_keeps_its_spaces(read, heading):
    kinds = ["CD4 T", "CD8 T", "naive B"] * 4
    with pytest.warns(UserWarning, match="by order alone"):
        assert read("\n".join([heading, *kinds])).samples[heading].tolist() == kinds


def test_ids_match_however_their_accents_are_encoded(tmp_path):
    matrix = saved(tmp_path / "matrix.csv", "gene,B\xe9 1,P2\nTP53,1,2\nACTB,3,4\n")
    labels = saved(tmp_path / "labels.csv", "sample,label\nP2,b\nBe\u0301 1,a\n")
    assert list(open_dataset(matrix, labels=labels).samples["label"]) == ["a", "b"]
