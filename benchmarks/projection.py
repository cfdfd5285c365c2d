"""Plan, without running it, the training of 100 million cells: python benchmarks/projection.py [CELLS]

A million simulated cells repeat. Their labels are read a stretch at a time, as those of a large store are.
"""

import pickle
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd

from daskelm import ELMEnsembleClassifier
from daskelm._api.data.dataset import Dataset
from daskelm._api.training.fitting import prepare_fit
from daskelm._core.arrays import stack
from daskelm._data.annotations import table_of
from daskelm._data.contents import Contents, Hints
from daskelm._data.lazy_table import LazyTable
from daskelm._data.matrix import Matrix
from daskelm._data.simulation import SimulatedMatrix
from daskelm._graphs.graph import Call, ClientData
from daskelm._plan.memory import Capacity

N_GENES, N_WORKERS, PERIOD = 20_000, 100, 2**20
# By the number of classes. They stand for the disk, so a reader does not carry them.
STORED = {}


class Repeating(Matrix):
    is_sparse = is_portable = True
    dtype = SimulatedMatrix.dtype

    def __init__(self, cells, n_cells):
        self.cells, self.shape = cells, (n_cells, N_GENES)

    def read(self, start, stop):
        firsts = range(start - start % PERIOD, stop, PERIOD)
        return stack([self.cells.read(max(start - first, 0), min(stop - first, PERIOD)) for first in firsts])


def read_labels(n_classes, start, stop):
    return STORED[n_classes][np.arange(start, stop) % PERIOD]


def refuse():
    raise AssertionError("The table of samples was loaded.")


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def project(n_cells, n_classes):
    cells = SimulatedMatrix(min(n_cells, PERIOD), N_GENES, n_classes, 0.05, 0)
    STORED[n_classes] = pd.Categorical.from_codes(cells.labels(), [f"class{n:03}" for n in range(n_classes)])
    table = LazyTable(n_cells, None, {"label": partial(read_labels, n_classes)}, refuse)
    contents = Contents(Repeating(cells, n_cells), table, table_of(N_GENES), "simulated cells")
    start, parameters = time.perf_counter(), ELMEnsembleClassifier(random_state=0).get_params()
    fitting = prepare_fit(parameters, Dataset(lambda _: contents, Hints()), "label", None)
    planned, layout = peak(), fitting.plan.layout
    graph, _ = fitting.graph(Capacity(N_WORKERS, 1, 4 * 10**9, is_cluster=True))
    calls = [ref for ref, node in graph.nodes.items() if isinstance(node, Call)]
    tasks = graph.dask_tasks(calls, "0" * 32, {})
    seconds, built, pickled = time.perf_counter() - start, peak(), len(pickle.dumps(tasks))
    sent = sum(len(pickle.dumps(node.value)) for node in graph.nodes.values() if isinstance(node, ClientData))
    n_tasks, memory = Counter(ref.name for ref in calls), graph.memory
    n_edges = sum(len(list(graph.nodes[ref].inputs)) for ref in calls)
    n_reads = 2 * len(layout.blocks) + n_tasks["basis-samples"] + n_tasks["embed-block"]
    n_reads += len(np.unique(fitting.plan.roles.gram // layout.block_rows))
    read = n_reads * layout.block_rows * layout.row_values * 8
    partial_sums = 8 * N_GENES * 2 * (n_classes + 1) * n_tasks["class-sums"]
    return f"""{n_cells:,} cells, {n_classes} classes: planned and built in {seconds:.0f} s
  client peak {planned:.2f} GB to plan, {built:.2f} GB with the graph, {peak():.2f} GB with it pickled
  {len(layout.blocks):,} blocks, {len(calls):,} tasks, {n_edges:,} edges, {pickled / 1e6:.0f} MB pickled
  each of {N_WORKERS} workers, at most:
    is sent {sent / 1e6:.1f} MB
    reads {read / N_WORKERS / 1e9:.0f} GB, before compression
    fetches {partial_sums / N_WORKERS / 1e9:.1f} GB of class sums, if none is merged where it was made
    peaks at {max(map(memory.peak, memory.stages.values())) / 1e9:.2f} GB"""


if __name__ == "__main__":
    n_cells = int(sys.argv[1]) if sys.argv[1:] else 100_000_000
    for n_classes in (n for n in (500, 20) if n_cells >= 1000 * n):
        # A process of its own, for a peak of its own.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(project, n_cells, n_classes).result(), flush=True)
