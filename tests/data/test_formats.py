"""Each named format, on small files of our own."""

import datetime
import gzip
import io
import pickle

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import zarr
from helpers import assert_holds, by_gene, cohort, saved

from daskelm import DataError, open_dataset
from daskelm._data.readers import matrix_market
from daskelm._errors import Unreadable

COUNTS, LABELS = cohort(4, 5)
SYMBOLS = ["AAA", "BBB", "CCC", "DDD", "CD3_TotalSeqB"]


def refused(message, path, **options):
    with pytest.raises(DataError, match=message):
        open_dataset(path, **options).to_anndata()


SERIES = """!Series_title\t"A study\rof two"
!Sample_title\t"one"\t"two"\t"three"
!Sample_geo_accession\t"GSM1"\t"GSM2"\t"GSM3"
!Sample_characteristics_ch1\t"sex: F"\t"time: 10:30"\t"sex: M"
!Sample_characteristics_ch1\t"time: 09:00"\t"drug: a"\t"drug: b"
!Sample_characteristics_ch1\t"drug: a"\t""\t"drug: c"
!Sample_characteristics_ch2\t"sex: pool"\t"sex: pool"\t"sex: pool"
!series_matrix_table_begin
"ID_REF"\t"GSM1"\t"GSM2"\t"GSM3"
"NA"\t1\t2\tnull
"7"\t4\t5\t6.5
!series_matrix_table_end
"""


def test_geo_characteristics_are_read_by_tag_for_each_sample(tmp_path):
    expected = pd.DataFrame([[1, 4], [2, 5], [np.nan, 6.5]], ["GSM1", "GSM2", "GSM3"], ["NA", "7"])
    obs = assert_holds(open_dataset(saved(tmp_path / "a", SERIES)), expected).obs.fillna("")
    assert obs.drop(columns="title").to_dict("list") == {
        "sex": ["F", "", "M"],
        "time": ["09:00", "10:30", ""],
        "drug": ["a", "a", "b"],
        "drug 2": ["", "", "c"],
        "sex_ch2": ["pool"] * 3,
    }
    refused("cut short", saved(tmp_path / "b", SERIES.removesuffix("!series_matrix_table_end\n")))


def test_a_geo_series_without_values_still_gives_labels(tmp_path):
    series = saved(tmp_path / "series", SERIES.replace('"NA"\t1\t2\tnull\n"7"\t4\t5\t6.5\n', ""))
    refused("no values.*supplementary", series)
    counts = saved(tmp_path / "counts.csv", "gene,three,one\ng1,1,2\n")
    assert list(open_dataset(counts, labels=series).samples["sex"]) == ["M", "F"]


def test_gds_soft(tmp_path):
    subset = "^SUBSET = 1\n!subset_description = {}\n!subset_sample_id = {}\n!subset_type = disease state\n"
    text = "^DATABASE = Geo\n" + subset.format("ill", "GSM2") + subset.format("well", "GSM3,GSM1")
    text += "!dataset_table_begin\nID_REF\tIDENTIFIER\tGSM1\tGSM2\tGSM3\tGene ID\np1\tAAA\t1\t2\t3\t77\n"
    text += "!dataset_table_end\n"
    data = assert_holds(
        open_dataset(saved(tmp_path / "a", text)), pd.DataFrame({"p1": [1, 2, 3]}, ["GSM1", "GSM2", "GSM3"])
    )
    assert list(data.obs["disease state"]) == ["well", "ill", "well"]


GCT = "#1.2\t\t\n2\t3\t\nName\tDescription\ta\tb\tc\ng1\tna\t1\t2\t3\ng2\t7\t4\t\t6\n"
OF_GCT = pd.DataFrame({"g1": [1, 2, 3], "g2": [4, np.nan, 6]}, list("abc"))


