"""Finding wrong labels, matching two studies' labels, and updates: python benchmarks/labels.py [NAME ...]"""

import logging
import warnings

import anndata
import numpy as np
import pandas as pd
from accuracy import cohort_at, without_rare
from markers import TISSUES, study
from measure import SHARED, run_named
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

import daskelm


def ensemble(**parameters):
    return daskelm.ELMEnsembleClassifier(random_state=0, **parameters)


def cells_at(path):
    data = anndata.read_h5ad(path)
    return without_rare(data.X, data.obs["label"].to_numpy(str), 10)


def show(rows, by):
    print(pd.DataFrame(rows).groupby(by).sum().to_string() if rows else "skipped: needs the public data")


def suspects():
    """One label in twenty is changed to another class at random, and the folds are drawn once: counts"""
    rng, rows = np.random.default_rng(0), []
    for pattern, read in (("cells/*.h5ad", cells_at), ("rnaseq/*.csv.gz", cohort_at)):
        for X, y in map(read, sorted(SHARED.glob(pattern))):
            changed, given = rng.choice(len(y), round(len(y) / 20), replace=False), y.copy()
            given[changed] = [rng.choice(np.setdiff1d(y, y[row])) for row in changed]
            listed = daskelm.cross_validate(ensemble(), X, given, n_repeats=1, baseline=False).suspects.index
            n_found = np.isin(listed.astype(int), changed).sum()
            rows.append({"data": pattern, "sets": 1, "changed": len(changed), "suspects": len(listed), "both": n_found})
    show(rows, "data")


def matches():
    """The second study of each pair in pairs.tsv has its labels replaced by numbers, which are matched: counts"""
    rows = []
    for tissue in TISSUES:
        pairs = pd.read_csv(tissue / "pairs.tsv", sep="\t").to_numpy()
        for pair in dict.fromkeys(tuple(sorted(pair)) for pair in pairs):
            (first, names), (second, hidden) = (without_rare(*study(tissue, name), 7) for name in pair)
            words, numbers = np.unique(hidden, return_inverse=True)
            table = daskelm.match_labels([first.copy(), second.copy()], [names, numbers.astype(str)])
            for number, word in enumerate(words):
                row = table.loc[str(number)]
                is_same, is_right = row["relation"] == "same", row["new"] == word
                outcome = {"same, rightly": is_same and is_right, "same, wrongly": is_same and not is_right}
                rows.append({"tissue": tissue.name, "in both": word in names, "labels": 1} | outcome)
    show(rows, ["in both", "tissue"])


def updates():
    """Macro-F1 on a quarter of pbmc_facs, of a model of the rest that is trained at once or in two steps"""
    if not (path := SHARED / "cells" / "pbmc_facs.h5ad").exists():
        return print("skipped: needs the public data")
    X, y = cells_at(path)
    X, test, y, truth = train_test_split(X, y, stratify=y, random_state=0)
    firsts = {
        "at once": np.ones(len(y), bool),
        "a third, then the rest": np.arange(len(y)) % 3 == 0,
        "all but the largest class, then that": y != pd.Series(y).mode()[0],
    }
    for name, is_first in firsts.items():
        model = ensemble(updatable=True).fit(X[is_first], y[is_first])
        model = model if is_first.all() else model.update(X[~is_first], y[~is_first])
        print(f"{name:<38}{100 * f1_score(truth, model.predict(test), average='macro'):.1f}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    run_named([suspects, matches, updates])
