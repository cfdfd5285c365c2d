"""Training from markers or mean profiles."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, active, assert_same_model, blood, by_gene, run, saved, write_store

import daskelm
from daskelm import DataError, ELMEnsembleClassifier, plots
from daskelm._api.training import seeding

CELLS = blood()
TRUTH, TYPES = CELLS.obs["label"].to_numpy(str), sorted(set(CELLS.obs["label"]))
MARKERS = {name: daskelm.read_markers("blood")[name] for name in TYPES}
OTHERS = blood(dict.fromkeys([*TYPES, "erythrocyte"], 50), seed=1)
PROFILES = OTHERS.to_df().groupby(OTHERS.obs["label"].to_numpy(str)).sum()


def small(**parameters):
    return ELMEnsembleClassifier(5, n_keep=3, n_hidden=50, random_state=0, **parameters)


@pytest.fixture(scope="module")
def model():
    return small().fit_markers(CELLS, "blood")


def test_absent_types_get_no_cells_one_notice_and_no_warning(caplog):
    with warnings.catch_warnings(action="error"):
        model = small().fit_markers(CELLS, "blood")
    assert model.classes_.tolist() == TYPES
    assert model.score(CELLS, "label") > 0.98
    (notice,) = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert "'erythrocyte'" in notice
    assert "'B cell'" not in notice


def test_cells_of_an_unlisted_type_are_left_unassigned():
    model = small().fit_markers(CELLS, {name: own for name, own in MARKERS.items() if name != "NK cell"})
    is_called = model.annotate(CELLS)["call"].to_numpy() != "unassigned"
    assert model.summary()["unmarked"].startswith("20% ")
    assert is_called[TRUTH == "NK cell"].mean() < 0.1
    assert is_called[TRUTH != "NK cell"].mean() > 0.8


@pytest.mark.parametrize("change", ["logged", "lower case", "dense frame", "empty cells", "layer"])
def test_the_data_may_come_in_any_form(change):
    data, layer = CELLS.copy(), "counts" if change == "layer" else None
    if change == "logged":
        data.X = data.X.multiply(1e4 / data.X.sum(axis=1)).tocsr().log1p()
    elif change == "lower case":
        data.var_names = data.var_names.str.capitalize()
    elif change == "empty cells":
        data.X = data.X.multiply(np.arange(len(TRUTH))[:, None] % 25 > 0).tocsr()
    elif change == "layer":
        data.layers["counts"], data.X = data.X, 0 * data.X
    data = data.to_df().assign(note="x") if change == "dense frame" else data
    assert np.mean(small().fit_markers(data, MARKERS, layer=layer).predict(data, layer=layer) == TRUTH) > 0.95


def test_the_estimators_parameters_apply():
    model = small(rename={"B cell": "lymphocyte", "NK cell": "lymphocyte"}).fit_markers(CELLS, MARKERS)
    assert model.classes_.tolist() == ["classical monocyte", "lymphocyte", "platelet"]
    assert plots.markers(model).axes


def test_the_draw_is_bounded_and_spread_over_a_sorted_matrix(monkeypatch, small_blocks):
    monkeypatch.setattr(seeding, "MOST_CELLS", 200)
    monkeypatch.setattr(seeding, "MOST_BLOCKS", 6)
    model = small().fit_markers(CELLS, MARKERS)
    assert "among 200 cells" in model.summary()["seeds"]
    assert model.classes_.tolist() == TYPES


@pytest.mark.slow
def test_a_store_on_a_cluster_gives_the_same_model(two_workers, small_blocks, tmp_path):
    here = small().fit_markers(CELLS, MARKERS)
    with active(two_workers):
        assert_same_model(small().fit_markers(write_store(CELLS, tmp_path / "cells.zarr"), MARKERS), here)


def test_no_score_of_the_seeds_is_shown(model, tmp_path):
    model.save(tmp_path / "model.delm")
    loaded = daskelm.load_model(tmp_path / "model.delm")
    assert np.isnan(loaded.selection_score_)
    assert "score" not in json.dumps(loaded.summary(), allow_nan=False)
    loaded.report(tmp_path / "model.html")
    page = (tmp_path / "model.html").read_text()
    assert all(text in page for text in ('id="dots"', "CL:0000236", "model.fit_markers(data, &#39;blood&#39;)"))
    assert not any(f'id="{name}"' in page for name in ("confusion", "calibration", "size"))


def test_the_dot_plot_holds_each_calls_means_and_shares(model):
    kept, calls = model._model.provenance.seeding, model.annotate(CELLS)["call"].to_numpy()
    counts = CELLS.to_df()
    logs = np.log1p(counts.div(counts.sum(axis=1), axis=0) * 5 * counts.shape[1])[kept.genes]
    for (call, size), means, shares in zip(kept.calls, kept.means, kept.shares, strict=True):
        own = logs[calls == (call or "unassigned")]
        assert len(own) == size
        np.testing.assert_allclose([means, shares], [own.mean(), (own > 0).mean()], atol=1e-4)
    with pytest.raises(DataError, match="learned from labels"):
        plots.markers(small().fit(CELLS, "label"))


def test_markers_that_the_data_lacks_are_named():
    with pytest.warns(UserWarning, match=r"2 of \d+ markers are not in the data: 'NOPE1', 'NOPE2'. .* none for 'odd'"):
        small().fit_markers(CELLS, MARKERS | {"odd": ["NOPE1", "NOPE2"]})


@pytest.mark.parametrize(
    ("data", "markers", "message"),
    [
        (CELLS, {"a": ["NOPE1"], "b": ["NOPE2"]}, r"none of the markers \('NOPE1', 'NOPE2'\).* named like 'MS4A1'"),
        (CELLS, {"a": ["MS4A1"], "b": ["NOPE2"]}, r"none of the markers of 'b' \('NOPE2'\)"),
        (CELLS, {"a": ["MS4A1"], "b": ["HBB", "HBA1"]}, "find only 'a' .* No cells stand out for 'b'"),
        (CELLS[:120], "blood", "two types are needed"),
        (CELLS[:5], "blood", "has 5 cells"),
        (CELLS.X, "blood", "does not name its genes"),
        ([CELLS, CELLS], "blood", "one data set"),
    ],
)
def test_data_that_markers_cannot_label_is_refused(data, markers, message):
    with pytest.raises(DataError, match=message):
        small().fit_markers(data, markers)


@pytest.mark.parametrize("form", ["sums", "logs by gene", "named in a column", "repeated", "file", "file by gene"])
def test_profiles_may_come_in_any_form(form, tmp_path):
    profiles = {
        "sums": PROFILES,
        "logs by gene": np.log2(PROFILES / 50 + 0.5).T + 6,
        "named in a column": PROFILES.reset_index(),
        "repeated": pd.concat([PROFILES, 2 * PROFILES]),
        "file": saved(tmp_path / "means.csv", (PROFILES / 50).to_csv()),
        "file by gene": saved(tmp_path / "means.tsv", by_gene(PROFILES)),
    }[form]
    model = small().fit_profiles(CELLS, profiles)
    assert model.classes_.tolist() == TYPES
    assert model.score(CELLS, "label") > 0.98


@pytest.mark.parametrize(
    ("profiles", "message"),
    [
        (PROFILES[:0], "the table is empty"),
        (PROFILES[:1], "only one type, 'B cell'"),
        (PROFILES.to_numpy(), "have no names"),
        (PROFILES.mul([1, 0, 1, 1, 1], axis=0), "'NK cell' has only zeros"),
        (PROFILES.add_prefix("no"), r"\('noMS4A1', .* share 0 genes with the AnnData \('MS4A1'"),
        (PROFILES.iloc[[0, 0]].set_axis(["a", "b"]), "'a', 'b' have no gene above"),
    ],
)
def test_bad_profiles_are_named(profiles, message):
    with pytest.raises(DataError, match=message):
        small().fit_profiles(CELLS, profiles)


@pytest.mark.parametrize("n_types", [3, 8])
def test_fit_on_one_profile_a_class_points_to_fit_profiles(n_types):
    with pytest.raises(DataError, match=r"more than one sample.* with fit_profiles\.$"):
        small().fit(CELLS[:n_types], [f"type {at}" for at in range(n_types)])


@pytest.mark.slow
def test_the_command_writes_calls_a_report_and_a_model_that_predicts_alike(tmp_path):
    CELLS.write_h5ad(tmp_path / "cells.h5ad")
    outputs = "-o calls.tsv --report calls.html --save model.delm".split()
    result = run("annotate", "cells.h5ad", "--markers", "blood", *outputs, cwd=tmp_path)
    assert "among 400 cells, by the markers blood" in result.stdout
    assert 'id="dots"' in (tmp_path / "calls.html").read_text()
    assert run("predict", "model.delm", "cells.h5ad", cwd=tmp_path).stdout == (tmp_path / "calls.tsv").read_text()
    saved(tmp_path / "cells.tsv", by_gene(CELLS.to_df()))
    PROFILES.to_csv(tmp_path / "means.csv")
    assert run("annotate", "cells.tsv", "--profiles", "means.csv", cwd=tmp_path).stdout.count("\n") == 401


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give either --markers"),
        ("--markers blood --profiles m.csv", "Give either --markers"),
        ("--markers m.csv -o m.csv", "m.csv"),
        ("--profiles m.csv -o m.csv", "m.csv"),
        ("--markers blood -o out --save out", "name the same file"),
        ("--markers blood --save model.pkl", "model.pkl"),
    ],
)
def test_the_command_refuses_before_it_reads_the_data(arguments, message, tmp_path):
    saved(tmp_path / "m.csv", "type,gene\nB,CD19\nT,CD3D\n")
    assert message in run("annotate", "none.h5ad", *arguments.split(), cwd=tmp_path, expect=2).stderr


def test_true_labels_validate_such_a_model(model, tmp_path):
    result = model.validate(CELLS, "label")
    assert result.metrics.loc["accuracy", "estimate"] == pytest.approx(model.score(CELLS, "label"))
    assert "held-out seeds" in result.methods
    result.report(tmp_path / "report.html")
    assert "Validation" in (tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("ignore:.*markers are not in the data")
@pytest.mark.parametrize(
    ("genes", "reason"),
    [(["GNLY", "NOPE1"], "single marker"), (["GNLY"], ""), (["GNLY", "NOPE1-"], ""), (["GNLY", "NKG7", "NOPE1"], "")],
)
def test_a_type_that_is_left_with_one_marker_gets_labels_but_no_calls(genes, reason, tmp_path, recwarn):
    small().fit_markers(CELLS, MARKERS | {"NK cell": genes}).save(tmp_path / "model.delm")
    calls = daskelm.load_model(tmp_path / "model.delm").annotate(CELLS)
    assert calls["reason"][calls["label"] == "NK cell"].mode()[0] == reason
    assert np.mean(calls["label"] == CELLS.obs["label"]) > 0.95
    assert "single marker" not in set(calls["reason"][calls["label"] != "NK cell"])
    for words in ("left for 'NK cell' (GNLY)", "only one of their type's markers"):
        assert any(words in str(x.message) for x in recwarn) == bool(reason)


@pytest.mark.filterwarnings("ignore")
def test_the_wrong_tissue_s_markers_call_none_of_its_own_types_among_variable_genes():
    cells = ROOT / "daskelm/_demo/blood.h5ad"
    calls = small().fit_markers(cells, "pancreas").annotate(cells)
    assert set(calls["call"]) == {"T cell", "macrophage", "unassigned"}


@pytest.mark.filterwarnings("ignore")
def test_a_type_of_one_marker_stays_uncalled_when_an_update_renumbers_it():
    old, new = (CELLS[(CELLS.obs["label"] == "B cell") == is_new].copy() for is_new in (False, True))
    model = small().set_params(updatable=True).fit_markers(old, MARKERS | {"NK cell": ["GNLY", "NOPE1"]})
    calls = model.update(new, "label").annotate(CELLS)
    assert "B cell" in set(calls["call"])
    assert set(calls["label"][calls["reason"] == "single marker"]) == {"NK cell"}
