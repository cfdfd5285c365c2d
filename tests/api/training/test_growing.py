"""Updates, against training on everything."""

import zipfile

import numpy as np
import pytest
from helpers import assert_same_model, cells, cohort, run
from numpy.testing import assert_allclose, assert_array_equal

import daskelm
from daskelm import DataError, ELMEnsembleClassifier
from daskelm._core.growth import FEWEST_IN_STATE, States, Variation, simulated, variation_of
from daskelm._core.stats import ClassStats


def small(**parameters):
    return ELMEnsembleClassifier(3, n_keep=3, n_hidden=40, random_state=0, **{"updatable": True} | parameters)


def logged(*arguments, **options):
    counts, labels = cohort(*arguments, **options)
    return np.log2(counts + 0.5), labels


def test_merged_moments_are_those_of_all_the_samples():
    X, y = logged(90)
    # A gene that only a sample or two express is kept out of a model.
    X = X.loc[:, (X[:30] > X.min()).sum() > 5]
    model = small(scale="none").fit(X[:30], y[:30]).update(X[30:50], y[30:50]).update(X[50:].iloc[:, ::-1], y[50:])
    moments, means = model._model.ensemble.stats, X.groupby(y).mean()
    assert_array_equal(moments.counts, [30, 30, 30])
    assert_allclose(moments.means, means, atol=1e-4)
    assert_allclose(moments.within, (X - means.loc[y].to_numpy()).std(ddof=0), atol=1e-3)


def test_simulated_samples_have_the_moments():
    rng = np.random.default_rng(0)
    factors, means = rng.normal(size=(6, 2)).astype("f4"), rng.normal(size=(2, 6)).astype("f4")
    covariance = factors @ factors.T + np.eye(6)
    stats = ClassStats.of(np.array([5, 5]), means, np.sqrt(np.diag(covariance)))
    variation = Variation(factors, States(np.empty(0, int), np.empty(0), np.empty((0, 6))))
    values, labels = simulated(stats, variation, np.arange(6), np.array([20_000, 10_000]), rng)
    assert_allclose([values[labels == at].mean(axis=0) for at in (0, 1)], means, atol=1e-4)
    assert_allclose(np.cov((values - means[labels]).T), covariance, atol=0.15)


def one_class(values):
    stats = ClassStats.of(np.array([len(values)]), values.mean(axis=0)[None], values.std(axis=0))
    return stats, variation_of(stats, np.arange(values.shape[1]), [values], np.zeros(len(values), int))


def test_a_simulated_class_keeps_its_states():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 30)) + np.where(np.arange(400) < 100, 3, -1)[:, None]
    levels = simulated(*one_class(values), np.arange(30), np.array([4000]), rng)[0].mean(axis=1)
    # One Gaussian would put a third of them between the two.
    assert np.mean(np.abs(levels - 1) < 1) < 0.02
    assert np.mean(levels > 1) == pytest.approx(0.25, abs=0.02)


def test_no_state_shows_an_odd_sample():
    values = np.random.default_rng(0).normal(size=(200, 30))
    values[:3] += 50 * np.eye(3, 30)
    states = one_class(values)[1].states
    assert len(states.sizes) > 1
    assert states.sizes.min() >= FEWEST_IN_STATE
    assert np.abs(states.offsets).max() < 10


def test_a_saved_model_learns_a_class_of_cells(tmp_path):
    data = cells(1200, 400)
    train, test = data[:800], data[800:].copy()
    is_old = train.obs["label"] != "c1"
    small().fit(train[is_old].copy(), "label").save(tmp_path / "old.delm")
    with pytest.warns(UserWarning, match="New classes: 'c1'"):
        grown = daskelm.load_model(tmp_path / "old.delm").update(train[~is_old].copy(), "label")
    assert list(grown.classes_) == ["c0", "c1", "c2", "c3", "c4"]
    assert grown.score(test, "label") > small().fit(train.copy(), "label").score(test, "label") - 0.04
    assert (grown.predict(test)[test.obs["label"] == "c1"] == "c1").mean() > 0.7
    grown.save(tmp_path / "new.delm")
    assert_same_model(daskelm.load_model(tmp_path / "new.delm"), grown)


