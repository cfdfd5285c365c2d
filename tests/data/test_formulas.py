"""What we write cannot become a spreadsheet formula, and reads back as it was."""

import csv

import pytest
from helpers import cohort, run
from hypothesis import given, settings
from hypothesis import strategies as st

from daskelm import ELMEnsembleClassifier, open_dataset
from daskelm._data.annotations import guarded, unguarded


@settings(derandomize=True, database=None)
@given(st.text("=+-@'\t\r a1.e", max_size=6))
def test_the_guard_is_reversible(text):
    assert unguarded(guarded(text)) == text
    assert not guarded(text).startswith(("=", "@", "\t", "\r"))


@pytest.mark.parametrize("text", ["-", "+", "-1", "+2.5e-3", "CD4+", "'tis"])
def test_harmless_text_stays(text):
    assert guarded(text) == text


def test_calls_are_guarded_and_read_back(tmp_path):
    counts, labels = cohort(12, 60, effect=1)
    counts = counts.rename(index={"P0": "=1+1", "P1": "-5", "P2": "@x"})
    labels = labels.replace({"type0": "+ve", "type1": "-", "type2": "=A1"}).to_numpy()
    ELMEnsembleClassifier(3, random_state=0).fit(counts, labels).save(tmp_path / "m.delm")
    counts.to_csv(tmp_path / "data.csv")
    command = "predict m.delm data.csv -o calls.csv --probabilities".split()
    assert "leading apostrophe" in run(*command, cwd=tmp_path).stderr
    header, *rows = csv.reader((tmp_path / "calls.csv").read_text().splitlines())
    assert [row[:2] for row in rows[:3]] == [["'=1+1", "'+ve"], ["-5", "-"], ["'@x", "'=A1"]]
    assert not any(name.startswith(("=", "+v")) for name in header)
    assert list(open_dataset(tmp_path / "data.csv", labels=tmp_path / "calls.csv").samples["label"]) == list(labels)
    run(*command, "--no-formula-guard", cwd=tmp_path)
    assert "\n=1+1,+ve," in (tmp_path / "calls.csv").read_text()
