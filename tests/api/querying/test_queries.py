"""Queries whose genes are named, ordered or scaled otherwise than the training data's."""

import json
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import by_gene, cells, cohort, run, saved, values_of
from sklearn.base import clone

from daskelm import DataError, ELMEnsembleClassifier, open_dataset
from daskelm._data.annotations import table_of
from daskelm._data.genes import match_genes

COUNTS, LABELS = cohort(45, 200, effect=0.08)
QUERY, _ = cohort(12, 200, effect=0.08, seed=5)
SYMBOLS = [f"Ab-{number}x" for number in range(200)]


def fit(X, **parameters):
    return ELMEnsembleClassifier(5, n_hidden=40, random_state=0, **parameters).fit(X, LABELS.to_numpy())


def with_symbols(table, ids, symbols):
    return anndata.AnnData(table.to_numpy(), var=pd.DataFrame({"other": list(symbols)}, list(ids)))


@pytest.fixture(scope="module")
def model():
    return fit(with_symbols(COUNTS, COUNTS.columns, SYMBOLS))


def assert_same_calls(model, query, reference=QUERY, tolerance=1e-6, **options):
    expected = model.predict_proba(reference)
    assert np.ptp(expected.max(axis=1)) > 0.1
    np.testing.assert_allclose(model.predict_proba(query, **options), expected, atol=tolerance)


def per(total, table=QUERY):
    return table.div(table.sum(axis=1), axis=0) * total


