import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_model, cohort

from daskelm import DataError, ELMEnsembleClassifier, load_model

X, Y = cohort(30, 80)


@pytest.fixture
def saved(tmp_path):
    ELMEnsembleClassifier(3, n_keep=3, n_hidden=10, random_state=0).fit(X, Y).save(tmp_path / "model.delm")
    return tmp_path / "model.delm"


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (ELMEnsembleClassifier(np.int64(5)), Y),
        (ELMEnsembleClassifier(5, n_keep=3, class_weight={2: 3.0}), pd.factorize(Y)[0]),
        (ELMEnsembleClassifier.from_paper("elm", n_hidden=9), (Y == "type0").to_numpy()),
        (ELMEnsembleClassifier(3, n_keep=3), Y.to_numpy(str)),
    ],
)
def test_round_trip(model, labels, tmp_path):
    model.fit(X, labels).save(tmp_path / "model.delm")
    loaded = load_model(tmp_path / "model.delm")
    assert_same_model(loaded, model)
    assert loaded.classes_.dtype == model.classes_.dtype
    query = cohort(30, 80, seed=1)[0]
    pd.testing.assert_frame_equal(loaded.annotate(query), model.annotate(query), check_exact=True)
    np.testing.assert_array_equal(loaded.predict_proba(query), model.predict_proba(query))
    pd.testing.assert_frame_equal(loaded.explain(), model.explain(), check_exact=True)
    # The file records the seed that was drawn, so the fit can be repeated.
    assert_same_model(loaded.fit(X, labels), model)


def test_it_holds_json_and_plain_arrays_only(saved):
    with zipfile.ZipFile(saved) as archive:
        document, *arrays = archive.namelist()
        assert json.loads(archive.read(document))["format_version"] == 3
        assert all(np.load(archive.open(name), allow_pickle=False).dtype.kind in "if" for name in arrays)


def test_damage_is_an_error_or_harmless(saved):
    whole, expected, rng = saved.read_bytes(), load_model(saved), np.random.default_rng(0)
    for length in (0, 10, len(whole) // 2, len(whole) - 1):
        saved.write_bytes(whole[:length])
        with pytest.raises(DataError, match=r"model\.delm is cut short"):
            load_model(saved)
    for place in rng.integers(0, len(whole), 150):
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :])
        try:
            assert_same_model(load_model(saved), expected)
        except DataError as error:
            assert "damaged" in str(error)


def test_a_newer_format_asks_for_an_upgrade(saved):
    with zipfile.ZipFile(saved, "w") as archive:
        archive.writestr("daskelm.json", '{"format": "daskelm-model", "format_version": 4}')
    with pytest.raises(DataError, match=r"version 4.*Upgrade"):
        load_model(saved)


def test_a_coverage_set_after_the_fit_is_saved(tmp_path):
    ELMEnsembleClassifier(3).fit(*cohort(12, 60)).set_params(min_coverage=0.7).save(tmp_path / "model.delm")
    assert load_model(tmp_path / "model.delm").min_coverage == 0.7


def test_whatever_was_set_after_the_fit_is_saved(tmp_path):
    codes, names = pd.factorize(Y)
    model = ELMEnsembleClassifier(3, rename=dict(enumerate(names)), random_state=0).fit(X, codes)
    changes = {"rename": {"a": "type0", "b": "type1"}, "hierarchy": {"type0": "t"}, "class_weight": {"type0": 2}}
    model.set_params(**changes, n_members=7, panel=5).save(tmp_path / "model.delm")
    loaded, (query, truth) = load_model(tmp_path / "model.delm"), cohort(30, 80, seed=1)
    assert loaded.get_params() == model.get_params() and not hasattr(loaded, "panel_")
    assert loaded.score(query, truth.replace({"type0": "a", "type1": "b"})) == model.score(query, truth) > 0.9
    assert "0 became type0" in loaded.validate(query, truth).methods
