"""Files that invite a wrong reading. Each is read rightly or refused."""

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import cohort, saved

from daskelm import DataError, ELMEnsembleClassifier, open_dataset


@pytest.fixture
def read(tmp_path):
    def read(matrix, **files):
        paths = {name: saved(tmp_path / name, text.replace("/", "\n")) for name, text in files.items()}
        return open_dataset(saved(tmp_path / "matrix", matrix.replace("/", "\n")), **paths).to_anndata()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "Table S1. Raw counts, all samples/gene,a,b/TP53,1,2/ACTB,3,4",
        ",Tumour,Tumour/gene,a,b/TP53,1,2/ACTB,3,4",
        '"","gene","a","b"/"2","TP53",1,2/"5","ACTB",3,4',
        "gene,X,a,b/TP53,1,1,2/ACTB,2,3,4",
        "gene,a,b/Group,0,1/Age,50,60/TP53,1,2/ACTB,3,4/X__no_feature,9,9/Library size,4,6",
        ",gene,a,b/,TP53,1,2/,ACTB,3,4/,Total,4,6/,Source: our own,,",
        "sample,TP53,ACTB,__no_feature/a,1,3,9/b,2,4,9",
        "gene,log2FoldChange,stat,a,a.Pval,b/TP53,1,1,1,0,2/ACTB,1,1,3,0,4",
    ],
)
def test_only_samples_and_genes_are_read(read, text):
    assert read(text).to_df().to_dict() == {"TP53": {"a": 1, "b": 2}, "ACTB": {"a": 3, "b": 4}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gene,a,gene,b/TP53,1,ACTB,2/ACTB,3,TP53,4", "do not line up"),
        ("gene,a,b/TP53,1,2/gene,b,a/ACTB,3,4", "line 3: a second header"),
        ("gene;a;b/TP53;1.512;2.251/ACTB;10.123;312", "decimal="),
        ("gene,sample,count/TP53,a,1/ACTB,a,2/TP53,b,3", "Pivot"),
        ("gene,a_count,a_FPKM/TP53,1,0.5/ACTB,2,0.7", "several units"),
        ("gene,a,b/TP53,1,<0.1/ACTB,2,<0.1/GAPDH,3,4.5", "line 2: '<0.1'"),
        ("TP53,1,5,20,31,40,77/ACTB,9,3,1,1,1,1", "where a header is expected"),
    ],
)
def test_what_is_no_plain_matrix_is_refused(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("matrix", "labels"),
    [
        ("gene,1,2,3/TP53,1,2,3", "No,sample,kind/1,3,c/2,1,a/3,9,z/4,2,b"),
        ("gene,1,2,3/TP53,1,2,3", '"","sample","kind"/"2",3,"c"/"3",1,"a"/"1",2,"b"'),
        ('"","id","TP53","ACTB"/"3",1,1,0/"1",2,2,0/"2",3,3,0', "id,kind/3,c/1,a/2,b"),
        ("gene,cALL1,GC,Total/TP53,1,2,3", "id,kind/Total,c/cALL1,a/GC,b"),
        ("gene,S1,S2,S3/TP53,1,2,3", '"kind"/"S3" "c"/"S1" "a"/"S2" "b"'),
    ],
)
def test_each_sample_gets_its_own_label(read, matrix, labels):
    data = read(matrix, labels=labels)
    assert dict(zip(data.obs["kind"], data.to_df()["TP53"], strict=True)) == {"a": 1, "b": 2, "c": 3}


