"""Whatever the bytes, a reader gives data or a DataError."""

import gzip
import os
import random
from contextlib import suppress

import anndata
import pytest
import scipy.sparse as sp
from helpers import by_gene, cohort, saved
from test_formats import ARFF, GCT, SERIES, write_mtx

from daskelm import DataError, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore")

COUNTS, LABELS = cohort(4, 5)
TEXTS = {
    "by gene": by_gene(COUNTS / 4, sep=";", decimal=","),
    "by sample": COUNTS.assign(label=LABELS).to_csv(),
    "series": SERIES,
    "soft": "^SUBSET = 1\n!subset_sample_id = GSM1\n!dataset_table_begin\nID_REF\tGSM1\np\t1\n!dataset_table_end\n",
    "gct": GCT,
    "gct 1.3": "#1.3\n1\t2\t1\t1\nid\te\ta\tb\ndose\tna\t1\t5\ng1\t9\t1\t2\n",
    "arff": ARFF,
    "htseq": "g1\t1\ng2\t2\ng3\t0\n__no_feature\t4\n",
    "star": "N_unmapped\t1\t1\t1\nN_ambiguous\t1\t1\t1\ng1\t9\t9\t0\ng2\t2\t2\t0\n",
    "gdc": "gene_id\tgene_name\tgene_type\tunstranded\ta\tb\nN_unmapped\t\t\t1\t1\t1\ng1\tA\tx\t9\t9\t0\n",
    "labels": LABELS.to_frame().assign(age=5).to_csv(),
    "cls": "4 2 1\n# a b\n0 1 0 1\n",
}
PIECES = [*(bytes([byte]) for byte in b"\t\n\r ,;\"'#{}%-.0e\0\xff"), b"9" * 30, b"NA", b"inf", "²٣".encode(), b""]
N_TRIALS = int(os.environ.get("DASKELM_TRIALS", 150))


def mutations(content, n_trials=N_TRIALS):
    rng = random.Random(0)
    for _ in range(n_trials):
        changed = content
        for _ in range(rng.randint(1, 4)):
            at, other = (rng.randint(0, len(changed)) for _ in range(2))
            piece = rng.choice([rng.choice(PIECES), rng.choice(PIECES), changed[other : other + 20], rng.randbytes(2)])
            changed = changed[:at] + piece + changed[at + rng.choice([0, 1, 1, len(piece), 8, 30, len(changed)]) :]
        yield changed


def try_reading(path, **options):
    with suppress(DataError):
        data = open_dataset(path, **options)
        assert data.to_anndata().shape == (len(data.samples), len(data.genes))


@pytest.mark.parametrize("kind", TEXTS)
def test_damaged_text(tmp_path, kind):
    matrix = saved(tmp_path / "matrix", by_gene(COUNTS))
    for content in mutations(TEXTS[kind].encode()):
        path = saved(tmp_path / "file", content)
        try_reading(path)
        try_reading(matrix, labels=path)
        try_reading(matrix, gene_map=path)


def test_damaged_mtx(tmp_path):
    for content in mutations((path := write_mtx(tmp_path)).read_bytes()):
        try_reading(saved(path, content))


@pytest.mark.parametrize("kind", ["gzip", "xlsx", "parquet", "h5ad"])
def test_damaged_binary_files(tmp_path, kind):
    path = tmp_path / f"file.{kind}"
    {
        "gzip": lambda path: saved(path, gzip.compress(TEXTS["by gene"].encode(), mtime=0)),
        "xlsx": COUNTS.to_excel,
        "parquet": COUNTS.to_parquet,
        "h5ad": anndata.AnnData(sp.csr_matrix(COUNTS), obs=LABELS.to_frame()).write_h5ad,
    }[kind](path)
    for content in mutations(path.read_bytes(), N_TRIALS // 3):
        try_reading(saved(path, content))
