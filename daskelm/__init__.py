"""Pruned ensembles of Extreme Learning Machines for gene expression, on Dask."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from daskelm._errors import DataError
from daskelm._version import __version__

if TYPE_CHECKING:
    from daskelm._api.data.opening import open_dataset
    from daskelm._api.estimator import ELMEnsembleClassifier, load_model
    from daskelm._api.validation.folds import cross_validate

__all__ = ["DataError", "ELMEnsembleClassifier", "__version__", "cross_validate", "load_model", "open_dataset"]

# Imported on first use, so that `daskelm --help` and the workers load only what they need.
_HOMES = {
    "ELMEnsembleClassifier": "estimator",
    "load_model": "estimator",
    "open_dataset": "data.opening",
    "cross_validate": "validation.folds",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("daskelm.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'daskelm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"daskelm._api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
