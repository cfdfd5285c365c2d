"""Labels come back as they were given, and what is no label or no matrix is told apart."""

import io
import json
import os

import numpy as np
import pandas as pd
import pytest
from helpers import cells, cohort, run

from daskelm import DataError, ELMEnsembleClassifier, cross_validate, load_model
from daskelm._data.outputs import table_writer

X, Y = cohort(36, 60, effect=1.5)
CODES = np.arange(36) % 3
FORMS = {
    "padded": np.array([" a", "b  b", "c\t"], object)[CODES],
    "bytes": np.array([b"a", b"\xe9", b"c "])[CODES],
    "bytes as objects": pd.Series([b"a", b"\xe9", b"c"] * 12),
    "padded categories": pd.Categorical(["a ", "b ", "c "] * 12),
}


def small(**parameters):
    return ELMEnsembleClassifier(3, n_keep=3, n_hidden=20, random_state=0, **parameters)


def validated(labels, **parameters):
    return cross_validate(small(**parameters), X, labels, n_folds=2, n_repeats=1, baseline=False)


@pytest.mark.parametrize("form", FORMS)
def test_labels_keep_their_values_through_a_file(form, tmp_path):
    labels = FORMS[form]
    weights = {np.asarray(labels).tolist()[1]: 2}
    small(class_weight=weights).fit(X, labels).save(tmp_path / "m.delm")
    model = load_model(tmp_path / "m.delm")
    assert model.predict(X).tolist() == model.annotate(X)["label"].tolist() == list(labels)
    assert (model.score(X, labels), model.class_weight) == (1, weights)


def test_bytes_are_shown_as_text(tmp_path):
    model = small(class_weight={b"a": 2}).fit(X, FORMS["bytes"])
    assert model.annotate(X, novelty_quantile=0)["call"].iloc[0] == "a"
    model.save(tmp_path / "m.delm")
    assert json.loads(run("inspect", tmp_path / "m.delm", "--json").stdout)["classes"]["a"] == 12
    assert validated(FORMS["bytes"]).predictions["truth"].tolist() == list(FORMS["bytes"])


@pytest.mark.parametrize(
    "labels",
    [
        pd.array([0, 1, 2] * 11 + [None] * 3, "Int64"),
        pd.Categorical([0, 1, 2] * 11 + [None] * 3),
        [0, 1, 2] * 11 + [pd.NA] * 3,
        np.ma.masked_equal([0, 1, 2] * 11 + [9] * 3, 9),
        np.array([0, 1, 2] * 11 + [-(2**31)] * 3, np.int32),
    ],
)
def test_integers_with_gaps_stay_integers(labels):
    with pytest.warns(UserWarning, match="3 of 36 samples have no label"):
        model = small().fit(X, labels)
    assert (model.classes_.tolist(), model.classes_.dtype.kind) == ([0, 1, 2], "i")
    with pytest.warns(UserWarning, match="not scored"):
        assert model.score(X, labels) == 1


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["T cell", "T cell ", "B"], "only by white space"),
        (["T\xa0cell", "T cell", "B"], "only by white space"),
        (["T", "B", "unknown"], "may stand for no label: 'unknown'"),
        (["T", "B", "Not_Assigned"], "may stand for no label"),
    ],
)
def test_doubtful_labels_stay_classes_with_a_warning(names, message):
    with pytest.warns(UserWarning, match=message):
        assert small().fit(X, names * 12).classes_.tolist() == sorted(names)


@pytest.mark.parametrize("labels", [40 + np.arange(36) * 7 // 8 * 3, [f"id{n}" for n in range(36)]])
def test_measurements_and_ids_are_not_rare_classes(labels):
    with pytest.raises(DataError, match="not like classes") as error:
        small().fit(X, labels)
    assert "rare" not in str(error.value)


def test_numbers_among_words_do_not_become_words():
    with pytest.raises(DataError, match="mixes text and numbers"):
        small().fit(X, [1, 2, "c"] * 12)


def test_labels_that_no_file_can_hold_are_refused(tmp_path):
    with pytest.raises(DataError, match="Interval cannot be saved"):
        small().fit(X, pd.Series(pd.cut(CODES, 3))).save(tmp_path / "m.delm")


@pytest.mark.parametrize("genes", [X, X.set_axis(range(60), axis=1)])
def test_the_training_frame_is_a_query(genes, tmp_path):
    frame = genes.assign(label=Y, donor=np.arange(36) // 6)
    small().fit(frame, "label", "donor").save(tmp_path / "m.delm")
    model = load_model(tmp_path / "m.delm")
    assert list(model.predict(frame)) == list(Y)
    frame["other"] = Y.where(CODES > 0, "else")
    assert model.score(frame, "other") == pytest.approx(2 / 3)
    assert model.score(frame, "other", sample_weight=CODES) == 1


@pytest.mark.parametrize("data", [{"a": X}, [[X], [X]], [X, "no row", 1], (row for row in ())])
def test_what_is_no_matrix_is_refused(data):
    with pytest.raises(DataError, match=r"X is (a|of the type) "):
        small().fit(X, Y).predict(data)
    if not isinstance(data, list):
        with pytest.raises(DataError, match="X is of the type "):
            small().fit(data, Y)


def test_a_list_of_anndata_is_not_unpacked(monkeypatch):
    data = cells(20, 50)
    monkeypatch.setattr(type(data), "__getitem__", lambda *_: pytest.fail("it was unpacked"))
    with pytest.warns(UserWarning, match="a copy of study 1"):
        model = small().fit([data, data], "label")
    assert len(model.predict([data, data])) == 40
    with pytest.raises(DataError, match="no row of numbers"):
        small().fit([[data], [data]], "label")
    assert small().fit(X.to_numpy().tolist(), list(Y)).score(list(X.to_numpy()), Y) == 1


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    labels = ["\x1b[2Ja", "b\x9b", "c\u202e"] * 12
    small().fit(X, labels).save(tmp_path / "m.delm")
    for text in (repr(validated(labels)), run("inspect", tmp_path / "m.delm").stdout):
        assert r"\x1b[2Ja" in text
        assert not set(text) & set("\x1b\x9b\u202e")


def test_a_table_escapes_control_characters_on_a_terminal_alone():
    table, (screen, terminal) = pd.DataFrame({"label": ["\x1b[2Ja"]}), os.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "wb", 0) as file, io.BytesIO() as piped:
        for sink in (file, piped):
            with table_writer(sink, "-") as write:
                write(table)
        assert [shown.readline().split()[-1] for _ in range(2)] == [b"label", rb"\x1b[2Ja"]
        assert b"\t\x1b[2Ja" in piped.getvalue()
