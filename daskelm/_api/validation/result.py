"""The result of a cross-validation, or of a validation on another data set."""

import json
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.describing.reporting import data_facts, write_report
from daskelm._api.describing.summary import MOST_CLASSES_SHOWN, Summary, shown_parameters
from daskelm._api.files import table_output
from daskelm._api.querying.calls import REASONS, Thresholds
from daskelm._api.validation import tables
from daskelm._api.validation.evidence import Evidence
from daskelm._api.validation.levels import level_table
from daskelm._api.validation.methods import methods_paragraph
from daskelm._api.validation.suspects import first_suspects, suspect_table
from daskelm._api.validation.transfer import transfer_table
from daskelm._core.arrays import Array
from daskelm._core.calls.calibration import calibration_error, reliability
from daskelm._core.evidence.intervals import permutation_p_value
from daskelm._core.evidence.metrics import confusion_matrix
from daskelm._data.labels.targets import Targets, class_numbers, confined_classes
from daskelm._errors import printable, text_of
from daskelm._files import Location
from daskelm._html import card
from daskelm._model.ensemble import Model
from daskelm._model.hierarchy import tree_of
from daskelm._model.predictor import Answers
from daskelm._report.findings import Findings, Validation
from daskelm._report.tables import html_table, shown, with_intervals

SUMMARISED = (
    "metrics versus_baseline p_value methods scores batches transfer classes levels confusion calibration_error "
    "folds comparison sweep sweep_best"
).split()


