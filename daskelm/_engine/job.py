"""Everything about a training run that is settled before its graph is built."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Block, Record, random_stream, stored
from daskelm._core.detection import Profile, detect_scale
from daskelm._core.elm import class_weights, needs_float64
from daskelm._core.recipes import Recipe, Settings, choose_recipe
from daskelm._core.scale import Scale, fit_scale
from daskelm._core.splits import assign_folds, draw_rows, hold_out
from daskelm._engine.blocks import Layout
from daskelm._errors import DataError

# Up to these numbers of samples: five inner folds, then three. Beyond, one part is held out.
FIVE_FOLDS_UP_TO = 2_000
THREE_FOLDS_UP_TO = 20_000
# Folds multiply the class sums, and the genes that the basis samples are read on.
MOST_SUMS_FOR_FOLDS = 2**23
MOST_VALUES_FOR_FOLDS = 2**27
MOST_HELD_OUT = 10_000
MOST_EMBEDDED_SAMPLES = 60_000
MOST_EMBEDDED_VALUES = 2**23
MOST_BASIS_VALUES = 2**25
MOST_BASIS_BLOCKS = 32
MOST_SCORE_VALUES = 2**17
# Up to this size, a member of the papers' recipes gets all the samples in its one task.
MOST_VALUES_FOR_ONE_TASK = 2**22


@dataclass(frozen=True)
class Job:
    """The small facts, which travel in the graph.

    Each member is fitted ``n_fits`` times. Fit k trains on every part but k, and predicts part k. The last fit is the
    one that the model keeps; it may have no part to leave out.
    """

    settings: Settings
    recipe: Recipe
    layout: Layout
    selection: str
    n_held_parts: int
    sizes: Array  # (fits, classes) training samples
    multipliers: Array | None  # (classes,) weights of a sample, or None for classes of equal weight
    is_streamed: bool  # whether members get sums over blocks, in place of embedded samples

    @property
    def n_fits(self) -> int:
        return len(self.sizes)

    @property
    def n_classes(self) -> int:
        return self.sizes.shape[1]

    @property
    def n_member_samples(self) -> int:
        """The most that one member trains on."""
        return self.layout.shape[0] if self.recipe.name == "paper" else int(np.clip(100 * self.n_classes, 1e4, 2e4))

    @property
    def n_dimensions(self) -> int:
        """The most that an embedding can have."""
        n_genes, n_samples = self.layout.shape[1], int(self.sizes.sum(axis=1).max())
        if self.recipe.name == "paper":
            return n_genes
        return min(min(self.recipe.n_components, n_samples) + self.n_classes, n_genes)

    def class_weights(self, fit: int, drawn: Array) -> Array:
        """A sample's weight by class, for a member that trains on ``drawn`` (classes,) of the fit's samples."""
        sizes = self.sizes[fit]
        if self.multipliers is None:
            return class_weights((sizes > 0) / np.count_nonzero(sizes), drawn)
        return class_weights(self.multipliers * sizes / sizes.sum(), drawn)

    def predicts(self, fit: int, parts: Array) -> Array:
        """Which of the selection samples, given their parts, this fit predicts."""
        return (parts == fit) | (self.selection == "training")


@dataclass(frozen=True)
class Roles(Record):
    """What each sample is for. Row numbers are sorted."""

    labels: Array  # (samples,) class numbers, -1 for a sample that is left out
    parts: Array  # (samples,)
    selection: Array  # rows
    with_scores: Array  # places within selection, for which members report scores as well as labels
    embedded: Array  # rows from which members draw; it includes selection
    basis: Array  # rows from which principal directions are taken


@dataclass(frozen=True)
class Training:
    job: Job
    roles: Roles
    scale: Scale
    profile: Profile


def plan_training(
    layout: Layout,
    probe: Block,
    labels: Array,
    groups: Array | None,
    n_classes: int,
    multipliers: Array | None,
    settings: Settings,
) -> Training:
    """``probe`` holds some of the labelled samples."""
    shape, n_samples = layout.shape, int(np.count_nonzero(labels >= 0))
    profile = Profile.of(probe)
    recipe = choose_recipe(settings, profile, n_samples, shape[1])
    given = detect_scale(probe, profile) if settings.scale == "auto" else settings.scale
    layout = replace(layout, nonnegative=given not in ("none", "intensity"))
    if layout.nonnegative:
        require_nonnegative(probe, given)
    scale = fit_scale(probe, profile, given, cells=recipe.name == "cells")

    is_streamed = recipe.name == "paper" and n_samples * max(shape[1], recipe.n_hidden) > MOST_VALUES_FOR_ONE_TASK
    if recipe.name == "paper":
        exact = not is_streamed or needs_float64(settings.ridge, n_samples)
        layout = replace(layout, is_sparse=False, row_values=shape[1], dtype=np.float64 if exact else np.float32)

    selection, n_held_parts, parts = _split(labels, groups, n_classes, layout, settings)
    by_part = np.array(
        [np.bincount(labels[(parts == k) & (labels >= 0)], minlength=n_classes) for k in range(n_held_parts)]
    )
    sizes = np.bincount(labels[labels >= 0], minlength=n_classes)
    fits = [sizes - held for held in by_part]
    # Members are kept as trained only where what was held out is a small loss, for every class.
    if selection != "holdout" or by_part.sum() > 0.12 * n_samples or np.any(by_part > 0.3 * sizes):
        fits.append(sizes)
    job = Job(settings, recipe, layout, selection, n_held_parts, np.array(fits), multipliers, is_streamed)
    return Training(job, _assign_roles(job, labels, parts), scale, profile)


def require_nonnegative(probe: Block, given: str) -> None:
    if np.any(stored(probe) < 0):
        raise DataError(
            f"The scale is set to {given!r}, but the data has negative values. Leave the scale on 'auto', or use "
            "'none' or 'intensity'."
        )


def _split(
    labels: Array, groups: Array | None, n_classes: int, layout: Layout, settings: Settings
) -> tuple[str, int, Array]:
    """The selection method, the number of parts that are held out in turn, and each sample's part."""
    rng = random_stream(settings.seed, "selection")
    n_samples, method = int(np.count_nonzero(labels >= 0)), settings.selection
    n_folds = min(5 if n_samples <= FIVE_FOLDS_UP_TO else 3, n_samples)
    if method == "auto":
        affordable = (
            n_samples <= THREE_FOLDS_UP_TO
            and n_samples * layout.row_values <= MOST_VALUES_FOR_FOLDS
            and n_folds * n_classes * layout.shape[1] <= MOST_SUMS_FOR_FOLDS
        )
        # A fifth of a small cohort is too few samples to judge members on.
        method = "folds" if affordable or n_samples < 500 else "holdout"
    if method == "training":
        return method, 0, np.ones(len(labels), np.int8)
    if method == "folds":
        folds = assign_folds(labels, groups, n_folds, rng)
        return method, int(folds.max()) + 1, folds.astype(np.int8)
    size = n_samples // 5 if n_samples <= THREE_FOLDS_UP_TO else min(n_samples // 10, _most_held_out(n_classes))
    return method, 1, np.where(hold_out(labels, groups, max(size, 1), rng), np.int8(0), np.int8(2))


