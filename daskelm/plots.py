"""The report's figures, for notebooks. They need the ``report`` extra.

Most take a fitted `ELMEnsembleClassifier` or the result of `cross_validate` or `validate`, and each returns a
matplotlib Figure that pyplot does not hold. A model's scores are of its selection samples, and so optimistic. A
result's are of the tested samples, and its members and genes are those of the model fitted on all the data.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.describing.explaining import explanation
from daskelm._api.describing.reporting import TOP_GENES, model_findings
from daskelm._api.estimator import ELMEnsembleClassifier, model_of
from daskelm._api.validation.result import Evaluation
from daskelm._errors import DataError, listing
from daskelm._report.findings import Findings, require_matplotlib

require_matplotlib()

from matplotlib.figure import Figure  # noqa: E402

from daskelm._report import cluster_figure, marker_figure, model_figures, score_figures  # noqa: E402

__all__ = [
    "calibration",
    "class_scores",
    "clusters",
    "confusion",
    "dissimilarity",
    "ensemble_size",
    "genes",
    "markers",
    "roc",
    "scores",
    "sweep",
]


def confusion(source: ELMEnsembleClassifier | Evaluation) -> Figure:
    """Draw the confusion matrix, coloured by the share of each true class."""
    return score_figures.confusion(_findings(source))


def class_scores(source: ELMEnsembleClassifier | Evaluation) -> Figure:
    """Draw each class's recall and precision."""
    return score_figures.class_scores(_findings(source))


def calibration(source: ELMEnsembleClassifier | Evaluation) -> Figure:
    """Draw accuracy against confidence."""
    return score_figures.calibration(_findings(source))


def dissimilarity(source: ELMEnsembleClassifier | Evaluation) -> Figure:
    """Draw the disagreement and double-fault matrices, with the kept members marked."""
    return model_figures.dissimilarity(_findings(source))


def ensemble_size(source: ELMEnsembleClassifier | Evaluation) -> Figure:
    """Draw the selection score of the first 1, 2, ... members in pruning order."""
    return model_figures.ensemble_size(_findings(source))


def genes(
    source: ELMEnsembleClassifier | Evaluation, top: int = TOP_GENES, *, labels: Iterable[Any] | None = None
) -> Figure:
    """Draw the ``top`` genes of the classes in ``labels``: by default, of the 12 largest."""
    model = _findings(source).model
    if labels is None:
        labels = model_figures.largest_classes(model)
    wanted = list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]
    if not wanted or not set(wanted) <= set(model.classes.tolist()):
        raise DataError(f"labels names {listing(wanted)}, but the classes are {listing(model.classes, 12)}.")
    table = explanation(model, top)
    return model_figures.genes(table[table["label"].isin(wanted)])


def markers(model: ELMEnsembleClassifier) -> Figure:
    """Draw the dot plot of each type's markers in each call, for a model of `fit_markers` or `fit_profiles`."""
    if (fitted := _findings(model).model).provenance.seeding is None:
        raise DataError("This model learned from labels, and so has no markers to draw. Use plots.genes.")
    return marker_figure.dots(fitted)


def roc(result: Evaluation) -> Figure:
    """Draw the ROC curves of the ten largest classes, each against the rest; of two classes, the positive one's."""
    return score_figures.roc(_findings(result))


def scores(result: Evaluation) -> Figure:
    """Draw each method's balanced accuracy, with its spread over the folds."""
    return score_figures.scores(_findings(result))


def sweep(result: Evaluation) -> Figure:
    """Draw balanced accuracy by hidden nodes and kept size, for a result with a ``sweep``."""
    return score_figures.sweep(_findings(result))


def clusters(calls: Any, clusters: Any) -> Figure:
    """Draw the share of each cluster that got each call. Both have a value for each sample, as in ``obs``."""
    if np.ndim(calls) != 1 or np.shape(calls) != np.shape(clusters):
        raise DataError(
            f"calls has shape {np.shape(calls)} and clusters {np.shape(clusters)}. Give each a value for every sample, "
            "as in plots.clusters(adata.obs['type_call'], adata.obs['leiden'])."
        )
    if isinstance(calls, pd.Series) and isinstance(clusters, pd.Series) and not calls.index.equals(clusters.index):
        raise DataError("calls and clusters have different indexes. Give both for the same samples, in one order.")
    pairs = pd.DataFrame({"cluster": pd.Categorical(clusters), "call": pd.Categorical(calls)}).dropna()
    if pairs.empty:
        raise DataError("No sample has both a call and a cluster, so there is nothing to draw.")
    return cluster_figure.clusters(pairs.groupby(["cluster", "call"], observed=True).size().unstack(fill_value=0))


def _findings(source: object) -> Findings:
    if isinstance(source, Evaluation):
        return source._findings()
    if not isinstance(source, ELMEnsembleClassifier):
        raise DataError(f"Plots take a fitted model or the result of cross_validate, not {type(source).__name__}.")
    return model_findings(model_of(source))


def __dir__() -> list[str]:
    return list(__all__)
