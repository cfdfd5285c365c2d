"""Training on several studies, and labelling samples from another platform."""

import logging
from contextlib import nullcontext

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import active, assert_same_model, run, values_of, write_store
from helpers import cells as plain_cells
from studies import GENES, PLATFORMS, STUDIES, cell_study, study

from daskelm import DataError, ELMEnsembleClassifier, cross_validate, load_model

pytestmark = pytest.mark.filterwarnings("ignore:.*(of the model's|another scale or platform)")


def estimator(**parameters):
    return ELMEnsembleClassifier(**{"n_members": 7, "n_keep": 5, "n_hidden": 60, "random_state": 0} | parameters)


def accuracy(model, query, **options):
    truth = query.obs["label"] if isinstance(query, anndata.AnnData) else query["label"]
    return np.mean(model.annotate(query, **options)["label"].to_numpy() == truth.to_numpy())


@pytest.fixture(scope="module")
def of_one():
    return estimator().fit(study(0), "label")


@pytest.fixture(scope="module")
def of_three():
    return estimator().fit(STUDIES, "label")


@pytest.mark.filterwarnings("ignore:The genes of X were centred")
@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_sample_from_another_platform_is_mapped_alone(of_one, platform):
    query = study(7, platform=platform)
    with pytest.warns(UserWarning, match="30 of 30 samples lie far from the training data"):
        calls = of_one.annotate(query)
    assert np.mean(calls["label"] == query["label"]) >= 0.8
    if platform == "centred":
        assert set(calls["call"]) == {"unassigned"} and "assumed mix" in set(calls["reason"])
        told = of_one.annotate(query, batches=True, prevalence={"A": 0.5, "B": 0.5})
        assert np.mean(told["call"] == query["label"]) >= 0.8
        return
    assert np.mean(calls["call"] != "unassigned") >= 0.8
    for at in (0, 1):
        pd.testing.assert_frame_equal(of_one.annotate(query[at : at + 1]), calls[at : at + 1])


@pytest.mark.filterwarnings("error")
def test_a_sample_on_the_training_scale_is_left_as_it_is(of_one):
    query = study(0, "BA" * 40)
    np.testing.assert_array_equal(of_one.predict_proba(query), of_one.predict_proba(query, scale="none"))
    assert np.mean(of_one.annotate(query)["call"] == "unassigned") <= 0.15


def test_aligning_a_cohort_removes_its_offsets_and_states_the_assumption(caplog):
    model, queries = estimator().fit(study(0, effect=0.3), "label"), [study(n, effect=0.3) for n in range(5, 9)]
    alone, aligned = (np.mean([accuracy(model, q, batches=how) for q in queries]) for how in (None, True))
    assert aligned >= max(alone + 0.05, 0.85)
    assert caplog.text.count("assumed to have the training mix of classes: A 50%, B 50% (prevalence=)") == 4


def test_a_lopsided_cohort_needs_its_prevalence(of_one):
    query = study(0, "A" * 38 + "BB")
    with pytest.warns(UserWarning, match="rests only on the assumed mix"):
        assumed = accuracy(of_one, query, batches=True)
    assert accuracy(of_one, query, batches=True, prevalence={"A": 0.95, "B": 0.05}) == 1 > assumed


def test_each_batch_of_a_query_is_aligned_on_its_own(of_one, caplog, small_blocks):
    parts = [study(7), study(8, platform="linear", genes=slice(200)), study(9, "AB")]
    joined = pd.concat([part.assign(site=f"site{at}") for at, part in enumerate(parts)]).sample(frac=1, random_state=0)
    calls = of_one.annotate(joined, batches="site")
    assert "labelled alone in: 'site2'" in caplog.text
    for part, how in zip(parts, (True, True, None), strict=True):
        pd.testing.assert_frame_equal(calls.loc[part.index], of_one.annotate(part, batches=how))
    lazy = of_one.annotate_lazy(joined, batches="site")
    np.testing.assert_allclose(lazy["confidence"], calls["confidence"])


@pytest.mark.parametrize("how", [None, True])
def test_another_tissue_gets_no_call(of_one, of_three, how):
    for model in (of_one, of_three):
        assert set(model.annotate(study(7, tissue=1), batches=how)["reason"]) == {"unlike training"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prevalence": {"A": 1.0}}, "only to align a batch. Add batches="),
        ({"batches": True, "prevalence": {"A": 0.5, "Z": 0.5}}, "names 'Z', but the classes are 'A', 'B'"),
        ({"batches": True, "prevalence": {"A": 0.5}}, "adding up to 1"),
        ({"batches": "site"}, "no column 'site'"),
        ({"batches": [None, "x"] * 15}, "15 samples have no batch"),
    ],
)
def test_bad_alignment_arguments(of_one, options, message):
    with pytest.raises(DataError, match=message):
        of_one.annotate(study(7), **options)


