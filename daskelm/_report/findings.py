"""What a report or a figure is drawn from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from daskelm._core.arrays import Array
from daskelm._errors import import_extra
from daskelm._model.ensemble import Model


@dataclass(frozen=True)
class Validation:
    """A cross-validation's tables, as `CrossValidation` describes them."""

    scores: pd.DataFrame
    scores_with_spread: pd.DataFrame
    comparison: pd.DataFrame | None
    sweep: pd.DataFrame | None
    sweep_best: pd.DataFrame | None
    facts: dict[str, str]  # about the folds and the calls
    design: dict[str, Any]  # the keywords of `cross_validate`
    is_grouped: bool
    confined: list[str]  # classes that come from a single group


@dataclass(frozen=True)
class Findings:
    """The confusion, the classes' scores and the reliability are of the test folds where there is a validation, and
    otherwise of the model's selection samples."""

    model: Model
    confusion: Array
    classes: pd.DataFrame
    reliability: Array
    validation: Validation | None = None

    @property
    def basis(self) -> str:
        """Said on each figure, since a figure travels without its caption."""
        return "test folds" if self.validation else self.selection_basis

    @property
    def selection_basis(self) -> str:
        is_training = self.model.ensemble.selection.method == "training"
        return "training samples: no estimate of accuracy" if is_training else "selection samples: optimistic"


def require_matplotlib() -> None:
    import_extra("matplotlib", "report", "A report or plot")