def _most_held_out(n_classes: int) -> int:
    return max(MOST_HELD_OUT, 100 * n_classes)


def _assign_roles(job: Job, labels: Array, parts: Array) -> Roles:
    rng, nobody = random_stream(job.settings.seed, "roles"), np.empty(0, np.int64)
    candidates = labels if job.selection == "training" else np.where(parts < job.n_held_parts, labels, -1)
    is_bounded = job.recipe.name != "paper"
    selection = draw_rows(candidates, 2 * _most_held_out(job.n_classes) if is_bounded else len(labels), rng, power=1)
    with_scores = draw_rows(labels[selection], MOST_SCORE_VALUES // job.n_classes, rng, power=1)
    if not is_bounded:
        embedded = nobody if job.is_streamed else np.flatnonzero(labels >= 0)
        return Roles(labels, parts, selection, with_scores, embedded, nobody)

    trainable = np.where(parts != job.n_fits - 1, labels, -1)
    most = max(min(MOST_EMBEDDED_SAMPLES, MOST_EMBEDDED_VALUES // job.n_dimensions), THREE_FOLDS_UP_TO)
    embedded = np.union1d(draw_rows(trainable, most, rng, power=0.5), selection)
    return Roles(labels, parts, selection, with_scores, embedded, _basis_rows(job, trainable, parts, rng))


def _basis_rows(job: Job, trainable: Array, parts: Array, rng: np.random.Generator) -> Array:
    """A tempered draw. It comes from few blocks where those hold enough samples, to spare a pass over the data."""
    recipe, layout = job.recipe, job.layout
    n_genes = min(recipe.n_genes * min(job.n_fits, 3), layout.shape[1])
    wanted = min(recipe.n_basis_samples, max(MOST_BASIS_VALUES // n_genes, 2 * recipe.n_components))
    blocks = np.arange(len(trainable)) // layout.block_rows
    occupied = np.flatnonzero(np.bincount(blocks[trainable >= 0]))
    n_blocks = max(MOST_BASIS_BLOCKS, 4 * wanted * len(occupied) // int(np.count_nonzero(trainable >= 0)))
    chosen = np.zeros(blocks[-1] + 1, bool)
    chosen[occupied[np.linspace(0, len(occupied) - 1, min(n_blocks, len(occupied))).astype(int)]] = True
    rows = draw_rows(np.where(chosen[blocks], trainable, -1), wanted, rng, power=0.5)
    # Every fit needs some, even one that leaves out the only part that was drawn.
    if any(np.all(parts[rows] == fit) for fit in range(job.n_fits)):
        rows = np.union1d(rows, np.flatnonzero((parts != parts[rows[0]]) & (trainable >= 0))[:wanted])
    return rows