class Evaluation:
    """What `cross_validate` or `ELMEnsembleClassifier.validate` found.

    Scores are of the vote's labels, so no sample is excused as unassigned. To `validate`, a batch is a fold.

    Attributes
    ----------
    metrics : DataFrame
        The ``estimate`` and the 95% interval (``low``, ``high``) of ``accuracy``, ``balanced_accuracy``, ``g_mean``,
        ``macro_f1`` and ``auc``; with two classes, also of ``sensitivity`` and ``specificity``.
        These are of the class ``positive``.
    positive : label or None
        Of two classes: the one that was named here or in the estimator's ``sensitivity``, or else the second.
    class_metrics : DataFrame
        By label and metric: each class's ``sensitivity``, ``specificity`` and ``auc`` against the rest, likewise.
    versus_baseline : DataFrame or None
        By metric: the ``baseline``'s, and the model's paired ``difference`` from it, with ``low`` and ``high``.
    p_value : float or None
        With ``n_permutations``: (1 + those with as good a balanced accuracy, or better) / (1 + permutations).
    methods : str
        A paragraph for a paper, with the settings as they were resolved.
    scores : DataFrame
        By method: ``accuracy``, ``balanced_accuracy``, ``g_mean`` and ``macro_f1`` over all the test samples, each
        one's standard deviation over the folds (``_sd``), and the mean number of ``members``.
    folds : DataFrame
        The same scores, with ``samples`` and ``members``, for each ``repeat``, ``fold`` and ``method``; and the
        ``batch`` that was left out, if any.
    batches : DataFrame or None
        By study or batch, where there are several: ``samples``, the scores over the classes that it has, the
        baseline's (``baseline_accuracy`` and so on), and the share ``unassigned`` at `annotate`'s defaults.
    transfer : DataFrame or None
        By study or batch that the model has not seen, and by whether it was judged ``alone`` or ``aligned``:
        ``samples``, ``balanced_accuracy``, the shares of ``right``, ``wrong`` and ``withheld`` calls at `annotate`'s
        defaults, the ``brier_score`` and the ``calibration_slope``. A call of the true class's parent is right.
    classes : DataFrame
        By label: ``samples``, ``recall``, ``recall_sd``, ``precision`` and ``baseline_recall``.
    levels : DataFrame or None
        With a hierarchy, by level from the roots down: the numbers of ``classes`` and ``samples``, and the scores.
    confusion : DataFrame
        Counts by true class (rows) and label, summed over the repeats.
    predictions : DataFrame
        By sample, once a repeat: ``repeat``, ``fold``, ``truth``, ``label``, ``confidence`` and ``reason``.
    probabilities : DataFrame
        In the same rows, a column for each class.
    suspects : DataFrame or None
        Of a cross-validation, by sample whose label it doubts: the ``given`` label, the ``likely`` one, and its
        ``confidence`` as a mean over the repeats. The most confident come first.
    calibration_error : float
        The mean gap between confidence and accuracy, over up to ten equal bins.
    comparison : DataFrame or None
        With ``compare``: each method's ``difference`` in balanced accuracy from the model, Wilcoxon's ``p_value`` over
        the folds, and that corrected for the number of methods (``p_holm``). Folds share training samples, so these
        are too small to be taken at face value.
    sweep : DataFrame or None
        With ``sweep``: the scores for each ``n_hidden`` and ``n_kept``.
    sweep_best : DataFrame or None
        The best of those, which is optimistic, beside the nested score of making that choice inside each training fold.
    """

    def __init__(
        self,
        _design: tables.Design,
        _trials: list[tables.Trial],
        _targets: Targets,
        _ids: pd.Index,
        _model: Model,
        _permuted: list[float],
    ) -> None:
        self._design, self._model = _design, _model
        classes, counts = _targets.classes, tables.Counts.of(_trials, _design)
        sizes = np.array([np.bincount(_targets.labels[trial.rows], minlength=len(classes)) for trial in _trials])
        self._confined = [] if _design.external else list(map(text_of, _confined_classes(_design, _targets, sizes)))

        # Every repeat tests the same samples.
        numbers = np.repeat(np.arange(len(_trials)), [len(trial.rows) for trial in _trials])
        rows, tested = np.concatenate([trial.rows for trial in _trials]), [trial.outcome.tested for trial in _trials]
        order = np.lexsort((rows, numbers // _design.n_folds))
        shape = (_design.n_repeats, len(rows) // _design.n_repeats)
        self._answers = answers = Answers(
            *(_in_order([getattr(t.answers, field.name) for t in tested], order) for field in fields(Answers))
        )
        rows, baseline = rows[order], _in_order([t.baseline for t in tested], order)
        self._numbers, self._ids, self._truth = numbers[order], _ids[rows].rename("sample"), _targets.labels[rows]
        self._reasons = Thresholds().reasons(answers, tree_of(_model))
        self._reliability = reliability(answers.confidence, answers.labels == self._truth)
        # A sample that the user's folds test several times is no more evidence for that.
        units = rows[: shape[1]] if len(np.unique(rows)) < shape[1] else None
        n_tested = sizes.sum(axis=0) // _design.n_repeats
        self._evidence = Evidence(
            classes,
            self._truth[: shape[1]],
            units if _targets.groups is None else _targets.groups[rows[: shape[1]]],
            answers.labels.reshape(shape),
            answers.probabilities.reshape(*shape, len(classes)),
            baseline.reshape(*shape, baseline.shape[1]),
            _model.parameters.random_state,
            _positive_class(_model) if _design.positive is None else _design.positive,
        )

        self.positive = classes[self._evidence.positive] if len(classes) == 2 else None
        self.folds = tables.fold_table(_trials, sizes, _design)
        self.scores = tables.score_table(counts.pooled(n_tested), self.folds, _design)
        unassigned = np.bincount(self._numbers, self._reasons > 0) / sizes.sum(axis=1)
        self.batches = tables.batch_table(self.folds, unassigned, _design) if _design.batches else None
        self.transfer = transfer_table(_model, _trials, _targets.labels, _design)
        self.classes = tables.class_table(counts, sizes, classes, _design)
        self.confusion = pd.DataFrame(
            confusion_matrix(answers.labels, self._truth, len(classes)),
            pd.Index(classes, name="truth"),
            pd.Index(classes, name="label"),
        )
        self.suspects = None if _design.external else suspect_table(answers, self._truth, rows, self._ids, classes)
        self.levels = level_table(_model, self.confusion.to_numpy(), _design)
        self.calibration_error = calibration_error(self._reliability)
        self.p_value = permutation_p_value(self.scores["balanced_accuracy"].iloc[0], _permuted) if _permuted else None
        self.methods = methods_paragraph(
            _model, _design, self.positive, [int(trial.outcome.n_members[0]) for trial in _trials]
        )
        self.comparison = tables.comparison_table(self.scores, self.folds) if _design.compare else None
        self.sweep: pd.DataFrame | None = None
        self.sweep_best: pd.DataFrame | None = None
        if _design.sweep:
            self.sweep, self.sweep_best = tables.sweep_tables(counts, _trials, n_tested, _design)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self._evidence.metrics()

    @cached_property
    def class_metrics(self) -> pd.DataFrame:
        return self._evidence.class_metrics()

    @cached_property
    def versus_baseline(self) -> pd.DataFrame | None:
        return self._evidence.versus_baseline()

    @cached_property
    def predictions(self) -> pd.DataFrame:
        repeats, folds = np.divmod(self._numbers, self._design.n_folds)
        columns = {
            "repeat": repeats + 1,
            "fold": folds + 1,
            "truth": self._model.classes[self._truth],
            "label": self._model.classes[self._answers.labels],
            "confidence": self._answers.confidence,
            "reason": REASONS[self._reasons],
        }
        return pd.DataFrame(columns, self._ids)

    @cached_property
    def probabilities(self) -> pd.DataFrame:
        return pd.DataFrame(self._answers.probabilities, self._ids, self._model.classes, copy=False)

    def summary(self) -> Summary:
        """Return the design, the tables and the parameters as plain values."""
        design = {name: getattr(self._design, name) for name in ("n_folds", "n_repeats", "n_groups", "baseline")}
        return Summary(
            design | {name: _plain(getattr(self, name), name in ("folds", "sweep")) for name in SUMMARISED},
            positive=None if self.positive is None else text_of(self.positive),
            class_metrics=_plain(self.class_metrics),
            suspects=None if self.suspects is None else _plain(self.suspects.reset_index(), as_list=True),
            parameters=shown_parameters(self._model),
        )

    def write_predictions(self, path: Location, *, formula_guard: bool = True) -> None:
        """Write ``predictions`` and ``probabilities`` as one table, as `ELMEnsembleClassifier.annotate_to` would."""
        probabilities = self.probabilities.rename(columns=lambda label: f"p({text_of(label)})")
        with table_output(path, formula_guard) as write:
            write(pd.concat([self.predictions, probabilities], axis=1))

    def report(self, path: Location) -> None:
        """Write one self-contained HTML file about the result. It needs the ``report`` extra."""
        write_report(path, self._findings(), data_facts(self._model))

    def __repr__(self) -> str:
        parts = [shown(table) for table in (*self._main_tables(), self._by_class())]
        parts += [self._confusion_of_samples().map("{:g}".format)] if len(self.classes) <= MOST_CLASSES_SHOWN else []
        parts += map(shown, self._extra_tables())
        return "\n\n".join([repr(Summary(self._facts())), *map(_as_text, parts)])

    def _repr_html_(self) -> str:
        classes = html_table(self._by_class())
        if len(self.classes) > MOST_CLASSES_SHOWN:
            classes = f"<details><summary>{len(self.classes)} classes</summary>{classes}</details>"
        main, extras = map(html_table, self._main_tables()), map(html_table, self._extra_tables())
        return card(
            "Validation" if self._design.external else "Cross-validation", self._facts(), *main, classes, *extras
        )

    def _main_tables(self) -> list[pd.DataFrame]:
        by_method = self._scores_with_spread() if self._design.compare else None
        return [table for table in (self._overall(), by_method, self._by_batch(), self.transfer) if table is not None]

    def _overall(self) -> pd.DataFrame:
        """Sensitivity and specificity are left to `_by_class`, where it is plain whose they are."""
        metrics = self.metrics.drop(index=["sensitivity", "specificity"], errors="ignore")
        table = pd.DataFrame({tables.MODEL: with_intervals(metrics)})
        if (paired := self.versus_baseline) is not None:
            table[tables.BASELINE], table["difference"] = paired["baseline"], with_intervals(paired.iloc[:, 1:], "+")
        return table

    def _by_class(self) -> pd.DataFrame:
        cells = np.reshape(with_intervals(self.class_metrics).to_numpy(), (len(self.classes), -1))
        limits = pd.DataFrame(cells, self.classes.index, self.class_metrics.index.unique("metric"))
        return pd.concat([self.classes[["samples"]], limits, self.classes[["precision"]]], axis=1)

    def _confusion_of_samples(self) -> pd.DataFrame:
        """The mean over the repeats, whose rows add up to the classes' sizes."""
        return (self.confusion / self._design.n_repeats).round(1)

    def _by_batch(self) -> pd.DataFrame | None:
        """With only one of the baseline's scores, to fit a line."""
        others = [f"baseline_{name}" for name in tables.SCORES if name != "balanced_accuracy"]
        return None if self.batches is None else self.batches.drop(columns=others, errors="ignore")

    def _extra_tables(self) -> list[pd.DataFrame]:
        extras = (self.levels, self.comparison, self.sweep_best, first_suspects(self.suspects, 10))
        return [table for table in extras if table is not None]

    def _findings(self) -> Findings:
        design = self._design
        keywords = {
            **({} if design.batches or design.splits else {"n_folds": design.n_folds, "n_repeats": design.n_repeats}),
            **({"cv": ...} if design.splits else {}),
            "baseline": design.baseline is not None,
            "compare": bool(design.compare),
            "sweep": list(design.sweep) or None,
            **({"n_permutations": design.n_permutations} if design.n_permutations else {}),
            **({} if design.positive is None else {"positive": text_of(self.positive)}),
        }
        validation = Validation(
            self.scores,
            self._scores_with_spread(),
            self.comparison,
            self.sweep,
            self.sweep_best,
            batches=self._by_batch(),
            transfer=self.transfer,
            n_repeats=design.n_repeats,
            facts=self._fold_facts(),
            design=keywords,
            is_grouped=design.has_groups,
            confined=self._confined,
            metrics=self.metrics,
            overall=self._overall(),
            by_class=self._by_class(),
            areas=self.class_metrics["estimate"].xs("auc", level="metric").to_numpy(),
            curves=self._evidence.curves(),
            versus_baseline=self.versus_baseline,
            p_value=self.p_value,
            n_permutations=design.n_permutations,
            methods=self.methods,
            external=design.external,
            levels=self.levels,
            suspects=first_suspects(self.suspects, 100),
        )
        return Findings(
            self._model, self.confusion.to_numpy() / design.n_repeats, self.classes, self._reliability, validation
        )

    def _facts(self) -> dict[str, str]:
        design = self._design
        data = {} if design.external else {"data": data_facts(self._model)["data"]}
        units = "groups" if design.n_groups else "samples"
        spread = f"; by method, the s.d. over the {'batches' if design.batches else 'folds'}" * design.compare
        counts = {"counts": "of samples, as means over the repeats"} if design.n_repeats > 1 else {}
        panel = {"panel": "chosen outside this validation, which cannot vouch for it"}
        brackets = {"brackets": f"95% intervals, by resampling the {units}{spread}"}
        return data | self._fold_facts() | (panel if self._model.parameters.panel_genes else {}) | brackets | counts

    def _fold_facts(self) -> dict[str, str]:
        design = self._design
        facts = dict(design.external.facts) if design.external else {"folds": str(design)}
        if design.batches and not design.external and self._model.ensemble.aligner.assumes_prevalence:
            facts["alignment"] = "assumes the others' mix of classes, so a batch of another mix scores too low"
        if design.baseline:
            facts["baseline"] = design.baseline
        if self.p_value is not None:
            facts["permutations"] = f"p = {self.p_value:.3g} for balanced accuracy, from {design.n_permutations:,}"
        if self.suspects is not None:
            facts["suspects"] = f"{len(self.suspects):,} of the given labels are in doubt"
        return facts | {
            "calibration": f"confidence is off by {self.calibration_error:.3f} on average",
            "unassigned": f"{np.mean(self._reasons > 0):.1%} of the samples, at the default thresholds",
        }

    def _scores_with_spread(self) -> pd.DataFrame:
        scores = self.scores
        spreads = {name: scores[f"{name}_sd"].map(" ({:.3f})".format) for name in tables.SCORES}
        return pd.DataFrame({name: scores[name].map("{:.3f}".format) + spread for name, spread in spreads.items()})


def _positive_class(model: Model) -> int:
    named = list(model.parameters.sensitivity or ())
    return int(class_numbers(np.array(named, object), model.classes)[0]) if named else 1


def _confined_classes(design: tables.Design, targets: Targets, sizes: Array) -> Array:
    if design.batches:
        return targets.classes[(sizes > 0).sum(axis=0) == 1]
    return targets.classes[:0] if targets.groups is None else confined_classes(targets, targets.groups)


def _in_order(pieces: list[Array], order: Array) -> Array:
    """As np.concatenate(pieces)[order], with one copy and not two."""
    joined, places = np.empty((len(order), *pieces[0].shape[1:]), pieces[0].dtype), np.argsort(order)
    for piece, at in zip(pieces, np.split(places, np.cumsum(list(map(len, pieces)))), strict=False):
        joined[at] = piece
    return joined


def _plain(value: Any, as_list: bool = False) -> Any:
    if not isinstance(value, pd.DataFrame):
        return value
    if value.index.nlevels > 1:
        return {text_of(name): _plain(rows.droplevel(0)) for name, rows in value.groupby(level=0, sort=False)}
    return json.loads(value.rename(index=text_of, columns=text_of).to_json(orient="records" if as_list else "index"))


def _as_text(table: pd.DataFrame) -> str:
    return str(table.rename(index=text_of, columns=text_of).rename(index=printable, columns=printable).to_string())
