"""Choose the cells that markers or mean profiles name most surely, as seeds for an ensemble to learn from."""

from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Block, column_sums, dense, row_sums, spans, stored, with_values
from daskelm._core.calls.calibration import fit_power
from daskelm._core.embedding.directions import principal_directions
from daskelm._core.scale.detection import LARGEST_LOG, LOGS
from daskelm._core.scale.normalisation import CELL_TOTAL, undo_log

# The usual sizes of a neighbourhood graph of cells.
N_NEIGHBOURS, N_VARIABLE_GENES, N_COMPONENTS = 10, 2_000, 30
# Inner folds need so many of a class, and a rank this deep is not set by one stray cell.
FEWEST_SEEDS = 3
# So many cells of a neighbourhood show a gene by chance, from ambient RNA or doublets.
STRAY_CELLS = 2
# A type needs this level in its best cells. Absent types' markers reach about a third.
LEAST_LEVEL = 0.4
# A marker holds where it is so many times, and so many standard errors, above the other cells' mean.
# A type needs this share of its markers to hold. The limits are low, since to lose a type is the graver mistake.
LEAST_FOLD, LEAST_ERRORS, LEAST_SHARE = 1.25, 2.0, 1 / 3
# A database's long list has many genes that mark nothing in a given tissue, so only so many must be raised.
N_LEADING = 6
# A tissue expresses about so many genes. A matrix that has as many lacks a gene only because no cell showed it.
N_EXPRESSED = 12_000
# A profile's markers, and the genes that tell it from each other profile.
N_MARKERS, N_CONTRASTS = 10, 20


@dataclass(frozen=True)
class Scores:
    """How well each cell's neighbours suit each type."""

    values: Array  # (cells, markers) logs above each gene's lowest
    signs: Array  # (types, markers) 1 for a leading marker, -1 for a negative one, and otherwise 0
    levels: Array  # (cells, types) of those markers, from 0 where they are lowest to nearly 1 where they are highest
    fits: Array  # (cells, types) by which the types compete for a cell
    own_levels: Array  # (cells, types) in the cell itself


def logged(values: Block, scale: str) -> Block:
    """Return log1p of each row's shares, or the values themselves where they are logs of an unknown kind."""
    values = with_values(values, np.nan_to_num(stored(values)))
    is_linear = stored(values).min(initial=0) >= 0 and stored(values).max(initial=0) > LARGEST_LOG
    if scale not in ("counts", "intensity", *LOGS) and not is_linear:
        return values
    linear = undo_log(with_values(values, np.maximum(stored(values), 0)), scale)
    # On a small panel a total of 10,000 would leave little but zero and not zero.
    factors = min(CELL_TOTAL, 5 * values.shape[1]) / np.maximum(row_sums(linear), 1e-9)
    factors = factors[:, None] if isinstance(linear, np.ndarray) else np.repeat(factors, np.diff(linear.indptr))
    return with_values(linear, np.log1p(stored(linear) * factors).astype(np.float32))


