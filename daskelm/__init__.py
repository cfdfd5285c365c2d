"""Pruned ensembles of Extreme Learning Machines for gene expression, on Dask."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from daskelm._errors import ClusterError, DataError
from daskelm._version import __version__

if TYPE_CHECKING:
    from daskelm._api.converting import convert as convert
    from daskelm._api.converting import simulate as simulate
    from daskelm._api.data.dataset import Dataset as Dataset
    from daskelm._api.data.dataset import open_dataset as open_dataset
    from daskelm._api.describing.fit_plan import FitPlan as FitPlan
    from daskelm._api.describing.summary import Summary as Summary
    from daskelm._api.estimator import ELMEnsembleClassifier as ELMEnsembleClassifier
    from daskelm._api.estimator import load_model as load_model
    from daskelm._api.files import check_output as check_output
    from daskelm._api.files import is_model_file as is_model_file
    from daskelm._api.files import read_hierarchy as read_hierarchy
    from daskelm._api.files import read_markers as read_markers
    from daskelm._api.files import read_panel as read_panel
    from daskelm._api.files import read_renames as read_renames
    from daskelm._api.label_matching import match_labels as match_labels
    from daskelm._api.validation.folds import cross_validate as cross_validate
    from daskelm._api.validation.result import Evaluation as Evaluation

# Imported on first use, so that `daskelm --help` and the workers load only what they need.
_EXPORTS = {
    "converting": ["convert", "simulate"],
    "data.dataset": ["Dataset", "open_dataset"],
    "describing.fit_plan": ["FitPlan"],
    "describing.summary": ["Summary"],
    "estimator": ["ELMEnsembleClassifier", "load_model"],
    "files": ["check_output", "is_model_file", "read_hierarchy", "read_markers", "read_panel", "read_renames"],
    "label_matching": ["match_labels"],
    "validation.folds": ["cross_validate"],
    "validation.result": ["Evaluation"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = ["ClusterError", "DataError", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("daskelm.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'daskelm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"daskelm._api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