@pytest.mark.parametrize(
    "query",
    [
        QUERY.iloc[:, ::-1].add_suffix(".12"),
        QUERY.set_axis([name.upper() for name in SYMBOLS], axis=1).iloc[:, ::-1],
        QUERY.set_axis([name.replace("-", ".") for name in SYMBOLS], axis=1),
        QUERY.set_axis([f"{name}|{n}" for n, name in enumerate(SYMBOLS)], axis=1),
        with_symbols(QUERY, [f"probe{n}" for n in range(200)], QUERY.columns),
        pd.concat([QUERY // 3, QUERY - QUERY // 3], axis=1),
        QUERY.add_suffix(".14").assign(**{f"{QUERY.columns[0]}.14_PAR_Y": 0}),
    ],
    ids=["versions", "symbols in another case", "R's dots", "symbol|entrez", "id column", "repeats", "PAR_Y"],
)
def test_genes_match_however_they_are_named(model, query):
    assert_same_calls(model, query)


def matches(ours, theirs):
    return match_genes(table_of(ours), table_of(theirs)).genes.tolist()


def test_names_are_never_guessed():
    assert matches(["AC000061", "ENSG00000182378"], ["AC000061.1", "ENSG00000182378.14"]) == [-1, 1]
    assert matches(["MARCH1", "1-Mar", "2-Sep"], ["1-Mar", "1-Mar", "2-Sep"]) == [-1, -1, 2]
    assert matches(["Dl", "dl", "Ab"], ["dl", "DL", "AB"]) == [1, -1, 2]


def test_a_gene_map_renames(model, tmp_path):
    probes = [f"{n}_at" for n in range(200)]
    mapping = saved(tmp_path / "map.tsv", pd.DataFrame({"Symbol": SYMBOLS, "ID": probes}).to_csv(sep="\t", index=False))
    path = saved(tmp_path / "query.tsv", by_gene(QUERY.set_axis(probes, axis=1)))
    with pytest.raises(DataError, match=r"0 of the model's 200 .*'0_at'.*'ENSG00000000000'.*gene_map="):
        model.predict(path)
    assert_same_calls(model, open_dataset(path, gene_map=mapping))


def test_a_model_s_genes_settle_the_orientation(model, tmp_path):
    table = QUERY.set_axis(SYMBOLS, axis=1).rename_axis(None)
    for text in (table.to_csv(), table.T.to_csv()):
        assert_same_calls(model, open_dataset(saved(tmp_path / "query.csv", text)))


@pytest.mark.parametrize("scale", ["counts", "log2p1", "none"])
def test_repeated_genes_merge_whatever_their_order(scale):
    def on_scale(table):
        return np.log2(table + 1) if scale == "log2p1" else table

    parts = [COUNTS - 1, COUNTS + 1] if scale == "none" else [COUNTS // 3, COUNTS - COUNTS // 3]
    expected = fit(on_scale(COUNTS), scale=scale).predict_proba(on_scale(QUERY))
    for order in (parts, parts[::-1]):
        with pytest.warns(UserWarning, match="200 gene ids occur more than once"):
            merged = fit(on_scale(pd.concat(order, axis=1)), scale=scale)
        np.testing.assert_allclose(merged.predict_proba(on_scale(QUERY)), expected, atol=1e-3)


def test_accessions_are_preferred_to_symbols_that_repeat(tmp_path):
    data = open_dataset(saved(tmp_path / "a.csv", "symbol,gene_id,a,b\nX,ENSG00000000001,1,2\nX,ENSG00000000002,3,4\n"))
    assert list(data.genes.index) == ["ENSG00000000001", "ENSG00000000002"]


def test_dates_are_flagged_and_never_merged():
    with pytest.warns(UserWarning) as caught:
        model = fit(COUNTS.set_axis(["1-Mar", "1-Mar", "2-Sep", *SYMBOLS[3:]], axis=1))
    assert "look like dates" in str(caught[0].message)
    assert list(model.feature_names_in_[:2]) == ["2-Sep", SYMBOLS[3]]


def test_missing_values_are_filled_and_counted(model):
    with pytest.warns(UserWarning, match="12 missing values were filled"):
        assert_same_calls(model, QUERY.assign(**{QUERY.columns[3]: np.nan}), tolerance=0.15)


SCALED = {
    "counts": lambda table: table,
    "CPM": lambda table: per(1e6, table),
    "log1p": lambda table: np.log1p(per(1e4, table)),
    "log2 CPM": lambda table: np.log2(per(1e6, table) + 1),
}


@pytest.mark.parametrize("trained", SCALED)
def test_every_recoverable_scale_gives_the_same_calls(trained):
    model = fit(SCALED[trained](COUNTS))
    for scaled in SCALED.values():
        assert_same_calls(model, scaled(QUERY))
        np.testing.assert_allclose(model.predict_proba(scaled(QUERY)[:1]), model.predict_proba(QUERY)[:1], atol=1e-6)


def test_logged_cells_are_known_even_on_some_of_their_genes():
    data = cells(400, 400)
    counts = pd.DataFrame(values_of(data), columns=data.var_names)
    model = ELMEnsembleClassifier(3, n_hidden=40, random_state=0).fit(data, "label")
    for logged in (np.log1p(per(1e4, counts)), np.log2(counts + 1)):
        assert_same_calls(model, logged.iloc[:, 10:], counts.iloc[:, 10:], 1e-4)


MAPPED = "samples lie far from the training data"
LOGGED = np.log2(COUNTS + 1 + np.random.default_rng(0).random(COUNTS.shape))
Z_SCORES = (LOGGED - LOGGED.mean()) / LOGGED.std()
UNMATCHED = [
    (COUNTS, LOGGED, r"cannot be matched.*scale='counts'\|'log1p'"),
    (COUNTS, Z_SCORES, r"Z-scores.*layer="),
    (LOGGED, COUNTS, r"cannot be matched.*scale='none'"),
    (LOGGED, Z_SCORES, r"cannot be matched.*scale='none'"),
    (Z_SCORES, LOGGED, r"cannot be matched.*scale='none'"),
    (Z_SCORES, COUNTS, r"cannot be matched.*scale='none'"),
    (COUNTS * 7.3 + 50, LOGGED, "cannot be matched"),
]


def without_reference(model):
    """As a model of format 1 or of a paper's recipe is."""
    return clone(model)._adopt(replace(model._model, ensemble=replace(model._model.ensemble, stats=None)))


def test_a_log_of_unknown_base_is_mapped_unless_it_is_named(model):
    noisy = QUERY + np.random.default_rng(0).random(QUERY.shape)
    with pytest.warns(UserWarning, match=f"12 of 12 {MAPPED}"):
        model.predict(np.log2(noisy + 1))
    assert_same_calls(model, np.log2(noisy + 1), noisy, scale="log2p1")


@pytest.mark.parametrize(("trained", "query", "refusal"), UNMATCHED)
def test_scales_that_cannot_be_matched_are_mapped_or_else_refused(trained, query, refusal):
    model = fit(trained)
    with pytest.warns(UserWarning, match=f"45 of 45 {MAPPED}"):
        calls = model.annotate(query)
    if trained is Z_SCORES:
        assert set(calls["reason"]) == {"unlike training"}
    else:
        assert np.mean(calls["label"] == LABELS) > 0.8
    with pytest.raises(DataError, match=refusal):
        without_reference(model).predict(query)


def test_a_papers_recipe_refuses_another_scale():
    with pytest.raises(DataError, match=r"cannot be matched.*scale='none'"):
        fit(LOGGED, recipe="paper").predict(Z_SCORES)


def test_a_log_to_another_base_draws_a_warning():
    model = fit(LOGGED)
    with pytest.warns(UserWarning, match=MAPPED):
        model.predict(LOGGED * np.log(2))
    with pytest.warns(UserWarning, match="logged or normalised differently"):
        without_reference(model).predict(LOGGED * np.log(2))


def test_inspect_says_what_it_inferred_and_whether_the_data_suits(model, tmp_path):
    model.save(tmp_path / "model.delm")
    saved(tmp_path / "good.csv", by_gene(np.log1p(per(1e4)), sep=";", decimal=","))
    saved(tmp_path / "bad.tsv", by_gene(QUERY.iloc[:, :5]))
    good = json.loads(run(*"inspect good.csv --model model.delm --json".split(), cwd=tmp_path).stdout)
    assert (good["suits_model"], good["taken_for"]) == (True, "log1p")
    assert all(flag in " ".join(good["inferred"]) for flag in ("--separator", "--decimal", "--genes-in", "--scale"))
    bad = run(*"inspect bad.tsv --model model.delm".split(), cwd=tmp_path).stdout
    assert "5 of the model's 200 genes" in bad and "--min-coverage" in bad
