"""Genes match across kinds of id, old symbols and species, by the packaged table or by the user's."""

import logging
from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, by_gene, cohort, saved

from daskelm import DataError, ELMEnsembleClassifier, convert, load_model, open_dataset
from daskelm._data import genes as matching
from daskelm._data.annotations import table_of
from daskelm._data.gene_table.table import HEADER, SPECIES, GeneTable
from daskelm._data.genes import extract_for, match_genes
from daskelm._data.vocabulary import loose

PATH = ROOT / "daskelm/_data/gene_table/genes.tsv.xz"
COUNTS, LABELS = cohort(30, 120)
TABLE = pd.read_csv(PATH, sep="\t", dtype=str, keep_default_na=False, na_values=[""])
NAMES = TABLE.dropna().sample(120, random_state=0).map(lambda names: names.split()[0])


def named(names, counts=COUNTS):
    return counts.set_axis(list(names), axis=1)


def fit(X, y=LABELS, **settings):
    return ELMEnsembleClassifier(3, n_hidden=20, random_state=0, **settings).fit(X, y)


@cache
def model_of(column):
    return fit(named(NAMES[column]))


def assert_same_calls(model, query):
    np.testing.assert_allclose(
        model.predict_proba(query), model.predict_proba(named(model.feature_names_in_)), atol=1e-5
    )


def matched(ours, theirs):
    return [ours[at] if at >= 0 else None for at in match_genes(table_of(ours), table_of(theirs)).genes]


def test_the_table_is_small_and_names_no_gene_twice():
    assert PATH.stat().st_size < 2**20 and "\t".join(TABLE) == HEADER
    for species in SPECIES:
        assert TABLE.filter(like=species).stack().dropna().str.split().explode().map(loose).is_unique


@pytest.mark.parametrize("theirs", list(TABLE))
@pytest.mark.parametrize("ours", ["human_symbol", "human_entrez", "mouse_ensembl", "mouse_previous"])
def test_any_kind_of_name_matches_any_other(ours, theirs):
    assert_same_calls(model_of(ours), named(NAMES[theirs]).iloc[:, ::-1])


def test_well_known_genes_match():
    ours = ["TP53", "SELENOP", "HLA-A", "CD3E", "MS4A1"]
    assert matched(ours, ["ENSG00000141510.17", "SEPP1", "HLA.A", "916", "ACTB"]) == [*ours[:4], None]
    assert matched(ours, ["Trp53", "Sepp1", "H2-K1", "ENSMUSG00000032093", "Ms4a1"]) == [*ours[:2], None, *ours[3:]]


def test_an_orthologue_outranks_a_namesake():
    assert matched(["GSTM3", "ACTB", "TP53"], ["Gstm3", "Gstm5", "Actb"]) == [None, "GSTM3", "ACTB"]


def test_an_old_symbol_beside_its_successor_is_another_gene():
    assert matched(["ENSG00000250722"], ["SEPP1", "SELENOP"]) == [None, "ENSG00000250722"]
    assert matched(["SEPP1", "SELENOP"], ["ENSG00000250722"]) == ["SELENOP"]


def test_another_species_is_told_of(caplog):
    with caplog.at_level(logging.INFO, "daskelm"):
        model_of("human_symbol").predict(named(NAMES["mouse_ensembl"]))
    assert "one-to-one orthologues, since the data's are mouse genes and the model's human" in caplog.text


@pytest.mark.parametrize("name", ["{}", "X{}", "V{}"])
def test_row_numbers_are_no_entrez_ids(name):
    rows = [name.format(number) for number in range(1, 2_000)]
    assert not any(matched(["A1BG", "A2M", "NAT2"], rows)) and not extract_for(table_of(rows))


def test_a_spreadsheet_s_number_for_a_date_is_no_entrez_id():
    entrez, symbol = TABLE[TABLE["human_entrez"].str.fullmatch(r"4[0-7]\d{3}", na=False)].iloc[0, [2, 0]]
    assert matched([symbol, "TP53"], [entrez, *NAMES["human_symbol"]])[0] is None


def test_a_few_chance_hits_make_no_list_human():
    assert not extract_for(table_of([f"gene{number}" for number in range(20)] + ["TP53", "ACTB"]))


