"""Memory and time on data larger than memory: python benchmarks/scale.py [NAME ...]"""

import re
import shutil

import h5py
import numpy as np
import pandas as pd
from anndata.io import write_elem
from dask.utils import parse_bytes
from measure import DASKELM, measure, run_named, scratch

import daskelm
from daskelm._core.arrays import spans
from daskelm._data.annotations import table_of
from daskelm._data.contents import Contents, Hints
from daskelm._data.matrix import Matrix

CAP = ["--workers", 2, "--memory-limit", "2GB"]


def capped(what, *arguments):
    measured = measure(*DASKELM, *arguments, *CAP)
    note = f", largest worker {measured.largest_worker / 1e9:.2f} GB, {measured.n_workers - 2} workers restarted"
    if arguments[0] == "train":
        plan = measure(*DASKELM, *arguments, *CAP, "--dry-run").output
        note += f", planned {parse_bytes(re.search(r'at most about (.*) in', plan)[1]) / 1e9:.2f} GB"
        note += f", score {re.search(r'Score +([0-9.]+)', measured.output)[1]}"
    print(f"{what:<38}{measured}{note}", flush=True)
    return measured.seconds


def simulated(n_cells, n_classes=20, *, afresh=False):
    store = scratch() / f"cells-{n_cells}-{n_classes}.zarr"
    if afresh or not store.exists():
        sizes = ["--samples", n_cells, "--genes", 20_000, "--classes", n_classes, "--density", 0.05]
        capped(f"simulate {n_cells:,}", "simulate", store, *sizes, "--overwrite")
    return store


def train(what, store, *options):
    return capped(what, "train", store, "--label", "label", "-o", scratch() / "model.delm", *options)


def million():
    """100,000 and 1,000,000 cells x 20,000 genes at 5% density, on two workers of 2 GB"""
    seconds = []
    for n_cells in (100_000, 1_000_000):
        store = simulated(n_cells, afresh=True)
        training = train(f"train {n_cells:,}", store)
        arguments = [scratch() / "model.delm", store, "-o", scratch() / "calls.tsv"]
        seconds.append([training, capped(f"predict {n_cells:,}", "predict", *arguments)])
    print("growth: train {:.1f}x, predict {:.1f}x".format(*np.divide(seconds[1], seconds[0])))


def convert():
    """An h5ad of 500,000 cells (4 GB) to a store, under the same cap"""
    matrix, path = daskelm.open_dataset(simulated(1_000_000))._contents().matrix, scratch() / "cells.h5ad"
    indptr = np.append(0, np.cumsum(matrix.row_lengths(0, 500_000)))
    with h5py.File(path, "w") as file:
        for name, length in (("obs", 500_000), ("var", 20_000)):
            write_elem(file, name, pd.DataFrame(index=[f"{name}{number}" for number in range(length)]))
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (500_000, 20_000)})
        group["indptr"] = indptr
        data, indices = (group.create_dataset(name, indptr[-1:], np.int32) for name in ("data", "indices"))
        for start, stop in spans(500_000, 20_000):
            block = matrix.read(start, stop)
            data[indptr[start] : indptr[stop]], indices[indptr[start] : indptr[stop]] = block.data, block.indices
    capped(f"convert {path.stat().st_size / 1e9:.1f} GB", "convert", path, scratch() / "converted.zarr", "--overwrite")
    path.unlink()
    shutil.rmtree(scratch() / "converted.zarr")


class Noise(Matrix):
    """Uniform noise, in which each of five classes raises every hundredth feature a little."""

    is_sparse, dtype = False, np.dtype(np.float32)

    def __init__(self, shape):
        self.shape = shape

    def read(self, start, stop):
        values = np.random.default_rng(start).random((stop - start, self.shape[1]), np.float32)
        for label in range(5):
            values[(label - start) % 5 :: 5, label::100] += 0.25
        return values


def train_on_noise(what, shape, *option_sets):
    store = scratch() / "dense.zarr"
    samples = table_of(shape[0], {"label": np.arange(shape[0]) % 5})
    contents = Contents(Noise(shape), samples, table_of(shape[1]), what)
    daskelm.convert(daskelm.Dataset(lambda _: contents, Hints()), store, overwrite=True)
    for options in option_sets:
        train(f"{what} {options}", store, *options.split())
    shutil.rmtree(store)


def papers():
    """The papers' recipes, which differ only in their pruning, on all rows of a dense store (4 GB)"""
    train_on_noise("200,000 x 5,000", (200_000, 5_000), "--paper df-d-elm")


def wide():
    """The default recipe on very many features (4 GB)"""
    train_on_noise("2,000 x 500,000", (2_000, 500_000), "")


def classes():
    """500 classes of uneven sizes"""
    store = simulated(200_000, 500)
    sizes = daskelm.open_dataset(store).samples["label"].value_counts()
    train(f"classes of {sizes.min():,} to {sizes.max():,} cells", store)


if __name__ == "__main__":
    run_named([million, convert, papers, wide, classes])
