"""The papers' comparisons, as the tables of docs/papers.md: python benchmarks/papers.py [keel] [cohorts]

Each fold trains one pool, and every rule and kept size is a vote among its members.
"""

import warnings

import numpy as np
import pandas as pd
from measure import SHARED, run_named
from scipy.stats import wilcoxon
from sklearn.model_selection import StratifiedKFold

from daskelm import ELMEnsembleClassifier
from daskelm._api.training.fitting import prepare_fit
from daskelm._core.evidence.metrics import g_mean
from daskelm._core.pruning.rules import prune
from daskelm._graphs.graph import Graph
from daskelm._graphs.training import add_training
from daskelm._model.predictor import Predictor
from daskelm._model.rivals import OtherVotes
from daskelm._runtime.runner import ThreadRunner

N_MEMBERS = 50
SIZES = np.arange(1, N_MEMBERS + 1)
FIXED, HALF = 15, 25
N_RANDOM = 10  # orders, over which the control is averaged


class PaperPool:
    """A V-ELM's members, in the hands of any rule."""

    def __init__(self, X, y, n_hidden, seed):
        model = ELMEnsembleClassifier.from_paper("v-elm", n_hidden=n_hidden, drop_rare=True, random_state=seed)
        fitting, graph = prepare_fit(model.get_params(), X, y, None), Graph()
        refs = add_training(graph, fitting.contents.matrix, fitting.plan)
        ensemble, self.matrices = ThreadRunner().compute(graph, [refs.ensemble, refs.matrices])
        self.predictor = Predictor(ensemble, [ensemble.transform()])
        self.classes, self.seed = fitting.targets.classes, seed

    def pruned(self, rule):
        """Its order, and the size that n_keep="auto" takes. Both come from the training predictions."""
        return prune(self.matrices, rule, "auto", np.zeros(len(self.matrices.labels)), self.seed)

    def random_orders(self):
        rng = np.random.default_rng(self.seed)
        return [rng.permutation(N_MEMBERS) for _ in range(N_RANDOM)]

    def labels(self, X, orders, sizes):
        """(votes, samples): for each order, the votes of its first members, so many at a time."""
        ensemble = self.predictor.ensemble
        votes = OtherVotes(ensemble.embeddings, ensemble.members, orders, sizes, np.empty(0))
        return self.classes[votes(self.predictor.embed(X).coordinates)]


def scores(labels, truth):
    """Percentages for each row of labels."""
    right = labels == truth
    recall = np.stack([right[..., truth == name].mean(axis=-1) for name in np.unique(truth)], axis=-1)
    return {
        "accuracy": 100 * right.mean(axis=-1),
        "balanced": 100 * recall.mean(axis=-1),
        "g-mean": 100 * g_mean(recall),
    }


def show(title, table, digits):
    print(f"\n{title}\n\n| | {' | '.join(table.columns)} |\n|---|{'--:|' * table.shape[1]}")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(f'{value:.{digits}f}' for value in row)} |")


def contrast(table, first, second):
    gaps = (table[first] - table[second]).round(9)
    p = wilcoxon(gaps[gaps != 0]).pvalue if gaps.any() else 1
    record = f"{sum(gaps > 0)}-{sum(gaps == 0)}-{sum(gaps < 0)}"
    print(f"{first} minus {second}: {gaps.mean():+.2f}, won-tied-lost {record}, Wilcoxon p = {p:.2g}")


def read_keel(name):
    table = pd.read_csv(SHARED / "keel" / f"{name}.csv.gz")
    folds, y = table.pop("fold").to_numpy(), table.pop("label").to_numpy(str)
    for column in table.select_dtypes(exclude="number"):
        table[column] = pd.factorize(table[column], sort=True)[0]
    return table.to_numpy(float), y, folds


def keel_curves(X, y, folds, n_hidden):
    """By metric, scores (pools, orders, sizes), the first order being VELM_AP's; and each pool's automatic size."""
    results, automatic = [], []
    # The paper averages 10 trials. The three large sets take most of the time, and vary least.
    for trial in range(10 if len(y) < 1_000 else 2):
        for fold in np.unique(folds):
            test = folds == fold
            pool = PaperPool(X[~test], y[~test], n_hidden, seed=10 * trial + int(fold))
            pruning = pool.pruned("g-mean")
            orders = [pruning.order, *pool.random_orders()]
            labels = pool.labels(X[test], orders, [SIZES] * len(orders))
            results.append(scores(labels.reshape(len(orders), N_MEMBERS, -1), y[test]))
            automatic.append(pruning.n_kept)
    return {metric: np.array([result[metric] for result in results]) for metric in results[0]}, np.array(automatic)


