"""Spellings of one label, and the table of labels that match between studies."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import cells, cohort, run

from daskelm import DataError, ELMEnsembleClassifier, load_model, match_labels, read_renames
from daskelm._core.evidence.correspondence import correspondence
from daskelm._data.labels.spellings import essence

X, Y = cohort(36, 150, effect=1)


def small(**settings):
    return ELMEnsembleClassifier(3, n_hidden=20, random_state=0, **settings)


def study(seed, *names):
    """Five classes, of which those named None are absent."""
    counts, labels = cohort(60, 200, effect=1, seed=seed, n_classes=5)
    labels = labels.map({f"type{at}": name for at, name in enumerate(names)}).dropna()
    return counts.loc[labels.index], labels


def matched(*studies):
    return match_labels(*map(list, zip(*studies, strict=True)))


@pytest.mark.parametrize(
    "spellings",
    [
        ["B cells", "B-cells", "B_cells", "B.cell", "Bcell", "b cell", "B", "B CELLS"],
        ["CD14+ Monocytes", "CD14+_monocyte", "cd14+monocytes"],
        ["pDCs", "pDC"],
        ["Lum A", "LumA", "lum-a"],
        ["cluster 1.2", "Cluster_1_2"],
    ],
)
def test_spellings_of_one_label(spellings):
    assert len(set(map(essence, spellings))) == 1


@pytest.mark.parametrize(
    "labels",
    [
        ["CD4+ T", "CD4- T", "CD4 T", "CD4+CD8-", "CD4+CD8+", "CD4-CD8-"],
        ["1.1", "11", "-1", "1", "+", "-", "?", "cells", ""],
        ["RMS", "RM", "MS", "M", "<50", ">50", "50"],
    ],
)
def test_labels_that_are_no_spellings_of_one(labels):
    assert len(set(map(essence, labels))) == len(labels)


def test_training_names_the_spellings_and_the_remedy():
    labels = Y.mask(Y == "type0", np.resize(["B cells", "B-cells", "B-cells", "B_cells"], 36))
    with pytest.warns(UserWarning, match="only by spelling: 'B cells', 'B-cells', 'B_cells'.*rename="):
        assert len(small().fit(X, labels).classes_) == 5


@pytest.mark.parametrize("method", ["score", "validate", "update"])
def test_later_labels_in_another_spelling_are_named(method):
    model, (query, truth) = small(updatable=True).fit(X, Y), cohort(36, 150, effect=1, seed=1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        getattr(model, method)(query, truth.replace({"type0": "type-0"}))
    assert any("only by spelling" in (said := str(x.message)) and "'type-0'" in said for x in caught)


def test_shares_become_relations():
    forward = np.array([[0.9, 0.1, 0, 0], [0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0.6, 0.4], [1, 0, 0, 0]])
    backward = np.array([[1, 0, 0, 0], [0, 0.7, 0, 0], [0, 0.3, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]])
    expected = [("same", [0]), ("narrower", [1]), ("narrower", [1]), ("broader", [2, 3]), ("none", [0])]
    assert correspondence(np.array([forward, forward]), np.array([backward, backward])) == expected
    # Another platform may make all the samples strange, but a pair that alone is so is no pair.
    assert correspondence(np.array([forward, 0 * forward]), np.array([backward, 0 * backward])) == expected
    strange = [np.array([shares, shares * [0, 1, 1, 1]]) for shares in (forward, backward)]
    assert correspondence(*strange) == [("none", [0]), *expected[1:]]


@pytest.mark.filterwarnings("ignore:Each of these classes")
def test_the_table_gives_three_studies_one_vocabulary(tmp_path):
    studies = (
        study(0, "a", "b", "c", None, None),
        study(1, "p", "q", "c", "r", None),
        study(2, "x", None, "y", "z", "w"),
    )
    table = matched(*studies)
    assert table["new"].to_dict() == dict(zip("abcpqrxyzw", "abcabracrw", strict=True))
    assert table.loc["z", ["relation", "match", "match_study", "samples"]].tolist() == ["same", "r", "study 2", 12]
    table.loc["w", "new"] = None
    model = small(rename=table).fit(*map(list, zip(*studies, strict=True)))
    assert list(model.classes_) == list("abcr")
    model.save(tmp_path / "model.delm")
    assert load_model(tmp_path / "model.delm").rename == dict(zip("pqwxyz", [*"ab", None, *"acr"], strict=True))


def test_finer_and_coarser_labels_keep_their_names():
    table = matched(study(0, "CD4", "CD8", "B", "myeloid", "myeloid"), study(1, "T", "T", "B cells", "mono", "DC"))
    later = table[table["study"] == "study 2"]
    assert later["relation"].to_dict() == {"B cells": "same", "DC": "narrower", "T": "broader", "mono": "narrower"}
    assert list(later["new"]) == ["B", "DC", "T", "mono"]
    assert set(later.loc["T", "match"].split("; ")) == {"CD4", "CD8"}


def test_one_word_for_two_classes_is_warned_of():
    with pytest.warns(UserWarning, match="'1', '2' seem to mean other classes"):
        table = matched(study(0, 1, 2, 3, None, None), study(1, 2, 1, 3, None, None))
    assert list(table["new"]) == list(table.index) and list(table["match"][3:]) == ["2", "1", "3"]


def test_bad_input_is_refused():
    with pytest.raises(DataError, match="two or more"):
        match_labels(X, Y)
    with pytest.raises(DataError, match=r"study 2: .*only one class"):
        matched(study(0, "a", "b"), study(1, "a"))
    with pytest.raises(DataError, match="columns 'old' and 'new'"):
        small(rename=pd.DataFrame({"a": [1]})).fit(X, Y)
    with pytest.raises(DataError, match="gives 'a' several names"):
        small(rename=pd.DataFrame({"old": ["a", "a"], "new": ["b", "c"]})).fit(X, Y)


def test_the_command_s_table_is_a_file_of_renames(tmp_path):
    atlas = cells(500, 200, n_classes=3)
    atlas.obs["type"] = atlas.obs["label"].replace({"c0": "=x", "c1": "y, z", "c2": "w"})
    atlas[:250].copy().write_h5ad(tmp_path / "a.h5ad")
    atlas[250:].copy().write_h5ad(tmp_path / "b.h5ad")
    studies = "a.h5ad b.h5ad --label label --label type".split()
    run("match", *studies, "-o", "renames.csv", cwd=tmp_path)
    assert read_renames(tmp_path / "renames.csv").items() >= {"=x": "c0", "y, z": "c1", "w": "c2"}.items()
    run("train", *studies, "--rename", "renames.csv", "--members", 3, "-o", "model.delm", cwd=tmp_path)
    assert list(load_model(tmp_path / "model.delm").classes_) == ["c0", "c1", "c2"]
