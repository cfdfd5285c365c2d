"""Build, without running it, the training graph for 100 million cells: python benchmarks/projection.py"""

import pickle
import resource
import time
from collections import Counter

import numpy as np
from daskelm._engine.job import plan_training

from daskelm import ELMEnsembleClassifier
from daskelm._core.arrays import nbytes
from daskelm._data.blocks import layout_of, read_probe
from daskelm._data.simulation import SimulatedMatrix
from daskelm._graphs.graph import Call
from daskelm._graphs.training import training_graph
from daskelm._plan.memory import Capacity, plan_memory

N_CELLS, N_GENES, N_CLASSES, N_WORKERS = 100_000_000, 20_000, 20, 100

if __name__ == "__main__":
    matrix = SimulatedMatrix(N_CELLS, N_GENES, N_CLASSES, 0.05, 0)
    labels = np.resize(SimulatedMatrix(10**6, N_GENES, N_CLASSES, 0.05, 0).labels().astype(np.int16), N_CELLS)
    start = time.perf_counter()
    settings = ELMEnsembleClassifier(random_state=0)._settings()
    probe = read_probe(matrix)
    training = plan_training(layout_of(matrix.shape, probe), probe, labels, None, N_CLASSES, None, settings)
    memory = plan_memory(training, Capacity(N_WORKERS, 1, 2 * 10**9, is_cluster=True))
    graph, _ = training_graph(matrix, training, memory)
    calls = [ref for ref, node in graph.nodes.items() if isinstance(node, Call)]
    pickled = pickle.dumps(graph.dask_tasks(calls, "0" * 32, {}))
    layout, n_tasks = training.job.layout, Counter(ref.name for ref in calls)
    n_reads = len(layout.blocks) + n_tasks["basis-samples"] + n_tasks["embed-block"]
    print(f"built in {time.perf_counter() - start:.0f} s; client peak {resource.getrusage(0).ru_maxrss / 1e6:.1f} GB")
    print(f"{len(layout.blocks):,} blocks, {len(calls):,} tasks, {len(pickled) / 1e6:.0f} MB pickled")
    print(f"{sum(len(list(graph.nodes[ref].inputs)) for ref in calls):,} edges")
    print(f"Each of {N_WORKERS} workers, at most:")
    print(f"  reads {n_reads * layout.block_rows * layout.row_values * 8 / N_WORKERS / 1e9:.0f} GB, before compression")
    print(f"  is sent {nbytes(training.roles) / 1e6:.0f} MB of labels")
    partial_sums = 8 * N_GENES * 2 * (N_CLASSES + 1) * n_tasks["class-sums"]
    print(f"  fetches {partial_sums / N_WORKERS / 1e9:.1f} GB of partial sums, if none is merged where it was made")
    print(f"  peaks at {max(map(memory.peak, memory.stages)) / 1e9:.2f} GB")
