"""The HTML report in a real browser, the plots, and the views for notebooks."""

import html
import json
import re
import shlex
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import assert_same_model, blood, cells, cohort, started
from sklearn.exceptions import NotFittedError

from daskelm import DataError, ELMEnsembleClassifier, cross_validate, load_model, open_dataset
from daskelm._cli.main import cli
from daskelm._report import repeating

pytest.importorskip("matplotlib", reason="needs the report extra")

from daskelm import plots
from daskelm._report.canvas import LONGEST_LABEL, short

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
SMALL = {"n_members": 7, "n_hidden": 30, "random_state": 0}
LABELS = ["<script>x()</script>", r"$\bad$ & {{ 7*7 }}"]
GENE = '"><img src=g{}>'
COLUMN, FILE = "<u>it's</u>", "<b>a & b.csv"
OF_LABELS, OF_MODEL = ["calibration", "confusion", "classes"], ["genes", "dissimilarity", "size"]
FIGURES = {
    "two": [*OF_LABELS, *OF_MODEL],
    "two cv": ["roc", *OF_LABELS, "scores", "sweep", *OF_MODEL],
    "two validated": ["roc", *OF_LABELS, *OF_MODEL],
    "hundred": [*OF_LABELS, *OF_MODEL],
    "hundred cv": ["roc", *OF_LABELS, "scores", *OF_MODEL],
}

# A report allows no script, so this page holds the reports in frames and measures them from outside.
MEASURE = """
function measure(frame) {
  const page = frame.contentDocument, all = (query, root = page) => [...root.querySelectorAll(query)];
  const texts = nodes => nodes.map(node => node.textContent.trim());
  const box = node => node.getBoundingClientRect();
  const overlap = (a, b) => ['x', 'y'].every((at, i) => {
    const size = i ? 'height' : 'width', shared = Math.min(a[at] + a[size], b[at] + b[size]) - Math.max(a[at], b[at]);
    return shared > 0.35 * Math.min(a[size], b[size]);
  });
  all('details').forEach(details => details.open = true);
  return {
    mode: page.compatMode,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    tags: [...new Set(all('*').map(node => node.localName))],
    ids: all('[id]').map(node => node.id),
    links: all('*').flatMap(node => [...node.attributes]).filter(a => /^(href|src)$/.test(a.localName))
      .map(a => a.value.slice(0, 60)),
    title: page.querySelector('h1').textContent,
    text: page.body.innerText,
    rows: all('tr').map(row => texts([...row.cells])),
    figures: all('figure').map(figure => {
      const frame = box(figure.querySelector('svg')), nodes = all('text', figure), boxes = nodes.map(box);
      return {
        id: figure.id, width: frame.width, height: frame.height, texts: texts(nodes),
        cut: texts(nodes.filter((_, i) => boxes[i].left < frame.left - 2 || boxes[i].right > frame.right + 2
          || boxes[i].top < frame.top - 2 || boxes[i].bottom > frame.bottom + 2)),
        overlapping: texts(nodes.filter((_, i) => boxes.some((other, j) => j < i && overlap(boxes[i], other)))),
      };
    }),
  };
}
onload = () => {
  const seen = {};
  for (const frame of document.querySelectorAll('iframe')) {
    seen[frame.name] = measure(frame);
    frame.width = 380;
    const {scrollWidth, clientWidth} = frame.contentDocument.documentElement;
    seen[frame.name + ' phone'] = {width: clientWidth, overflow: scrollWidth - clientWidth};
  }
  document.documentElement.innerHTML = '<pre></pre>';
  document.querySelector('pre').textContent = JSON.stringify(seen);
};
"""


class Parsed(HTMLParser):
    """A page's tags, its text, and the text of each element that has an id and no children."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.text, self.by_id, self._id = set(), "", {}, None
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._id = dict(attributes).get("id")

    def handle_data(self, data):
        self.text += data
        self.by_id.setdefault(self._id, data)


def daskelm(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds a cohort of two classes in which every name is markup."""
    folder, (X, y) = tmp_path_factory.mktemp("report"), cohort(40, 80, effect=0.12, n_classes=2)
    X.columns = [GENE.format(number) for number in range(X.shape[1])]
    X.insert(0, COLUMN, y.map({"type0": LABELS[0], "type1": LABELS[1]}))
    X.to_csv(folder / FILE)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return ELMEnsembleClassifier(**SMALL).fit(open_dataset(folder / FILE), COLUMN)


@pytest.fixture(scope="module")
def result(folder, model):
    return cross_validate(model, open_dataset(folder / FILE), COLUMN, n_folds=2, n_repeats=2, compare=True, sweep=[5])


