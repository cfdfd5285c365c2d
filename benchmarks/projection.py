"""Build, without running it, the training graph for 100 million cells: python benchmarks/projection.py [CELLS]"""

import pickle
import resource
import sys
import time
from collections import Counter

import numpy as np

from daskelm import ELMEnsembleClassifier
from daskelm._api.training.parameters import checked_settings
from daskelm._core.arrays import nbytes
from daskelm._core.layout import Layout
from daskelm._data.annotations import table_of
from daskelm._data.blocks import probe_of
from daskelm._data.contents import Contents
from daskelm._data.simulation import SimulatedMatrix
from daskelm._graphs.graph import Call, Graph
from daskelm._graphs.training import add_training
from daskelm._plan.memory import Capacity, plan_memory
from daskelm._plan.plan import plan_training

N_GENES, N_CLASSES, N_WORKERS = 20_000, 20, 100

if __name__ == "__main__":
    n_cells = int(sys.argv[1]) if sys.argv[1:] else 100_000_000
    matrix = SimulatedMatrix(n_cells, N_GENES, N_CLASSES, 0.05, 0)
    some = SimulatedMatrix(min(n_cells, 10**6), N_GENES, N_CLASSES, 0.05, 0)
    labels = np.resize(some.labels().astype(np.int16), n_cells)
    start = time.perf_counter()
    settings = checked_settings(ELMEnsembleClassifier(random_state=0).get_params())
    probe = probe_of(Contents(matrix, table_of(n_cells), table_of(N_GENES), "simulated cells"))
    layout = Layout.of(matrix.shape, probe.values)
    plan = plan_training(settings, layout, probe, probe.scale, labels, None, N_CLASSES, None)
    memory = plan_memory(plan, Capacity(N_WORKERS, 1, 2 * 10**9, is_cluster=True))
    add_training(graph := Graph(memory), matrix, plan)
    calls = [ref for ref, node in graph.nodes.items() if isinstance(node, Call)]
    pickled = pickle.dumps(graph.dask_tasks(calls, "0" * 32, {}))
    n_tasks = Counter(ref.name for ref in calls)
    n_reads = len(layout.blocks) + n_tasks["basis-samples"] + n_tasks["embed-block"]
    print(f"built in {time.perf_counter() - start:.0f} s; client peak {resource.getrusage(0).ru_maxrss / 1e6:.1f} GB")
    print(f"{len(layout.blocks):,} blocks, {len(calls):,} tasks, {len(pickled) / 1e6:.0f} MB pickled")
    print(f"{sum(len(list(graph.nodes[ref].inputs)) for ref in calls):,} edges")
    print(f"Each of {N_WORKERS} workers, at most:")
    print(f"  reads {n_reads * layout.block_rows * layout.row_values * 8 / N_WORKERS / 1e9:.0f} GB, before compression")
    print(f"  is sent {nbytes(plan.roles) / 1e6:.0f} MB of labels")
    partial_sums = 8 * N_GENES * 2 * (N_CLASSES + 1) * n_tasks["class-sums"]
    print(f"  fetches {partial_sums / N_WORKERS / 1e9:.1f} GB of partial sums, if none is merged where it was made")
    print(f"  peaks at {max(map(memory.peak, memory.stages.values())) / 1e9:.2f} GB")
