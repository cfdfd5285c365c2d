"""Calls against clusters."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from daskelm._report.canvas import inches, literal, new_figure, short

MOST_SHOWN = 60


def clusters(counts: pd.DataFrame) -> Figure:
    """``counts`` has a row for each cluster and a column for each call."""
    sizes = counts.sum(axis=1)
    shares = counts.div(sizes, axis=0).iloc[np.sort(np.argsort(-sizes.to_numpy(), kind="stable")[:MOST_SHOWN])]
    shares = shares.iloc[:, np.argsort(-shares.sum().to_numpy(), kind="stable")[:MOST_SHOWN]]
    # Each call goes by the cluster that has most of it, which draws a diagonal.
    shares = shares.iloc[:, np.argsort(shares.to_numpy().argmax(axis=0), kind="stable")]
    rows = [f"{name} ({size:,})" for name, size in zip(short(shares.index), sizes.loc[shares.index], strict=True)]
    names, values = short(shares.columns), shares.to_numpy()
    width, height = max(0.42 * len(names), 2.5), max(0.3 * len(rows), 1.6)
    figure = new_figure(inches(rows) + width + 1.7, 0.75 * inches(names) + height + 1)
    axes = figure.subplots()
    image = axes.imshow(np.ma.masked_equal(100 * values, 0), cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for row, column in zip(*np.nonzero(values >= 0.05), strict=True):
        colour = "white" if values[row, column] > 0.6 else "black"
        axes.text(column, row, f"{100 * values[row, column]:.0f}", ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", **literal())
    axes.set_yticks(range(len(rows)), rows, **literal())
    axes.set(xlabel="call", ylabel="cluster (samples)")
    figure.colorbar(image, label="% of the cluster")
    shown = f" (the {MOST_SHOWN} largest)" if shares.shape != counts.shape else ""
    figure.suptitle(f"Calls by cluster{shown}", fontsize=10)
    return figure
