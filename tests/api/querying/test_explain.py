"""The genes that drive each class."""

import io

import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, cells, needs_shared, run

from daskelm import DataError, ELMEnsembleClassifier
from daskelm._data.simulation import SimulatedMatrix
from daskelm._model.explanation import _slopes, member_weights

SMALL = {"n_members": 12, "n_hidden": 100, "n_keep": 7, "random_state": 0}


def planted(effect=2.5, n_genes=200):
    """Logged values. Class c has genes 4c to 4c + 2 raised, and gene 4c + 3 lowered."""
    codes = np.arange(90) % 3
    values = np.random.default_rng(0).normal(size=(90, n_genes))
    for code in range(3):
        values[codes == code, 4 * code : 4 * code + 4] += effect * np.array([1, 1, 1, -1])
    return pd.DataFrame(values).add_prefix("G"), codes


@pytest.fixture(scope="module")
def model():
    return ELMEnsembleClassifier(random_state=0).fit(*planted())


def test_a_cohorts_planted_genes_lead_with_their_signs(model):
    table = model.explain(4)
    assert list(table.columns) == ["label", "gene", "weight", "stability"]
    for code in range(3):
        signs = np.sign(table[table["label"] == code].set_index("gene")["weight"])
        assert signs.to_dict() == {f"G{4 * code + at}": sign for at, sign in enumerate([1, 1, 1, -1])}


def test_genes_come_by_falling_weight_and_noise_is_less_stable(model):
    table = model.explain(20)
    assert all(part.abs().is_monotonic_decreasing for _, part in table.groupby("label")["weight"])
    is_planted = table["gene"].str[1:].astype(int) < 12
    assert table["stability"][is_planted].mean() > 0.9
    assert table["stability"][~is_planted].mean() < 0.8


