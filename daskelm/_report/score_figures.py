"""Figures of how well samples were labelled."""

import numpy as np
from matplotlib.figure import Figure

from daskelm._core.arrays import Array
from daskelm._core.calls.calibration import calibration_error
from daskelm._errors import DataError
from daskelm._report.canvas import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    inches,
    literal,
    new_figure,
    open_frame,
    short,
    side_legend,
)
from daskelm._report.findings import Findings

MOST_CELLS_NUMBERED = 20
MOST_CLASSES_A_PANEL = 34
SCORE_LIMITS = (-0.03, 1.03)


def confusion(findings: Findings) -> Figure:
    counts, names = findings.confusion, short(findings.model.classes)
    n_classes, shares = len(names), counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = float(np.clip(0.45 * n_classes, 2.4, max(7.5, min(0.095 * n_classes, 30))))
    size = min(9, 0.9 * 72 * side / n_classes)
    room = inches(names, size)
    is_upright = room > 0.9 * side / n_classes
    figure = new_figure(side + room + 2, side + (room if is_upright else 0.2) + 0.9)
    figure.set_layout_engine("compressed")
    axes = figure.subplots()
    # Blank cells are those with no sample, so that a single error shows among a hundred classes.
    image = axes.imshow(np.ma.masked_equal(shares, 0), cmap="Blues", vmin=-0.15, vmax=1, interpolation="none")
    figure.colorbar(image, label="share of the true class", shrink=min(1, 3 / side)).ax.set_ylim(0, 1)
    axes.set_xticks(range(n_classes), names, rotation=90 * is_upright, **literal(size))
    axes.set_yticks(range(n_classes), names, **literal(size))
    axes.tick_params(length=0)
    axes.set(xlabel="label given", ylabel="true class")
    if n_classes <= MOST_CELLS_NUMBERED:
        texts = {(row, column): f"{counts[row, column]:.1f}".removesuffix(".0") for row, column in np.argwhere(counts)}
        digits = min(9, 72 * side / n_classes / (0.7 * max(map(len, texts.values()))))
        for (row, column), text in texts.items():
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=digits)
    figure.suptitle(f"Confusion ({findings.basis})", fontsize=10)
    return figure


