"""The limits of calls, as in docs/evaluation.md: python benchmarks/calls.py [unseen] [missing]

Each data set is split once into stratified halves, one to train on and one to label. All settings are the defaults.
"""

import warnings

import anndata
import numpy as np
import pandas as pd
from measure import SHARED, run_named
from sklearn.model_selection import train_test_split

from daskelm import ELMEnsembleClassifier


def halves(name):
    data = anndata.read_h5ad(SHARED / "cells" / f"{name}.h5ad")
    rows = train_test_split(np.arange(data.n_obs), test_size=0.5, stratify=data.obs["label"], random_state=0)
    return [data[np.sort(half)].copy() for half in rows]


def unseen():
    """Leave each class out of training in turn: the percentage of its cells, and of the others, left unassigned."""
    for name, column in (("pbmc_facs", "lineage"), ("pbmc_facs", "label"), ("mouse_bladder", "label")):
        (training, test), rows = halves(name), {}
        for label in sorted(set(training.obs[column])):
            model = ELMEnsembleClassifier(random_state=0).fit(training[training.obs[column] != label].copy(), column)
            is_unassigned, is_unseen = model.annotate(test)["reason"] != "", test.obs[column] == label
            rows[label] = {
                "cells": is_unseen.sum(),
                "unseen": 100 * is_unassigned[is_unseen].mean(),
                "known": 100 * is_unassigned[~is_unseen].mean(),
            }
        table = pd.DataFrame(rows).T
        print(f"\n{name}, by {column}\n{pd.concat([table, table.mean().to_frame('mean').T]).round(1).to_string()}")
        print(f"More than half the cells were caught in {sum(table['unseen'] > 50)} of {len(table)} classes.")


def missing():
    """Confidence and calls where the query has only some genes: percentages, as means of 3 random draws of them."""
    warnings.filterwarnings("ignore", ".*The others are estimated")
    (training, test), rng, rows = halves("pbmc_facs"), np.random.default_rng(0), []
    model = ELMEnsembleClassifier(random_state=0, min_coverage=0).fit(training, "label")
    for share in np.repeat([1, 0.5, 0.2, 0.05], 3):
        calls = model.annotate(test[:, rng.permutation(test.n_vars)[: int(share * test.n_vars)]].copy())
        is_right, is_called = calls["label"] == test.obs["label"], calls["reason"] == ""
        rows.append(
            {
                "genes": share,
                "right": is_right.mean(),
                "confidence": calls["confidence"].mean(),
                "unassigned": 1 - is_called.mean(),
                "right if called": is_right[is_called].mean(),
            }
        )
    print((100 * pd.DataFrame(rows)).groupby("genes", sort=False).mean().round(1).to_string())


if __name__ == "__main__":
    run_named([unseen, missing])
