"""Training time and peak memory against the numbers of cells and of workers: python benchmarks/curves.py

Each fit is a process of its own, and is timed from a store of simulated counts to a model, after its imports. daskelm
streams the store, and its peers load it. The figure goes to docs/curves.png.
"""

import os
import sys
import time
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from measure import measure
from peers import PEERS
from scale import simulated

import daskelm
from daskelm._clusters.local import local_cluster

SIZES = (1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000)
METHODS = {"daskelm": "daskelm", "sgd": "SGD", "logistic": "Logistic regression", "celltypist": "CellTypist"}
# A peer that took longer than this is not given the next size.
PATIENCE = 30


def fit_once(method, store, n_workers):
    warnings.simplefilter("ignore")
    data = daskelm.open_dataset(store)
    with local_cluster(n_workers, memory=2 * 10**9) if n_workers else nullcontext():
        # A small fit first, so that the imports are done.
        few = data[np.arange(len(data.samples)) < 300].to_anndata()
        PEERS[method](few.X, few.obs["label"].to_numpy(str))
        start = time.perf_counter()
        counts = data if method == "daskelm" else data.to_anndata().X
        PEERS[method](counts, data.samples["label"].to_numpy(str))
        print(time.perf_counter() - start)


def point(method, n_cells, n_workers=0):
    measured = measure(sys.executable, __file__, method, simulated(n_cells), n_workers)
    seconds, memory = float(measured.output.split()[-1]), max(measured.total, measured.largest) / 1e9
    print(f"{method:<11}{n_cells:>10,} cells, {n_workers} workers: {seconds:6.1f} s, {memory:5.2f} GB", flush=True)
    return {"method": method, "Cells": n_cells, "Workers": n_workers, "Seconds": seconds, "Peak memory, GB": memory}


def by_cells(methods, sizes):
    points = []
    for method in methods:
        for n_cells in sizes:
            points.append(point(method, n_cells))
            if method != "daskelm" and points[-1]["Seconds"] > PATIENCE:
                break
    return pd.DataFrame(points)


def draw(of_cells, of_workers):
    figure = Figure((9, 6.5), layout="constrained")
    top, bottom = figure.subplots(2, 2)
    for cells, workers, cost in zip(top, bottom, ("Seconds", "Peak memory, GB"), strict=True):
        for method, own in of_cells.groupby("method", sort=False):
            cells.loglog(own["Cells"], own[cost], marker="o", label=METHODS[method])
        cells.set(xlabel="Cells", ylabel=cost)
        for axis in (cells.xaxis, cells.yaxis):
            axis.set_major_formatter("{x:,.7g}")
        cells.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        cells.yaxis.set_minor_formatter("")
        workers.margins(y=0.1)
        workers.bar_label(workers.bar(of_workers["Workers"].astype(str), of_workers[cost], 0.5), fmt="%.1f")
        workers.set(xlabel=f"daskelm's workers, for {of_workers['Cells'].max():,} cells", ylabel=cost)
    top[1].legend()
    return figure


if __name__ == "__main__":
    if sys.argv[1:]:
        fit_once(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        counts = 2 ** np.arange(os.cpu_count().bit_length())
        tables = by_cells(METHODS, SIZES), pd.DataFrame([point("daskelm", SIZES[-1], count) for count in counts])
        draw(*tables).savefig(Path(__file__).parents[1] / "docs" / "curves.png", dpi=100)
