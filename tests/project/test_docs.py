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
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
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
        else:
            assert program in ("", "make", "pip"), f"no way to run {line!r}"
    if code := "\n".join(blocks(page, "python")):
        code = code.replace("ELMEnsembleClassifier(random_state", "ELMEnsembleClassifier(7, random_state")
        if "open_zarr" in code:
            run("convert", "cells.h5ad", "cells.zarr", cwd=folder)
        (folder / "page.py").write_text(code if "import daskelm" in code else SETTING + code)
        result = run_forked([], folder, 300, "page.py")
        assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_runs_as_written_and_draws_its_pictures(guide, tmp_path):
    pictures = re.findall(r"\]\(pictures/([^)]+)\)", guide.read_text())
    needs = ["Rscript"] * bool(blocks(guide, "r")) + ["chromium"] * ("cv.png" in pictures)
    if missing := [program for program in needs if not shutil.which(program)]:
        pytest.skip(f"needs {missing[0]} on PATH; .ci/run installs it")
    (tmp_path / "pictures").mkdir()
    command = [sys.executable, ROOT / "docs/run_guide.py", shutil.copy(guide, tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    assert pictures and sorted(pictures) == sorted(path.name for path in (tmp_path / "pictures").iterdir())


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
            link
        )
