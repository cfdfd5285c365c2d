"""Scores at each level of a hierarchy."""

import numpy as np
import pandas as pd

from daskelm._api.validation.tables import Design
from daskelm._core.arrays import Array
from daskelm._model.ensemble import Model
from daskelm._model.hierarchy import tree_of


def level_table(model: Model, confusion: Array, design: Design) -> pd.DataFrame | None:
    """Level 1 is that of the roots, and the last that of the model's classes."""
    if not model.hierarchy:
        return None
    counts = np.vstack([confusion, design.external.of_parents]) if design.external else confusion / design.n_repeats
    levels = tree_of(model).level_scores(counts)
    return pd.DataFrame(levels, pd.RangeIndex(1, len(levels) + 1, name="level"))
