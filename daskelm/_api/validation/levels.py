"""Scores at each level of a hierarchy."""

from __future__ import annotations

import pandas as pd

from daskelm._core.arrays import Array
from daskelm._model.ensemble import Model
from daskelm._model.hierarchy import tree_of


def level_table(model: Model, confusion: Array) -> pd.DataFrame | None:
    """Level 1 is that of the roots, and the last that of the model's classes."""
    if not model.hierarchy:
        return None
    levels = tree_of(model).level_scores(confusion)
    return pd.DataFrame(levels, pd.RangeIndex(1, len(levels) + 1, name="level"))
