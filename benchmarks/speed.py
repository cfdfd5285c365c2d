"""Training speed on a running cluster, and the cost of small work: python benchmarks/speed.py [NAME ...]"""

import copy
import sys
import time

import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr
from measure import DASKELM, SHARED, measure, run_named, scratch
from scale import simulated
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import f1_score

import daskelm
from daskelm._api.training.fitting import prepare_fit
from daskelm._clusters.local import local_cluster
from daskelm._core.arrays import spans
from daskelm._data.blocks import BlockSpan
from daskelm._graphs.embedding import _survey


def timed(work, repeats=2):
    """The best time, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def read_entries(store, start, stop):
    """Plain zarr on whole chunks, with none of daskelm's checks."""
    return sum(len(zarr.open_array(store / name, mode="r")[start:stop]) for name in ("data", "indices"))


def log_normalised(counts):
    values = sp.csr_matrix(counts, dtype=np.float32, copy=True)
    values.data *= np.repeat(1e4 / np.maximum(values.sum(axis=1).A1, 1), np.diff(values.indptr))
    np.log1p(values.data, out=values.data)
    return values


def million():
    """Training and prediction on 1,000,000 cells, beside one bare read and one streamed pass of SGD, on two workers"""
    store = simulated(1_000_000)
    data = daskelm.open_dataset(store)
    matrix, labels = data._contents().matrix, data.samples["label"]
    # The last 10,000 cells are the test set, and neither model sees their labels.
    known, test, truth = (
        labels.mask(np.arange(len(labels)) >= 990_000),
        matrix.read(990_000, 1_000_000),
        labels[990_000:],
    )
    ranges = spans(zarr.open_array(store / "data", mode="r").shape[0], 2**22)
    with local_cluster(2, memory=2 * 10**9) as client:
        read, _ = timed(lambda: client.gather([client.submit(read_entries, store, *r, pure=False) for r in ranges]), 3)
        train, model = timed(lambda: daskelm.ELMEnsembleClassifier(random_state=0).fit(data, known))
        predict, _ = timed(lambda: model.predict(data))
    print(f"bare read     {read:5.1f} s")
    print(f"daskelm       {train:5.1f} s = {train / read:.1f} reads, macro-F1 {_f1(truth, model.predict(test)):.1f}")
    print(f"predicting    {predict:5.1f} s = {predict / read:.1f} reads", flush=True)

    def stream():
        peer = SGDClassifier(loss="log_loss", n_jobs=2, random_state=0)
        for start, stop in spans(990_000, 10_000):
            peer.partial_fit(log_normalised(matrix.read(start, stop)), labels[start:stop], classes=labels.unique())
        return peer

    seconds, peer = timed(stream, 1)
    print(f"streamed SGD  {seconds:5.1f} s, macro-F1 {_f1(truth, peer.predict(log_normalised(test))):.1f}")


def workers():
    """Training on 1,000,000 cells with one single-threaded worker and with two, in turn"""
    data = daskelm.open_dataset(simulated(1_000_000))

    def seconds(n_workers):
        with local_cluster(n_workers, memory=2 * 10**9):
            return timed(lambda: daskelm.ELMEnsembleClassifier(random_state=0).fit(data, "label"))[0]

    rounds = np.array([[seconds(1), seconds(2)] for _ in range(3)])
    for name, (one, two) in [*zip("123", rounds, strict=True), ("median", np.median(rounds, axis=0))]:
        print(f"{name:<8}{one:.1f} s and {two:.1f} s: {one / two:.2f}x")


def pruned():
    """100,000 cells in one process: the time to label them, and the macro-F1 of the last tenth, which is held out"""
    data = daskelm.open_dataset(simulated(100_000))
    labels = data.samples["label"]
    known = labels.mask(np.arange(len(labels)) >= 90_000)
    for pruning in ("double-fault", "random", "none"):
        model = daskelm.ELMEnsembleClassifier(pruning=pruning, random_state=0).fit(data, known)
        seconds, calls = timed(lambda model=model: model.predict(data))
        score = _f1(labels[90_000:], calls[90_000:])
        print(f"{pruning:<13}{len(model.kept_)} members: {seconds:.1f} s, macro-F1 {score:.1f}", flush=True)


def decoding():
    """Processor time to sum 100,000 cells by class, with the chunks decoded by daskelm and by zarr, in turn"""
    contents = daskelm.open_dataset(simulated(100_000))._contents()
    plan = prepare_fit(daskelm.ELMEnsembleClassifier().get_params(), simulated(100_000), "label", None).plan
    through_zarr = copy.copy(contents.matrix)
    through_zarr._files = [None]

    def seconds(matrix):
        start = time.process_time()
        for block in plan.layout.blocks:
            _survey(matrix, [BlockSpan(plan.layout, *block)], plan)
        return time.process_time() - start

    ours, theirs = np.min([[seconds(contents.matrix), seconds(through_zarr)] for _ in range(5)], axis=0)
    print(f"{ours:.2f} s against {theirs:.2f} s: {1 - ours / theirs:.0%} less")


def small():
    """Whole commands on Golub's table, best of five"""
    table = SHARED / "bulk" / "golub_leukemia.csv.gz"
    if not table.exists():
        return print(f"skipped: needs {table}")
    script = (
        "import sys, pandas; from sklearn.linear_model import LogisticRegression;"
        "table = pandas.read_csv(sys.argv[1], index_col=0); y = table.pop('label'); LogisticRegression().fit(table, y)"
    )
    commands = {
        "daskelm --help": [*DASKELM, "--help"],
        "daskelm train": [*DASKELM, "train", table, "--label", "label", "-o", scratch() / "model.delm"],
        "pandas and logistic regression": [sys.executable, "-c", script, table],
    }
    times = pd.DataFrame([{name: measure(*command).seconds for name, command in commands.items()} for _ in range(5)])
    print(times.min().round(2).to_string())


def _f1(truth, labels):
    return 100 * f1_score(truth, labels, average="macro")


if __name__ == "__main__":
    run_named([million, workers, pruned, decoding, small])
