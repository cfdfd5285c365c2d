"""Training speed on a running cluster, and the cost of small work: python benchmarks/speed.py [NAME ...]"""

import copy
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr
from measure import DASKELM, SHARED, measure, run_named, scratch
from scale import CAP, simulated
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


def command():
    """The whole command on 1,000,000 cells and two workers, beside the labels alone on workers that are running"""
    store, model = simulated(1_000_000), scratch() / "million.delm"
    with local_cluster(2, memory=2 * 10**9):
        fitted = daskelm.ELMEnsembleClassifier(random_state=0).fit(store, "label")
        print(f"predict in Python {timed(lambda: fitted.predict(store), 1)[0]:6.1f} s", flush=True)
    fitted.save(model)
    for name, options in (("daskelm predict  ", []), ("with --batch     ", ["--batch"])):
        print(
            name, measure(*DASKELM, "predict", model, store, "-o", scratch() / "calls.tsv", *CAP, *options), flush=True
        )


def waits():
    """The first training after installing, when numba compiles; and one cell under a loaded model"""
    store, model = simulated(30_000), scratch() / "model.delm"
    with tempfile.TemporaryDirectory() as cache:
        train = ["env", f"NUMBA_CACHE_DIR={cache}", *DASKELM, "train", store, "--label", "label", "-o", model]
        print("train 30,000 cells: {:.1f} s at first, then {:.1f} s".format(*(measure(*train).seconds for _ in "12")))
    loaded, cell = daskelm.load_model(model), daskelm.open_dataset(store)[np.arange(30_000) < 1].to_anndata()
    for name, query in (("all its genes", cell), ("half of them", cell[:, ::2].copy())):
        first, later = (timed(lambda query=query: loaded.annotate(query), repeats)[0] for repeats in (1, 5))
        print(f"one cell with {name}: {first:.2f} s at first, then {later:.2f} s")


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
    run_named([million, command, waits, pruned, decoding, small])
