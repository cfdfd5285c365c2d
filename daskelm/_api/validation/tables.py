"""From the folds' counts to tables of scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from daskelm._api.validation.splitters import Splits
from daskelm._core.arrays import Array
from daskelm._core.evidence.metrics import scores_of
from daskelm._data.labels.targets import class_numbers
from daskelm._errors import DataError, listing, text_of, wrong_argument
from daskelm._graphs.validation import Outcome
from daskelm._model.rivals import COMPARED
from daskelm._report.findings import External

MODEL, BASELINE = "daskelm", "logistic regression"
SCORES = ("accuracy", "balanced_accuracy", "g_mean", "macro_f1")
# Probabilities beyond this many are kept as float32.
MOST_EXACT_VALUES = 2**24


def precision_for(n_samples: int, n_classes: int) -> type:
    return np.float64 if n_samples * n_classes <= MOST_EXACT_VALUES else np.float32


def positive_class(label: Any, classes: Array) -> int | None:
    if label is None:
        return None
    if len(classes) != 2:
        raise DataError(
            f"--positive is one of two classes, and there are {len(classes)}. Leave it out: each class gets its own "
            "sensitivity and specificity."
        )
    at = int(class_numbers(np.array([label], object), classes)[0]) if pd.api.types.is_scalar(label) else -1
    if at not in (0, 1):
        raise wrong_argument("positive", label, f"one of {listing(map(text_of, classes))}")
    return at


@dataclass(frozen=True)
class Design:
    n_folds: int
    n_repeats: int
    n_groups: int | None
    baseline: str | None  # its description
    compare: bool
    sweep: tuple[int, ...]
    batches: tuple[str, ...] = ()  # by fold, where each is left out in turn
    n_permutations: int = 0
    positive: int | None = None  # where the user named one
    has_groups: bool = False  # from the user; copies of samples also form groups
    splits: Splits | None = None  # where the user gave the folds
    external: External | None = None  # where a fitted model met another data set, whose batches are then the folds

    @property
    def methods(self) -> list[str]:
        """The names of the first votes. Those of the sweep follow them."""
        return [MODEL, *([BASELINE] if self.baseline else []), *(COMPARED if self.compare else [])]

    def __str__(self) -> str:
        if self.batches:
            return f"each of {len(self.batches)} batches is left out in turn, and aligned to the others"
        grouping = f"that keep each of {self.n_groups:,} groups whole" if self.n_groups else "with no groups"
        return f"{self.n_repeats} x {self.n_folds} {'given' if self.splits else 'stratified'} folds {grouping}"


@dataclass(frozen=True)
class Trial:
    rows: Array  # the fold's test samples
    outcome: Outcome


@dataclass(frozen=True)
class Counts:
    hits: Array  # (repeats, folds, votes, classes)
    called: Array

    @classmethod
    def of(cls, trials: list[Trial], design: Design) -> Counts:
        tested = [trial.outcome.tested for trial in trials]
        shape = (design.n_repeats, design.n_folds, *tested[0].hits.shape)
        return cls(np.reshape([t.hits for t in tested], shape), np.reshape([t.called for t in tested], shape))

    def pooled(self, class_sizes: Array) -> pd.DataFrame:
        """Scores by vote. A repeat's folds are pooled first, because a fold may lack some of the classes."""
        scores = scores_of(self.hits.sum(axis=1), self.called.sum(axis=1), class_sizes)
        return pd.DataFrame({name: by_repeat.mean(axis=0) for name, by_repeat in scores.items()})


def fold_table(trials: list[Trial], sizes: Array, design: Design) -> pd.DataFrame:
    """``sizes`` is (trials, classes)."""
    tables, n_methods = [], len(design.methods)
    for number, trial in enumerate(trials):
        tested, (repeat, fold) = trial.outcome.tested, divmod(number, design.n_folds)
        names = {"repeat": repeat + 1, "fold": fold + 1, "method": design.methods, "samples": len(trial.rows)}
        names |= {"batch": design.batches[fold]} if design.batches else {}
        scores = scores_of(tested.hits[:n_methods], tested.called[:n_methods], sizes[number])
        tables.append(pd.DataFrame(names | {"members": trial.outcome.n_members[:n_methods]} | scores))
    return pd.concat(tables, ignore_index=True)