def class_scores(findings: Findings) -> Figure:
    table, names = findings.classes, short(findings.classes.index)
    n_panels = min(-(-len(names) // MOST_CLASSES_A_PANEL), 3)
    n_rows, size = -(-len(names) // n_panels), 9 if n_panels == 1 else 7
    width = n_panels * (inches(names, size) + (5 if n_panels == 1 else 2.6))
    figure = new_figure(width, 1.3 + n_rows * (0.3 if n_rows < 15 else 0.2))
    marks = {"recall": ("o", BLUE, -0.2), "precision": ("s", ORANGE, 0), "baseline_recall": ("x", GREY, 0.2)}
    for number, axes in enumerate(figure.subplots(1, n_panels, squeeze=False)[0]):
        rows = slice(number * n_rows, (number + 1) * n_rows)
        part = table.iloc[rows]
        for column in table.columns.intersection(list(marks)):
            marker, colour, shift = marks[column]
            label = None if number else column.replace("_", " ")
            axes.plot(part[column], np.arange(len(part)) + shift, marker, color=colour, ms=size / 2, label=label)
        open_frame(axes).set_yticks(range(len(part)), names[rows], **literal(size))
        axes.set(xlim=SCORE_LIMITS, ylim=(n_rows - 0.5, -0.5))
        axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"Scores by class ({findings.basis})", fontsize=10)
    return figure


def calibration(findings: Findings) -> Figure:
    bins, figure = findings.reliability, new_figure(4.8, 4.3)
    axes = open_frame(figure.subplots())
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="perfect")
    sizes, confidence, accuracy = bins.T
    # Repeats test the same samples again, which makes them no more.
    sizes = sizes / (findings.validation.n_repeats if findings.validation else 1)
    axes.vlines(confidence, *_wilson_interval(accuracy, sizes), color=BLUE, alpha=0.35)
    axes.plot(confidence, accuracy, "o", color=BLUE, label=f"off by {calibration_error(bins):.3f} on average")
    axes.set(xlim=SCORE_LIMITS, ylim=SCORE_LIMITS, xlabel="mean confidence", ylabel="share labelled rightly")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(f"Calibration ({findings.basis})", fontsize=10)
    return figure


def _wilson_interval(shares: Array, sizes: Array, z: float = 1.96) -> tuple[Array, Array]:
    centre, half = shares + z**2 / (2 * sizes), z * np.sqrt(shares * (1 - shares) / sizes + z**2 / (4 * sizes**2))
    return (centre - half) / (1 + z**2 / sizes), (centre + half) / (1 + z**2 / sizes)


def roc(findings: Findings) -> Figure:
    if findings.validation is None:
        raise DataError("A model keeps no probabilities. Give the result of cross_validate or of validate.")
    curves, areas = findings.validation.curves, findings.validation.areas
    names = short(findings.model.classes[list(curves)])
    keys = [f"{name}: {areas[label]:.3f}" for name, label in zip(names, curves, strict=True)]
    figure = new_figure(4.9 + inches(keys), 4.1)
    axes, handles = open_frame(figure.subplots()), []
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    for colour, repeats in zip(COLOURS, curves.values(), strict=False):
        lines = [axes.plot(*points, color=colour, alpha=1 if len(repeats) == 1 else 0.6)[0] for points in repeats]
        handles.append(lines[0])
    axes.set(xlim=SCORE_LIMITS, ylim=SCORE_LIMITS, xlabel="1 - specificity", ylabel="sensitivity")
    if keys:
        side_legend(figure, handles, keys, title="AUC")
    axes.set_title(f"ROC ({findings.basis})", fontsize=10)
    return figure


def scores(findings: Findings) -> Figure:
    if findings.validation is None:
        raise DataError("A model has no scores on test folds. Give the result of cross_validate.")
    table = findings.validation.scores.fillna(0)
    figure = new_figure(7, 1.1 + 0.3 * len(table))
    axes = open_frame(figure.subplots())
    for row, (score, spread) in enumerate(table[["balanced_accuracy", "balanced_accuracy_sd"]].to_numpy()):
        axes.errorbar(score, row, xerr=spread, fmt="o", color=GREY if row else BLUE, capsize=3)
    axes.axvline(1 / np.count_nonzero(findings.classes["samples"]), linestyle=":", color=ORANGE)
    axes.set_yticks(range(len(table)), table.index, **literal())
    axes.set(xlim=SCORE_LIMITS, ylim=(len(table) - 0.5, -0.5))
    parts = "folds" if findings.validation.batches is None else "batches"
    axes.set_xlabel(f"balanced accuracy ± s.d. over the {parts} (dotted: chance)")
    axes.grid(alpha=0.25)
    figure.suptitle(f"Methods ({findings.basis})", fontsize=10)
    return figure


def sweep(findings: Findings) -> Figure:
    validation = findings.validation
    if validation is None or validation.sweep is None or validation.sweep_best is None:
        raise DataError("There is no sweep to draw. Give the result of cross_validate(..., sweep=[10, 20, 50]).")
    grid = validation.sweep.pivot(index="n_hidden", columns="n_kept", values="balanced_accuracy")
    best, nested = (row for _, row in validation.sweep_best.iterrows())
    figure = new_figure(8, max(2.8, 1.6 + 0.3 * len(grid)))
    axes = figure.subplots()
    image = axes.imshow(grid, aspect="auto", origin="lower", interpolation="none")
    figure.colorbar(image, label="balanced accuracy", aspect=12)
    step = -(-grid.shape[1] // 26)
    axes.set_xticks(range(0, grid.shape[1], step), grid.columns[::step], fontsize=8)
    axes.set_yticks(range(len(grid)), grid.index, fontsize=8)
    axes.set(xlabel="kept members", ylabel="hidden nodes")
    place = grid.columns.get_loc(int(best["n_kept"])), grid.index.get_loc(int(best["n_hidden"]))
    label = f"best cell {best['balanced_accuracy']:.3f}, not nested; nested choice {nested['balanced_accuracy']:.3f}"
    axes.plot(*place, "*", markersize=13, color="white", markeredgecolor="black", label=label)
    figure.legend(loc="outside lower center", frameon=False)
    axes.set_title("Hidden nodes against kept size (test folds, not nested)", fontsize=10)
    return figure
