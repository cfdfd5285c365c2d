"""A new pruning rule against the papers': python examples/own_rule.py FOLDER|FILE...

Each file is a table of one data set, such as KEEL's, with a column `label` and a column `fold` that gives its published
folds. In a folder, every CSV that has both is taken.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon
from sklearn.model_selection import PredefinedSplit

import daskelm

# Few nodes leave the members some training errors, which are all that the papers' rules have to go by.
N_HIDDEN = 20
NAMES = {
    "daskelm": "own rule",
    "whole vote": "V-ELM",
    "disagreement": "D-D-ELM",
    "double-fault": "DF-D-ELM",
    "g-mean": "VELM_AP",
    "random": "random half",
}


def right_where_it_is_close(labels, truth):
    """Put first the members that are right on the samples that split the pool, since those decide a vote."""
    is_right = labels == truth
    share = is_right.mean(axis=0)
    return np.argsort(-(is_right @ (share * (1 - share))), kind="stable")


def accuracies(table):
    folds, y = table.pop("fold"), table.pop("label")
    X = pd.get_dummies(table, dtype=float)
    model = daskelm.ELMEnsembleClassifier.from_paper(
        "velm-ap", pruning=right_where_it_is_close, n_hidden=N_HIDDEN, random_state=0
    )
    # In each fold, every rule prunes the same pool to the same size.
    result = daskelm.cross_validate(model, X, y, cv=PredefinedSplit(folds), compare=True, baseline=False)
    return 100 * result.scores.loc[list(NAMES), "accuracy"].rename(NAMES)


def main(*places):
    paths = [path for place in map(Path, places) for path in (sorted(place.glob("*.csv*")) or [place])]
    tables = {path.name.split(".")[0]: pd.read_csv(path) for path in paths if path.is_file()}
    rows = {name: accuracies(table) for name, table in tables.items() if {"fold", "label"} <= set(table)}
    if not rows:
        sys.exit(__doc__)
    scores = pd.DataFrame(rows).T.rename_axis(columns=None)
    print(pd.concat([scores, scores.mean().to_frame("mean").T]).round(2).to_string(), end="\n\n")
    for rival in scores.columns[1:]:
        gaps = (scores["own rule"] - scores[rival]).round(9)
        p = wilcoxon(gaps[gaps != 0]).pvalue if gaps.any() else 1
        print(f"own rule minus {rival}: {gaps.mean():+.2f}, Wilcoxon p = {p:.2g} over the data sets")


if __name__ == "__main__":
    main(*sys.argv[1:])
