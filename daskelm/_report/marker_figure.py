"""The dot plot of a model that started from markers or profiles."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from daskelm._model.ensemble import Model
from daskelm._report.canvas import GREY, ORANGE, inches, literal, new_figure, short

# A longer list shows its first genes, and a figure its first types. The report's table has them all.
MOST_MARKERS, MOST_TYPES = 10, 40
LARGEST_DOT = 90


def dots(model: Model) -> Figure:
    """Draw a row for each marker, grouped by type, and a column for each call."""
    seeding = model.provenance.seeding
    assert seeding is not None
    types = sorted(filter(seeding.markers.get, seeding.markers), key=seeding.absent.__contains__)[:MOST_TYPES]
    groups = [seeding.markers[name][:MOST_MARKERS] for name in types]
    genes, edges = [gene for own in groups for gene in own], np.cumsum([0, *map(len, groups)]) - 0.5
    places = [seeding.genes.index(gene.removesuffix("-")) for gene in genes]
    means, shares = seeding.means[:, places], seeding.shares[:, places]
    calls, sizes = zip(*seeding.calls, strict=True)
    names = [f"{x} ({size:,})" for x, size in zip(short(x or "no call" for x in calls), sizes, strict=True)]
    titles = [x + " (absent)" * (name in seeding.absent) for name, x in zip(types, short(types), strict=True)]
    width = inches(titles) + inches(short(genes), 8) + max(0.3 * len(calls), 2) + 2
    figure = new_figure(width, 0.75 * inches(names) + max(0.16 * len(genes), 2) + 0.8)
    axes = figure.subplots()
    columns, rows = np.indices(means.shape).reshape(2, -1)
    heights = means / np.maximum(means.max(axis=0), 1e-9)
    drawn = axes.scatter(columns, rows, LARGEST_DOT * shares.ravel(), heights.ravel(), cmap="Blues", vmin=0, vmax=1)
    drawn.set(edgecolor=GREY, linewidth=0.3)
    for name, top, bottom in zip(types, edges, edges[1:], strict=False):
        axes.axhline(top, color="#dddddd", linewidth=0.8, zorder=0)
        if name in calls:
            axes.add_patch(Rectangle((calls.index(name) - 0.5, top), 1, bottom - top, fill=False, edgecolor=ORANGE))
    axes.set(xlim=(-0.5, len(calls) - 0.5), ylim=(edges[-1], edges[0]))
    axes.xaxis.tick_top()
    axes.set_xticks(range(len(calls)), names, rotation=45, ha="left", rotation_mode="anchor", **literal())
    axes.set_yticks(range(len(genes)), short(genes), **literal(8))
    side = axes.secondary_yaxis("right")
    side.set_yticks((edges[1:] + edges[:-1]) / 2, titles, **literal())
    side.tick_params(length=0)
    handles = [axes.scatter([], [], LARGEST_DOT * share, color=GREY) for share in (0.1, 0.5, 1)]
    figure.legend(handles, ["10%", "50%", "100% of the cells"], loc="outside lower center", ncols=3, frameon=False)
    figure.colorbar(drawn, label="mean, as a share of the gene's highest", shrink=min(2.5 / figure.get_figheight(), 1))
    return figure
