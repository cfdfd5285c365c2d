"""Messages speak the caller's language, and warnings point at the caller's line."""

import pickle
import re
from pathlib import Path

import pytest
from helpers import by_gene, cohort, run, saved

import daskelm
from daskelm import DataError, ELMEnsembleClassifier

SOURCE = Path(daskelm.__file__).parent


def test_one_fault_names_an_argument_in_python_and_a_flag_in_a_command(tmp_path):
    X, y = cohort(12, 50)
    y.iloc[0] = "alone"
    with pytest.raises(DataError, match=r"with drop_rare=True\.$") as caught:
        ELMEnsembleClassifier().fit(X, y)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(DataError, match=r"^pruning is 'best'"):
        ELMEnsembleClassifier(pruning="best").fit(X, y)
    y.to_csv(tmp_path / "labels.csv")
    train = ["train", saved(tmp_path / "x.tsv", by_gene(X)), "--labels", tmp_path / "labels.csv", "--label", "subtype"]
    assert run(*train, "--dry-run", expect=2).stderr.endswith("with --drop-rare.\n")
    assert "--prune is 'best'" in run(*train, "--dry-run", "--prune", "best", expect=2).stderr


def test_a_users_text_that_looks_like_a_flag_stays():
    assert str(DataError("The model's column 'a --scale b' is odd (--scale=none).")) == (
        "The model's column 'a --scale b' is odd (scale='none')."
    )


def test_every_flag_that_python_can_meet_has_a_python_name():
    files = [path for room in ("_api", "_core", "_data", "_model") for path in (SOURCE / room).rglob("*.py")]
    flags = {flag for path in files for flag in re.findall(r"(?<![^\s(\"])--([a-z][a-z-]+)", path.read_text())}
    assert len(flags) > 20
    assert not {flag for flag in flags if "--" in str(DataError(f"--{flag}"))}


def test_a_warning_points_at_the_callers_line():
    X, y = cohort(12, 50)
    y.iloc[0] = None
    with pytest.warns(UserWarning, match="no label") as caught:
        ELMEnsembleClassifier(1, n_hidden=5).fit(X, y)
    assert {warning.filename for warning in caught} == {__file__}


def test_no_message_carries_a_control_character(tmp_path):
    with pytest.raises(DataError, match=r"no\\x1bfile") as caught:
        daskelm.open_dataset(tmp_path / "no\x1bfile.csv")
    assert "\x1b" not in str(caught.value)


def test_an_option_of_another_call_comes_with_that_call(tmp_path):
    X, y = cohort(12, 50)
    model, query = ELMEnsembleClassifier(3).fit(X, y), X.rename(columns=lambda gene: gene.replace("ENSG", "probe"))
    with pytest.raises(DataError, match=r"\(open_dataset's gene_map=\).*\(the estimator's panel=\)"):
        model.predict(saved(tmp_path / "query.tsv", by_gene(query)))
    with pytest.raises(DataError, match="Name them alike, or train"):
        model.predict(query)
    with pytest.raises(DataError, match=r"Name their genes alike\.$"):
        model.fit([X, query], [y, y])


def test_a_flag_of_another_command_comes_with_that_command(tmp_path):
    X, y = cohort(12, 300)
    ELMEnsembleClassifier(3, min_coverage=0.1, random_state=0).fit(X, y).save(model := tmp_path / "model.delm")
    query = saved(tmp_path / "query.tsv", by_gene(X.iloc[:, :3]))
    assert (
        "(--gene-map), or train on the genes that the query has (daskelm train's --genes), or accept less with --"
        in (run("predict", model, query, expect=2).stderr)
    )
    assert "train's --genes), or accept less with --min-coverage" in run("inspect", query, "--model", model).stdout


def test_a_message_may_name_the_call_that_takes_an_option():
    assert str(DataError("Align it (annotate's --batch).")) == "Align it (annotate's batches=)."
