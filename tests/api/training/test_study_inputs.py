"""Several studies as users give them, and what is shown of them."""

import cProfile
import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_same_model, run
from studies import STUDIES, cell_study, study

from daskelm import DataError, ELMEnsembleClassifier, cross_validate, load_model
from daskelm._api.data.labelling import labelled_contents
from daskelm._api.describing import query_report
from daskelm._api.describing.summary import summarise_suitability
from daskelm._api.querying.calls import Thresholds
from daskelm._report import repeating

pytestmark = pytest.mark.filterwarnings("ignore:.*(of the model's|another scale or platform|speak against)")
SMALL = "--label label --members 1 --hidden 20".split()


def small():
    return ELMEnsembleClassifier(1, n_hidden=20, random_state=0)


@pytest.fixture(scope="module")
def model():
    return small().fit(STUDIES, "label")


def block(page, name):
    return html.unescape(re.search(f'(?s)<pre id="{name}">(.*?)</pre>', page)[1])


def test_each_study_can_have_its_labels_file_though_the_ids_are_alike(tmp_path):
    for name, table in zip("ab", STUDIES[1:], strict=True):
        table = table.set_axis(pd.Index([f"S{n}" for n in range(len(table))], name="sample"))
        table.drop(columns="label").to_csv(tmp_path / f"{name}.csv")
        table[["label"]].to_csv(tmp_path / f"{name}-labels.csv")
    run(*"train a.csv b.csv --labels a-labels.csv --labels b-labels.csv -o m.delm".split(), *SMALL, cwd=tmp_path)
    assert_same_model(load_model(tmp_path / "m.delm"), small().fit(STUDIES[1:], "label"))


def chained_studies(n_studies):
    """Each shares half of its genes with the one before, where they are spelled in another case."""
    names = [[f"{'Gg'[at % 2]}{50 * at + gene}" for gene in range(100)] for at in range(n_studies)]
    return [pd.DataFrame(np.ones((2, 100)), columns=genes).assign(label=["a", "b"]) for genes in names]


def test_joining_studies_takes_work_in_proportion_to_their_number():
    n_calls = []
    for n_studies in (10, 100):
        profile = cProfile.Profile()
        *_, batching = profile.runcall(
            labelled_contents, chained_studies(n_studies), "label", None, None, drop_rare=False
        )
        n_calls.append(sum(entry.callcount for entry in profile.getstats()))
        assert batching.has.sum(axis=0).tolist() == [1] * 50 + [2] * 50 * (n_studies - 1) + [1] * 50
    assert n_calls[1] < 15 * n_calls[0]


def test_a_list_of_one_study_is_that_study():
    listed, plain = small().fit(STUDIES[:1], ["label"]), small().fit(STUDIES[0], "label")
    assert_same_model(listed, plain)
    assert listed._model.provenance == plain._model.provenance


@pytest.mark.parametrize(("kinds", "classes"), [((int, float), [0, 1]), ((float, str), ["0", "1"])])
def test_labels_of_two_types_meet(kinds, classes):
    studies = [s.assign(label=s["label"].map({"A": k(0), "B": k(1)})) for s, k in zip(STUDIES, kinds, strict=False)]
    assert list(small().fit(studies, "label").classes_) == classes


def test_an_error_names_its_study():
    with pytest.raises(DataError, match="Study 2: X has no column 'label'"):
        small().fit([STUDIES[0], STUDIES[1].drop(columns="label")], "label")
    with pytest.raises(DataError, match="y has 2 items for 3 studies"):
        small().fit(STUDIES, ["label", "label"])


@pytest.mark.filterwarnings("ignore:.*have no label")
@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (study(5).assign(label=None), "No sample of 'study 3' has a label"),
        (STUDIES[0].copy(), "study 3 seems to be a copy of study 1"),
        (cell_study(1, 200, "AB"), "look like single cells, but not 'study 1', 'study 2'"),
    ],
)
def test_a_doubtful_study_is_named(extra, message):
    with pytest.warns(UserWarning, match=message):
        small().fit_delayed([*STUDIES[:2], extra], "label")


