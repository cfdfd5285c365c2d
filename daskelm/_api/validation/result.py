"""The result of a cross-validation."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.describing.reporting import data_facts, write_report
from daskelm._api.describing.summary import MOST_CLASSES_SHOWN, as_text, shown_parameters
from daskelm._api.querying.calls import REASONS, Thresholds
from daskelm._api.validation import tables
from daskelm._core.calibration import calibration_error, reliability
from daskelm._core.metrics import confusion_matrix
from daskelm._data.annotations import text_of
from daskelm._data.labels.targets import Targets, confined_classes
from daskelm._errors import printable
from daskelm._files import Location
from daskelm._html import card
from daskelm._model.ensemble import Model
from daskelm._model.predictor import join_answers
from daskelm._report.findings import Findings, Validation
from daskelm._report.tables import html_table, shown


class CrossValidation:
    """What `cross_validate` found. Scores are of the vote's labels, so no sample is excused as unassigned.

    Attributes
    ----------
    scores : DataFrame
        By method: ``accuracy``, ``balanced_accuracy``, ``g_mean`` and ``macro_f1`` over all the test samples, each
        one's standard deviation over the folds (``_sd``), and the mean number of ``members``.
    folds : DataFrame
        The same scores for each repeat, fold and method.
    batches : DataFrame or None
        By study or batch, where each was left out in turn: ``samples``, the scores over the classes that it has, the
        baseline's (``baseline_accuracy`` and so on), and the share ``unassigned`` at `annotate`'s defaults.
    classes : DataFrame
        By label: ``samples``, ``recall``, ``recall_sd``, ``precision`` and ``baseline_recall``.
    confusion : DataFrame
        Counts by true class (rows) and label, summed over the repeats.
    predictions : DataFrame
        By sample, once a repeat: ``repeat``, ``fold``, ``truth``, ``label``, ``confidence`` and ``reason``.
    calibration_error : float
        The mean gap between confidence and accuracy, over up to ten equal bins.
    comparison : DataFrame or None
        With ``compare``: each method's ``difference`` in balanced accuracy from the model, Wilcoxon's ``p_value`` over
        the folds, and that corrected for the number of methods (``p_holm``). Folds share training samples, so these
        are too small to be taken at face value.
    sweep, sweep_best : DataFrame or None
        With ``sweep``: the scores for each ``n_hidden`` and ``n_kept``; and the best of those, which is optimistic,
        beside the nested score of making that choice inside each training fold.
    """

    def __init__(
        self, _design: tables.Design, _trials: list[tables.Trial], _targets: Targets, _ids: pd.Index, _model: Model
    ) -> None:
        self._design, self._trials, self._ids, self._model = _design, _trials, _ids, _model
        classes, counts = _targets.classes, tables.Counts.of(_trials, _design)
        truths = [_targets.labels[trial.rows] for trial in _trials]
        sizes = np.array([np.bincount(truth, minlength=len(classes)) for truth in truths])
        if _design.batches:
            self._confined = list(map(text_of, classes[(sizes > 0).sum(axis=0) == 1]))
        else:
            self._confined = (
                [] if _targets.groups is None else list(map(str, confined_classes(_targets, _targets.groups)))
            )
        self._truth = np.concatenate(truths)
        self._answers = answers = join_answers([trial.outcome.tested.answers for trial in _trials])
        self._reliability = reliability(answers.confidence, answers.labels == self._truth)
        reasons = [Thresholds().reasons(trial.outcome.tested.answers) for trial in _trials]
        self._reasons, unassigned = np.concatenate(reasons), [float(np.mean(of_fold > 0)) for of_fold in reasons]

        self.folds = tables.fold_table(_trials, sizes, _design)
        self.scores = tables.score_table(counts.pooled(_targets.sizes), self.folds, _design)
        self.batches = tables.batch_table(self.folds, unassigned, _design) if _design.batches else None
        self.classes = tables.class_table(counts, sizes, classes, _design)
        self.confusion = pd.DataFrame(
            confusion_matrix(answers.labels, self._truth, len(classes)),
            pd.Index(classes, name="truth"),
            pd.Index(classes, name="label"),
        )
        self.calibration_error = calibration_error(self._reliability)
        self.comparison = tables.comparison_table(self.scores, self.folds) if _design.compare else None
        self.sweep: pd.DataFrame | None = None
        self.sweep_best: pd.DataFrame | None = None
        if _design.sweep:
            self.sweep, self.sweep_best = tables.sweep_tables(counts, _trials, _targets.sizes, _design)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        rows = np.concatenate([trial.rows for trial in self._trials])
        numbers = np.repeat(np.arange(len(self._trials)), [len(trial.rows) for trial in self._trials])
        repeats, folds = np.divmod(numbers, self._design.n_folds)
        columns = {
            "repeat": repeats + 1,
            "fold": folds + 1,
            "truth": self._model.classes[self._truth],
            "label": self._model.classes[self._answers.labels],
            "confidence": self._answers.confidence,
            "reason": REASONS[self._reasons],
        }
        return pd.DataFrame(columns, index=self._ids[rows].rename("sample")).iloc[np.lexsort((rows, repeats))]

    def report(self, path: Location) -> None:
        """Write one self-contained HTML file about the result. It needs the ``report`` extra."""
        write_report(path, self._findings(), data_facts(self._model))

    def __repr__(self) -> str:
        parts = [
            shown(table) for table in (self._scores_with_spread(), self._by_batch(), self.classes) if table is not None
        ]
        parts += [self.confusion] if len(self.classes) <= MOST_CLASSES_SHOWN else []
        parts += map(shown, self._extra_tables())
        return "\n\n".join([as_text(self._facts()), *map(_as_text, parts)])

    def _repr_html_(self) -> str:
        classes = html_table(self.classes)
        if len(self.classes) > MOST_CLASSES_SHOWN:
            classes = f"<details><summary>{len(self.classes)} classes</summary>{classes}</details>"
        scores, extras = html_table(self._scores_with_spread()), map(html_table, self._extra_tables())
        batches = "" if (table := self._by_batch()) is None else html_table(table)
        return card("Cross-validation", self._facts(), scores, batches, classes, *extras)

    def _by_batch(self) -> pd.DataFrame | None:
        """With only one of the baseline's scores, to fit a line."""
        others = [f"baseline_{name}" for name in tables.SCORES if name != "balanced_accuracy"]
        return None if self.batches is None else self.batches.drop(columns=others, errors="ignore")

    def _extra_tables(self) -> list[pd.DataFrame]:
        return [table for table in (self.comparison, self.sweep_best) if table is not None]

    def _findings(self) -> Findings:
        design = self._design
        keywords = {
            **({} if design.batches else {"n_folds": design.n_folds, "n_repeats": design.n_repeats}),
            "baseline": design.baseline is not None,
            "compare": bool(design.compare),
            "sweep": list(design.sweep) or None,
        }
        validation = Validation(
            self.scores,
            self._scores_with_spread(),
            self.comparison,
            self.sweep,
            self.sweep_best,
            batches=self._by_batch(),
            n_repeats=design.n_repeats,
            facts=self._fold_facts(),
            design=keywords,
            is_grouped=design.n_groups is not None,
            confined=self._confined,
        )
        return Findings(self._model, self.confusion.to_numpy(), self.classes, self._reliability, validation)

    def _facts(self) -> dict[str, str]:
        spread = f"in brackets, the standard deviation over the {'batches' if self._design.batches else 'folds'}"
        return {"data": data_facts(self._model)["data"], **self._fold_facts(), "spread": spread}

    def _fold_facts(self) -> dict[str, str]:
        design = self._design
        return {
            "folds": str(design),
            **({"baseline": design.baseline} if design.baseline else {}),
            "calibration": f"confidence is off by {self.calibration_error:.3f} on average",
            "unassigned": f"{np.mean(self._reasons > 0):.1%} of the samples would be, at the default thresholds",
        }

    def _scores_with_spread(self) -> pd.DataFrame:
        scores = self.scores
        return pd.DataFrame(
            {
                name: scores[name].map("{:.3f}".format) + scores[f"{name}_sd"].map(" ({:.3f})".format)
                for name in tables.SCORES
            }
        )


def summarise_validation(result: CrossValidation) -> dict[str, Any]:
    def plain(table: pd.DataFrame | None, orient: str) -> Any:
        return None if table is None else json.loads(_renamed(table, text_of).to_json(orient=orient))

    design = result._design
    return {
        "n_folds": design.n_folds,
        "n_repeats": design.n_repeats,
        "n_groups": design.n_groups,
        "baseline": design.baseline,
        "scores": plain(result.scores, "index"),
        "batches": plain(result.batches, "index"),
        "classes": plain(result.classes, "index"),
        "confusion": plain(result.confusion, "index"),
        "calibration_error": result.calibration_error,
        "folds": plain(result.folds, "records"),
        "comparison": plain(result.comparison, "index"),
        "sweep": plain(result.sweep, "records"),
        "sweep_best": plain(result.sweep_best, "index"),
        "parameters": shown_parameters(result._model),
    }


def _renamed(table: pd.DataFrame, spell: Callable[[Any], str]) -> pd.DataFrame:
    return table.rename(index=spell, columns=spell)


def _as_text(table: pd.DataFrame) -> str:
    return str(_renamed(table, lambda name: printable(text_of(name))).to_string())