def test_a_model_s_answers_outlast_the_packaged_table(tmp_path, monkeypatch):
    model_of("human_symbol").save(tmp_path / "model.delm")
    monkeypatch.setattr(matching, "packaged_table", None)
    assert_same_calls(load_model(tmp_path / "model.delm"), named(NAMES["mouse_entrez"]))


def test_names_that_match_need_no_table(monkeypatch):
    model = model_of("human_symbol")
    monkeypatch.setattr(matching, "kept_table", None)
    assert_same_calls(model, named(NAMES["human_symbol"]).iloc[:, ::-1].assign(further=0))


def test_an_earlier_model_matches_by_its_own_names():
    assert load_model(ROOT / "tests/released/2/cells.delm")._model.gene_table == ""
    assert not match_genes(table_of(["TP53"]), table_of(["ENSG00000141510"]), "").n_matched


def test_a_damaged_extract_is_an_error():
    with pytest.raises(DataError, match="damaged"):
        GeneTable(f"{HEADER}\nTP53\t7157")


def test_a_panel_and_studies_may_have_other_ids():
    panel = fit(named(NAMES["human_ensembl"]), panel=list(NAMES["human_symbol"][:50]))
    assert list(panel.feature_names_in_) == list(NAMES["human_ensembl"][:50])
    # The last two share genes that the first lacks.
    kinds = ["human_symbol", "human_ensembl", "mouse_entrez"]
    cohorts = [cohort(30, 120, seed=seed) for seed in range(3)]
    studies = [named(NAMES[kind], counts) for kind, (counts, _) in zip(kinds, cohorts, strict=True)]
    assert fit([studies[0].iloc[:, :90], *studies[1:]], [y for _, y in cohorts]).n_features_in_ == 120


@pytest.mark.parametrize("name", ["{}_ENSG{:011}", "{}-ENSMUSG{:011}.2", "{}__chr{}", "{}--chr{}"])
def test_a_suffix_is_seen_through(name):
    symbols = [f"AB_{number}" for number in range(120)]
    suffixed = [name.format(symbol, at % 22 if "chr" in name else at) for at, symbol in enumerate(symbols)]
    assert_same_calls(fit(named(symbols)), named(suffixed))
    assert_same_calls(fit(named(suffixed)), named(symbols))


@pytest.mark.parametrize(
    ("headings", "mark"),
    [(["HGNC ID", "Approved symbol", "Previous symbols"], ", "), (["hgnc_id", "symbol", "prev_symbol"], "|")],
)
def test_a_table_of_previous_symbols_works_in_both_directions(tmp_path, headings, mark):
    now = [f"NEW{number}" for number in range(120)]
    old = [f"OLD{at}" if at % 3 else name for at, name in enumerate(now)]
    rows = [(f"HGNC:{at}", name, mark.join([f"FIRST{at}", f"OLD{at}"][: 1 + at % 3])) for at, name in enumerate(now)]
    gene_map = saved(tmp_path / "map.txt", pd.DataFrame(rows, columns=headings).to_csv(sep="\t", index=False))
    for ours, theirs in ((now, old), (old, now)):
        data = open_dataset(saved(tmp_path / f"{theirs[1]}.tsv", by_gene(named(theirs))), gene_map=gene_map)
        assert list(data.genes.index) == now
        convert(data, store := tmp_path / f"{theirs[1]}.zarr")
        for query in (data, store):
            assert_same_calls(fit(named(ours)), query)


def test_a_gene_map_follows_no_doubtful_symbol(tmp_path):
    rows = [
        "Alias symbols;Approved symbol;Previous symbols;Previous name;Status",
        ";A;shared, D;;Approved",
        "b, c;B;shared;x;Approved",
        ";C;c;;Approved",
        ";D;;;Approved",
        ";E;e;;Approved",
        ";c;;;Symbol Withdrawn",
    ]
    data = saved(tmp_path / "x.csv", "gene,s,t\n" + "".join(f"{x},1,2\n" for x in "shared D b c e E x".split()))
    found = open_dataset(data, genes="rows", gene_map=saved(tmp_path / "map.csv", "\n".join(rows)))
    assert list(found.genes.index) == "shared D B C e E x".split()
