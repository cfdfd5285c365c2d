"""Figures of a model's members and genes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from daskelm._model.ensemble import Model
from daskelm._report.canvas import BLUE, GREY, ORANGE, inches, literal, new_figure, open_frame, short
from daskelm._report.findings import Findings

MOST_MEMBERS_NAMED = 51
MOST_PANELS = 12


def dissimilarity(findings: Findings) -> Figure:
    selection = findings.model.ensemble.selection
    order, n_kept = selection.pruning.order, selection.pruning.n_kept
    matrices = {
        "Disagreement: labels differ": selection.disagreement,
        "Double fault: both are wrong": selection.double_fault,
    }
    places = range(0, len(order), -(-len(order) // MOST_MEMBERS_NAMED))
    figure = new_figure(10, 6.2)
    for axes, (title, counts) in zip(figure.subplots(1, 2), matrices.items(), strict=True):
        shares = counts[np.ix_(order, order)] / selection.n_samples
        # Members are much alike, so a scale that began at zero or took in the diagonal would show one colour.
        pairs = np.ma.masked_array(shares, np.eye(len(order), dtype=bool) & (len(order) > 1))
        least, most = (pairs.min(), pairs.max()) if pairs.min() < pairs.max() else (0, pairs.max() or 1)
        image = axes.imshow(pairs, cmap="Blues", vmin=least, vmax=most, interpolation="none")
        axes.set_facecolor("#cccccc")
        label = f"share of {selection.n_samples:,} {selection.samples}"
        bar = figure.colorbar(image, label=f"{label} samples", location="bottom", shrink=0.7, pad=0.02, aspect=30)
        bar.ax.locator_params(axis="x", nbins=4)
        low, high = -0.5, n_kept - 0.5
        axes.plot([low, high, high, low, low], [low, low, high, high, low], color=ORANGE, clip_on=False, zorder=3)
        for axis, rotation in ((axes.xaxis, 90), (axes.yaxis, 0)):
            axis.set_ticks(places, order[places], fontsize=6 if len(places) > 25 else 9, rotation=rotation)
            for place, text in zip(places, axis.get_ticklabels(), strict=True):
                text.set(color=ORANGE if place < n_kept else GREY, fontweight="bold" if place < n_kept else "normal")
        axes.tick_params(length=0)
        axes.set_title(title, fontsize=10)
        if not pairs.any():
            axes.text(0.5, 0.3, "zero for every pair", ha="center", color=GREY, transform=axes.transAxes)
    figure.suptitle(f"Members in pruning order: the {n_kept} kept of {len(order)} are boxed in orange", fontsize=10)
    return figure


def ensemble_size(findings: Findings) -> Figure:
    pruning = findings.model.ensemble.selection.pruning
    scores, figure = pruning.score_by_size, new_figure(6.5, 3.4)
    axes = open_frame(figure.subplots())
    axes.plot(np.arange(1, len(scores) + 1), scores, ".-", color=BLUE)
    axes.axhline(scores[-1], linestyle="--", linewidth=1, color=GREY, label=f"whole pool: {scores[-1]:.3f}")
    kept = scores[pruning.n_kept - 1]
    axes.plot(pruning.n_kept, kept, "o", markersize=9, color=ORANGE, label=f"{pruning.n_kept} kept: {kept:.3f}")
    axes.set(xlabel="members in the vote, in pruning order", ylabel="balanced accuracy", xlim=(0, len(scores) + 1))
    axes.set_ylim(max(scores.min() - 0.05, -0.01), min(scores.max() + 0.05, 1.01))
    axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)
    figure.suptitle(f"Score against ensemble size ({findings.selection_basis})", fontsize=10)
    return figure


def largest_classes(model: Model) -> list[Any]:
    return model.classes[(-model.class_sizes).argsort(kind="stable")[:MOST_PANELS]].tolist()


def genes(table: pd.DataFrame) -> Figure:
    """One panel for each class of an `explain` table."""
    parts = dict(list(table.groupby("label", sort=False)))
    width = max(inches(short(table["gene"]), 8) + 1.9, inches(short(parts)) + 0.5)
    n_columns = max(len(parts), 1) if len(parts) <= 4 else 3
    n_rows, n_genes = max(-(-len(parts) // n_columns), 1), max(map(len, parts.values()), default=1)
    figure = new_figure(max(n_columns * width, 6.5), 0.4 + n_rows * (0.6 + 0.19 * n_genes))
    for number, (title, part) in enumerate(zip(short(parts), parts.values(), strict=True)):
        axes = open_frame(figure.add_subplot(n_rows, n_columns, number + 1))
        bars = axes.barh(range(len(part)), part["weight"], color=np.where(part["weight"] > 0, BLUE, ORANGE))
        for bar, stability in zip(bars, part["stability"], strict=True):
            bar.set_alpha(0.25 + 0.75 * stability)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set_yticks(range(len(part)), short(part["gene"]), **literal(8))
        axes.set_ylim(n_genes - 0.4, -0.6)
        axes.locator_params(axis="x", nbins=3)
        axes.tick_params(axis="x", labelsize=8)
        axes.set_title(title, **literal())
    figure.supxlabel("weight (blue: more of the gene speaks for the class; paler: less stable)", fontsize=9)
    return figure