def test_row_numbers_that_may_be_ids_are_asked_about(read, tmp_path):
    with pytest.raises(DataError, match="labels_id="):
        read("gene,1,2,3/TP53,1,2,3", labels=",mouse,kind/1,3,c/2,1,a/3,2,b")
    data, labels = anndata.AnnData(np.eye(2)), saved(tmp_path / "labels", "sample,kind\n1,a\n2,b\n")
    data.write_h5ad(path := tmp_path / "data.h5ad")
    with pytest.raises(DataError, match="from 0"):
        open_dataset(path, labels=labels)
    data.obs["sample"] = [2, 1]
    data.write_h5ad(path)
    assert list(open_dataset(path, labels=labels).samples["kind"]) == ["b", "a"]
    pd.DataFrame({"TP53": [1, 2], "ACTB": 0}, pd.RangeIndex(2, 0, -1)).to_parquet(path)
    assert list(open_dataset(path, labels=labels).samples["kind"]) == ["b", "a"]


def test_samples_named_after_genes(read):
    assert list(read("gene,WT,TP53,BRCA1/ACTB,1,2,3/X1,1,2,3/X2,1,2,3/X3,1,2,3").obs_names) == ["WT", "TP53", "BRCA1"]


@pytest.mark.parametrize(
    "gene_map", ['"","id","to"/"1","g1","A"/"2","g2","B"', "ID,GENENAME,SYMBOL/1,g1,a,A/2,g2,b,B", "g1,A/g2,B"]
)
def test_a_gene_map_s_new_names_are_found(read, gene_map):
    assert list(read("gene,a,b/g1,1,2/g2,3,4", gene_map=gene_map).var_names) == ["A", "B"]


def test_a_folder_s_samples_are_all_found(tmp_path):
    for name in ("A.txt", "batch2/C.txt", "lengths.txt"):
        saved(tmp_path / name, "gene\t1042\nTP53\t1\nACTB\t2\n")
    data = open_dataset(tmp_path)
    assert (list(data.samples.index), list(data.genes.index)) == (["A", "C"], ["TP53", "ACTB"])


COUNTS, LABELS = cohort(30, 200)


def fit(X, y=LABELS):
    return ELMEnsembleClassifier(3, n_hidden=20, random_state=0).fit(X, y)


def logged(counts):
    return np.log2(counts.div(counts.sum(axis=1), axis=0) * 1e6 + 1)


def test_a_label_in_the_matrix_and_in_the_labels_file_does_not_leak(tmp_path):
    COUNTS.assign(ill=LABELS.str[-1].astype(int)).to_csv(tmp_path / "matrix")
    LABELS.rename("ill").to_csv(tmp_path / "labels")
    assert fit(open_dataset(tmp_path / "matrix", labels=tmp_path / "labels"), "ill").n_features_in_ == 200


def test_deep_filtered_counts_are_counts():
    deep = (COUNTS * 50).loc[:, COUNTS.min() > 0]
    model = fit(deep)
    np.testing.assert_allclose(model.predict_proba(logged(deep)), model.predict_proba(deep), atol=1e-6)


def test_stray_values_do_not_get_a_query_logged_twice():
    model, query = fit(COUNTS), logged(COUNTS)
    np.testing.assert_allclose(model.predict_proba(query.assign(years=70)), model.predict_proba(COUNTS), atol=1e-6)
    for mixed in (pd.concat([query[:15], COUNTS[15:]]), query.mask(query == query.iloc[3].max(), 999)):
        with pytest.raises(DataError, match="mix scales"):
            model.predict(mixed)


def test_genes_filled_with_blanks_or_zeros_are_noticed():
    model, is_measured = fit(COUNTS), np.arange(200) < 4
    with pytest.raises(DataError, match="4 of the model's 200"):
        model.predict(COUNTS * np.where(is_measured, 1, np.nan))
    with pytest.warns(UserWarning, match="not measured"):
        model.predict(COUNTS * is_measured)


@pytest.mark.parametrize("name", ["{0} ({1})", "ENSG0000099{1}_{0}", "GRCh38_{0}"])
def test_compound_gene_names_match(name):
    symbols = [f"AB{number}" for number in range(200)]
    model, compound = fit(COUNTS.set_axis(symbols, axis=1)), [name.format(s, 1000 + n) for n, s in enumerate(symbols)]
    assert list(model.predict(COUNTS.set_axis(compound, axis=1).iloc[:, ::-1])) == list(LABELS)
