"""Labels with no reference, as in docs/markers.md: python benchmarks/markers.py [markers] [unlisted] [profiles]

Each folder of studies/cells is a tissue, with its studies, their markers (markers.json) and the pairs of a reference
and a query (pairs.tsv). A study is cut to 3,000 random cells. All figures are percentages, as means by tissue.
"""

import json
import logging
import warnings

import anndata
import numpy as np
import pandas as pd
from measure import SHARED, run_named
from sklearn.metrics import f1_score

from daskelm import ELMEnsembleClassifier

TISSUES = sorted((SHARED / "studies" / "cells").glob("*"))


def study(tissue, name):
    data = anndata.read_h5ad(tissue / f"{name}.h5ad")
    data = data[np.sort(np.random.default_rng(0).permutation(data.n_obs)[:3_000])].copy()
    return data, data.obs["label"].to_numpy(str)


def marked_studies():
    for tissue in TISSUES:
        listed = json.loads((tissue / "markers.json").read_text())
        yield from ((tissue.name, *study(tissue, name), listed["markers"]) for name in listed["studies"])


def scores(calls, truth, types):
    """Score the cells of the listed types. Macro-F1 is over those with five cells or more."""
    is_listed, sizes = np.isin(truth, types), pd.Series(truth).value_counts()
    labels, scored = calls["label"][is_listed], [name for name in types if sizes.get(name, 0) >= 5]
    return {
        "macro-F1": f1_score(truth[is_listed], labels, labels=scored, average="macro"),
        "right": np.mean(labels == truth[is_listed]),
        "confidence": calls["confidence"][is_listed].mean(),
        "unassigned": np.mean(calls["reason"][is_listed] != ""),
        "called an absent type": calls["call"].isin(set(types) - set(truth)).mean(),
    }


def show(rows):
    if not rows:
        return print("skipped: needs the public data's studies/cells")
    table = pd.DataFrame(rows).groupby("tissue")
    print((100 * table.mean()).round(1).assign(fits=table.size()).to_string())


def markers():
    """Label each study from its tissue's list of markers."""
    rows = []
    for tissue, data, truth, table in marked_studies():
        calls = ELMEnsembleClassifier(random_state=0).fit_markers(data, table).annotate(data)
        rows.append(scores(calls, truth, list(table)) | {"tissue": tissue})
    show(rows)


def unlisted():
    """Leave each type of 20 cells or more off the list in turn, and count its cells that get no call."""
    rows = []
    for tissue, data, truth, table in marked_studies():
        for name in (name for name in table if np.sum(truth == name) >= 20):
            others = {other: genes for other, genes in table.items() if other != name}
            calls = ELMEnsembleClassifier(random_state=0).fit_markers(data, others).annotate(data)
            rows.append({"tissue": tissue, "unassigned": np.mean(calls["reason"][truth == name] != "")})
    show(rows)


def profiles():
    """Sum the counts of each type of seven cells or more in one study, and label another of 250 cells or more."""
    rows = []
    for tissue in TISSUES:
        for first, second in pd.read_csv(tissue / "pairs.tsv", sep="\t").to_numpy():
            (reference, types), (data, truth) = study(tissue, first), study(tissue, second)
            if reference.uns["scale"] == "counts" and data.n_obs >= 250:
                sums = reference.to_df().groupby(types).sum()[pd.Series(types).groupby(types).size() >= 7]
                calls = ELMEnsembleClassifier(random_state=0).fit_profiles(data, sums).annotate(data)
                rows.append(scores(calls, truth, list(sums.index)) | {"tissue": tissue.name})
    show(rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    run_named([markers, unlisted, profiles])
