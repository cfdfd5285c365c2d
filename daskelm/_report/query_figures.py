"""Figures of a query's calls."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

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
from daskelm._report.findings import QueryFindings

PALE = "#c8c8c8"
MOST_BARS = 30


def calls(findings: QueryFindings) -> Figure:
    table = findings.classes.sort_values("samples", ascending=False, kind="stable")[:MOST_BARS]
    names, left = short(table.index), np.zeros(len(table))
    figure = new_figure(inches(names) + 6, 1.3 + 0.26 * len(table))
    axes = open_frame(figure.subplots())
    colours = {"called": BLUE, "low_confidence": PALE, "unlike_training": ORANGE, "empty_sample": "black"}
    others = (colour for colour in cycle(COLOURS) if colour not in (BLUE, ORANGE))
    for column in table.columns.drop("samples"):
        colour = colours.get(column) or next(others)
        if table[column].any():
            axes.barh(range(len(table)), table[column], left=left, color=colour, label=column.replace("_", " "))
            left += table[column].to_numpy()
    axes.set_yticks(range(len(table)), names, **literal())
    axes.set(xlabel="samples", xlim=(0, 1.03 * left.max()), ylim=(len(table) - 0.5, -0.5))
    axes.locator_params(axis="x", integer=True, nbins=6)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    shown = f" (the {MOST_BARS} commonest)" if len(findings.classes) > MOST_BARS else ""
    figure.suptitle(f"Samples by label{shown}", fontsize=10)
    return figure


def query_map(findings: QueryFindings) -> Figure:
    drawn, n_classes = findings.map, len(findings.classes)
    named = np.sort(np.argsort(-findings.classes["called"].to_numpy(), kind="stable")[: len(COLOURS)])
    colours = np.full(n_classes, GREY)
    colours[named] = COLOURS[: len(named)]
    names, is_called = short(findings.classes.index[named]), drawn.calls >= 0
    figure = new_figure(max(3.3 * len(drawn.stages), 5) + inches([*names, "other classes"]) + 0.7, 3.9)
    size = float(np.clip(3000 / len(drawn.calls), 4, 22))
    panels = figure.subplots(1, len(drawn.stages), squeeze=False)[0]
    for axes, (title, places) in zip(panels, drawn.stages.items(), strict=True):
        # A picture, since thousands of points as shapes would make the page large and slow.
        points = {"s": size, "rasterized": len(places) > 500}
        # A few samples would be hidden behind the centroids.
        points["zorder"] = 2 if drawn.pages else 1
        axes.scatter(*places[~is_called].T, c="#999999", marker="x", linewidths=0.8, **points)
        axes.scatter(*places[is_called].T, c=colours[drawn.calls[is_called]], alpha=0.65, linewidths=0, **points)
        sizes = np.where(colours == GREY, 15, 70)
        axes.scatter(*drawn.centroids.T, c=colours, s=sizes, marker="D", edgecolors="black", linewidths=0.9)
        axes.set(xticks=[], yticks=[], xlabel="class axis 1")
        axes.set_title(title, fontsize=10)
    panels[0].set_ylabel("class axis 2" if drawn.n_class_axes > 1 else "the query's own axis")
    keys = [(name, colour, "o") for name, colour in zip(names, colours[named], strict=True)]
    keys += [("other classes", GREY, "o")] * (n_classes > len(named)) + [("no call", "#999999", "x")]
    handles = [panels[0].plot([], [], marker, color=colour)[0] for _, colour, marker in keys]
    side_legend(figure, handles, [name for name, _, _ in keys])
    return figure