def test_studies_keep_all_their_genes_and_label_a_new_one(of_three, tmp_path):
    assert set(of_three.feature_names_in_) == set(GENES)
    assert of_three.selection_score_ > 0.9
    query = study(7, platform="linear")
    # Only two of the three studies have each of these genes.
    assert accuracy(of_three, query.drop(columns=GENES[50:251]), batches=True) >= 0.85
    assert accuracy(of_three, query, batches=True) == 1
    of_three.save(tmp_path / "model.delm")
    for how in (None, True):
        pd.testing.assert_frame_equal(
            load_model(tmp_path / "model.delm").annotate(query, batches=how), of_three.annotate(query, batches=how)
        )


def test_a_column_of_batches_is_a_list_of_studies(of_three):
    joined = pd.concat([table.assign(study=f"study {at}") for at, table in enumerate(STUDIES)])
    assert_same_model(estimator().fit(joined, "label", batches="study"), of_three)
    renamed = [STUDIES[0].rename(columns={"label": "type"}), *STUDIES[1:]]
    assert_same_model(estimator().fit(renamed, ["type", "label", "label"]), of_three)
    assert_same_model(
        estimator().fit([s.drop(columns="label") for s in STUDIES], [s["label"] for s in STUDIES]), of_three
    )


def test_genes_are_weighted_by_what_separates_classes_within_batches():
    studies = [study(1, "A" * 26 + "B" * 4), study(2, "A" * 4 + "B" * 26)]
    genes = estimator().fit(studies, "label").explain(10)["gene"]
    assert all(int(gene[1:]) % 5 == 0 for gene in genes)


def test_a_held_out_studys_labels_do_not_reach_its_predictions():
    shuffled = STUDIES[0].assign(label=np.random.default_rng(0).permutation(STUDIES[0]["label"]))
    before, after = (
        cross_validate(estimator(), [first, *STUDIES[1:]], "label").predictions for first in (STUDIES[0], shuffled)
    )
    pd.testing.assert_frame_equal(before[["label", "confidence"]][:30], after[["label", "confidence"]][:30])


def test_a_class_of_one_study_is_learned_and_called_confounded():
    with pytest.warns(UserWarning, match="single batch: 'C'. They are confounded"):
        model = estimator().fit([*STUDIES, study(4, "ABC" * 8)], "label")
    assert accuracy(model, study(7, "ABC" * 10), batches=True, prevalence=dict.fromkeys("ABC", 1 / 3)) >= 0.95


def test_studies_that_cannot_be_joined_are_refused():
    with pytest.raises(DataError, match=r"study 1 .* shares next to no gene"):
        estimator().fit([STUDIES[0], STUDIES[1].rename(columns=lambda name: name.replace("G", "probe"))], "label")
    with pytest.raises(DataError, match="know no batches"):
        ELMEnsembleClassifier.from_paper("elm").fit(STUDIES, "label")


def test_cross_validation_leaves_each_study_out():
    result = cross_validate(estimator(), STUDIES, "label")
    ours = result.folds[result.folds["method"] == "daskelm"]
    assert list(zip(ours["batch"], ours["samples"], strict=True)) == [("study 1", 30), ("study 2", 30), ("study 3", 27)]
    expected = estimator().fit(STUDIES[1:], "label").annotate(STUDIES[0], batches=True)
    assert list(result.predictions["label"][:30]) == list(expected["label"])
    assert result.scores["balanced_accuracy"].min() > 0.85


def test_studies_in_stores_on_a_cluster(of_three, two_workers, tmp_path):
    stores = [
        write_store(anndata.AnnData(table.drop(columns="label"), obs=table[["label"]]), tmp_path / f"{at}.zarr")
        for at, table in enumerate(STUDIES)
    ]
    expected = of_three.annotate(stores[1], batches=True)
    with active(two_workers):
        assert_same_model(estimator().fit(stores, "label"), of_three)
        pd.testing.assert_frame_equal(of_three.annotate(stores[1], batches=True), expected)


def test_the_commands_take_studies_and_batches(of_three, tmp_path):
    query = study(7, "A" * 20 + "B" * 5)
    for name, table in zip("abcq", [*STUDIES, query], strict=True):
        table.rename_axis("sample").to_csv(tmp_path / f"{name}.csv")
    run(*"train a.csv b.csv c.csv --label label --members 7 --keep 5 --hidden 60 -o m.delm".split(), cwd=tmp_path)
    done = run(*"predict m.delm q.csv -o calls.csv --prevalence A=0.8 --prevalence B=0.2 --batch".split(), cwd=tmp_path)
    assert "given mix of classes: A 80%, B 20% (--prevalence)" in done.stderr
    expected = of_three.annotate(query, batches=True, prevalence={"A": 0.8, "B": 0.2})
    np.testing.assert_allclose(pd.read_csv(tmp_path / "calls.csv")["confidence"], expected["confidence"], atol=1e-3)