def test_inspect_names_the_batches_and_the_ranks(model):
    assert model.summary()["batches"] == ["study 1", "study 2", "study 3"]
    assert summarise_suitability(model, study(7), "auto")["taken_for"] == "ranks"


def test_a_model_of_format_1_cannot_align():
    released = ROOT / "tests/released" / "1"
    with pytest.raises(DataError, match="from an earlier daskelm"):
        load_model(released / "cohort.delm").annotate(released / "cohort.zarr", batches=True)


def test_each_left_out_batch_has_a_row_even_where_two_are_spelled_alike():
    result = cross_validate(small(), study(1, "AB" * 18, effect=0.2), "label", batches=[1, "1", "<b>"] * 12)
    table, by_fold = result.batches, result.predictions.groupby("fold")
    assert list(table.index) == ["1", "1 2", "<b>"]
    np.testing.assert_allclose(table["accuracy"], [np.mean(x["label"] == x["truth"]) for _, x in by_fold])
    np.testing.assert_allclose(table["unassigned"], [np.mean(x["reason"] != "") for _, x in by_fold])
    np.testing.assert_allclose(table["baseline_macro_f1"], result.folds["macro_f1"][1::2])
    assert result.summary()["batches"]["<b>"]["samples"] == 12
    assert "<b>" in repr(result) and "&lt;b&gt;" in result._repr_html_()
    assert "batches=batches, baseline=True" in repeating.python(result._findings())


@pytest.mark.slow
@pytest.mark.parametrize("data", ["a.csv b.csv", "joined.csv --batch site"])
def test_the_report_repeats_a_run_on_studies(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joined = pd.concat([table.assign(site=name) for name, table in zip("ab", STUDIES, strict=False)])
    for name, table in {"a": STUDIES[0], "b": STUDIES[1], "joined": joined}.items():
        table.rename_axis("sample").to_csv(f"{name}.csv")
    first = json.loads(run("cv", *data.split(), *SMALL, "--json", "--report", "r.html", cwd=tmp_path).stdout)
    page, names = Path("r.html").read_text(encoding="utf-8"), {}
    assert "Each batch, left out" in page and "--folds" not in page
    assert json.loads(run(*shlex.split(block(page, "command"))[1:], "--json", cwd=tmp_path).stdout) == first
    exec(block(page, "python"), names)
    assert names["result"].summary() == first


def test_the_map_is_a_bounded_draw_with_the_calls_that_were_given(model, small_blocks, monkeypatch):
    monkeypatch.setattr(query_report, "MOST_SAMPLES", 60)
    table, how = study(7, "AB" * 60, "linear"), {"batches": True, "prevalence": {"A": 0.5, "B": 0.5}}
    query, drawn = query_report.with_map(model._model, model._query(table, **how), Thresholds())
    calls = model.annotate(table, **how)
    pd.testing.assert_frame_equal(pd.concat(query.tables(Thresholds(), verbose=False)), calls, check_names=False)
    assert list(np.array(["A", "B", "unassigned"])[drawn.calls]) == list(
        calls["call"].iloc[query_report._drawn_rows(query)]
    )
    before, _, after = (x[:, 0] - drawn.centroids[drawn.calls, 0] for x in drawn.stages.values())
    assert len(after) == 60 and abs(after.mean()) < abs(before.mean()) / 2


@pytest.mark.slow
def test_predict_writes_a_report_in_which_names_stay_text(model, tmp_path):
    model.save(tmp_path / "m.delm")
    study(7).assign(site="<b>x").rename_axis("sample").to_csv(tmp_path / "<i>.csv")
    command = ["predict", "m.delm", "<i>.csv", "--batch", "site", "--report", "r.html"]
    assert run(*command, cwd=tmp_path).stderr.count("Each batch is assumed") == 1
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Each batch is assumed", "After: aligned", "&lt;b&gt;x", "&lt;i&gt;.csv"))
    assert not any(text in page for text in ("<b>", "<i>", str(tmp_path), "s7-0"))
    assert "the same file" in run(*command, "-o", "r.html", cwd=tmp_path, expect=2).stderr
