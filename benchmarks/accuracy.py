"""The accuracy tables of the README and docs/benchmarks.md: python benchmarks/accuracy.py [FOLDER] [--only NAME ...]

FOLDER holds the public data, laid out as docs/benchmarks.md says. daskelm has its default settings and gets the values
as they are. Its linear peers get the same splits, and the transform that is customary for the data.
"""

import argparse
import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp
from measure import SHARED
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, normalize
from sklearn.svm import LinearSVC

from daskelm import ELMEnsembleClassifier


class Arcsinh(TransformerMixin, BaseEstimator):
    """A logarithm that allows the negative intensities of old arrays. Values that are logged already are left alone."""

    def fit(self, X, y=None):
        sizes = np.abs(X[X != 0])
        self.unit_ = np.median(sizes) if sizes.max() > 100 else None
        return self

    def transform(self, X):
        return X if self.unit_ is None else np.arcsinh(X / self.unit_)


def logged_per(total):
    def logged(counts):
        shares = total * normalize(counts.astype(np.float32), "l1")
        return shares.log1p() if sp.issparse(shares) else np.log1p(shares)

    return FunctionTransformer(logged)


def ensemble(**parameters):
    return ELMEnsembleClassifier(random_state=0, **parameters)


def logistic_for_cells():
    return make_pipeline(logged_per(1e4), LogisticRegression(class_weight="balanced"))


def without_rare(X, y, fewest):
    _, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    return X[sizes[codes] >= fewest], y[sizes[codes] >= fewest]


def cohort_at(path):
    table = pd.read_csv(path, index_col="sample")
    return without_rare(table.drop(columns="label").to_numpy(np.float32), table["label"].to_numpy(str), 5)


def show(rows, *, mean=True):
    table = 100 * pd.DataFrame.from_dict(rows, orient="index")
    print((pd.concat([table, table.mean().to_frame("mean").T]) if mean else table).round(1).to_string(), flush=True)


def cohorts(paths, transform):
    methods = {
        "daskelm": ensemble(),
        "unpruned": ensemble(pruning="none"),
        "logistic": make_pipeline(
            transform, StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=500)
        ),
    }
    rows = {}
    for path in paths:
        (X, y), labels, kept = cohort_at(path), [], []
        for train, test in RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0).split(X, y):
            given = {name: method.fit(X[train], y[train]).predict(X[test]) for name, method in methods.items()}
            labels.append(pd.DataFrame(given, y[test]))
            kept.append(len(methods["daskelm"].kept_) / methods["daskelm"].n_members)
        scores = pd.concat(labels).apply(lambda given: balanced_accuracy_score(given.index, given))
        rows[path.name.removesuffix(".csv.gz")] = {**scores, "pool kept": np.mean(kept)}
    show(rows)


def microarrays(*paths):
    """Microarray cohorts: balanced accuracy over 2 x 5 folds"""
    cohorts(paths, Arcsinh())


def rnaseq(*paths):
    """RNA-seq cohorts: balanced accuracy over 2 x 5 folds"""
    cohorts(paths, logged_per(1e6))


def cells(*paths):
    """Cells: macro-F1 over 3 folds"""
    svm = make_pipeline(logged_per(1e4), LinearSVC(max_iter=300, random_state=0))
    methods, rows = {"daskelm": ensemble(), "logistic": logistic_for_cells(), "linear SVM": svm}, {}
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    for path in paths:
        data = anndata.read_h5ad(path)
        X, y = without_rare(data.X, data.obs["label"].to_numpy(str), 10)
        rows[path.stem] = {
            name: f1_score(y, cross_val_predict(method, X, y, cv=folds), average="macro")
            for name, method in methods.items()
        }
    show(rows)


def many(*paths):
    """Cells of dozens of classes: macro-F1 over 3 folds"""
    cells(*paths)


def transfer(reference_path, query_path):
    """Lineages in another study that has only some of the genes: means of 3 random draws of them"""
    reference, query = anndata.read_h5ad(reference_path), anndata.read_h5ad(query_path)
    lineages = reference.obs["lineage"].to_numpy(str)
    query = query[query.obs["lineage"].isin(lineages)]
    model, peer = ensemble().fit(reference, lineages), logistic_for_cells().fit(reference.X, lineages)
    truth, rng, rows = query.obs["lineage"].to_numpy(str), np.random.default_rng(0), {}

    def scores(part):
        calls, places = model.annotate(part), part.var_names.get_indexer(reference.var_names)
        # The peer needs every gene, and gets zeros for those that are absent.
        padded = sp.hstack([part.X, sp.csr_matrix((part.n_obs, 1))], format="csr")[:, places]
        return {
            "daskelm": np.mean(calls["label"] == truth),
            "logistic": np.mean(peer.predict(padded) == truth),
            "unassigned": np.mean(calls["reason"] != ""),
        }

    for name, share in (("all genes", 1), ("half", 0.5), ("a fifth", 0.2)):
        draws = [rng.permutation(query.n_vars)[: int(share * query.n_vars)] for _ in range(3)]
        rows[name] = pd.DataFrame([scores(query[:, genes].copy()) for genes in draws]).mean()
    show(rows, mean=False)


def shuffled(path):
    """The selection score on shuffled labels of two classes: the mean of 12 fits"""
    (X, y), rng = cohort_at(path), np.random.default_rng(0)
    fits = (ELMEnsembleClassifier(random_state=seed).fit(X, rng.permutation(y)) for seed in range(12))
    print(f"{np.mean([fit.selection_score_ for fit in fits]):.2f}")


def calibration(path):
    """The calibration error on a held-out half of the cells, over ten equal bins"""
    data = anndata.read_h5ad(path)
    y = data.obs["label"].to_numpy(str)
    train, test = next(StratifiedKFold(2, shuffle=True, random_state=0).split(y, y))
    calls = ensemble().fit(data.X[train], y[train]).annotate(data.X[test]).assign(truth=y[test])
    calls = calls.sort_values("confidence")
    gaps = (calls["confidence"] - (calls["label"] == calls["truth"])).to_numpy()
    print(f"{np.mean([abs(of_bin.mean()) for of_bin in np.array_split(gaps, 10)]):.3f}")


NEEDS = {
    microarrays: ["bulk/*.csv.gz"],
    rnaseq: ["rnaseq/*.csv.gz"],
    cells: ["cells/*.h5ad"],
    many: ["many/*.h5ad"],
    transfer: ["cells/pbmc_facs.h5ad", "cells/pbmc3k.h5ad"],
    shuffled: ["bulk/golub_leukemia.csv.gz"],
    calibration: ["cells/pbmc_facs.h5ad"],
}

if __name__ == "__main__":
    by_name = {benchmark.__name__: benchmark for benchmark in NEEDS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=SHARED)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    warnings.filterwarnings("ignore", ".*The others are estimated")
    for benchmark in map(by_name.get, arguments.only):
        print(f"\n== {benchmark.__doc__}", flush=True)
        found = [sorted(arguments.folder.glob(pattern)) for pattern in NEEDS[benchmark]]
        if all(found):
            benchmark(*(path for paths in found for path in paths))
        else:
            print(f"skipped: needs {' and '.join(NEEDS[benchmark])} in {arguments.folder}")
