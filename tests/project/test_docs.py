"""Run the commands and the Python that the manual shows, page by page, and follow its links."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from forked import run_forked
from helpers import ROOT, blood, by_gene, cells, cohort, run

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
# These need a site, and `make test-deploy` tries what they show.
FOR_SITES = ("kubernetes", "jupyterhub", "hpc")
# What a page takes for granted.
SETTING = """
import daskelm, xarray
data = daskelm.open_dataset("counts.tsv.gz", labels="clinical.tsv")
model = daskelm.ELMEnsembleClassifier(5, n_keep=3, random_state=0).fit(data, "subtype")
"""


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def is_runnable(page):
    shown = "".join(blocks(page, "sh") + blocks(page, "python"))
    return page.stem not in FOR_SITES and re.search(r"(?m)^(daskelm |import |from |xarray)", shown)


@pytest.fixture
def folder(tmp_path):
    counts, labels = cohort(18, 60)
    labels = labels.replace({"type0": "B", "type1": "NK"}).to_frame().assign(patient=[n // 2 for n in range(18)])
    labels.to_csv(tmp_path / "clinical.tsv", sep="\t")
    for name in ("counts.tsv.gz", "new_counts.tsv.gz"):
        by_gene(counts, path_or_buf=tmp_path / name)
    atlas = cells(300, 100)
    atlas.obs["cell_type"] = atlas.obs["label"]
    atlas.write_h5ad(tmp_path / "cells.h5ad")
    for seed, name in enumerate(["berlin", "lagos", "lima", "new_site"]):
        counts, labels = cohort(12, 60, seed=seed, n_classes=2)
        counts = counts.rename(index=f"{name}-{{}}".format).iloc[:, seed:]
        (np.log2(counts + 0.5) if seed % 2 else counts).to_csv(tmp_path / f"{name}.csv")
        status = labels.replace({"type0": "TB", "type1": "healthy"}).set_axis(counts.index).rename("status")
        status.to_csv(tmp_path / f"{name}_labels.csv")
    atlas = cells(600, 100)
    atlas.obs = atlas.obs.assign(cell_type=atlas.obs["label"], donor=[f"d{n % 2}" for n in range(600)])
    atlas.obs["lineage"] = atlas.obs["label"].replace({"c0": "T", "c1": "T"})
    atlas.obs["leiden"], atlas.layers["counts"] = atlas.obs["label"].str[1:], atlas.X
    names = {"c0": "CD4 T", "c1": "CD8 T", "c2": "B"}
    for at, (name, column, own) in enumerate([("blood", "label", {}), ("marrow", "cell_type", {"c2": "B cell"})]):
        part = atlas[200 * at : 200 * at + 200].copy()
        part.obs[column] = part.obs[column].replace(names | own)
        part.write_h5ad(tmp_path / f"{name}.h5ad")
    for at, name in enumerate(["droplets", "plates", "query"]):
        atlas[200 * at : 200 * at + 200].copy().write_h5ad(tmp_path / f"{name}.h5ad")
    (pbmc := blood()).write_h5ad(tmp_path / "pbmc.h5ad")
    pbmc.to_df().groupby(pbmc.obs["label"].to_numpy()).mean().to_csv(tmp_path / "means.csv")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(is_runnable, PAGES)), ids=lambda page: page.stem)
def test_what_a_page_shows_runs(page, folder):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program == "daskelm":
            # A small pool saves most of the time. A page's own size would come later, and win.
            pool = ["--members", 7] if arguments[0] in ("train", "cv") else []
            run(arguments[0], *pool, *arguments[1:], cwd=folder)
        elif program == "cp":
            for source in arguments[:-1]:
                shutil.copy(ROOT / source, folder)
        else:
            assert program in ("", "make", "pip"), f"no way to run {line!r}"
    if code := "\n".join(blocks(page, "python")):
        code = code.replace("ELMEnsembleClassifier(random_state", "ELMEnsembleClassifier(7, random_state")
        if "open_zarr" in code:
            run("convert", "cells.h5ad", "cells.zarr", cwd=folder)
        (folder / "page.py").write_text(code if "import daskelm" in code else SETTING + code)
        if "Client(" in code:  # its workers import the script
            result = subprocess.run(
                [sys.executable, "page.py"], cwd=folder, capture_output=True, text=True, timeout=300
            )
        else:
            result = run_forked([], folder, 300, "page.py")
        assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
            link
        )


def reference_entries():
    """The Python reference's table rows, and its sections, by the public names that they spell out in full."""
    entries = {}
    for section in re.split(r"(?m)^(?=#+ [A-Z`])", (ROOT / "docs/python.md").read_text()):
        for line in section.splitlines():
            is_row = line.startswith("|")
            for name in re.findall(r"`((?:daskelm|model|result|dataset|plan(?=\.))[\w.\[\]]+)", line):
                entries[name] = line if is_row else section
    return entries


def test_the_python_reference_has_every_public_name_argument_default_and_column():
    entries, page, missing = reference_entries(), (ROOT / "docs/python.md").read_text(), []
    parameters = entries["daskelm.ELMEnsembleClassifier"]
    for line in (ROOT / "tests/released/surface.txt").read_text().splitlines():
        name, _, detail = line.partition(": ")
        text = entries.get(name, "").replace('"', "'")
        if name.startswith(("daskelm ", "chart.")):
            continue
        if name.startswith(("format ", "paper ")):
            is_there = f"`{name.split()[1]}`" in page
        elif not detail:
            is_there = text or (name.startswith("model.") and f"| `{name.removeprefix('model.')}` |" in parameters)
        elif (column := detail.removeprefix("column ")) != detail:
            is_score = column in ("accuracy", "balanced_accuracy", "g_mean", "macro_f1") and "the scores" in text
            is_there = is_score or f"`{column}`" in text
        else:
            argument, _, default = map(re.escape, detail.rpartition(" (")[0].partition(" = "))
            in_signature = rf"[(* ]{argument}={default}[,)]" if default else rf"[(* ]{argument}[,)]"
            is_there = re.search(rf"{in_signature}|`{argument}`[^|]*\| `{default}` \|", text)
        missing += [] if is_there else [line]
    assert not missing


def test_the_python_reference_names_nothing_that_is_not_public():
    surface = {line.partition(": ")[0] for line in (ROOT / "tests/released/surface.txt").read_text().splitlines()}
    assert not reference_entries().keys() - surface