def test_the_markers_of_simulated_cells_are_recovered():
    population = SimulatedMatrix(3000, 1000, 6, 0.3, 0).population
    table = ELMEnsembleClassifier(random_state=0).fit(cells(3000, 1000, 6, density=0.3), "label").explain(40)
    for code, markers in enumerate(population.markers):
        raised = table[(table["label"] == f"c{code}") & (table["weight"] > 0)]["gene"].str[1:].astype(int)
        assert raised[:5].isin([*markers, *population.family_genes[code // 3]]).all()
        assert np.isin(markers, raised[:20]).mean() >= 0.7


def test_a_papers_recipe_is_explained_too():
    X, y = planted(n_genes=20)
    table = ELMEnsembleClassifier.from_paper("v-elm", n_hidden=30, random_state=0).fit(X.to_numpy(), y).explain(3)
    assert len(table) == 9 and (table["gene"] < 12).all()
    # Another class's marker counts too, against this one.
    shifts = (X.groupby(y).mean() - X.mean()).to_numpy()[table["label"], table["gene"].astype(int)]
    np.testing.assert_array_equal(np.sign(table["weight"]), np.sign(shifts))


@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid", "rbf"])
def test_a_members_weights_add_up_to_the_rise_of_its_score(activation):
    X, y = planted()
    fitted = ELMEnsembleClassifier(**SMALL, activation=activation).fit(X, y)._model
    means, centre = X.groupby(y).mean().to_numpy(), X.mean().to_numpy()[None]
    for member in fitted.ensemble.members:
        embedding = fitted.ensemble.embeddings[member.embedding]
        rise = np.diag(member.scores(embedding(means)) - member.scores(embedding(centre)))
        parts = member_weights(fitted, member) * np.sign(means - centre)[:, embedding.genes]
        np.testing.assert_allclose(parts.sum(axis=1), rise, rtol=0.03)


def test_the_weights_of_cells_rest_on_the_true_class_means():
    data = cells(600, 400, 4, density=0.3)
    fitted = ELMEnsembleClassifier(**SMALL, recipe="cells").fit(data, "label")._model
    counts = data.X.toarray()
    X = pd.DataFrame(np.log1p(counts / counts.sum(axis=1, keepdims=True) * data.n_vars))
    means, centre = X.groupby(data.obs["label"].to_numpy()).mean().to_numpy(), X.mean().to_numpy()[None]
    for member in fitted.ensemble.members:
        embedding = fitted.ensemble.embeddings[member.embedding]
        shifts = (means - centre)[:, embedding.genes]
        path = [embedding(centre + step * (means - centre)) for step in (np.arange(16) + 0.5) / 16]
        slopes = np.mean([_slopes(embedding, member, points, np.arange(4)) for points in path], axis=0)
        expected = slopes @ embedding.basis.T * embedding.gain * np.abs(shifts)
        np.testing.assert_allclose(member_weights(fitted, member), expected, atol=0.01 * np.abs(expected).max())


def test_stability_counts_the_members_that_agree(model):
    fitted, table = model._model, model.explain(15)
    tops, read = [], []
    for member in fitted.ensemble.members:
        genes, weights = fitted.ensemble.embeddings[member.embedding].genes, member_weights(fitted, member)
        tops += [
            (c, f"G{genes[at]}", row[at] > 0)
            for c, row in enumerate(weights)
            for at in np.argsort(-abs(row))[:15]
            if row[at]
        ]
        read += [(c, f"G{genes[at]}") for c, at in np.argwhere(weights)]
    counts = [
        tops.count((row.label, row.gene, row.weight > 0)) / read.count((row.label, row.gene))
        for row in table.itertuples()
    ]
    np.testing.assert_allclose(table["stability"], counts)


def test_a_constant_gene_is_never_listed():
    X, y = planted(n_genes=50)
    table = ELMEnsembleClassifier(**SMALL).fit(X.assign(G49=1.0), y).explain(1000)
    assert set(table["gene"]) == set(X.columns) - {"G49"}


@pytest.mark.parametrize("top", [0, 2.5, "all"])
def test_a_bad_top_is_named(model, top):
    with pytest.raises(DataError, match="top is"):
        model.explain(top)


@pytest.mark.parametrize("ids_are_symbols", [False, True])
def test_symbols_are_shown_where_the_data_has_them(ids_are_symbols):
    X, y = planted()
    ensembl, symbols = [f"ENSG{number:011}" for number in range(200)], [f"SYM{number}" for number in range(200)]
    if ids_are_symbols:
        var = pd.DataFrame({"gene_ids": ensembl}, symbols)
    else:
        var = pd.DataFrame({"refseq": [f"NM_{n:06}" for n in range(200)], "name": [None, *symbols[1:]]}, ensembl)
    table = ELMEnsembleClassifier(**SMALL).fit(anndata.AnnData(X.to_numpy(), var=var), y).explain(4)[:4]
    if ids_are_symbols:
        assert set(table["gene"]) == set(symbols[:4]) and "gene_id" not in table
    else:
        assert dict(zip(table["gene_id"], table["gene"], strict=True)) == dict(
            zip(ensembl[:4], [ensembl[0], *symbols[1:4]], strict=True)
        )


def test_the_command_prints_the_same_table(model, tmp_path):
    model.save(tmp_path / "model.delm")
    printed = pd.read_csv(io.StringIO(run("explain", tmp_path / "model.delm", "--top", 3).stdout), sep="\t")
    pd.testing.assert_frame_equal(printed, model.explain(3), check_dtype=False, atol=1e-3)


@pytest.mark.slow
@needs_shared
def test_blood_cells_are_explained_by_their_known_markers():
    data = anndata.read_h5ad(SHARED / "cells" / "pbmc3k.h5ad")
    table = ELMEnsembleClassifier(random_state=0).fit(data, "label").explain(5)
    assert list(data.var["symbol"][table["gene_id"]]) == list(table["gene"])
    raised = table[table["weight"] > 0].groupby("label")["gene"].agg(set)
    assert raised["B"] & {"MS4A1", "CD79A"}
    assert raised["NK"] & {"GNLY", "NKG7"}