def test_gct(tmp_path):
    assert_holds(open_dataset(saved(tmp_path / "a", GCT)), OF_GCT)
    newer = "#1.3\n2\t3\t1\t1\nid\tentrez\ta\tb\tc\ndose\tna\t10\t-666\t5\ng1\t9\t1\t2\t3\ng2\t7\t4\tNaN\t6\n"
    assert list(assert_holds(open_dataset(saved(tmp_path / "a", newer)), OF_GCT).obs["dose"].fillna(0)) == [10, 0, 5]
    refused("line 2: declares 4 samples, but line 3 names 3", saved(tmp_path / "a", GCT.replace("2\t3\t\n", "2\t4\n")))
    refused("declares 9 genes, but it holds 2", saved(tmp_path / "a", GCT.replace("2\t3\t\n", "9\t3\n")))
    refused("the limit", saved(tmp_path / "a", GCT.replace("2\t3\t\n", "99999999999\t3\n")))


@pytest.mark.filterwarnings("ignore:.*by order alone")
def test_cls_conventions(tmp_path):
    def labels(line, **options):
        cls = saved(tmp_path / "b", f"3 2 1\n# ALL AML\n{line}\n")
        return list(open_dataset(saved(tmp_path / "a", GCT), labels=cls, **options).samples["label"])

    assert labels("0 1 1") == labels("1 2 2") == labels("x y y") == ["ALL", "AML", "AML"]
    assert labels("AML AML ALL") == labels("1 1 0", cls_order="number") == ["AML", "AML", "ALL"]
    assert labels("1 1 0", cls_order="appearance") == ["ALL", "ALL", "AML"]
    for line, message in (("1 1 0", "cls_order="), ("0 1", "declares 3 samples")):
        with pytest.raises(DataError, match=message):
            labels(line)
    refused("continuous", tmp_path / "a", labels=saved(tmp_path / "b", "#numeric\n#age\n1 2 3\n"))


def test_featurecounts(tmp_path):
    table = COUNTS.rename(index="run/{}/Aligned.sortedByCoord.out.bam".format)
    facts = pd.DataFrame(
        {"Chr": 1, "Start": "1;5", "End": 9, "Strand": "+", "Length": 8, "gene_name": SYMBOLS}, COUNTS.columns
    )
    text = '# Program:featureCounts; Command:"x" "y"\n' + facts.join(table.T).rename_axis("Geneid").to_csv(sep="\t")
    data = open_dataset(saved(tmp_path / "a", text), labels=saved(tmp_path / "b", LABELS[::-1].to_csv()))
    assert list(assert_holds(data, table).obs["subtype"]) == list(LABELS)
    refused("summary", saved(tmp_path / "a", "Status\ta.bam\nAssigned\t5\n"))


def test_a_folder_of_htseq_counts_joins_by_gene(tmp_path):
    counts, labels = cohort(4, 30)
    for number, (name, row) in enumerate(counts.iterrows()):
        text = row.sample(frac=1, random_state=number) if number else row
        saved(
            tmp_path / f"{name}.htseq.counts.gz",
            gzip.compress(f"{text.to_csv(sep=chr(9), header=False)}no_feature\t9\n".encode()),
        )
    saved(tmp_path / "labels.csv", labels.to_csv())
    with pytest.warns(UserWarning, match="left out: 'labels.csv'"):
        assert_holds(open_dataset(tmp_path), counts)
    assert_holds(open_dataset(tmp_path / "P0.htseq.counts.gz"), counts[:1])
    saved(tmp_path / "P9.txt", counts.iloc[0, :20].to_csv(sep="\t", header=False))
    refused("P9.txt has 20 genes.*cut short", tmp_path)


def test_star_gives_one_strand_for_the_cohort(tmp_path):
    def write(name, forward, reverse):
        table = pd.concat([COUNTS.loc[name] * share for share in (100, forward, reverse)], axis=1)
        counters = "".join(f"N_{kind}\t9\t9\t9\n" for kind in ("unmapped", "multimapping", "noFeature", "ambiguous"))
        saved(tmp_path / name / "ReadsPerGene.out.tab", counters + table.to_csv(sep="\t", header=False))
        saved(tmp_path / name / "Log.final.out", "Started | today\n")

    for name in COUNTS.index:
        write(name, 3, 97)
    assert_holds(open_dataset(tmp_path), COUNTS * 97)
    write("P2", 50, 50)
    refused("strand=", tmp_path)
    assert_holds(open_dataset(tmp_path, strand="unstranded"), COUNTS * 100)