def keel_rows(paper):
    """A set's row in the table of each metric."""
    X, y, folds = read_keel(paper.dataset)
    published = {
        "accuracy": (paper.velm_hidden, paper.ap_hidden, paper.velm_accuracy, paper.ap_accuracy),
        "g-mean": (paper.velm_gmean_hidden, paper.ap_gmean_hidden, paper.velm_gmean, paper.ap_gmean),
    }
    counts = {n_hidden for figures in published.values() for n_hidden in figures[:2]}
    measured, rows = {n_hidden: keel_curves(X, y, folds, n_hidden) for n_hidden in counts}, {}
    for metric, (velm_hidden, ap_hidden, velm, ap) in published.items():
        curves, automatic = measured[velm_hidden][0][metric], measured[velm_hidden][1]
        mean = curves.mean(axis=0)
        best = np.maximum(mean, measured[ap_hidden][0][metric].mean(axis=0)).max(axis=1)
        rows[metric] = {
            "paper's V-ELM": velm,
            "paper's AP": ap,
            "V-ELM": mean[0, -1],
            "AP, searched": best[0],
            "random, searched": best[1:].mean(),
            f"AP, {FIXED}": mean[0, FIXED - 1],
            f"random, {FIXED}": mean[1:, FIXED - 1].mean(),
            "AP, auto": curves[np.arange(len(curves)), 0, automatic - 1].mean(),
            "auto size": automatic.mean(),
        }
    return rows


def keel():
    """Tables 2 and 3 of Shukla and Yadav 2015, with the kept size searched on the test folds and without."""
    rows = {paper.dataset: keel_rows(paper) for paper in pd.read_csv(SHARED / "keel" / "shukla2015.csv").itertuples()}
    for metric in ("accuracy", "g-mean"):
        table = pd.DataFrame({name: row[metric] for name, row in rows.items()}).T
        sizes = table.pop("auto size")
        show(metric, pd.concat([table, table.mean().to_frame("mean").T]), 2)
        print(f"\nn_keep='auto' kept {sizes.mean():.1f} members on average")
        contrast(table, "paper's AP", "paper's V-ELM")
        for method in ("AP, searched", "random, searched", f"AP, {FIXED}", "AP, auto"):
            contrast(table, method, "V-ELM")
        contrast(table, "AP, searched", "random, searched")
        contrast(table, f"AP, {FIXED}", f"random, {FIXED}")


def cohort_scores(path):
    """Scores by method, over the pooled test folds; and by node count, the pools that made no training error."""
    table = pd.read_csv(path, index_col="sample")
    y, X = table.pop("label").to_numpy(str), table.to_numpy(float)
    labels, tested, perfect = {}, [], {100: 0, 20: 0}
    for seed, (train, test) in enumerate(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)):
        default = ELMEnsembleClassifier(drop_rare=True, random_state=seed).fit(X[train], y[train])
        labels.setdefault("default", []).append(default.predict(X[test])[None])
        for n_hidden in perfect:
            pool = PaperPool(X[train], y[train], n_hidden, seed)
            votes = {
                "ELM": list(np.arange(N_MEMBERS)[:, None]),
                "V-ELM": [np.arange(N_MEMBERS)],
                "D-D": [pool.pruned("disagreement").order[:HALF]],
                "DF-D": [pool.pruned("double-fault").order[:HALF]],
                "random": [order[:HALF] for order in pool.random_orders()],
            }
            orders = [order for of_method in votes.values() for order in of_method]
            voted = iter(pool.labels(X[test], orders, [np.array([len(order)]) for order in orders]))
            for method, of_method in votes.items():
                labels.setdefault(f"{method} {n_hidden}", []).append([next(voted) for _ in of_method])
            perfect[n_hidden] += not pool.matrices.double_fault.any()
        tested.append(y[test])
    by_method = {method: scores(np.hstack(by_fold), np.concatenate(tested)) for method, by_fold in labels.items()}
    return pd.DataFrame(by_method).map(np.mean), pd.Series(perfect)


def cohorts():
    """Lu et al.'s methods, with 100 and with 20 hidden nodes, beside the default recipe."""
    warnings.filterwarnings("ignore", category=UserWarning)  # about the smallest classes
    results = {path.name.split(".")[0]: cohort_scores(path) for path in sorted((SHARED / "bulk").glob("*.csv.gz"))}
    accuracy, balanced = (
        pd.DataFrame({name: table.loc[metric] for name, (table, _) in results.items()}).T
        for metric in ("accuracy", "balanced")
    )
    means = pd.DataFrame({"mean": accuracy.mean(), "mean balanced accuracy": balanced.mean()}).T
    show("accuracy", pd.concat([accuracy, means]), 1)
    pairs = [
        ("V-ELM", "ELM"),
        ("D-D", "V-ELM"),
        ("DF-D", "V-ELM"),
        ("DF-D", "D-D"),
        ("D-D", "random"),
        ("DF-D", "random"),
    ]
    for n_hidden, count in sum(perfect for _, perfect in results.values()).items():
        print(f"\n{n_hidden} nodes: no member made a training error in {count} of {5 * len(results)} pools")
        for first, second in pairs:
            contrast(accuracy, f"{first} {n_hidden}", f"{second} {n_hidden}")
        contrast(accuracy, "default", f"V-ELM {n_hidden}")


if __name__ == "__main__":
    run_named([keel, cohorts])
