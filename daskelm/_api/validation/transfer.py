"""What a user of the calls would get in each study that the model has not seen."""

import numpy as np
import pandas as pd

from daskelm._api.querying.calls import Thresholds, call_columns
from daskelm._api.validation.tables import Design, Trial
from daskelm._core.arrays import Array
from daskelm._core.calls.label_tree import LabelTree
from daskelm._core.evidence.metrics import balanced_accuracy
from daskelm._core.evidence.probabilities import brier_score, calibration_slope
from daskelm._model.ensemble import Model
from daskelm._model.hierarchy import tree_of
from daskelm._model.predictor import Answers


def transfer_table(model: Model, trials: list[Trial], truth: Array, design: Design) -> pd.DataFrame | None:
    """Return a row for each batch and each way in which it was judged. Folds within one study have none."""
    external, tree, rows = design.external, tree_of(model), {}
    if not (batches := design.batches or (external and [external.source])):
        return None
    last_way = "alone" if external and not external.is_aligned else "aligned"
    for batch, trial in zip(batches, trials, strict=True):
        for way, answers in (("alone", trial.outcome.tested.alone), (last_way, trial.outcome.tested.answers)):
            if answers is not None:
                rows[batch, way] = _scores(answers, truth[trial.rows], model.classes, tree)
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["batch", "judged"]))


def _scores(answers: Answers, truth: Array, classes: Array, tree: LabelTree) -> dict[str, float]:
    calls = call_columns(answers, classes, Thresholds(), tree)
    is_called = calls["reason"] == ""
    is_true = tree.holds[pd.Index(tree.names).get_indexer(calls["call"]), truth]
    return {
        "samples": len(truth),
        "balanced_accuracy": balanced_accuracy(answers.labels, truth),
        "right": float(np.mean(is_called & is_true)),
        "wrong": float(np.mean(is_called & ~is_true)),
        "withheld": float(np.mean(~is_called)),
        "brier_score": brier_score(answers.probabilities, truth),
        "calibration_slope": calibration_slope(answers.probabilities, truth),
    }