@pytest.mark.filterwarnings("ignore:X has 290")
def test_a_new_study_loses_its_offset_and_its_gaps_change_no_mean():
    (X, y), (new, labels) = logged(), logged(seed=1)
    offset = np.random.default_rng(0).normal(0, 0.3, 300)
    plain, shifted = (
        small(scale="none").fit(X, y).update(values.iloc[:, 10:], labels, new_study=True)._model.ensemble.stats
        for values in (new, new + offset)
    )
    assert_allclose(shifted.means, plain.means, atol=1e-4)
    assert_allclose(plain.means[:, :10], X.groupby(y).mean().iloc[:, :10], atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*another scale or platform")
def test_a_model_of_several_studies_grows():
    (first, y), (second, _), (new, labels), (test, truth) = (logged(30, seed=seed) for seed in range(4))
    model = small().fit([first, second + 1], [y.to_numpy()] * 2).update(new, labels)
    assert list(model._model.class_sizes) == [30] * 3
    assert model.score(test, truth) > 0.9


def test_no_array_of_the_file_has_a_row_for_each_sample(tmp_path):
    small().fit(data := cells(777, 200), "label").save(tmp_path / "model.delm")
    with zipfile.ZipFile(tmp_path / "model.delm") as archive:
        shapes = [np.load(archive.open(name)).shape for name in archive.namelist() if name.endswith(".npy")]
    assert (200, 50) in shapes
    assert not [shape for shape in shapes if data.n_obs in shape]


@pytest.mark.filterwarnings("ignore:No training label")
def test_new_labels_are_renamed_and_parents_left_out():
    X, y = cohort()
    model = small(rename={"zero": "type0"}, hierarchy={"type0": "both", "type1": "both"}).fit(X, y)
    with pytest.warns(UserWarning, match="2 of 6 samples are labelled only with a parent"):
        model.update(X[:6], ["zero", "both", "type2"] * 2)
    assert list(model._model.class_sizes) == [22, 20, 22]
    with pytest.warns(UserWarning, match="New classes"):
        assert model.update(X[:3], ["other"] * 3).predict_proba(X).shape == (60, 4)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["type0", "type0", "odd"], {}, "only 1 sample: 'odd'"),
        ([None] * 3, {}, "No new sample has a label"),
        ([7, 7, 7], {}, "mixes text and numbers"),
        (["odd"] * 3, {"new_study": True}, "share no class"),
    ],
)
def test_a_refused_update_leaves_the_model_as_it_was(labels, options, message):
    X, y = cohort(30, 80)
    model = small().fit(X, y)
    with pytest.raises(DataError, match=message):
        model.update(X[:3], labels, **options)
    assert_same_model(model, small().fit(X, y))


def test_only_an_updatable_model_is_updated():
    X, y = cohort(30, 80)
    with pytest.raises(DataError, match="updatable=True"):
        small(updatable=False).fit(X, y).update(X, y)


def test_the_command_updates_and_the_model_tells_of_it(tmp_path):
    for name, seed in (("old", 0), ("new", 1)):
        X, y = cohort(30, 80, seed=seed)
        X.assign(subtype=y).to_csv(tmp_path / f"{name}.csv")
    run("train", "old.csv", "--label", "subtype", "--members", 3, "--updatable", "-o", "old.delm", cwd=tmp_path)
    run("update", "old.delm", "new.csv", "--label", "subtype", "-o", "old.delm", cwd=tmp_path, expect=2)
    run("update", "old.delm", "new.csv", "--label", "subtype", "-o", "new.delm", cwd=tmp_path)
    assert "new.csv" in run("inspect", "new.delm", cwd=tmp_path).stdout
    run("report", "new.delm", "-o", "new.html", cwd=tmp_path)
    assert "is a simulated figure" in (tmp_path / "new.html").read_text()


TREE = {"type0": "T", "type1": "T"}


@pytest.mark.filterwarnings("ignore:New classes")
@pytest.mark.parametrize("hierarchy", [TREE, "parent"])
def test_a_class_gives_way_to_its_children(hierarchy, tmp_path):
    X, y = logged(150)
    data = X.assign(label=y, parent=y.replace(TREE))
    model = small(hierarchy=hierarchy if hierarchy == "parent" else None)
    old = data[:60] if hierarchy == "parent" else data[:60].drop(columns="parent")
    model.fit(old.assign(label=y[:60].replace(TREE)), "label").set_params(hierarchy=hierarchy)
    with pytest.warns(UserWarning, match="'T' will be known only by the children"):
        model.update(data[60:120][old.columns], "label").save(tmp_path / "m")
    model = daskelm.load_model(tmp_path / "m")
    assert list(model.classes_) == ["type0", "type1", "type2"] and dict(model._model.hierarchy) == TREE
    assert list(model._model.class_sizes) == [20, 20, 40] and model.score(X[120:], y[120:]) > 0.9
    with pytest.warns(UserWarning, match="20 of 30 samples are labelled only with a parent") as said:
        model.update(X[120:], y[120:].replace(TREE))
    assert len(said) == 1


@pytest.mark.filterwarnings("ignore:New classes", "ignore:1 of 30 samples")
def test_whole_numbers_stay_so_when_new_labels_have_a_gap():
    X, y = logged(90)
    numbers = y.str[-1].astype(int).to_numpy()
    old = np.flatnonzero(numbers[:60] < 2)
    model = small().fit(X.iloc[old], numbers[old]).update(X[60:], np.append(numbers[60:-1], np.nan))
    assert model.classes_.tolist() == [0, 1, 2] and model.classes_.dtype.kind == "i"


@pytest.mark.filterwarnings("ignore:A model of several cohorts")
def test_data_that_the_model_has_learned_is_recognised():
    X, y = logged(120)
    model = small().fit([X[:30], X[30:60]], [y[:30], y[30:60]]).update(X[60:90], y[60:90])
    for rows in (slice(30, 60), slice(60, 90)):
        with pytest.warns(UserWarning, match="seems to be the model's training data"):
            assert "from which the model has learned" in model.validate(X[rows], y[rows]).methods
    assert "has learned" not in model.validate(X[90:], y[90:]).methods
    with pytest.warns(UserWarning, match="count twice"):
        model.update(X[:30], y[:30])