@pytest.fixture(scope="module")
def of_cells():
    return estimator().fit(cell_study(0, 600), "label")


def test_aligned_cells_keep_known_types_and_lose_a_new_one(of_cells, caplog):
    query = cell_study(1, types="ABCDE")
    is_new = query.obs["label"].to_numpy() == "E"
    with caplog.at_level(logging.INFO):
        calls = of_cells.annotate(query, batches=True)
    assert "assumed" not in caplog.text
    assert np.mean((calls["call"] == query.obs["label"])[~is_new]) > 0.85
    assert np.mean(calls["call"][is_new] == "unassigned") > 0.8


def test_aligning_a_query_of_one_type_does_no_harm(of_cells):
    query = cell_study(2, 100, "B")
    assert accuracy(of_cells, query, batches=True) >= max(accuracy(of_cells, query) - 0.02, 0.9)


@pytest.mark.filterwarnings("ignore:.*padded")
@pytest.mark.parametrize("how", [None, True])
def test_cells_of_another_tissue_get_no_call(of_cells, how):
    assert np.mean(of_cells.annotate(cell_study(1, 100, tissue=1), batches=how)["call"] == "unassigned") > 0.95


@pytest.mark.parametrize("scale", ["centred", "unknown"])
def test_cells_on_another_scale_are_mapped(of_cells, scale):
    query = cell_study(0, 200)
    logged = np.log1p(values_of(query) * np.random.default_rng(0).uniform(5, 9, (200, 1))) ** 1.3
    query.X = (logged - logged.mean(axis=0)) / (logged.std(axis=0) + 1e-9) if scale == "centred" else logged
    with pytest.warns(UserWarning, match="centred.*on to the training cells") if scale == "centred" else nullcontext():
        assert accuracy(of_cells, query) > 0.9


def test_cell_studies_with_their_own_genes_and_scales():
    logged = cell_study(2, genes=slice(400))
    logged.X = sp.csr_matrix(np.log1p(1e4 * values_of(logged) / values_of(logged).sum(axis=1, keepdims=True)))
    model = estimator().fit([cell_study(1), logged, cell_study(3, genes=slice(200, None))], "label")
    assert (model.recipe_, model.n_features_in_) == ("cells", 600)
    assert model.selection_score_ > 0.9
    assert accuracy(model, cell_study(4), batches=True) > 0.95


def test_confidence_tells_right_from_wrong_on_a_small_cohort():
    model, query = estimator().fit(study(0, effect=0.2), "label"), study(0, "AB" * 200, effect=0.2)[30:]
    calls = model.annotate(query)
    is_right = calls["label"] == query["label"]
    assert calls["confidence"][is_right].mean() > calls["confidence"][~is_right].mean() + 0.05


def test_batches_that_each_hold_one_class_are_still_learned():
    data = plain_cells(300, 100, 3)
    with pytest.warns(UserWarning, match="confounded"):
        model = estimator().fit(data, "label", batches=data.obs["label"].to_numpy())
    assert model.score(data, "label") > estimator().fit(data, "label").score(data, "label") - 0.1


def test_a_query_needs_only_a_share_of_the_narrowest_studys_genes():
    model = estimator(min_coverage=0.8).fit([study(0), study(1, genes=slice(60))], "label")
    assert accuracy(model, study(2, genes=slice(60)), batches=True) > 0.8
    with pytest.raises(DataError, match="by importance is needed"):
        model.predict(study(2, genes=slice(10)))


@pytest.mark.filterwarnings("ignore:.*of the model's")
def test_a_gene_that_a_fold_never_measured_is_not_a_silent_one():
    studies = [cell_study(1, genes=slice(500)), cell_study(2, genes=slice(100, None))]
    assert cross_validate(estimator(), studies, "label", baseline=False).batches["unassigned"].max() < 0.3
    assert estimator().fit(studies, "label")._model.ensemble.novelty.silent_share[100] < 0.05


@pytest.mark.filterwarnings("ignore:.*padded")
def test_a_mostly_unlike_query_is_told_of_alignment(of_cells, caplog, tmp_path):
    of_cells.annotate(cell_study(0, 100))
    assert "Most samples" not in caplog.text
    of_cells.annotate(cell_study(1, 100, tissue=1))
    assert "Most samples are unlike training" in caplog.text
    caplog.clear()
    of_cells.annotate_to(tmp_path / "calls.zarr", cell_study(1, 100, tissue=1))
    assert "Most samples are unlike training" in caplog.text