def score_table(pooled: pd.DataFrame, folds: pd.DataFrame, design: Design) -> pd.DataFrame:
    by_method = folds.groupby("method", sort=False)
    table = pd.DataFrame(index=pd.Index(design.methods, name="method"))
    for name, scores in pooled.items():
        table[name], table[f"{name}_sd"] = scores.to_numpy()[: len(table)], by_method[name].std()
    return table.assign(members=by_method["members"].mean().replace(0, np.nan))


def batch_table(folds: pd.DataFrame, unassigned: Array, design: Design) -> pd.DataFrame:
    """``unassigned`` is each fold's share."""
    by_method = {method: rows.set_index("batch") for method, rows in folds.groupby("method")}
    table = by_method[MODEL][["samples", *SCORES]]
    if design.baseline:
        table = table.join(by_method[BASELINE][list(SCORES)].add_prefix("baseline_"))
    return table.assign(unassigned=unassigned)


def class_table(counts: Counts, sizes: Array, classes: Array, design: Design) -> pd.DataFrame:
    hits, called = counts.hits.sum(axis=(0, 1)), counts.called.sum(axis=(0, 1))
    by_fold = pd.DataFrame(counts.hits[:, :, 0].reshape(sizes.shape)) / np.where(sizes > 0, sizes, np.nan)
    n_tested = np.where(sizes.any(axis=0), sizes.sum(axis=0), np.nan)
    columns = {
        "samples": sizes.sum(axis=0) // design.n_repeats,
        "recall": hits[0] / n_tested,
        "recall_sd": by_fold.std().to_numpy(),
        "precision": hits[0] / np.where(called[0] > 0, called[0], np.nan),
    }
    baseline = {"baseline_recall": hits[1] / n_tested} if design.baseline else {}
    return pd.DataFrame(columns | baseline, index=pd.Index(classes, name="label"))


def comparison_table(scores: pd.DataFrame, folds: pd.DataFrame) -> pd.DataFrame:
    """Each other method against the model, by Wilcoxon's signed-rank test on the folds' balanced accuracy."""
    by_fold = folds.pivot(index=["repeat", "fold"], columns="method", values="balanced_accuracy")
    table = scores.drop(index=MODEL)[["members", "balanced_accuracy"]].copy()
    table["difference"] = table["balanced_accuracy"] - scores.loc[MODEL, "balanced_accuracy"]
    gaps = [(by_fold[method] - by_fold[MODEL]).round(12) for method in table.index]
    table["p_value"] = [float(wilcoxon(gap[gap != 0]).pvalue) if gap.any() else 1.0 for gap in gaps]
    ordered = table["p_value"].sort_values()
    return table.assign(p_holm=(ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1))


def sweep_tables(
    counts: Counts, trials: list[Trial], class_sizes: Array, design: Design
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every cell of the grid; and its best cell beside a choice that saw no test sample."""
    first = len(design.methods)
    n_kept = trials[0].outcome.n_members[first:]
    n_hidden = np.repeat(design.sweep, len(n_kept) // len(design.sweep))
    cells = pd.DataFrame({"n_hidden": n_hidden, "n_kept": n_kept})
    grid = cells.join(counts.pooled(class_sizes)[first:].reset_index(drop=True))
    # Among equals the largest vote wins: a small one ties on few selection samples by luck.
    chosen = [np.lexsort((-n_kept, -trial.outcome.selection_scores[first:].round(12)))[0] for trial in trials]
    places = first + np.reshape(chosen, (design.n_repeats, design.n_folds, 1, 1))
    nested = Counts(*(np.take_along_axis(x, places, axis=2) for x in (counts.hits, counts.called))).pooled(class_sizes)
    rows = {
        "not nested: the grid's best cell, chosen on the test folds": grid.loc[grid["balanced_accuracy"].idxmax()],
        "nested: chosen inside each training fold": pd.concat([cells.iloc[chosen].median(), nested.iloc[0]]),
    }
    return grid, pd.DataFrame(rows).T.rename_axis("choice")
