"""Which samples are held out, gathered for the members, and read for the principal directions."""

import math
from collections.abc import Sequence

import numpy as np

from daskelm._core.arrays import Array, random_stream
from daskelm._core.layout import Layout
from daskelm._core.members.kinds import Kind
from daskelm._core.recipes import Recipe
from daskelm._core.splits import FEWEST_HELD_OUT, assign_folds, draw_rows, hold_out
from daskelm._model.parameters import Parameters

# As many of the inner folds are held out in turn as give so many selection samples.
N_FOLDS, ENOUGH_HELD_OUT = 5, 1_000
# Folds multiply the class sums.
MOST_SUMS_FOR_FOLDS = 2**23
MOST_HELD_OUT = 10_000
FEWEST_GATHERED_SAMPLES, MOST_GATHERED_SAMPLES = 20_000, 60_000
MOST_GATHERED_VALUES = 2**24
MOST_BASIS_VALUES, FEWEST_DRAWN = 2**25, 512
MOST_BASIS_BLOCKS = 32
MOST_FOR_MEMBER = 20_000


def split(
    labels: Array, groups: Array | None, batches: Array | None, n_classes: int, layout: Layout, parameters: Parameters
) -> tuple[str, int, Array]:
    """The selection method, the number of parts that are held out in turn, and each sample's part."""
    if groups is None and batches is not None and len(np.unique(batches[labels >= 0])) > 1:
        # Whole batches are held out, unless their classes are so much their own that little could then be judged.
        method, n_parts, parts = split(labels, batches, None, n_classes, layout, parameters)
        held = np.where(parts < n_parts, labels, -1)
        sizes = sizes_by_fit(method, n_parts, labels, parts, np.bincount(labels[labels >= 0], minlength=n_classes))
        is_judged = of_taught_classes(held, parts, sizes) >= 0
        if method == "training" or (2 * is_judged.sum() >= np.sum(held >= 0) and np.all((sizes > 0).sum(axis=1) > 1)):
            return method, n_parts, parts
    rng = random_stream(parameters.random_state, "selection")
    n_samples, method = int(np.count_nonzero(labels >= 0)), parameters.selection
    n_folds = n_held = min(N_FOLDS, n_samples)
    if method == "auto":
        n_held = min(math.ceil(ENOUGH_HELD_OUT * n_folds / n_samples), n_folds)
        # A fifth of a small cohort is too few samples to judge members on, however wide it is.
        is_affordable = n_held * n_classes * layout.shape[1] <= MOST_SUMS_FOR_FOLDS or n_samples < ENOUGH_HELD_OUT / 2
        method = "folds" if n_held > 1 and is_affordable else "holdout"
    if method == "training":
        return method, 0, np.ones(len(labels), np.int8)
    if method == "folds":
        folds = assign_folds(labels, groups, n_folds, rng)
        n_held = min(n_held, int(folds.max()) + 1)
        return method, n_held, np.where(folds < n_held, folds, n_held + 1).astype(np.int8)
    size = min(n_samples // N_FOLDS, max(n_samples // 20, ENOUGH_HELD_OUT), most_held_out(n_classes))
    return method, 1, np.where(hold_out(labels, groups, max(size, 1), rng), np.int8(0), np.int8(2))


def sizes_by_fit(
    method: str, n_held_parts: int, labels: Array, parts: Array, sizes: Array, *, always_refit: bool = False
) -> Array:
    """(fits, classes) training samples, from the ``sizes`` of the classes."""
    held = [np.bincount(labels[(parts == k) & (labels >= 0)], minlength=len(sizes)) for k in range(n_held_parts)]
    # Members are kept as trained only where what was held out is a small loss, for every class.
    # The loss matters less where there are more samples than are gathered, and a second fit takes more memory.
    most = (0.06 if sizes.sum() <= MOST_GATHERED_SAMPLES else 0.12) * sizes.sum()
    is_refitted = method != "holdout" or bool(held[0].sum() > most or np.any(held[0] > 0.3 * sizes))
    # A class's centroid without a sample or two, beside its mean with them, would give them away.
    is_refitted = is_refitted or bool(np.any((held[0] > 0) & (held[0] < FEWEST_HELD_OUT)))
    return np.array([sizes - of_part for of_part in held] + [sizes] * (is_refitted or always_refit))


def of_taught_classes(held: Array, parts: Array, sizes: Array) -> Array:
    """The held-out labels, less those of a class that the sample's fit never sees."""
    return np.where((held >= 0) & (sizes[np.where(held >= 0, parts, 0), held] > 0), held, -1)


def most_held_out(n_classes: int) -> int:
    return max(MOST_HELD_OUT, 100 * n_classes)


def member_draw(recipe: Recipe, n_samples: int, n_classes: int, n_members: int) -> int:
    """A member trains on enough samples for its nodes and classes, and for the pool to see each twice."""
    needed = max(recipe.least_draw, 8 * max(kind.n_hidden for kind in recipe.kinds), 100 * n_classes)
    return min(max(needed, 2 * n_samples // n_members), MOST_FOR_MEMBER)


def most_gathered(n_dimensions: int) -> int:
    return max(min(MOST_GATHERED_SAMPLES, MOST_GATHERED_VALUES // n_dimensions), FEWEST_GATHERED_SAMPLES)


def basis_rows(
    kinds: Sequence[Kind],
    blocks: Array,
    n_genes: int,
    n_fits: int,
    trainable: Array,
    parts: Array,
    rng: np.random.Generator,
) -> Array:
    """A tempered draw, from few of the samples' ``blocks`` where those hold enough, to spare a pass."""
    n_genes = min(max(kind.genes.most for kind in kinds) * min(n_fits, 3), n_genes)
    wanted = min(max(2, *(kind.n_drawn for kind in kinds)), max(MOST_BASIS_VALUES // n_genes, FEWEST_DRAWN))
    occupied = np.flatnonzero(np.bincount(blocks[trainable >= 0]))
    n_blocks = max(MOST_BASIS_BLOCKS, 4 * wanted * len(occupied) // int(np.count_nonzero(trainable >= 0)))
    chosen = np.zeros(blocks[-1] + 1, bool)
    chosen[occupied[np.linspace(0, len(occupied) - 1, min(n_blocks, len(occupied))).astype(int)]] = True
    rows = draw_rows(np.where(chosen[blocks], trainable, -1), wanted, rng, power=0.5)
    # Every fit needs some, even one that leaves out the only part that was drawn.
    if any(np.all(parts[rows] == fit) for fit in range(n_fits)):
        rows = np.union1d(rows, np.flatnonzero((parts != parts[rows[0]]) & (trainable >= 0))[:wanted])
    return rows
