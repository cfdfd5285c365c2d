"""The generated reference: it builds, has the whole interface, and its examples run."""

import doctest
import inspect
import re
import subprocess
import sys

import pytest
from helpers import ROOT

import daskelm

SURFACE = [line.partition(": ")[::2] for line in (ROOT / "tests/released/surface.txt").read_text().splitlines()]
OWNERS = {"model": "ELMEnsembleClassifier", "result": "Evaluation", "dataset": "Dataset", "plan": "FitPlan"}
SCORES = r"(baseline_)?(accuracy|balanced_accuracy|g_mean|macro_f1)(_sd)?"


def documented(name):
    """The name under which the reference has one of the pinned ones."""
    owner, _, member = re.sub(r"\[\w+\]", ".__getitem__", name).partition(".")
    return f"daskelm.{OWNERS[owner]}.{member}" if owner in OWNERS else name


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("sphinx", reason="needs the docs extra")
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "sphinx", "-q", "-W", ROOT / "docs", folder], check=True)
    return folder


@pytest.mark.slow
def test_the_reference_has_every_public_name_and_no_other(site):
    found = set(re.findall(r'<dt class="sig sig-object py" id="([^"]+)"', (site / "api.html").read_text()))
    parameters = {f"model.{name}" for name in daskelm.ELMEnsembleClassifier().get_params()}
    names = {name for name, _ in SURFACE if name.startswith(("daskelm.", *OWNERS))} - parameters
    assert found == set(map(documented, names)) - {"daskelm.__version__"} | {"daskelm.Dataset.__len__"}


@pytest.mark.slow
def test_the_reference_has_every_flag_of_every_command(site):
    sections = re.findall(r'(?s)<section id="daskelm-(\w+)">(.*?)</section>', (site / "cli.html").read_text())
    found = {f"daskelm {name} {flag}" for name, text in sections for flag in re.findall(r">(--?\w[\w-]*)<", text)}
    assert {name for name, _ in SURFACE if name.startswith("daskelm ") and " -" in name} <= found


@pytest.mark.slow
def test_no_page_fetches_anything(site):
    for path in [*site.rglob("*.html"), *site.rglob("*.css")]:
        assert not re.search(r"""(src=|<link[^>]*href=|url\(|@import )["']?(https?:)?//""", path.read_text()), path


def test_every_parameter_and_column_is_described():
    estimator, undescribed = daskelm.ELMEnsembleClassifier, []
    for name in estimator().get_params():
        assert re.search(rf"(?m)^{name} : .*\n    \S", inspect.getdoc(estimator)), name
    for name, detail in SURFACE:
        if (column := detail.removeprefix("column ")) != detail and not re.fullmatch(SCORES, column):
            owner, member = name.split(".")
            sources = [daskelm.Evaluation] if owner == "result" else [estimator.annotate, getattr(estimator, member)]
            undescribed += [(name, column)] * all(f"``{column}``" not in source.__doc__ for source in sources)
    assert not undescribed


def test_every_format_and_published_recipe_is_named():
    inputs, papers = (ROOT / "docs/inputs.md").read_text(), daskelm.ELMEnsembleClassifier.from_paper.__doc__
    for kind, _, name in (name.partition(" ") for name, _ in SURFACE):
        assert kind != "format" or f"`{name}`" in inputs
        assert kind != "paper" or f'"{name}"' in papers


def examples_of(name):
    return [test for test in doctest.DocTestFinder().find(getattr(daskelm, name), name, False, {}) if test.examples]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in daskelm.__all__ if name != "__version__" and examples_of(name)])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, (first, *later) = doctest.DocTestRunner(), examples_of(name)
    runner.run(first, clear_globs=False)
    for test in later:
        test.globs = dict(first.globs)
        runner.run(test)
    assert runner.tries and not runner.failures