@pytest.fixture(scope="module")
def hundred():
    data = cells(800, 300, 100, density=0.4)
    data.obs["label"] = [f"Excitatory neuron {label[1:]} of the visual cortex" for label in data.obs["label"]]
    with pytest.warns(UserWarning, match="fewer than 5 samples"):
        return cross_validate(ELMEnsembleClassifier(**SMALL), data, "label", n_folds=2, n_repeats=1, baseline=False)


@pytest.fixture(scope="module")
def pages(folder, model, result, hundred):
    paths = {name: folder / f"{name}.html" for name in FIGURES}
    model.save(folder / "two.delm")
    daskelm("report", folder / "two.delm", "-o", paths["two"])
    result.report(paths["two cv"])
    with pytest.warns(UserWarning, match="seems to be the model's training data"):
        model.validate(open_dataset(folder / FILE), COLUMN).report(paths["two validated"])
    ELMEnsembleClassifier()._adopt(hundred._model).report(paths["hundred"])
    hundred.report(paths["hundred cv"])
    return {name: path.read_text(encoding="utf-8") for name, path in paths.items()}


@pytest.fixture(scope="module")
def seen(request, folder):
    """What Chromium made of each report, on a desk's screen and on a phone's."""
    if CHROMIUM is None:
        pytest.skip("needs Chromium on the PATH")
    frames = (
        f'<iframe name="{name}" width="1100" height="800" srcdoc="{html.escape(page)}"></iframe>'
        for name, page in request.getfixturevalue("pages").items()
    )
    harness = folder / "harness.html"
    harness.write_text(f'<!DOCTYPE html><meta charset="utf-8"><script>{MEASURE}</script>{"".join(frames)}', "utf-8")
    # The sandbox does not start in most containers. The resolver rule keeps the browser off the network.
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--dump-dom"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"]
    with started(CHROMIUM, *flags, harness.as_uri(), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as browser:
        output, errors = browser.communicate(timeout=200)
    assert browser.returncode == 0, errors
    return json.loads(Parsed(output).text)


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_is_drawn_with_no_text_cut_off_or_overprinted(seen, name):
    figures = seen[name]["figures"]
    assert [figure["id"] for figure in figures] == FIGURES[name]
    for figure in figures:
        assert figure["width"] > 300 and figure["height"] > 100 and len(figure["texts"]) > 5, figure["id"]
        assert (figure["cut"], figure["overlapping"]) == ([], []), figure["id"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES)
def test_the_page_fits_a_wide_screen_and_a_narrow_one(seen, name):
    assert seen[name]["mode"] == "CSS1Compat"
    assert 350 < seen[f"{name} phone"]["width"] <= 380
    assert (seen[name]["overflow"], seen[f"{name} phone"]["overflow"]) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES)
def test_the_page_is_self_contained(seen, pages, name):
    ids, links = seen[name]["ids"], seen[name]["links"]
    assert len(ids) == len(set(ids))
    assert "#repeat" in links
    assert [link for link in links if not link.startswith("data:") and link[1:] not in ids] == []
    assert not re.search(r"url\((?!#)|@import", pages[name])
    assert len(pages[name]) < 1_000_000


@pytest.mark.slow
@pytest.mark.parametrize("name", ["two", "two cv", "two validated"])
def test_users_names_stay_text(seen, model, folder, pages, name):
    page, figures = seen[name], {figure["id"]: figure["texts"] for figure in seen[name]["figures"]}
    assert not {"script", "img", "b", "u"} & set(page["tags"])
    assert page["title"].endswith(f": {FILE}")
    assert ["label column", COLUMN] in page["rows"]
    assert all(set(LABELS) <= set(figures[figure]) for figure in ("confusion", "classes", "genes"))
    top = model.explain(1)["gene"][0]
    assert top in figures["genes"] and top in page["text"]
    assert str(folder) not in pages[name]


