"""What names a gene, and what only seems to."""

from functools import cache

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import assert_holds, cohort, saved

from daskelm import DataError, ELMEnsembleClassifier, open_dataset
from daskelm._data.tables.lists import read_gene_list

COUNTS, LABELS = cohort(30, 120)
SYMBOLS = [f"AB{number}" for number in range(120)]
ORDER = np.random.default_rng(0).permutation(120)
ENTREZ = np.r_[1, 2, 9, 10, np.random.default_rng(0).choice(np.arange(11, 400_000), 116, replace=False)]
NUMBERINGS = {
    "gaps": np.arange(120) * 2 + 4,
    "shuffled": ORDER[::-1],
    "from one": np.arange(1, 121),
    "few of many": np.arange(120) * 411 + 97,
}


def fit(X, y=LABELS):
    return ELMEnsembleClassifier(3, n_hidden=20, random_state=0).fit(X, y)


def annotated(index, order=slice(None), **columns):
    var = pd.DataFrame({name: np.array(cells)[order] for name, cells in columns.items()}, list(map(str, index)))
    return anndata.AnnData(COUNTS.to_numpy()[:, order], LABELS.to_frame(), var)


@cache
def right_calls():
    return fit(COUNTS).predict_proba(COUNTS)


def assert_same_calls(model, query):
    np.testing.assert_allclose(model.predict_proba(query), right_calls(), atol=1e-5)


@pytest.mark.parametrize("column", ["feature_id", "whatever"])
@pytest.mark.parametrize("numbering", NUMBERINGS)
def test_row_numbers_give_way_to_names(tmp_path, numbering, column):
    numbers, names = NUMBERINGS[numbering], {column: COUNTS.columns}
    model, query = fit(annotated(numbers, **names)), annotated(numbers, ORDER, **names)
    query.write_h5ad(tmp_path / "query")
    assert_same_calls(model, query)
    assert_same_calls(model, tmp_path / "query")


def test_a_table_s_row_numbers_give_way_to_names(tmp_path):
    table = COUNTS.T.rename_axis("feature_id").reset_index().set_axis(pd.Index(NUMBERINGS["gaps"], name="join_id"))
    assert_holds(open_dataset(saved(tmp_path / "a", table.to_csv())), COUNTS)


def test_entrez_ids_match_each_other_and_no_row_numbers():
    model = fit(annotated(ENTREZ, symbol=SYMBOLS, ensembl_id=COUNTS.columns))
    assert list(model.feature_names_in_) == list(map(str, ENTREZ))
    assert_same_calls(model, annotated(ENTREZ[ORDER], ORDER))
    assert_same_calls(model, annotated(ENTREZ[ORDER], ORDER, symbol=SYMBOLS))
    with pytest.raises(DataError, match="has 0 of the model's"):
        model.predict(COUNTS.set_axis(NUMBERINGS["from one"], axis=1))


def test_row_numbers_alone_are_warned_of():
    with pytest.warns(UserWarning, match="only row numbers"):
        model = fit(annotated(NUMBERINGS["gaps"]))
    with pytest.warns(UserWarning, match="may be row numbers"):
        assert_same_calls(model, COUNTS.set_axis(NUMBERINGS["gaps"], axis=1).iloc[:, ORDER])
    with pytest.raises(DataError, match="has 0 of the model's"):
        model.predict(COUNTS.set_axis(NUMBERINGS["gaps"] + 2, axis=1))


@pytest.mark.parametrize(
    ("heading", "numbers"),
    [("Cell_Index", ORDER * 7001), ("nucleus no.", ORDER * 13), ("obj", ORDER % 30 + 1), ("obj", ORDER * 10**6)],
)
def test_a_leading_column_of_cell_numbers_is_no_gene(tmp_path, heading, numbers):
    table = COUNTS.set_axis(pd.Index(pd.unique(numbers)[:30].astype(str), name=heading)).set_axis(SYMBOLS, axis=1)
    assert_holds(open_dataset(saved(tmp_path / "a", table.to_csv()), genes="columns"), table)


def test_a_frame_s_cell_numbers_are_not_learnt():
    frame = COUNTS.set_axis(pd.RangeIndex(30, name="Cell_Index")).reset_index()
    with pytest.warns(UserWarning, match="not used"):
        assert list(fit(frame, LABELS.to_numpy()).feature_names_in_) == list(COUNTS.columns)


def test_filtered_genes_are_absent_from_x_but_not_from_raw(tmp_path):
    data = annotated(COUNTS.columns, feature_is_filtered=np.arange(120) >= 100)
    data.raw = data.copy()
    data.X = data.X * (np.arange(120) < 100)
    data.write_h5ad(path := tmp_path / "data")
    assert_holds(open_dataset(path), COUNTS.iloc[:, :100])
    assert_holds(open_dataset(path, layer="raw"), COUNTS)
    sizes = [fit(X).n_features_in_ for X in (data, anndata.read_h5ad(path, backed="r"), data.raw.to_adata())]
    assert sizes == [100, 100, 120]


@pytest.mark.parametrize(
    ("name", "kinds"), [("feature_types", ["Gene Expression", "Antibody Capture"]), ("Modality", ["GEX", "ADT"])]
)
def test_a_loom_file_s_antibodies_are_left_out(tmp_path, name, kinds):
    with h5py.File(path := tmp_path / "data", "w") as file:
        file["matrix"], file["col_attrs/CellID"] = COUNTS.T.to_numpy(), np.array(COUNTS.index, "S")
        file["row_attrs/Gene"] = np.array(COUNTS.columns, "S")
        file[f"row_attrs/{name}"] = np.repeat(kinds, [110, 10]).astype("S")
    assert_holds(open_dataset(path), COUNTS.iloc[:, :110])
    assert_holds(open_dataset(path, feature_type=kinds[1]), COUNTS.iloc[:, 110:])


@pytest.mark.parametrize("prefix", ["GRCh38_", "Mmul_10___", "GRCz11-", "human:"])
def test_a_genome_s_prefix_is_seen_through(prefix):
    prefixed = annotated(COUNTS.columns[ORDER], ORDER, symbol=[prefix + name for name in SYMBOLS])
    assert_same_calls(fit(COUNTS.set_axis(SYMBOLS, axis=1)), prefixed)
    assert_same_calls(fit(prefixed[:, COUNTS.columns].copy()), COUNTS.set_axis(SYMBOLS, axis=1))


@pytest.mark.parametrize("name", ["Zm_{}_v4", "Zm{}|v4"])
def test_seurat_s_dashes_match(name):
    names = COUNTS.set_axis(list(map(name.format, range(120))), axis=1)
    assert_same_calls(fit(names), names.set_axis(names.columns.str.replace("[_|]", "-", regex=True), axis=1))


@pytest.mark.parametrize("line", ['"{0}" "{1}"', "{0},{1}", "'{1}'"])
def test_a_panel_s_quotes_and_row_numbers_are_left_out(tmp_path, line):
    lines = ["x", *(line.format(*numbered) for numbered in enumerate(COUNTS.columns[:40], 1))]
    assert read_gene_list(str(saved(tmp_path / "panel", "\n".join(lines)))) == list(COUNTS.columns[:40])
