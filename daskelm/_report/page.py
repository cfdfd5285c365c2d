"""The reports' pages."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import jinja2
import numpy as np
import pandas as pd

from daskelm._core.evidence.metrics import recalls
from daskelm._errors import printable
from daskelm._html import facts_table
from daskelm._model.ensemble import Ensemble
from daskelm._model.schema import to_document
from daskelm._report import marker_figure, model_figures, query_figures, repeating, score_figures
from daskelm._report.canvas import COLOURS, as_svg
from daskelm._report.findings import Findings, QueryFindings, SamplePage
from daskelm._report.tables import html_table

MOST_MISTAKES = 10


def render(findings: Findings, facts: Mapping[str, str], genes: pd.DataFrame) -> str:
    model = findings.model
    figures = {
        "scores": partial(score_figures.scores, findings),
        "confusion": partial(score_figures.confusion, findings),
        "classes": partial(score_figures.class_scores, findings),
        "calibration": partial(score_figures.calibration, findings),
        "roc": partial(score_figures.roc, findings),
        "sweep": partial(score_figures.sweep, findings),
        "dissimilarity": partial(model_figures.dissimilarity, findings),
        "dots": partial(marker_figure.dots, model),
        "size": partial(model_figures.ensemble_size, findings),
        "genes": partial(model_figures.genes, genes[genes["label"].isin(model_figures.largest_classes(model))]),
    }
    return _template("page.html").render(
        model=model,
        selection=model.ensemble.selection,
        findings=findings,
        seeding=model.provenance.seeding,
        validation=findings.validation,
        external=findings.validation and findings.validation.external,
        source=repeating.file_name(findings),
        has_given_panel=bool(model.parameters.panel_genes),
        facts=facts,
        is_few=len(model.classes) <= model_figures.MOST_PANELS,
        most_panels=model_figures.MOST_PANELS,
        mistakes=_mistakes(findings),
        kinds=_kinds(model.ensemble),
        genes=[(label, part.to_dict("records")) for label, part in genes.groupby("label", sort=False)],
        svg=lambda name: as_svg(figures[name], name),
        command=repeating.command(findings),
        python=repeating.python(findings),
        settings={name: value for name, value in to_document(model.parameters).items() if name != "panel"},
    )


def render_query(findings: QueryFindings) -> str:
    figures = {
        "calls": query_figures.calls,
        "map": query_figures.query_map,
        "dots": lambda _: marker_figure.dots(findings.model),
    }
    return _template("query.html").render(
        findings=findings,
        seeding=findings.model.provenance.seeding,
        most_colours=len(COLOURS),
        tones=_tones,
        ruler=_ruler,
        svg=lambda name: as_svg(partial(figures[name], findings), name),
    )


def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(table=html_table, facts=facts_table, printable=printable, chance=_chance, level=_level)
    return environment.get_template(name)


def _chance(probability: float) -> str:
    """Rounding must not make a certainty of it."""
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"


def _level(value: float) -> str:
    return f"{value:z,.{2 if abs(value) < 1000 else 0}f}"


def _ruler(values: Collection[float], is_turned: bool = False) -> Callable[[float], str]:
    """Return a function from a value to its place along a drawing that holds them all."""
    low, span = min(values), max(values) - min(values) or 1.0
    return lambda value: f"{0.04 + 0.92 * abs(is_turned - (value - low) / span):.1%}"


def _tones(page: SamplePage) -> dict[int, str]:
    """Return the colours of the classes that a page compares. They are the map's, where it has enough."""
    classes = page.order[: len(page.places) + 1]
    return {label: COLOURS[label if len(page.order) <= len(COLOURS) else at] for at, label in enumerate(classes)}


def _kinds(ensemble: Ensemble) -> pd.DataFrame:
    """By kind of member: how many were trained and kept, and the means of what pruning knew of them."""
    selection, n_members = ensemble.selection, len(ensemble.pool)
    n_pairs, sizes = selection.n_samples * max(n_members - 1, 1), selection.confusion.sum(axis=1)
    members = pd.DataFrame(
        {
            "balanced_accuracy": recalls(selection.hits, sizes).mean(axis=1),
            "double_fault": (selection.double_fault.sum(axis=1) - np.diag(selection.double_fault)) / n_pairs,
            "disagreement": selection.disagreement.sum(axis=1) / n_pairs,
            "kept": np.isin(np.arange(n_members), selection.pruning.kept),
        },
        pd.Index(list(map(printable, ensemble.pool)), name="kind"),
    ).groupby("kind", sort=False)
    return members["kept"].agg(members="size", kept="sum").join(members.mean().drop(columns="kept"))


def _mistakes(findings: Findings) -> pd.DataFrame:
    """The largest cells off the confusion matrix's diagonal."""
    counts, classes = findings.confusion, np.array(list(map(printable, findings.model.classes)))
    truth, given = np.nonzero(counts * ~np.eye(len(counts), dtype=bool))
    wrong = counts[truth, given]
    columns = {"label_given": classes[given], "samples": wrong, "share_of_class": wrong / counts.sum(axis=1)[truth]}
    return pd.DataFrame(columns, pd.Index(classes[truth], name="true class")).nlargest(MOST_MISTAKES, "samples")
