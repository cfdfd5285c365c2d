"""Public files, unchanged, as other programs wrote them."""

import pytest
from helpers import SHARED, needs_shared

from daskelm import DataError, open_dataset

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore:.*by order alone")]
FORMATS = SHARED / "formats"


@pytest.mark.parametrize(
    ("name", "shape", "sample", "gene", "value"),
    [
        ("excel/data.xlsx", (14, 10), "A1-P1-DG_S99_L001_R1_001", "Sergef", 6.126),
        ("geo/GDS507.soft.gz", (17, 22645), "GSM11832", "200001_at", 12010.7),
        ("golub_raw/data_set_ALL_AML_train.csv", (38, 7129), "2", "AFFX-BioB-M_at", -73),
        ("r_write_table/pbmc_raw.txt", (80, 230), "ATGCCAGAACGACT", "CD79B", 1),
        ("xena/cgdata_matrix", (4, 5), "sample2", "probe3", 6.3),
        ("xena/clinical_matrix", (5, 4), "sample2", "probe3", 7.2),
        ("counts/ERR458837_subsamp_1ReadsPerGene.out.tab", (1, 57773), "ERR458837_subsamp_1", "ENSG00000223972", 0),
    ],
)
def test_values(name, shape, sample, gene, value):
    data = open_dataset(FORMATS / name).to_anndata()
    assert (data.shape, data.to_df().loc[sample, gene]) == (shape, value)


def test_a_10x_run_is_the_same_as_a_folder_and_as_h5():
    folder, h5 = (
        open_dataset(FORMATS / name).to_anndata().to_df() for name in ("10x_v3", "10x_h5/filtered_feature_bc_matrix.h5")
    )
    assert folder.equals(h5)


@pytest.mark.parametrize(
    ("name", "labels", "column", "label", "count"),
    [
        ("golub_raw/data_set_ALL_AML_independent.csv", "golub_raw/actual.csv", "cancer", "AML", 14),
        ("gct/all_aml_test.gct", "gct/all_aml_test.cls", "label", "AML", 14),
        ("geo/GDS507.soft.gz", None, "disease state", "RCC", 9),
    ],
)
def test_labels(name, labels, column, label, count):
    assert (open_dataset(FORMATS / name, labels=labels and FORMATS / labels).samples[column] == label).sum() == count


@pytest.mark.parametrize(
    "name",
    [
        "cbioportal/data_clinical_sample.txt",
        "gct/all_aml_test.cls",
        "geo/GSE99709_series_matrix.txt.gz",
        "golub_raw/actual.csv",
        "r_write_table/sc_dropseq.metadata.csv.gz",
    ],
)
def test_files_without_a_matrix_are_refused(name):
    with pytest.raises(DataError, match="labels="):
        open_dataset(FORMATS / name)
