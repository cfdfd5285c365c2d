"""Which labels are called on data from elsewhere, and adapting a model to a laboratory."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import cohort, run, values_of
from studies import cell_study, study

from daskelm import DataError, ELMEnsembleClassifier, load_model
from daskelm._core.calls.markers import N_MARKERS, Markers
from daskelm._core.stats import ClassStats
from daskelm._core.transform import Samples

pytestmark = pytest.mark.filterwarnings("ignore:.*(another scale or platform|mapped alone|no call, since)")


def small(**parameters):
    return ELMEnsembleClassifier(**{"n_members": 9, "n_hidden": 60, "random_state": 0} | parameters)


def shares(calls, truth):
    """Return those of the right calls and of the wrong ones."""
    call, truth = calls["call"].to_numpy(), np.asarray(truth)
    return np.mean(call == truth), np.mean((call != truth) & (call != "unassigned"))


@pytest.fixture(scope="module")
def of_cells():
    return small().fit(cell_study(0, 600), "label")


@pytest.fixture(scope="module")
def of_cohort():
    return small().fit(study(0, "AB" * 25, effect=0.35), "label")


def test_match_is_what_its_definition_gives():
    rng = np.random.default_rng(0)
    means, within, values = rng.gamma(1, 1, (9, 400)), rng.uniform(0.5, 1, 400), rng.gamma(1, 1, (5, 400))
    found = Markers(ClassStats.of(np.full(9, 50), means, within))(Samples.of(values)).match
    for at, own in enumerate(means):
        base, spread = np.quantile(np.delete(means, at, axis=0), 0.8, axis=0), within + np.median(within)
        rise = np.maximum(own - base, 0)
        weights = rise / spread * (rise / (own + 0.1)) ** 2
        weights[np.argsort(weights)[:-N_MARKERS]] = 0
        rest = weights == 0
        levels = np.linalg.lstsq((own / spread)[rest, None], (values / spread)[:, rest].T)[0][0]
        np.testing.assert_allclose(
            found[:, at], (values @ weights / levels - base @ weights) / (rise @ weights), atol=1e-4
        )


@pytest.mark.parametrize("change", ["deeper", "stimulated"])
def test_another_depth_or_state_keeps_its_call(of_cells, change):
    query, rng = cell_study(1), np.random.default_rng(0)
    rates = pd.DataFrame(values_of(query)).groupby(query.obs["label"].to_numpy()).transform("mean").to_numpy()
    rates = 40 * rates if change == "deeper" else rates * np.where(rng.random(600) < 0.05, 5, 1)
    query.X = sp.csr_matrix(rng.poisson(rates).astype(np.float32))
    calls = of_cells.annotate(query)
    assert shares(calls, query.obs["label"])[0] > 0.9 and 0.5 < calls["match"].median() < 1.5


def test_classes_that_a_panel_cannot_tell_apart_get_their_parent():
    rng, labels = np.random.default_rng(0), np.array(["CD4", "CD8", "B"] * 200)
    rates = np.full((600, 200), 0.3)
    rates[labels != "B", :20] = rates[labels == "B", 20:40] = rates[labels == "CD4", 180:190] = 4
    rates[labels == "CD8", 190:] = 4
    cells = pd.DataFrame(rng.poisson(rates)).add_prefix("G")
    model = small(hierarchy={"CD4": "T", "CD8": "T"}).fit(cells[:300], labels[:300])
    assert shares(model.annotate(cells[300:]), labels[300:])[0] > 0.95
    with pytest.warns(UserWarning, match="cannot tell 'CD4', 'CD8' from other classes"):
        calls = model.annotate(cells.iloc[300:, :100])
    assert shares(calls, np.where(labels[300:] == "B", "B", "T"))[0] > 0.95


def test_an_offset_that_takes_cells_from_their_markers_is_not_kept(of_cells, monkeypatch):
    query = of_cells._query(cell_study(0, 200), batches=True)
    values, (transform,) = query.contents.matrix.read(0, 200), query.predictor.transforms
    # An aligner that takes every cell for the first type would move the whole batch there.
    honest, n_asked = query.predictor._classify, iter(range(99))
    misled = lambda _, x: (None, np.eye(4)[np.zeros(200, int)]) if next(n_asked) in (1, 2, 3) else honest(x)  # noqa: E731
    monkeypatch.setattr(type(query.predictor), "_classify", misled)
    assert transform.step(Markers) and not query.predictor.align([values], 0, None).offset.any()


@pytest.mark.parametrize("form", ["integrated logs", "expected counts", "adjusted counts"])
def test_ordinary_scales_of_cells_are_read_rightly(of_cells, form):
    query, rng = cell_study(0, 300), np.random.default_rng(0)
    counts, before = values_of(query), shares(of_cells.annotate(query), query.obs["label"])[0]
    query.X = {
        "integrated logs": np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
        + rng.normal(0, 0.05, counts.shape),
        "expected counts": counts * rng.beta(8, 1, counts.shape) + (rng.random(counts.shape) < 0.15) * 1e-3,
        "adjusted counts": np.where((counts == 0) & (rng.random(counts.shape) < 0.01), -0.3, 1.7 * counts),
    }[form]
    with warnings.catch_warnings(action="error"):
        assert shares(of_cells.annotate(query), query.obs["label"])[0] > before - 0.05


def test_a_stated_scale_is_obeyed_though_a_few_values_are_negative():
    (X, y), (query, truth) = cohort(), cohort(seed=1)
    logs = np.log1p(query).mask(query == 0, -0.05)
    assert small().fit(X, y).score(logs, truth, scale="log1p") > 0.95


def test_sorted_bulk_samples_label_cells():
    cells, query = cell_study(0, 4000), cell_study(0, 200)
    pools = cells.to_df().groupby([cells.obs["label"].to_numpy(), np.arange(4000) % 4]).sum()
    model = small().fit(pools.reset_index(drop=True), pools.index.get_level_values(0))
    right, wrong = shares(model.annotate(query), query.obs["label"])
    assert model.recipe_ == "cohort" and right > 0.5 and wrong < 0.03


def test_scaled_cells_of_one_type_are_not_called_padded():
    def scaled(cells):
        logs = pd.DataFrame(np.log1p(cells.X.toarray()), cells.obs_names, cells.var_names)
        return anndata.AnnData((logs - logs.mean()) / logs.std().replace(0, 1), cells.obs)

    model = small().fit(cell_study(0, 300), "label")
    with pytest.warns(UserWarning, match="centred values") as said:
        model.annotate(scaled(cell_study(0, 60, types="A")))
    assert len(said) == 1


def test_several_cohorts_know_their_tissue_better_than_one():
    def of_tissue(seed, likeness):
        own, other = study(seed), study(seed, tissue=1)
        return (likeness * own.iloc[:, :-1] + (1 - likeness) * other.iloc[:, :-1]).assign(label=own["label"])

    studies, relative = [study(seed) for seed in range(4)], of_tissue(9, 0.4)
    one, several = small().fit(studies[0], "label"), small().fit(studies, "label")
    unlike = [np.mean(x["reason"] == "unlike training") for x in (one.annotate(relative), several.annotate(relative))]
    assert unlike[0] < 0.5 and unlike[1] > 0.9
    assert np.mean(several.annotate(study(9))["reason"] == "unlike training") < 0.1


def test_two_classes_of_noise_get_few_calls():
    model = small().fit(study(0, "AB" * 30, effect=0), "label")
    assert np.mean(model.annotate(study(0, "BA" * 50, effect=0)[60:])["call"] == "unassigned") > 0.7


def test_a_cohort_of_one_class_gets_few_wrong_calls(of_cohort):
    for seed in range(1, 4):
        calls = of_cohort.annotate(study(seed, "A" * 30, effect=0.35), batches=True)
        assert np.mean(calls["label"] == "B") > 0.3 and shares(calls, "A")[1] < 0.1


def test_a_cut_is_not_trusted_on_another_platform():
    model = small(sensitivity={"A": 0.9}).fit(study(0, "AB" * 25), "label")
    assert set(model.annotate(study(1, platform="linear"))["reason"]) == {"other platform"}


@pytest.mark.parametrize("is_labelled", [False, True])
def test_an_adapted_model_labels_a_laboratorys_samples_one_at_a_time(of_cohort, is_labelled, tmp_path):
    gains = []
    for seed in range(1, 4):
        data = study(seed, "AB" * 40, "linear", slice(20, None), effect=0.35)
        before = of_cohort.score(data[30:], "label")
        (of_cohort.adapt(data[:6], "label") if is_labelled else of_cohort.adapt(data[:30])).save(tmp_path / "site.delm")
        site = load_model(tmp_path / "site.delm")
        gains.append(site.score(data[30:], "label") - before)
        assert of_cohort.score(data[30:], "label") == before
    pd.testing.assert_frame_equal(site.annotate(data[40:41]), site.annotate(data)[40:41])
    assert np.mean(gains) > 0.1


def test_a_few_controls_set_a_cut(of_cohort):
    found = []
    for seed in range(1, 7):
        data = study(seed, "A" * 49 + "B" * 20, "linear", effect=0.35)
        calls = of_cohort.adapt(data[:9], "label", sensitivity={"A": 0.9}).annotate(data[9:])
        found.append([np.mean(calls["call"][:40] == "A"), np.mean(calls["call"][40:] == "B")])
    assert np.all(np.mean(found, axis=0) > [0.8, 0.5])


def test_a_model_of_cells_is_adapted_and_keeps_none_of_them(of_cells):
    query = cell_study(1)
    for site in (of_cells.adapt(query[:200]), of_cells.adapt(query[:200], "label")):
        assert site.score(query[200:], "label") >= of_cells.score(query[200:], "label") - 0.01
        assert {array.shape for array in (site._model.ensemble.site.gain, site._model.ensemble.site.shift)} == {(600,)}


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (slice(5), {}, "takes 8 samples"),
        (slice(0, 12, 2), {"y": "label"}, "one class cannot show"),
        (slice(0, 12, 2), {"y": "label", "sensitivity": {"B": 0.9}}, "No sample is of the class"),
        (slice(12), {"sensitivity": {"A": 0.9}}, "Give their labels"),
        (slice(4), {"y": list("XYXY")}, "No label is one of"),
        (slice(12), {"y": "label", "prevalence": {"A": 1}}, "Leave out prevalence"),
    ],
)
def test_what_cannot_measure_a_laboratory_is_refused(of_cohort, rows, arguments, message):
    with pytest.raises(DataError, match=message):
        of_cohort.adapt(study(1)[rows], **arguments)


def test_an_adapted_model_is_not_aligned_adapted_or_updated_again():
    site = small(updatable=True).fit(study(0), "label").adapt(data := study(1))
    for again in (
        lambda: site.predict(data, batches=True),
        lambda: site.adapt(data),
        lambda: site.update(data, "label"),
    ):
        with pytest.raises(DataError, match="adapted"):
            again()


def test_a_validation_says_that_the_model_was_adapted(of_cohort):
    for model, is_adapted in ((of_cohort, False), (of_cohort.adapt(study(1)), True)):
        assert ("beyond the model's adaptation" in repr(model.validate(study(2), "label"))) == is_adapted


def test_the_command_adapts(of_cohort, tmp_path):
    of_cohort.save(tmp_path / "model.delm")
    study(1, effect=0.35)[:6].to_csv(tmp_path / "local.csv")
    said = run("adapt", "model.delm", "local.csv", "--label", "label", "-o", "site.delm", cwd=tmp_path).stdout
    assert "6 labelled samples of local.csv" in said and load_model(tmp_path / "site.delm")._model.ensemble.site


@pytest.mark.filterwarnings("ignore:New classes")
def test_an_update_learns_a_new_tissue_and_not_a_new_platform():
    model = small(updatable=True).fit(study(0, "AB" * 25), "label")
    means = model._model.ensemble.stats.means
    model.update(study(1, "AAA" + "B" * 40, "linear"), "label")
    assert np.corrcoef(np.diff(means, axis=0), np.diff(model._model.ensemble.stats.means, axis=0))[0, 1] > 0.8
    with pytest.raises(DataError, match="platform cannot be told from their biology"):
        model.update(study(2, "C" * 10, "linear"), "label")
    liver = study(3, "C" * 60, tissue=1)
    assert shares(model.update(liver[:30], "label").annotate(liver[30:]), "C")[0] > 0.8


@pytest.mark.parametrize("lost", ["dropped", "blank"])
def test_centring_is_recognised_after_a_few_samples_are_lost(of_cohort, lost):
    query = study(8, "A" * 60, "centred").drop(columns="label")
    query = query[3:] if lost == "dropped" else query.mask(pd.Series(np.arange(60) < 3, query.index), axis=0)
    with warnings.catch_warnings(action="ignore"):
        assert set(of_cohort.annotate(query)["call"]) == {"unassigned"}


def test_a_cut_from_controls_holds_in_their_laboratory_and_on_no_other_platform(of_cohort):
    local = study(0, "AB" * 65, effect=0.35)[50:]
    local.iloc[:, :-1] += np.random.default_rng(5).normal(0, 0.4, 300)
    site = of_cohort.adapt(local[:18:2], "label", sensitivity={"A": 0.9})
    assert "unlike training" not in set(site.annotate(local[18:])["reason"])
    assert set(site.annotate(study(2, platform="linear"))["reason"]) == {"other platform"}


def test_a_model_that_was_told_the_mix_of_centred_values_calls_them(of_cohort):
    query = study(7, "AB" * 30, "centred", effect=0.35)
    for site in (of_cohort.adapt(query, prevalence={"A": 0.5, "B": 0.5}), of_cohort.adapt(query, "label")):
        assert shares(site.annotate(query), query["label"])[0] > 0.7


def test_genes_that_a_model_was_not_adapted_on_do_not_count_as_present(of_cohort):
    query = study(7, effect=0.35)
    site = of_cohort.adapt(query.iloc[:, [*range(100), 300]], "label")
    with pytest.raises(DataError, match=r"0 of the model's 300 genes .* among those that it was adapted on"):
        site.annotate(query.iloc[:, 100:])
