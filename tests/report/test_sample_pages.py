"""The page that each of a few samples gets in the report of a query."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, cells, started
from studies import study

from daskelm import ELMEnsembleClassifier, load_model, open_dataset
from daskelm._api.describing import sample_pages
from daskelm._api.querying.calls import REASONS
from daskelm._core.calls.class_plane import RIDGE, place_between
from daskelm._core.embedding.projection import Embedding

pytest.importorskip("matplotlib", reason="needs the report extra")
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(missing values|of the model's|another scale|no call|assumed mix|are zero)"
)

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
LABELS = {"A": "<script>x()</script>", "B": "{{ 7*7 }} & co", "C": "sample", "D": "a class with a long name " * 2 + "!"}


def estimator(**parameters):
    return ELMEnsembleClassifier(7, n_keep=5, n_hidden=40, random_state=0, **parameters)


def marked_up(table):
    genes = table.drop(columns="label").rename(columns='"><img src={}>'.format, index="<u>{}".format)
    return genes.assign(label=table["label"].map(LABELS).to_numpy())


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def pages_of(model, query, folder, **options):
    model.annotate_to(folder / "calls.tsv", query, report=folder / "calls.html", **options)
    return re.findall(r"(?s)<section.*?</section>", (folder / "calls.html").read_text(encoding="utf-8"))


def gene_rows(page):
    rows = re.findall(r"(?s)<tr>(.*?)</tr>", re.search(r'(?s)"levels">.*?</thead>(.*?)</table>', page)[1])
    cells = [list(map(text_of, re.findall(r"(?s)<t[hd]>(.*?)</t[hd]>", row))) for row in rows]
    return {gene: [float(x.replace(",", "")) for x in numbers] for gene, *numbers, _ in cells}


@pytest.fixture(scope="module")
def split():
    table = marked_up(study(0, "ABCD" * 16, effect=0.2))
    return table[:56], table[56:]


@pytest.fixture(scope="module")
def model(split):
    return estimator(scale="none").fit(split[0], "label")


def test_each_page_agrees_with_the_table_the_explanation_and_the_data(model, split, tmp_path, small_blocks):
    training, query = split
    pages, calls = pages_of(model, query, tmp_path), model.annotate(query)
    explained, means = model.explain(8, samples=query), training.groupby("label").mean()
    probabilities = pd.DataFrame(model.predict_proba(query), query.index, model.classes_)
    assert len(pages) == len(query) and (calls["reason"] == "").any()
    for page, (sample, call) in zip(pages, calls.iterrows(), strict=True):
        text, own = text_of(page), probabilities.loc[sample].sort_values(ascending=False)
        verdict = "No call" if call.reason else f"Call: {call.call}"
        assert text.startswith(f"Sample {sample} For research use only. This is not a diagnosis. {verdict}")
        assert all(f"{label} {p:.0%}" in text for label, p in own.items() if 0.01 <= p <= 0.99)
        rows = gene_rows(page)
        assert list(rows) == list(explained.loc[explained["sample"] == sample, "gene"])
        for gene, numbers in rows.items():
            assert numbers == pytest.approx([query.loc[sample, gene], *means.loc[own.index, gene]], abs=0.006)
        n, _, right = min(model._model.ensemble.calibration.reliability, key=lambda x: abs(x[1] - call.confidence))
        assert (f"right {n * right:.0f} times in {n:.0f}" in text) == (call.reason != "unlike training")
    assert not re.search("<(script|img|u)\\b", (tmp_path / "calls.html").read_text(encoding="utf-8"))


def test_a_sample_without_a_call_is_told_why_and_what_to_do(model, split, tmp_path):
    query = pd.concat([split[1][:1], split[1][1:2].assign(**dict.fromkeys(model.feature_names_in_, 0.0))])
    query = pd.concat([query, marked_up(study(7, "A", tissue=1))])
    pages = list(map(text_of, pages_of(model, query, tmp_path, min_confidence=1.0)))
    for text, why in zip(pages, ["cannot tell its classes apart", "zero or missing", "not resemble"], strict=True):
        assert why in text and "What to do" in text and "Call:" not in text
    assert "%" not in pages[1].partition("Data:")[0]
    assert "do not apply" in pages[2] and "held-out" not in pages[2]


@pytest.mark.parametrize("reason", [*REASONS[1:], "<new>"])
def test_every_reason_has_its_own_words_and_an_unknown_one_is_named(model, split, tmp_path, monkeypatch, reason):
    true = sample_pages.call_columns
    monkeypatch.setattr(sample_pages, "call_columns", lambda *arguments: true(*arguments) | {"reason": [reason]})
    (page,) = pages_of(model, split[1][:1], tmp_path)
    assert (f"for this reason: {reason}." in text_of(page)) == (reason not in REASONS)


def test_a_gene_that_was_not_measured_is_never_shown(split, tmp_path):
    model, query = ELMEnsembleClassifier.from_paper("elm", random_state=0).fit(split[0], "label"), split[1][:1]
    absent, blank, *_ = gene_rows(pages_of(model, query, tmp_path)[0])
    (page,) = pages_of(model, query.drop(columns=absent).assign(**{blank: np.nan}), tmp_path)
    assert gene_rows(page) and not {absent, blank} & gene_rows(page).keys()
    means = split[0].groupby("label").mean()
    for gene, (_, *numbers) in gene_rows(page).items():
        assert sorted(numbers) == pytest.approx(sorted(means[gene]), abs=0.006)
    assert "Do not rely on them" in page and "band" not in page


def test_a_parents_call_gives_the_groups_probability(tmp_path):
    data = cells(300, 200, 12, density=0.3)
    model, query = estimator(hierarchy={f"c{n}": "all" for n in range(12)}).fit(data, "label"), data[:3].copy()
    pages = list(map(text_of, pages_of(model, query, tmp_path, min_confidence=0.999999)))
    assert all("Call: all" in text and "(over 99% in all)" in text and "and 2 more" in text for text in pages)


def test_a_page_says_whether_its_sample_was_mapped_or_aligned(tmp_path):
    model, query = estimator().fit(study(0), "label"), study(7, "AB" * 5, "linear")
    pages = pages_of(model, query, tmp_path, batches=["large"] * 8 + ["small"] * 2)
    assert [("aligned together" in page, "be mapped" in page) for page in pages] == [(1, 0)] * 8 + [(0, 1)] * 2


def test_many_samples_get_no_pages_and_are_not_named(model, split, tmp_path):
    assert len(pages_of(model, split[0][: sample_pages.MOST_PAGES], tmp_path)) == sample_pages.MOST_PAGES
    assert not pages_of(model, split[0][: sample_pages.MOST_PAGES + 1], tmp_path)
    text = text_of((tmp_path / "calls.html").read_text(encoding="utf-8"))
    assert "up to 24 samples" in text and split[0].index[0] not in text


@pytest.mark.parametrize("name", ["1/cells", "1/cohort", "1/paper", "2/panel"])
def test_a_released_model_gives_pages(name, tmp_path):
    data = open_dataset(ROOT / "tests/released/1" / ("cells.zarr" if "cells" in name else "cohort.zarr"))
    pages = pages_of(load_model(ROOT / f"tests/released/{name}.delm"), data[:2], tmp_path)
    assert len(pages) == 2 and all(gene_rows(page) and "nan" not in page for page in pages)


def test_the_axis_and_its_spread_are_those_of_the_samples():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [50, 100, 150])
    points = rng.normal(size=(300, 5)) @ rng.normal(size=(5, 5)) + rng.normal(0, 2, (3, 5))[labels]
    means, covariance = np.array([points[labels == x].mean(axis=0) for x in range(3)]), points.T @ points / 300
    embedding = Embedding(np.arange(5), np.zeros(5), np.ones(5), means, np.eye(5), covariance, np.zeros(5))
    places, spreads = np.array([place_between(embedding, np.bincount(labels) / 300, x, 2, 0) for x in points]).T
    centres = np.array([places[labels == x].mean() for x in range(3)])
    assert centres[[2, 0]] == pytest.approx([0, 1])
    assert spreads == pytest.approx(np.std(places - centres[labels]))
    scores = points @ np.linalg.inv(covariance + RIDGE * np.mean(points**2) * np.eye(5)) @ (means[0] - means[2])
    assert np.corrcoef(places, scores)[0, 1] == pytest.approx(1)


def chromium(folder, *arguments):
    # The sandbox does not start in most containers. The resolver rule keeps the browser off the network.
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"]
    with started(CHROMIUM, *flags, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as browser:
        output, errors = browser.communicate(timeout=200)
    assert browser.returncode == 0, errors
    return output


@pytest.mark.slow
@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
def test_each_page_prints_on_one_sheet_and_fits_a_phone(model, split, tmp_path):
    pages, report = pages_of(model, split[1], tmp_path), (tmp_path / "calls.html").read_text(encoding="utf-8")
    sheets = []
    for markup in (report, report[: report.index("<section")]):
        (tmp_path / "print.html").write_text(markup, "utf-8")
        chromium(tmp_path, f"--print-to-pdf={tmp_path / 'print.pdf'}", (tmp_path / "print.html").as_uri())
        sheets.append(len(re.findall(rb"/Type /Page\b", (tmp_path / "print.pdf").read_bytes())))
    assert sheets[0] - sheets[1] == len(pages)

    measure = """onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll('iframe')]
      .map(frame => frame.contentDocument.documentElement).map(page => page.scrollWidth - page.clientWidth))"""
    frames = "".join(f'<iframe width="{x}" srcdoc="{html.escape(report)}"></iframe>' for x in (360, 680, 1100))
    (tmp_path / "frames.html").write_text(f'<meta charset="utf-8"><script>{measure}</script>{frames}', "utf-8")
    seen = chromium(tmp_path, "--dump-dom", (tmp_path / "frames.html").as_uri())
    assert json.loads(re.search("<body>(.*)</body>", seen)[1]) == [0, 0, 0]
