"""The samples whose given label cross-validation doubts."""

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._errors import printable
from daskelm._model.predictor import Answers

# Another class must be this many times the number of classes as probable as the given one. A wrong label is one of
# many, so the more classes there are, the less probability is left for it.
ODDS_BY_CLASS = 2


def suspect_table(answers: Answers, truth: Array, rows: Array, ids: pd.Index, classes: Array) -> pd.DataFrame:
    """All but ``classes`` have an item for each test of a sample, whose row in the data is in ``rows``."""
    # A mean cannot favour another class unless one of its terms does, and most samples of an atlas have no such term.
    is_beaten = (answers.probabilities.argmax(axis=1) != truth) & ~answers.is_empty
    tests = np.flatnonzero(np.isin(rows, rows[is_beaten]))
    first = tests[np.unique(rows[tests], return_index=True)[1]]
    means = pd.DataFrame(answers.probabilities[tests], dtype=float).groupby(rows[tests]).mean().to_numpy()
    confidence, of_given = means.max(axis=1), means[np.arange(len(first)), truth[first]]
    columns = {"given": classes[truth[first]], "likely": classes[means.argmax(axis=1)], "confidence": confidence}
    table = pd.DataFrame(columns, ids[first])[confidence > ODDS_BY_CLASS * len(classes) * of_given]
    return table.sort_values("confidence", ascending=False, kind="stable")


def first_suspects(suspects: pd.DataFrame | None, most: int) -> pd.DataFrame | None:
    """Return the most doubtful, with their labels as text that is safe to show; or None if there are none."""
    if suspects is None or suspects.empty:
        return None
    first = suspects.head(most).rename_axis("suspect")
    return first.assign(**{name: first[name].map(printable) for name in ("given", "likely")})
