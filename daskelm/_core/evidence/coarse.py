"""Whether the samples that are labelled only with a parent are just a mixture of its labelled children."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from daskelm._core.arrays import Array
from daskelm._core.scale.normalisation import rank_shares
from daskelm._core.stats import floored

# Each half of the samples must have a spread.
FEWEST_SAMPLES = 4
# Standard errors by which they must lie outside every such mixture.
BEYOND_CHANCE = 4


def has_others(parent: Array, children: Sequence[Array]) -> bool:
    """Each array is some samples' values, on any scale. Half of them show where the parent's differ from the nearest
    mixture of the children's, and the other half whether that holds."""
    groups = [np.nan_to_num(rank_shares(x), nan=0.5) for x in (parent, *children) if len(x) >= FEWEST_SAMPLES]
    if len(groups) < 2:
        # So few children cannot be shown to make it up.
        return True
    spread = floored(np.vstack(groups).std(axis=0), 1.0)
    own, *means = (group[::2].mean(axis=0) / spread for group in groups)
    shares = nnls(np.transpose(means), own)[0]
    weights = np.append(1, -shares / (shares.sum() or 1))
    direction = weights @ [own, *means]
    # Chance also makes the two halves differ in their shares of the children, which is no sign of others.
    between = np.transpose(means[1:] - means[0]) if means[1:] else np.zeros((len(own), 0))
    direction -= between @ np.linalg.lstsq(between, direction)[0]
    places = [group[1::2] @ (direction / spread) for group in groups]
    error = np.sqrt(weights**2 @ [x.var(ddof=1) / len(x) for x in places])
    return bool(weights @ [x.mean() for x in places] > BEYOND_CHANCE * error)
