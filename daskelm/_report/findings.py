"""What a report or a figure is drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from daskelm._core.arrays import Array
from daskelm._errors import import_extra
from daskelm._model.ensemble import Model
from daskelm._model.predictor import Answers


@dataclass(frozen=True)
class External:
    """The data set on which a fitted model was validated."""

    source: str
    facts: dict[str, str]
    arguments: dict[str, Any]  # those given to `validate`; an ellipsis for values from memory
    rename: list[list[Any]] | None  # where it is not that of training
    of_parents: Array  # (parents, classes) the labels given to samples whose truth is only a parent
    is_aligned: bool


@dataclass(frozen=True)
class Validation:
    """A validation's tables, as `Evaluation` describes them."""

    scores: pd.DataFrame
    scores_with_spread: pd.DataFrame
    comparison: pd.DataFrame | None
    sweep: pd.DataFrame | None
    sweep_best: pd.DataFrame | None
    batches: pd.DataFrame | None
    transfer: pd.DataFrame | None
    n_repeats: int
    facts: dict[str, str]  # about the folds and the calls
    design: dict[str, Any]  # the keywords of `cross_validate`
    is_grouped: bool
    confined: list[str]  # classes that come from a single group or batch
    metrics: pd.DataFrame
    overall: pd.DataFrame  # this and the next have each estimate with its interval, as text
    by_class: pd.DataFrame
    areas: Array  # (classes,) under the ROC curves
    curves: dict[int, list[Array]]  # by class, each repeat's (2, points)
    versus_baseline: pd.DataFrame | None
    p_value: float | None
    n_permutations: int
    methods: str
    external: External | None
    levels: pd.DataFrame | None = None
    suspects: pd.DataFrame | None = None  # the most doubtful of them


@dataclass(frozen=True)
class Findings:
    """The confusion, the classes' scores and the reliability are of the tested samples where there is a validation, and
    otherwise of the model's selection samples."""

    model: Model
    confusion: Array  # of samples: the mean over any repeats
    classes: pd.DataFrame
    reliability: Array
    validation: Validation | None = None

    @property
    def basis(self) -> str:
        """Said on each figure, since a figure travels without its caption."""
        if self.validation is None:
            return self.selection_basis
        return "validation samples" if self.validation.external else "test folds"

    @property
    def selection_basis(self) -> str:
        selection = self.model.ensemble.selection
        return f"{selection.samples} samples: {'optimistic' if selection.is_held_out else 'no estimate of accuracy'}"


@dataclass(frozen=True)
class SamplePage:
    sample: Any  # its id
    call: str
    reason: str
    answer: Answers  # its own row
    order: Array  # of the classes: its label, then the others by falling probability
    called: Array  # the classes that its call covers, which are several for a parent
    is_aligned: bool
    held_out: Array | None  # (samples, mean confidence, accuracy) of the held-out samples nearest in confidence
    genes: pd.DataFrame  # by gene: the first classes' means under their numbers, and the value of the "sample"
    places: dict[int, tuple[float, float | None]]  # by each of those but the label, what `place_between` gives


@dataclass(frozen=True)
class QueryMap:
    """A draw of a query's samples, in the plane that shows most of the model's class centroids."""

    centroids: Array  # (classes, 2)
    stages: dict[str, Array]  # by what has been done to the samples, their places (drawn, 2); NaN where there is none
    calls: Array  # (drawn,) class numbers, and -1 for no call
    n_class_axes: int  # the other axes are the query's own
    pages: Sequence[SamplePage] = ()  # where the samples are few


@dataclass(frozen=True)
class QueryFindings:
    model: Model
    source: str
    facts: dict[str, str]
    notices: list[str]
    classes: pd.DataFrame  # by label: the samples given it, and how many of them were called
    map: QueryMap


def require_matplotlib() -> None:
    import_extra("matplotlib", "report", "A report or plot")