def test_cbioportal_labels_may_be_in_the_patient_file(tmp_path):
    saved(tmp_path / "data.txt", "Hugo_Symbol\tEntrez_Gene_Id\ts1\ts2\ts3\nAAA\t1\t1\t2\tNA\n\t2\t4\t5\t6\n")
    meta = "cancer_study_identifier: x\ndatatype: Z-SCORE\ndata_filename: data.txt\n"
    comments = "#a\tb\n#a\tb\n#STRING\tSTRING\n#1\t1\n"
    samples = saved(tmp_path / "samples", comments + "PATIENT_ID\tSAMPLE_ID\np1\ts1\np1\ts2\np2\ts3\n")
    patients = saved(tmp_path / "patients", comments + "PATIENT_ID\tSTAGE\np2\t[Not Available]\np1\tII\n")
    data = open_dataset(saved(tmp_path / "meta.txt", meta), labels=[samples, patients])
    assert data.samples.fillna("").to_dict("list") == {"PATIENT_ID": ["p1", "p1", "p2"], "STAGE": ["II", "II", ""]}
    assert data.shape == (3, 2)
    assert "Z-SCORE" in " ".join(data._contents().notes)


def write_mtx(folder, prefix="", features="features.tsv", n_columns=3):
    scipy.io.mmwrite(buffer := io.BytesIO(), sp.coo_array(COUNTS.T.to_numpy()), comment="a note")
    genes = pd.DataFrame(
        {"id": COUNTS.columns, "name": SYMBOLS, "type": ["Gene Expression"] * 4 + ["Antibody Capture"]}
    )
    saved(
        folder / f"{prefix}{features}.gz",
        gzip.compress(genes.iloc[:, :n_columns].to_csv(sep="\t", header=False, index=False).encode()),
    )
    saved(folder / f"{prefix}barcodes.tsv", "\n".join(COUNTS.index))
    return saved(folder / f"{prefix}matrix.mtx", buffer.getvalue())


def test_10x_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(matrix_market, "TEXT_AT_ONCE", 40)
    write_mtx(tmp_path / "v3")
    assert list(assert_holds(open_dataset(tmp_path / "v3"), COUNTS.iloc[:, :4]).var["symbol"]) == SYMBOLS[:4]
    assert_holds(open_dataset(tmp_path / "v3", feature_type="Antibody Capture"), COUNTS.iloc[:, 4:])
    matrix = write_mtx(tmp_path / "geo", "GSM1_", "genes.tsv", 2)
    assert_holds(open_dataset(tmp_path / "geo"), COUNTS)
    write_mtx(tmp_path / "geo", "GSM2_")
    refused("GSM1_matrix.mtx', 'GSM2", tmp_path / "geo")
    lines = matrix.read_text().splitlines()
    assert_holds(open_dataset(saved(matrix, "\n".join(lines[:3] + lines[:2:-1]))), COUNTS)
    refused("declares .* entries", saved(matrix, "\n".join(lines[:-1])))
    for bad in ("0 1 1", "1 9 1", "1 1", "1 1 x", "1 1 0.5"):
        refused("line 12:", saved(matrix, "\n".join([*lines[:11], bad, *lines[12:]])))
    saved(tmp_path / "v3/barcodes.tsv", "a\nb\nc\n")
    refused("4 samples x 5 genes, but 3 samples", tmp_path / "v3")


def write_csr(group, values, offsets=np.int64):
    matrix = sp.csr_array(values)
    group["data"], group["indices"], group["indptr"] = matrix.data, matrix.indices, matrix.indptr.astype(offsets)