@pytest.mark.slow
def test_the_page_shows_the_results_figures(seen, result, model):
    page, scores = seen["two cv"], result.scores
    assert f"balanced accuracy is {scores['balanced_accuracy']['daskelm']:.3f}" in page["text"]
    assert f"regression scores {scores['balanced_accuracy']['logistic regression']:.3f}" in page["text"]
    for method, row in scores.iterrows():
        assert [method, f"{row.accuracy:.3f} ({row.accuracy_sd:.3f})"] in [cells[:2] for cells in page["rows"]]
    confusion = next(figure["texts"] for figure in page["figures"] if figure["id"] == "confusion")
    assert {f"{count / 2:g}" for count in result.confusion.to_numpy().ravel() if count} <= set(confusion)
    assert result.methods in page["text"]
    for label, row in result.classes.iterrows():
        assert [label, "20", f"{row.recall:.3f}"] in [cells[:3] for cells in page["rows"]]
    assert f"Kept: {', '.join(map(str, model.kept_))}." in page["text"]
    assert "They are optimistic" in seen["two"]["text"] and "They are optimistic" not in page["text"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hundred", "hundred cv"])
def test_a_hundred_classes_can_each_be_found(seen, hundred, name):
    page = seen[name]
    assert set(hundred.classes.index) <= {row[0] for row in page["rows"]}
    confusion = next(figure["texts"] for figure in page["figures"] if figure["id"] == "confusion")
    assert {int(match[1]) for text in confusion if (match := re.search(r"…(\d+) ", text))} == set(range(100))


@pytest.mark.slow
def test_the_commonest_mistake_is_listed(seen, hundred):
    wrong = hundred.confusion.stack()[lambda counts: [truth != label for truth, label in counts.index]]
    assert [*wrong.idxmax(), str(wrong.max())] in [row[:3] for row in seen["hundred cv"]["rows"]]


@pytest.mark.parametrize(
    "labels",
    [
        [f"{'a long shared beginning ' * 2}{word}{' and a long shared end' * 2}" for word in ("one", "other", "only")],
        ["x" * 50, "x" * 51, "x" * 52],
        ["細胞" * 20 + "甲" + "細胞" * 20, "細胞" * 20 + "乙" + "細胞" * 20],
        [f"{'p' * 30}{first}{'q' * 30}{second}{'r' * 30}" for first in "ab" for second in "ab"],
    ],
)
def test_shortened_labels_stay_distinct(labels):
    assert len(set(short(labels))) == len(labels)
    assert max(map(len, short(labels))) <= LONGEST_LABEL + len("1. ")


@pytest.mark.slow
def test_a_papers_scores_are_labelled_as_training_scores(tmp_path):
    ELMEnsembleClassifier.from_paper("elm", n_hidden=5).fit(*cohort(30, 50)).report(tmp_path / "elm.html")
    text = Parsed((tmp_path / "elm.html").read_text(encoding="utf-8")).text
    assert "Every score here is a training figure" in text
    assert "selection samples" not in text


TRAINING = (
    "--label subtype --group patient --genes panel.txt --seed 3 --members 5 --hidden 20 --prune g-mean --keep 0.7"
)


@pytest.fixture
def study(tmp_path, monkeypatch):
    X, y = cohort(36, 80, effect=0.15)
    X.assign(subtype=y, patient=[f"p{number // 2}" for number in range(len(y))]).to_csv(tmp_path / "my study.csv")
    (tmp_path / "panel.txt").write_text("\n".join(X.columns[10:]))
    monkeypatch.chdir(tmp_path)
    return "my study.csv"


def run_python(code, **names):
    exec(code, names)
    return names


@pytest.mark.slow
def test_the_command_and_the_python_repeat_a_training(study):
    options = "--ridge 0.5 --class-weight none --activation relu --selection holdout --scale counts --recipe cohort"
    daskelm("train", study, *TRAINING.split(), *options.split(), "-o", "first.delm")
    daskelm("report", "first.delm", "-o", "report.html")
    blocks = Parsed(Path("report.html").read_text(encoding="utf-8")).by_id
    Path("panel.txt").write_text(blocks["panel"])
    daskelm(*shlex.split(blocks["command"])[1:])
    assert Path("model.delm").read_bytes() == Path("first.delm").read_bytes()
    assert_same_model(run_python(blocks["python"])["model"], load_model("first.delm"))


@pytest.mark.slow
def test_the_command_and_the_python_repeat_a_cross_validation(study):
    design = "--folds 2 --repeats 1 --no-baseline --compare --sweep 5 --json --report report.html"
    first = json.loads(daskelm("cv", study, *TRAINING.split(), *design.split()))
    blocks = Parsed(Path("report.html").read_text(encoding="utf-8")).by_id
    assert json.loads(daskelm(*shlex.split(blocks["command"])[1:], "--json")) == first
    assert run_python(blocks["python"])["result"].summary() == first


@pytest.mark.slow
def test_what_was_given_from_memory_is_left_to_the_reader_and_a_class_of_one_group_is_named(tmp_path):
    X, y = cohort(36, 80)
    groups = np.where(y == "type2", -1, np.arange(len(y)) // 4)
    model = ELMEnsembleClassifier(np.int64(3), n_hidden=20, class_weight={np.str_("type0"): np.float32(2)})
    with pytest.warns(UserWarning, match="single group"):
        first = cross_validate(model, X, y, groups, n_folds=2, n_repeats=1)
    first.report(tmp_path / "report.html")
    page = Parsed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "command" not in page.by_id
    assert "train on it and test it:\ntype2." in page.text
    with pytest.warns(UserWarning, match="single group"):
        again = run_python(page.by_id["python"], data=X, labels=y, groups=groups)["result"]
    pd.testing.assert_frame_equal(again.predictions, first.predictions)


@pytest.mark.slow
def test_an_anndata_is_not_taken_for_a_file(hundred):
    assert repeating.command(hundred._findings()) is None
    assert "open_dataset" not in repeating.python(hundred._findings())


def test_a_report_never_replaces_its_model(folder, model):
    model.save(folder / "kept.delm")
    with pytest.raises(DataError, match=r"kept\.delm"):
        daskelm("report", folder / "kept.delm", "-o", folder / "kept.delm")
    assert_same_model(load_model(folder / "kept.delm"), model)


def test_without_matplotlib_the_extra_is_named_before_any_work(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    message = r"needs matplotlib\. Install it, or daskelm's 'report' extra\.$"
    with pytest.raises(DataError, match=message):
        model.report(tmp_path / "report.html")
    with pytest.raises(DataError, match=message):
        daskelm("cv", tmp_path / "absent.csv", "--label", "label", "--report", tmp_path / "report.html")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", plots.__all__)
def test_each_plot_shows_in_a_notebook_without_pyplot(result, name):
    source = ELMEnsembleClassifier(3, random_state=0).fit_markers(blood(), "blood") if name == "markers" else result
    figure = plots.clusters(["B", "NK"], [1, 2]) if name == "clusters" else getattr(plots, name)(source)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None


def test_the_plots_draw_the_figures_of_their_source(result, model):
    counts = result.confusion.to_numpy()
    drawn = plots.confusion(result).axes[0].images[0].get_array().filled(0)
    np.testing.assert_allclose(drawn, counts / counts.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(plots.class_scores(result).axes[0].lines[0].get_xdata(), result.classes["recall"])
    np.testing.assert_allclose(plots.sweep(result).axes[0].images[0].get_array()[0], result.sweep["balanced_accuracy"])
    assert plots.ensemble_size(model).axes[0].lines[0].get_ydata()[-1] == pytest.approx(model.selection_score_)
    confidence = plots.calibration(result).axes[0].lines[1].get_xdata()
    assert confidence.mean() == pytest.approx(result.predictions["confidence"].mean())

    (panel,) = plots.genes(model, 4, labels=LABELS[1]).axes
    weights = model.explain(4).set_index("label").loc[LABELS[1], "weight"]
    np.testing.assert_allclose([bar.get_width() for bar in panel.patches], weights)


def test_the_kept_members_are_marked_in_both_matrices(model):
    for axes, counts in zip(plots.dissimilarity(model).axes, [model.disagreement_, model.double_fault_], strict=False):
        order = [int(text.get_text()) for text in axes.get_yticklabels()]
        bold = [int(text.get_text()) for text in axes.get_yticklabels() if text.get_fontweight() == "bold"]
        assert sorted(bold) == list(model.kept_)
        np.testing.assert_allclose(axes.images[0].get_array().data * model.n_selection_, counts[np.ix_(order, order)])


@pytest.mark.slow
def test_the_plots_name_what_they_cannot_draw(model, hundred):
    with pytest.raises(DataError, match="result of cross_validate"):
        plots.scores(model)
    with pytest.raises(DataError, match="no sweep"):
        plots.sweep(hundred)
    with pytest.raises(DataError, match="but the classes are"):
        plots.genes(model, labels=["absent"])
    with pytest.raises(DataError, match="not DataFrame"):
        plots.confusion(hundred.confusion)
    with pytest.raises(NotFittedError):
        plots.confusion(ELMEnsembleClassifier())


def test_notebook_views_keep_users_names_as_text(folder, model, result):
    views = [Parsed(source._repr_html_()) for source in (open_dataset(folder / FILE), model, result)]
    for view, names in zip(views, [[FILE, "<img src=g0>"], [FILE, COLUMN, *LABELS], LABELS], strict=True):
        assert view.tags <= {"div", "strong", "table", "thead", "tbody", "tr", "th", "td"}
        assert all(name in view.text for name in ["40 samples x 80 genes", *names])
    assert f"{result.scores['accuracy']['daskelm']:.3f}" in views[2].text
    assert model._repr_mimebundle_()["text/html"] == model._repr_html_()
    assert "Not fitted" in ELMEnsembleClassifier()._repr_html_()