def neighbourhoods(logs: Block, rng: np.random.Generator) -> Array:
    """Return (cells, neighbours): each cell's nearest others, by the cosine of their principal components."""
    n_cells = logs.shape[0]
    means = column_sums(logs) / n_cells
    variances = np.maximum(column_sums(with_values(logs, stored(logs) ** 2)) / n_cells - means**2, 0)
    excess = np.zeros(len(means))
    for alike in np.array_split(np.argsort(means, kind="stable"), max(len(means) // 200, 1)):
        excess[alike] = variances[alike] - np.median(variances[alike])
    genes = np.argsort(-excess, kind="stable")[:N_VARIABLE_GENES]
    scaled, spreads = dense(logs[:, genes]), np.sqrt(variances[genes])
    scaled -= means[genes]
    # Without the median, a gene that two cells express would count as much as a marker.
    scaled /= spreads + np.median(spreads) + 1e-9
    places = scaled @ principal_directions(scaled, min(N_COMPONENTS, n_cells // 5), rng)
    places /= np.linalg.norm(places, axis=1, keepdims=True) + 1e-9
    # A few cells have small types, which a neighbourhood must not outgrow.
    nearest = np.empty((n_cells, min(N_NEIGHBOURS, n_cells // 12)), np.intp)
    for start, stop in spans(n_cells, 256):
        distances = places[start:stop] @ -places.T
        np.fill_diagonal(distances[:, start:], np.inf)
        nearest[start:stop] = np.argpartition(distances, nearest.shape[1], axis=1)[:, : nearest.shape[1]]
    return np.sort(nearest)


def smoothed(values: Array, neighbours: Array) -> Array:
    """Return the mean of each cell's neighbours. Its own values are left out, to be an independent check."""
    return sum(values[column] for column in neighbours.T) / neighbours.shape[1]


def score_markers(values: Array, signs: Array, neighbours: Array, n_lacking: Array, n_genes: int) -> Scores:
    """Score each cell by the weighted mean level of each type's markers, less that of its negative ones.

    ``values`` are (cells, markers) logs, and ``signs`` (types, markers). Each type has ``n_lacking`` more markers that
    are not among the matrix's ``n_genes``.
    """
    values = values - values.min(axis=0)
    means = smoothed(values, neighbours)
    low, high = np.sort(means, axis=0)[[FEWEST_SEEDS - 1, -FEWEST_SEEDS]]
    when_seen = values.sum(axis=0) / np.maximum(np.count_nonzero(values, axis=0), 1)
    chance = STRAY_CELLS * np.median(when_seen[when_seen > 0]) / neighbours.shape[1] if when_seen.any() else 1
    ranges, leading = high - low + chance, _leading(means, signs)
    n_silent = np.minimum(n_lacking, N_LEADING - (leading > 0).sum(axis=1)) * min(n_genes / N_EXPRESSED, 1)

    def levels_of(values: Array, signs: Array) -> Array:
        heights = np.clip(values - low, 0, high - low) / ranges
        # A marker that no cell shows counts against its type, but less than one that other cells show.
        weights = signs * np.sqrt(ranges)
        return heights @ weights.T / (np.maximum(weights, 0).sum(axis=1) + n_silent * np.sqrt(chance) + 1e-9)

    levels = levels_of(means, leading)
    fits = (levels + levels_of(means, signs)) / 2
    # A type whose markers are high everywhere gains nothing by it.
    return Scores(values, leading, levels, fits - fits.mean(axis=0), levels_of(values, leading))


def _leading(means: Array, signs: Array) -> Array:
    """Cut each type's positive markers down to those that vary most with others of its list."""
    leading = signs.copy()
    for own in leading:
        if len(genes := np.flatnonzero(own > 0)) > N_LEADING:
            covariances = np.cov(means[:, genes], rowvar=False)
            np.fill_diagonal(covariances, 0)
            support = np.sort(covariances, axis=1)[:, 1 - N_LEADING :].sum(axis=1)
            own[genes[np.argsort(-support, kind="stable")[N_LEADING:]]] = 0
    return leading


def profile_markers(profiles: Array) -> Array:
    """Return (types, genes): 1 for the genes that each profile has most clearly above four fifths of the others."""
    signs = np.zeros(profiles.shape, np.int8)
    profiles = profiles - np.median(profiles.min(axis=0))
    for at, own in enumerate(profiles):
        rise = np.maximum(own - np.quantile(np.delete(profiles, at, axis=0), 0.8, axis=0), 0)
        merit = rise**2 / (np.maximum(own, rise) + 0.1)
        best = np.argsort(-merit, kind="stable")[:N_MARKERS]
        signs[at, best] = merit[best] > merit.max() / 4
    return signs


def score_profiles(logs: Block, profiles: Array, signs: Array, neighbours: Array) -> Scores:
    """Score the cells by the profiles' markers, and by correlation over the genes that tell any two profiles apart."""
    markers = np.flatnonzero(signs.any(axis=0))
    scores = score_markers(dense(logs[:, markers]), signs[:, markers], neighbours, np.zeros(len(signs)), logs.shape[1])
    genes = np.unique([np.argsort(profiles - own, axis=1, kind="stable")[:, :N_CONTRASTS] for own in profiles])
    ours, theirs = _standardised(smoothed(dense(logs[:, genes]), neighbours)), _standardised(profiles[:, genes])
    return replace(scores, fits=scores.levels + ours @ theirs.T)


def _standardised(rows: Array) -> Array:
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)


def choose_seeds(scores: Scores) -> tuple[Array, Array]:
    """Return each cell's likely type, or -1, and whether it is a seed: among the surer half of that type.

    A type is absent, and gets no cells, unless its level is high somewhere and enough of its markers hold there.
    Those that it shares with another type that is present say nothing, unless it has no others.
    """
    types = np.flatnonzero((scores.signs > 0).any(axis=1))
    while len(types):
        # A cell's own markers keep it from a rare type that it only lies near.
        likely, is_seed, peaks = _assigned(scores.levels, scores.fits + scores.own_levels, types)
        if peaks.min() >= LEAST_LEVEL:
            if (shares := _holding(scores, types)).min() >= LEAST_SHARE:
                return likely, is_seed
            peaks = np.where(shares == shares.min(), peaks, np.inf)
        # One at a time, since the cells that an absent type drew may be all that another lacked.
        types = np.delete(types, peaks.argmin())
    return np.full(len(scores.levels), -1), np.zeros(len(scores.levels), bool)


def _assigned(levels: Array, fits: Array, types: Array) -> tuple[Array, Array, Array]:
    """Share the cells among these types. Return each cell's, whether it is a seed, and each type's peak level."""
    likely, is_seed, peaks = np.full(len(levels), -1), np.zeros(len(levels), bool), np.zeros(len(types))
    best = fits[:, types].argmax(axis=1)
    leads = np.diff(np.sort(np.pad(fits[:, types], ((0, 0), (0, 1))))[:, -2:]).ravel()
    for place, at in enumerate(types):
        if len(cells := np.flatnonzero(best == place)) >= FEWEST_SEEDS:
            peaks[place] = np.sort(levels[cells, at])[-FEWEST_SEEDS]
            # The cells of a type that is not listed also suit some type best, but lack its markers.
            cells = cells[levels[cells, at] >= peaks[place] / 2]
            likely[cells] = at
            is_seed[cells[np.argsort(-leads[cells], kind="stable")[: max(len(cells) // 2, FEWEST_SEEDS)]]] = True
    return likely, is_seed, peaks


def _holding(scores: Scores, types: Array) -> Array:
    """Return the share of each type's markers that hold in seeds chosen by their neighbours alone, as no noise does."""
    likely, is_seed, _ = _assigned(scores.levels, scores.fits, types)
    is_marker, shares = scores.signs[types] > 0, np.zeros(len(types))
    for place, (at, genes) in enumerate(zip(types, is_marker, strict=True)):
        own = genes & (is_marker.sum(axis=0) == 1)
        values = scores.values[:, own if own.any() else genes]
        ours, theirs = values[is_seed & (likely == at)], values[likely != at]
        if len(ours) and len(theirs):
            errors = np.concatenate([ours, theirs]).std(axis=0) * np.sqrt(1 / len(ours) + 1 / len(theirs))
            base = theirs.mean(axis=0)
            shares[place] = np.mean(ours.mean(axis=0) > np.maximum(LEAST_FOLD * base, base + LEAST_ERRORS * errors))
    return shares


def tempering(probabilities: Array, likely: Array) -> float:
    """Return the power, of at most 1, at which the probabilities best foretell the cells' likely classes.

    Calibration saw only seeds, on which a model is never wrong. The other cells show how often it and the markers part.
    """
    return fit_power(np.log(np.maximum(probabilities, 1e-30)), likely)