def test_10x_h5(tmp_path):
    with h5py.File(tmp_path / "v3.h5", "w") as new, h5py.File(tmp_path / "v2.h5", "w") as old:
        for group in (new.create_group("matrix"), old.create_group("hg19"), old.create_group("mm10")):
            write_csr(group, COUNTS.to_numpy())
            group["barcodes"], group["shape"] = np.array(COUNTS.index, "S"), COUNTS.shape[::-1]
            for name, texts in zip(
                ("features/id", "features/name") if "matrix" in group.name else ("genes", "gene_names"),
                (COUNTS.columns, SYMBOLS),
                strict=True,
            ):
                group[name] = np.array(texts, "S")
        new["matrix/features/feature_type"] = np.array(["Gene Expression"] * 4 + ["Antibody Capture"], "S")
    assert_holds(open_dataset(tmp_path / "v3.h5"), COUNTS.iloc[:, :4])
    refused("'hg19', 'mm10'.*layer=", tmp_path / "v2.h5")
    assert_holds(open_dataset(tmp_path / "v2.h5", layer="mm10"), COUNTS)


def annotated(values, table=COUNTS):
    return anndata.AnnData(values, obs=LABELS.astype("category").to_frame(), var=pd.DataFrame(index=table.columns))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("storage", [np.array, sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize("write", ["write_h5ad", "write_zarr"])
def test_anndata_layers_bring_their_own_genes(tmp_path, storage, write):
    few = COUNTS.iloc[:, :3]
    data = annotated(storage(few - 9.5), few)
    data.layers["counts"], data.raw = storage(few), annotated(storage(COUNTS))
    data.obs.loc["P1", "subtype"] = np.nan
    getattr(data, write)(path := tmp_path / "data")
    assert list(assert_holds(open_dataset(path), few - 9.5).obs["subtype"].isna()) == [False, True, False, False]
    assert "'X', 'raw', 'counts', the values are those of 'X'" in open_dataset(path)._contents().notes[0]
    assert_holds(open_dataset(path, layer="counts"), few)
    assert_holds(open_dataset(path, layer="raw"), COUNTS)
    refused("Did you mean 'counts'", path, layer="count")


def test_h5ad_from_before_0_7(tmp_path):
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        file["X"], file["uns/kind_categories"] = COUNTS.to_numpy(">f4"), np.array(["a", "b"], "S")
        file["obs"] = np.array(list(zip(COUNTS.index, [1, 0, -1, 1], strict=True)), [("index", "S5"), ("kind", "i1")])
        file["var"] = file["raw.var"] = np.array([(name,) for name in COUNTS.columns], [("index", "S20")])
        write_csr(file.create_group("raw.X"), COUNTS.T.to_numpy() * 2, np.int32)
        file["raw.X"].attrs.update(h5sparse_format="csc", h5sparse_shape=COUNTS.shape)
    obs = assert_holds(open_dataset(tmp_path / "old.h5ad"), COUNTS).obs
    assert list(obs["kind"].astype(object).fillna("")) == ["b", "a", "", "b"]
    assert_holds(open_dataset(tmp_path / "old.h5ad", layer="raw"), COUNTS * 2)


def test_h5ad_of_0_7_and_with_a_nullable_index(tmp_path):
    annotated(COUNTS.to_numpy()).write_h5ad(path := tmp_path / "data.h5ad")
    with h5py.File(path, "a") as file:
        obs, index = file["obs"], file["var"].attrs["_index"]
        obs.move("subtype/categories", "__categories/subtype"), obs.move("subtype/codes", "codes")
        del obs["subtype"], file["var"][index]
        obs.move("codes", "subtype")
        del obs[obs.attrs["_index"]]
        obs[obs.attrs["_index"]] = np.array(COUNTS.index, "S")
        obs["subtype"].attrs["categories"], obs.attrs["encoding-version"] = obs["__categories/subtype"].ref, "0.1.0"
        obs["__categories/subtype"].attrs["ordered"] = False
        with anndata.settings.override(allow_write_nullable_strings=True):
            anndata.io.write_elem(file["var"], index, pd.array(COUNTS.columns, "string"))
    assert list(assert_holds(open_dataset(path), COUNTS).obs["subtype"]) == list(LABELS)


def test_row_numbers_are_not_gene_ids(tmp_path):
    data = anndata.AnnData(COUNTS.to_numpy(), obs=LABELS.to_frame())
    data.write_h5ad(path := tmp_path / "data.h5ad")
    assert isinstance(open_dataset(path).genes.index, pd.RangeIndex)
    data.var["name"] = COUNTS.columns
    data.write_h5ad(path)
    with h5py.File(path, "a") as file:
        var = file["var"]
        var.move("_index", "numbers"), var.move("name", "_index")
        var.attrs.update({"_index": "numbers", "column-order": ["_index"]})
    assert_holds(open_dataset(path), COUNTS)


def test_offsets_that_decrease_are_refused(tmp_path):
    annotated(sp.csr_matrix(COUNTS)).write_h5ad(path := tmp_path / "data.h5ad")
    with h5py.File(path, "a") as file:
        file["X/indptr"][2] = 1
    refused("offsets.*32-bit", path)


def test_loom(tmp_path):
    with h5py.File(tmp_path / "data.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = COUNTS.T.to_numpy(), np.full((5, 4), 6e4, np.float16)
        file["row_attrs/Gene"], file["row_attrs/Accession"] = np.array(["A"] * 5, "S"), np.array(COUNTS.columns, "S")
        file["col_attrs/CellID"], file["col_attrs/tSNE"] = np.array(COUNTS.index, "S"), np.zeros((4, 2))
        file["col_attrs/kind"] = np.array(["&#945; cell"] * 4, "S")
    assert set(assert_holds(open_dataset(tmp_path / "data.loom"), COUNTS).obs["kind"]) == {"\u03b1 cell"}
    assert open_dataset(tmp_path / "data.loom", layer="spliced").to_anndata().X.sum() == 20 * 6e4


def test_parquet_in_either_orientation(tmp_path):
    table = COUNTS / 3
    for frame in (table.assign(kind=LABELS), table.reset_index(), table.T.assign(Length=5), table.T.reset_index()):
        frame.to_parquet(tmp_path / "data")
        assert_holds(open_dataset(tmp_path / "data"), table)
    refused("cut short", saved(tmp_path / "data", (tmp_path / "data").read_bytes()[:-20]))


def test_xlsx(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("counts")
    for row in (["Table S1"], [], ["gene", 101, "b"], ["AAA", 1.234, None], [datetime.datetime(2024, 3, 1), 3, "4"]):
        sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    expected = pd.DataFrame({"AAA": [1.234, np.nan], "2024-03-01": [3, 4]}, ["101", "b"])
    with pytest.warns(UserWarning, match="look like dates.*2024-03-01"):
        assert_holds(open_dataset(path), expected)
        clinical = book.create_sheet("clinical")
        for row in (["id", "kind"], ["b", "ill"], [101, "well"]):
            clinical.append(row)
        book.save(path)
        refused("'counts', 'clinical'.*sheet=", path)
        assert list(open_dataset(path, sheet="counts", labels=path, labels_sheet="clinical").samples["kind"]) == [
            "well",
            "ill",
        ]


ARFF = """% a comment
@RELATION 'a test'
@attribute 'gene 1' NUMERIC
@attribute g2 real
@attribute note string
@attribute kind {well, 'very, ill'}
@DATA
1, 2.5, 'it\\'s 5%', 'very, ill' % a remark
?\t4\tx\twell
{1 7, 3 "very, ill"}
{0 3}
"""


def test_arff_dense_and_sparse(tmp_path):
    data = open_dataset(saved(tmp_path / "a", ARFF)).to_anndata()
    np.testing.assert_array_equal(data.X, [[1, 2.5], [np.nan, 4], [0, 7], [3, 0]])
    assert list(data.obs["kind"]) == ["very, ill", "well", "very, ill", "well"]
    assert (list(data.var_names), data.obs["note"].iloc[0]) == (["gene 1", "g2"], "it's 5%")
    refused("line 9: kind is 'Well'", saved(tmp_path / "a", ARFF.replace("\twell", "\tWell")))
    with pytest.warns(UserWarning, match="weights"):
        assert open_dataset(saved(tmp_path / "a", ARFF + "1,2,x,well,{5}\n")).shape == (5, 2)


def test_keel_names_its_output(tmp_path):
    text = "@relation r\n@attribute y{0,1}\n@attribute a integer[1,9]\n@attribute b real [0.0, 1.0]\n"
    data = open_dataset(
        saved(tmp_path / "a", text + "@input a, b\n@output y\n@data\n1,2,<null>\n0, 3, .5\n")
    ).to_anndata()
    np.testing.assert_array_equal(data.X, [[2, np.nan], [3, 0.5]])
    assert list(data.obs["y"]) == [1, 0]


def test_the_format_can_be_named(tmp_path):
    path = saved(tmp_path / "a", "#1.2 of our pipeline\n" + by_gene(COUNTS))
    refused("GCT", path)
    assert_holds(open_dataset(path, format="table"), COUNTS)


@pytest.mark.parametrize("opened", [h5py.File, zarr.open_group], ids=["h5mu", "zarr"])
def test_mudata_gives_one_modality_with_the_shared_labels(opened, tmp_path):
    ids, path = [f"cell{n}" for n in range(6)], tmp_path / "multi"
    values = {name: np.arange(12.0).reshape(4, 3) + at for at, name in enumerate(["prot", "RNA"])}
    root = opened(path, mode="w")
    anndata.io.write_elem(root, "obs", pd.DataFrame({"label": list("abcdef")}, ids))
    for name, own in values.items():
        frames = pd.DataFrame(index=ids[:1:-1]), pd.DataFrame(index=[f"{name}_{letter}" for letter in "xyz"])
        anndata.io.write_elem(root.require_group("mod"), name, anndata.AnnData(own, *frames))
    del root
    for wanted, name in ((None, "RNA"), ("prot", "prot")):
        data = open_dataset(path, feature_type=wanted).to_anndata()
        np.testing.assert_array_equal(data.X, values[name])
        assert (list(data.obs["label"]), data.var_names[0]) == (list("fedc"), f"{name}_x")
    with pytest.raises(DataError, match="prot"):
        open_dataset(path, feature_type="atac")


def test_a_stray_file_among_stars_is_left_out(tmp_path):
    for name in COUNTS.index:
        table = pd.concat([COUNTS.loc[name] * share for share in (100, 3, 97)], axis=1)
        saved(tmp_path / f"{name}.tab", "N_unmapped\t9\t9\t9\n" + table.to_csv(sep="\t", header=False))
    saved(tmp_path / "samples.csv", "sample,kind\nP1,ill\nP2,well\n")
    with pytest.warns(UserWarning, match="samples.csv"):
        assert_holds(open_dataset(tmp_path), COUNTS * 97)


def test_a_mistyped_id_column_is_refused(tmp_path):
    write_mtx(tmp_path / "v3")
    refused("'symbol'", tmp_path / "v3", id_column="symbl")
    refused("'note'", saved(tmp_path / "a", ARFF), id_column="nte")


def test_a_readers_error_can_leave_a_worker_process():
    error = Unreadable("Line 3 is short.", " Give --separator.")
    copy = pickle.loads(pickle.dumps(error))
    assert (vars(copy), str(copy)) == (vars(error), str(error))


def test_a_later_column_that_is_headed_id_can_name_the_genes(tmp_path):
    write_mtx(tmp_path, features="genes.tsv")
    genes = pd.DataFrame({"gene_id": COUNTS.columns, "id": [f"own{at}" for at in range(5)]})
    saved(tmp_path / "genes.tsv.gz", gzip.compress(genes.to_csv(sep="\t", index=False).encode()))
    assert list(open_dataset(tmp_path, id_column="id").genes.index) == list(genes["id"])
