"""The same few counts, as one pipeline or another writes them."""

import io
import logging

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from helpers import assert_holds, by_gene, cohort, saved

from daskelm import DataError, open_dataset

COUNTS = cohort(4, 6)[0].set_axis([f"ACGTACGTACGTAC{end}-1" for end in ("AA", "CC", "GG", "TT")])
TENX = ("matrix.mtx", "features.tsv", "barcodes.tsv")


def market(values):
    scipy.io.mmwrite(buffer := io.BytesIO(), values)
    return buffer.getvalue().decode()


def folder_of(folder, names=TENX, matrix=None, genes=COUNTS.columns, cells=COUNTS.index):
    texts = matrix or market(sp.coo_array(COUNTS.T)), "\n".join(genes), "\n".join(cells)
    for name, text in zip(names, texts, strict=True):
        saved(folder / name, text)
    return folder


@pytest.mark.parametrize("table", [COUNTS, COUNTS.T], ids=["cells in rows", "genes in rows"])
@pytest.mark.parametrize(
    "names",
    [
        ("DGE.mtx", "all_genes.csv", "cell_metadata.csv"),
        ("cells_x_genes.mtx", "cells_x_genes.genes.txt", "cells_x_genes.barcodes.txt"),
        ("counts.mtx", "gene_names.txt", "cellNames.txt"),
        ("X.mtx", "var.csv", "obs.csv"),
        ("m.mtx", "gene_metadata.tsv", "metadata.tsv"),
    ],
)
def test_lists_are_found_by_the_words_in_their_names(tmp_path, names, table):
    assert_holds(open_dataset(folder_of(tmp_path, names, market(sp.coo_array(table)))), COUNTS)


def test_lists_of_rows_and_columns_are_told_by_their_content(tmp_path):
    names = "quants_mat.mtx", "quants_mat_cols.txt", "quants_mat_rows.txt"
    saved(tmp_path / "a/featureDump.txt", "CB\tMappingRate\n")
    assert_holds(open_dataset(folder_of(tmp_path / "a", names, market(sp.coo_array(COUNTS)))), COUNTS)
    assert_holds(open_dataset(folder_of(tmp_path / "b", ("E-1.mtx", "E-1.mtx_rows", "E-1.mtx_cols"))), COUNTS)


def test_further_matrices_and_lists_in_a_folder(tmp_path):
    saved(tmp_path / "a/UniqueAndMult-EM.mtx", market(sp.coo_array(COUNTS.T / 2)))
    saved(tmp_path / "a/features.names.tsv", "\n".join("ABCDEF"))
    assert list(assert_holds(open_dataset(folder_of(tmp_path / "a")), COUNTS).var["symbol"]) == list("ABCDEF")
    folder_of(tmp_path / "b", ("liver_matrix.mtx", "genes.tsv", "liver_barcodes.tsv"))
    with pytest.raises(DataError, match="another sample's"):
        open_dataset(saved(tmp_path / "b/lung_matrix.mtx", market(sp.coo_array(COUNTS.T))))


def test_a_square_matrix_of_another_pipeline_is_asked_about(tmp_path):
    square = COUNTS.iloc[:, :4]
    folder_of(tmp_path, ("a.mtx", "a.genes.txt", "a.barcodes.txt"), market(sp.coo_array(square)), square.columns)
    with pytest.raises(DataError, match="square"):
        open_dataset(tmp_path)
    assert_holds(open_dataset(tmp_path, genes="columns"), square)


@pytest.mark.parametrize(
    ("heading", "line"),
    [
        (["0"], "{1}"),
        (["V1"], "{1}"),
        (["whatever"], "{1}"),
        (['"x"'], '"{0}" "{1}"'),
        ([",0"], "{0},{1}"),
        ([], "'{1}'"),
        ([], "b'{1}'"),
        ([], "{1} name{0}"),
        ([], '"{1}" "name {0}"'),
    ],
)
def test_lists_give_the_bare_ids(tmp_path, heading, line):
    genes, cells = (heading + [line.format(*pair) for pair in enumerate(ids, 1)] for ids in COUNTS.axes[::-1])
    assert_holds(open_dataset(folder_of(tmp_path, genes=genes, cells=cells)), COUNTS)


def test_lists_keep_their_other_columns(tmp_path):
    genes = [f"{name} S{at} {'Gene Expression' if at else 'Antibody Capture'}" for at, name in enumerate(COUNTS)]
    cells = ["bc_wells,tissue", *(f"{name},left lung" for name in COUNTS.index)]
    data = assert_holds(open_dataset(folder_of(tmp_path, genes=genes, cells=cells)), COUNTS.iloc[:, 1:])
    assert (set(data.obs["tissue"]), data.var["symbol"].iloc[0]) == ({"left lung"}, "S1")
    with pytest.raises(DataError, match="do not belong together"):
        open_dataset(folder_of(tmp_path, genes=["ENSG00000000099", *COUNTS.columns]))


