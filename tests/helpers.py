"""Small data sets, and ways to run and compare, that the tests share."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from forked import run_forked

from daskelm import convert, read_markers
from daskelm._api.training.fitting import prepare_fit
from daskelm._core.recipes import RECIPES
from daskelm._data.simulation import SimulatedMatrix
from daskelm._graphs.graph import Graph
from daskelm._graphs.training import add_training

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the public data sets in ../shared/data")
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot on PATH; .ci/run installs it")
DASKELM = [sys.executable, "-m", "daskelm"]


def cohort(n_samples=60, n_genes=300, effect=0.5, seed=0, n_classes=3):
    """Bulk counts and their labels. The seed varies only the samples."""
    rng = np.random.default_rng(0)
    means = rng.lognormal(3, 2, n_genes) * rng.lognormal(0, effect, (n_classes, n_genes))
    rng = np.random.default_rng(seed + 1)
    codes = np.arange(n_samples) % n_classes
    noise = rng.gamma(8, 1 / 8, (n_samples, n_genes))
    counts = rng.poisson(means[codes] * noise * rng.uniform(0.5, 2, (n_samples, 1)))
    ids = pd.Index([f"P{number}" for number in range(n_samples)], name="sample")
    genes = [f"ENSG{number:011}" for number in range(n_genes)]
    return pd.DataFrame(counts, ids, genes), pd.Series([f"type{code}" for code in codes], ids, name="subtype")


def cells(n_samples=900, n_genes=600, n_classes=5, density=0.15, seed=0):
    """An AnnData of sparse counts whose classes overlap."""
    matrix = SimulatedMatrix(n_samples, n_genes, n_classes, density, seed)
    obs = pd.DataFrame({"label": [f"c{code}" for code in matrix.labels()]}, [f"cell{i}" for i in range(n_samples)])
    var = pd.DataFrame(index=[f"g{i}" for i in range(n_genes)])
    return anndata.AnnData(sp.csr_matrix(matrix.read(0, n_samples)), obs=obs, var=var)


def values_of(data):
    return data.X.toarray() if sp.issparse(data.X) else data.X


def run(*arguments, expect=0, cwd=None, **options):
    arguments = list(map(str, arguments))
    # A fork skips the interpreter's exit, at which a cluster that was not closed well would complain.
    if options or any(argument.startswith(("--workers", "--scheduler")) for argument in arguments):
        result = subprocess.run([*DASKELM, *arguments], capture_output=True, text=True, timeout=200, cwd=cwd, **options)
    else:
        result = run_forked(arguments, cwd, timeout=200)
    assert result.returncode == expect, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def assert_same_model(first, second):
    """Bit for bit, weights and all."""
    np.testing.assert_equal(asdict(first._model.ensemble), asdict(second._model.ensemble))


def prepared(model, X, y, groups=None):
    return prepare_fit(model.get_params(), X, y, groups)


def draw_few(monkeypatch):
    """Have even small data give its directions by a Gram matrix, which is of more cells than are drawn."""
    kinds = tuple(replace(kind, n_drawn=60) for kind in RECIPES["cells"].kinds)
    monkeypatch.setitem(RECIPES, "cells", replace(RECIPES["cells"], kinds=kinds))


def graph_of(model, X, y, groups=None):
    fitting = prepared(model, X, y, groups)
    graph = Graph()
    return graph, add_training(graph, fitting.contents.matrix, fitting.plan), fitting


@contextmanager
def active(client):
    """Make a client the one that fits use, as starting it would."""
    with type(client)(client.scheduler.address) as default:
        yield default


def write_store(data, path, **options):
    convert(data, path, **options)
    return path


def write_plain_zarr(data, path, zarr_format=2):
    """For tests that reach into a store's files. anndata's own choice of format and encodings changes by release."""
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    with anndata.settings.override(allow_write_nullable_strings=False):
        anndata.io.write_elem(root, "/", data)
    return path


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def started(*command, **options):
    """A process in a session of its own, all of which is ended afterwards."""
    # A shell's background jobs ignore Ctrl-C, and their children would inherit that. A handler is not inherited.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, text=True, **options)
    signal.signal(signal.SIGINT, earlier)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def by_gene(table, **options):
    """A samples x genes table as text with genes in rows."""
    return table.T.rename_axis("gene").to_csv(**{"sep": "\t"} | options)


def assert_holds(dataset, table):
    data = dataset.to_anndata()
    assert (list(data.obs_names), list(data.var_names)) == (list(table.index), list(table.columns))
    np.testing.assert_allclose(values_of(data), table, rtol=1e-12)
    return data


def blood(sizes=None, n_genes=400, seed=0):
    """Cells of some of the packaged table's types, in runs. Each type has its markers and 20 other genes of its own."""
    sizes = sizes or {"B cell": 120, "NK cell": 80, "classical monocyte": 160, "platelet": 40}
    table, rng = read_markers("blood"), np.random.default_rng(0)
    genes = pd.Index([*dict.fromkeys(x.strip("-") for own in table.values() for x in own)])
    means = pd.DataFrame(0.02, list(table), genes.append(pd.Index([f"g{at}" for at in range(n_genes)])))
    means.iloc[:, len(genes) :] = rng.lognormal(-1.5, 1, n_genes)
    for at, (name, own) in enumerate(table.items()):
        means.loc[name, genes.intersection(own)] = 3
        means.iloc[at, len(genes) + 20 * at : len(genes) + 20 * at + 20] += 1.5
    labels = np.repeat(list(sizes), list(sizes.values()))
    counts = np.random.default_rng(seed + 1).poisson(means.loc[labels])
    obs = pd.DataFrame({"label": labels}, [f"cell{at}" for at in range(len(labels))])
    return anndata.AnnData(sp.csr_matrix(counts, dtype=np.float32), obs=obs, var=pd.DataFrame(index=means.columns))
