"""Other classifiers on 100,000 cells, each in a process of its own: python benchmarks/peers.py [NAME ...]

The cells are grown from three quarters of pbmc_facs, and the real cells of the last quarter are the test set.
A time runs from raw counts in memory to a fitted model. Memory is the peak of all the processes together.
"""

import sys
import time
import warnings

import anndata
import numpy as np
import scipy.sparse as sp
from measure import SHARED, measure, scratch
from sklearn.metrics import f1_score
from speed import log_normalised

N_CELLS = 100_000


def grow_cells():
    """Each new cell adds up three real cells of one type, and keeps a third of their counts."""
    real, rng = anndata.read_h5ad(SHARED / "cells" / "pbmc_facs.h5ad"), np.random.default_rng(1)
    is_test = rng.permutation(len(real)) < len(real) // 4
    parents = real[~is_test]
    types = parents.obs["label"].to_numpy(str)
    labels = np.sort(types[rng.integers(len(types), size=N_CELLS)])
    chosen = [rng.choice(np.flatnonzero(types == name), 3 * np.sum(labels == name)) for name in np.unique(types)]
    mixing = sp.csr_array((np.ones(3 * N_CELLS, np.int32), np.concatenate(chosen), np.arange(0, 3 * N_CELLS + 1, 3)))
    mixing.resize(N_CELLS, len(parents))
    counts = sp.csr_matrix(mixing @ parents.X)
    counts.data = rng.binomial(counts.data, 1 / 3).astype(np.float32)
    counts.eliminate_zeros()
    counts.sort_indices()
    grown = anndata.AnnData(counts, var=real.var)
    grown.obs["label"] = labels
    grown.write_h5ad(scratch() / "grown.h5ad")
    real[is_test].copy().write_h5ad(scratch() / "real.h5ad")


def fit_daskelm(counts, labels):
    from daskelm import ELMEnsembleClassifier

    return ELMEnsembleClassifier(random_state=0).fit(counts, labels).predict


def linear(name, **parameters):
    def fit(counts, labels):
        from sklearn.utils import all_estimators

        model = dict(all_estimators())[name](**parameters).fit(log_normalised(counts), labels)
        return lambda query: model.predict(log_normalised(query))

    return fit


def fit_xgboost(counts, labels):
    import dask.array as da
    from xgboost import dask as xgboost

    from daskelm._clusters.local import local_cluster

    classes, codes = np.unique(labels, return_inverse=True)
    values = log_normalised(counts)
    with local_cluster(2) as client:
        parts = [values[start : start + 10_000] for start in range(0, N_CELLS, 10_000)]
        sent = client.scatter(parts)
        X = da.concatenate([da.from_delayed(f, p.shape, meta=p[:0]) for f, p in zip(sent, parts, strict=True)])
        matrix = xgboost.DaskQuantileDMatrix(client, X, da.from_array(codes, 10_000), max_bin=32)
        settings = {"objective": "multi:softmax", "num_class": len(classes), "max_bin": 32}
        booster = xgboost.train(client, settings, matrix, num_boost_round=30)["booster"]
    return lambda query: classes[booster.inplace_predict(log_normalised(query)).astype(int)]


def fit_celltypist(counts, labels):
    import celltypist

    genes = [f"g{number}" for number in range(counts.shape[1])]
    # Centring the genes makes the matrix dense, and then needs more than 24 GiB.
    model = celltypist.train(log_normalised(counts), labels, genes, use_SGD=True, with_mean=False, n_jobs=2)

    def predict(query):
        # A model that does not centre the genes fails on a sparse query.
        data = anndata.AnnData(log_normalised(query).toarray())
        data.var_names = genes
        return celltypist.annotate(data, model).predicted_labels["predicted_labels"].to_numpy(str)

    return predict


PEERS = {
    "daskelm": fit_daskelm,
    "logistic": linear("LogisticRegression", class_weight="balanced", max_iter=200),
    "svm": linear("LinearSVC"),
    "sgd": linear("SGDClassifier", loss="log_loss", n_jobs=-1, random_state=0),
    "xgboost": fit_xgboost,
    "celltypist": fit_celltypist,
}


def run_one(name):
    warnings.simplefilter("ignore")
    training, test = (anndata.read_h5ad(scratch() / f"{part}.h5ad") for part in ("grown", "real"))
    start = time.perf_counter()
    predict = PEERS[name](training.X, training.obs["label"].to_numpy(str))
    seconds = time.perf_counter() - start
    print(f"{seconds:6.1f} s, macro-F1 {100 * f1_score(test.obs['label'], predict(test.X), average='macro'):.1f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        run_one(sys.argv[2])
    elif not SHARED.exists():
        print(f"skipped: needs {SHARED}")
    else:
        grow_cells()
        for peer in sys.argv[1:] or PEERS:
            try:
                measured = measure(sys.executable, __file__, "--one", peer)
            except RuntimeError as error:
                if "exited with -9" not in str(error):
                    raise
                print(f"{peer:<12}killed, as happens when memory runs out", flush=True)
                continue
            print(f"{peer:<12}{measured.output.splitlines()[-1]}, {measured.total / 1e9:.1f} GB", flush=True)