def test_every_kind_of_count(tmp_path):
    large = COUNTS + 2**33
    for table, matrix in (
        (COUNTS, market(sp.coo_array(COUNTS.T)).replace("integer", "unsigned-integer")),
        (COUNTS, market(COUNTS.T.to_numpy())),
        (large, market(sp.coo_array(large.T))),
    ):
        assert_holds(open_dataset(folder_of(tmp_path, matrix=matrix)), table)


@pytest.mark.parametrize(("name", "n_empty"), [("all", 900), ("drawn", 0)])
def test_empty_droplets_are_told_by_the_counts(tmp_path, caplog, name, n_empty):
    values = np.vstack([np.ones((100, 30), int), np.eye(30, dtype=int)[np.arange(n_empty) % 30]])
    cells, genes = [f"c{n}" for n in range(len(values))], [f"g{n}" for n in range(30)]
    folder = folder_of(tmp_path / name, TENX, market(sp.coo_array(values.T)), genes, cells)
    with caplog.at_level(logging.INFO, "daskelm"):
        open_dataset(folder).to_anndata().write_h5ad(tmp_path / "cells.h5ad")
        open_dataset(tmp_path / "cells.h5ad")
    assert caplog.text.count("empty droplets") == (2 if n_empty else 0)


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("kind: a; sex: F", {"kind": "a", "sex": "F"}),
        ("kind: a, b, age (years): 5y | sex: F;", {"kind": "a, b", "age (years)": "5y", "sex": "F"}),
        ("kind:a;sex:F", {"kind": "a", "sex": "F"}),
        ("kind=a;sex=F", {"kind": "a", "sex": "F"}),
        ("kind: a\nsex: F", {"kind": "a", "sex": "F"}),
        ("kind: a\n\nb\tc", {"kind": "a b c"}),
        ("kind: II (T: 2, N: 0); Cre:ERT2\nat 10:30", {"kind": "II (T: 2, N: 0); Cre:ERT2 at 10:30"}),
    ],
)
def test_a_geo_field_gives_each_of_its_characteristics(tmp_path, field, expected):
    text = f'!Sample_geo_accession\t"GSM1"\t"GSM2"\n!Sample_characteristics_ch1\t"{field}"\t"{field}"\n'
    text += '!series_matrix_table_begin\n"ID_REF"\t"GSM1"\t"GSM2"\n"1_at"\t1\t2\n!series_matrix_table_end\n'
    assert open_dataset(saved(tmp_path / "a", text)).samples.to_dict("records") == [expected] * 2


BULK = COUNTS.set_axis(["S-1", "S-2", "1-B", "S-12"])


@pytest.mark.parametrize(
    ("first", "second"),
    [("counts.{}", "length.{}"), ("{}", "{}_TPM"), ("{}.NumReads", "{}.EffectiveLength"), ("{}_n", "{}_shrunk")],
)
def test_a_sample_in_several_units_is_not_several_samples(tmp_path, first, second):
    table = pd.concat([BULK.rename(index=first.format), BULK.rename(index=second.format) + 0.5])
    with pytest.raises(DataError, match="several units"):
        open_dataset(saved(tmp_path / "a", by_gene(table)))
    paired = pd.concat([BULK.rename(index="norm_{}".format), BULK.rename(index="tumour_{}".format)])
    assert_holds(open_dataset(saved(tmp_path / "a", by_gene(paired))), paired)


@pytest.mark.parametrize(
    "name",
    [
        "out/{}.genes.results",
        "out.rsem.{r}.isoforms.results",
        "X.data.run.{r}.sorted.bam",
        "..star.{r}.{r}_Aligned.sortedByCoord.out.bam",
        "salmon/{}/quant.sf",
        "bams/{}_hg38_filtered.bam",
        "counts.{}",
    ],
)
def test_samples_named_after_files_get_their_labels(tmp_path, name):
    table = BULK.rename(index=lambda sample: name.format(sample, r=sample.replace("-", ".")))
    labels = saved(tmp_path / "labels", "sample,kind\nS-12,d\n1-B,c\nS-2,b\nS-1,a\n")
    assert list(open_dataset(saved(tmp_path / "a", by_gene(table)), labels=labels).samples["kind"]) == list("abcd")
    with pytest.raises(DataError, match="No sample id"):
        open_dataset(tmp_path / "a", labels=saved(labels, "sample,kind\nS,a\nT,b\n"))
