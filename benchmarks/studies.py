"""Train on some studies and label another: python benchmarks/studies.py [cohorts] [pooled] [cells]

Each folder of studies/bulk or studies/cells is one task, whose studies spell their labels alike. daskelm has its
default settings, and gets the values as they were published. All figures are percentages, as means by task. A
cohort's score is its balanced accuracy.
"""

import logging
import warnings
from functools import cache

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp
from markers import TISSUES, study
from measure import SHARED, run_named
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, recall_score
from sklearn.preprocessing import normalize, scale

from daskelm import ELMEnsembleClassifier

WAYS = {"alone": None, "aligned": True}


def show(rows):
    if not rows:
        return print("skipped: needs the public data's studies")
    by_task = pd.DataFrame(rows).groupby("task")
    table = 100 * by_task.mean()
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(1).T.to_string(), f"\n{len(rows)} queries")


def logistic(X, y):
    return LogisticRegression(class_weight="balanced", max_iter=300).fit(X, y)


def judged(model, query, truth, score):
    """Score the labels, and count the calls, of the samples whose class the model has; both alone and aligned."""
    row, is_known = {}, np.isin(truth, model.classes_)
    for way, batches in WAYS.items():
        calls = model.annotate(query, batches=batches)
        is_called, is_right = (calls["reason"] == "").to_numpy(), (calls["label"] == truth).to_numpy()
        row |= {
            f"{way}: score": score(calls["label"].to_numpy(str)),
            f"{way}: right call": np.mean((is_called & is_right)[is_known]),
            f"{way}: wrong call": np.mean((is_called & ~is_right)[is_known]),
            f"{way}: unseen class, no call": np.mean(~is_called[~is_known]) if np.sum(~is_known) >= 5 else np.nan,
        }
    return row


def bulk_tasks():
    for folder in sorted((SHARED / "studies" / "bulk").glob("*")):
        tables = [pd.read_csv(path, index_col=0) for path in sorted(folder.glob("*.csv.gz"))]
        yield folder.name, [(table.drop(columns="label"), table["label"].to_numpy(str)) for table in tables]


def standardised(X):
    return pd.DataFrame(scale(np.arcsinh(X) if X.abs().max(axis=None) > 100 else X), X.index, X.columns)


def ranked(X):
    return 10 * X.rank(axis=1, pct=True)


def balanced(truth):
    return lambda labels: recall_score(truth, labels, labels=np.unique(truth), average="macro")


def cohorts():
    """Each cohort with 6 samples a class labels each other, on the 40 or more genes that they share"""
    rows = []
    for task, studies in bulk_tasks():
        for X, y in (own for own in studies if pd.Series(own[1]).value_counts().min() >= 6):
            model_of = cache(lambda *genes, X=X, y=y: ELMEnsembleClassifier(random_state=0).fit(X[list(genes)], y))
            for query, truth in studies:
                if query is not X and len(genes := X.columns.intersection(query.columns)) >= 40:
                    row = {"task": task} | judged(model_of(*genes), query[genes], truth, score := balanced(truth))
                    for how in (ranked, standardised):
                        row[f"logistic, {how.__name__}"] = score(logistic(how(X[genes]), y).predict(how(query[genes])))
                    rows.append(row)
    show(rows)


def pooled():
    """All of a task's cohorts but one label that one, each with its own genes"""
    rows = []
    for task, studies in bulk_tasks():
        for query, truth in studies:
            tables, labels = map(list, zip(*(own for own in studies if own[0] is not query), strict=True))
            model = ELMEnsembleClassifier(random_state=0).fit(tables, labels)
            # For the peer, a gene that a study lacks is at its mean.
            joined = pd.concat(map(standardised, tables)).fillna(0)
            given = standardised(query).reindex(columns=joined.columns, fill_value=0)
            row = {"task": task} | judged(model, query, truth, score := balanced(truth))
            row["logistic, standardised"] = score(logistic(joined, np.concatenate(labels)).predict(given))
            rows.append(row)
    show(rows)


def logged(data, genes=None):
    """Return log1p of counts per 10,000 over these genes. Names are put in capitals, which lets two species meet."""
    names, X = data.var_names.str.upper().str.replace(".", "-"), sp.csr_matrix(data.X, dtype=np.float64)
    if data.uns["scale"] == "log":
        X = min((X.expm1(), (X * np.log(2)).expm1()), key=lambda linear: np.log(linear.sum(axis=1) + 1).std())
    kept = anndata.AnnData(X[:, ~names.duplicated()], var=pd.DataFrame(index=names.unique()))
    kept = kept if genes is None else kept[:, genes].copy()
    kept.X = (1e4 * normalize(kept.X, "l1")).log1p()
    return kept


@cache
def trained(tissue, name):
    """Return the reference less its types of under 7 cells, its labels, and daskelm's model of it."""
    data, y = study(tissue, name)
    is_common = pd.Series(y).groupby(y).transform("size").to_numpy() >= 7
    data, y = data[is_common].copy(), y[is_common]
    return data, y, ELMEnsembleClassifier(random_state=0).fit(data, y)


def cell_peers(tissue, name, query):
    """The peers are trained for each query, on the genes that it shares."""
    import singler

    reference, y, _ = trained(tissue, name)
    genes = list(logged(reference).var_names.intersection(logged(query).var_names))
    X, Q = (logged(data, genes).X for data in (reference, query))
    return {
        "logistic": logistic(X, y).predict(Q),
        "SingleR": singler.annotate_single(Q.T, X.T, list(y), test_features=genes, ref_features=genes).column("best"),
    }


def cells():
    """Each pair in pairs.tsv: macro-F1 over the reference's types of which the query has 5 cells, and calls"""
    rows = []
    for tissue in TISSUES:
        for name, other in pd.read_csv(tissue / "pairs.tsv", sep="\t").to_numpy():
            query, truth = study(tissue, other)
            model, peers = trained(tissue, name)[2], cell_peers(tissue, name, query)
            is_known, types = np.isin(truth, model.classes_), [x for x in model.classes_ if np.sum(truth == x) >= 5]

            def score(labels, truth=truth, is_known=is_known, types=types):
                return f1_score(truth[is_known], np.asarray(labels, str)[is_known], labels=types, average="macro")

            scores = {peer: score(labels) for peer, labels in peers.items()}
            rows.append({"task": tissue.name} | judged(model, query, truth, score) | scores)
    show(rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    run_named([cohorts, pooled, cells])
