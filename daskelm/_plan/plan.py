"""Everything about a training run that is settled before its graph is built."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.arrays import Array, Block, Record, random_stream
from daskelm._core.batches import Batches
from daskelm._core.detection import Probe, Profile
from daskelm._core.elm import needs_float64
from daskelm._core.layout import Layout
from daskelm._core.members import PoolDesign
from daskelm._core.scale import Scale, fit_scale
from daskelm._core.splits import Roles, draw_rows
from daskelm._plan.roles import basis_rows, most_gathered, most_held_out, of_taught_classes, sizes_by_fit, split
from daskelm._plan.settings import Recipe, Settings, choose_recipe

MOST_SCORE_VALUES = 2**17
# Up to this size, a member that trains on every sample gets them all in its one task.
MOST_VALUES_FOR_ONE_TASK = 2**22
TEAM_VALUES = 2**23
# Cross-validation's baseline is fitted in one task, which must hold this many values a few times over.
MOST_BASELINE_VALUES = 2**25


@dataclass(frozen=True)
class Plan(Record):
    settings: Settings
    recipe: Recipe
    profile: Profile
    scale: Scale
    layout: Layout
    roles: Roles
    n_dimensions: int  # the most that an embedding can have
    pool: PoolDesign
    batches: Batches | None

    def scaled(self, block: Block, rows: Array) -> Block:
        """``rows`` are the block's."""
        return self.batches.scaled(block, rows) if self.batches else self.scale(block)

    @property
    def class_sizes(self) -> Array:
        return np.bincount(self.roles.labels[self.roles.labels >= 0], minlength=self.pool.n_classes)

    @property
    def labelled_blocks(self) -> list[tuple[int, int]]:
        return [(start, stop) for start, stop in self.layout.blocks if self.roles.labels[start:stop].max() >= 0]

    @property
    def is_streamed(self) -> bool:
        """Whether the members get sums over the blocks, in place of gathered samples."""
        return not len(self.roles.gathered)

    @property
    def team_size(self) -> int:
        """How many streamed members share a read of each block."""
        pool = self.pool
        widest = max(self.n_dimensions, self.layout.block_rows, 2 * pool.n_hidden * pool.n_fits)
        return int(np.clip(TEAM_VALUES // (widest * pool.n_hidden), 1, pool.n_members))

    @property
    def judges_novelty(self) -> bool:
        return self.recipe.projection is not None and self.roles.method != "training"

    def baseline_size(self, n_samples: int) -> tuple[int, int]:
        """The samples that the baseline trains on, and the values of each. A wide matrix gives up genes first."""
        width = self.layout.row_values
        if self.recipe.projection and n_samples * width > MOST_BASELINE_VALUES:
            width = min(self.recipe.projection.n_genes, width)
        return min(max(MOST_BASELINE_VALUES // width, 2 * self.pool.n_classes), n_samples), width


def plan_training(
    settings: Settings,
    layout: Layout,
    probe: Probe,
    given: str,
    labels: Array,
    groups: Array | None,
    n_classes: int,
    multipliers: Array | None,
    batches: Batches | None = None,
) -> Plan:
    """``probe`` holds some of the labelled samples, on the ``given`` scale."""
    n_genes, n_samples = layout.shape[1], int(np.count_nonzero(labels >= 0))
    profile = probe.profile
    recipe = choose_recipe(settings, profile, n_samples, n_genes)
    projection = recipe.projection
    scale = batches.common if batches else fit_scale(probe.values, profile, given, cells=recipe.of_cells)
    layout = replace(
        layout, dtype=np.float32, nonnegative=all(x.of_counts for x in (batches.scales if batches else [scale]))
    )
    if batches and not batches.are_cells:
        layout = replace(layout, is_sparse=False, row_values=n_genes)
    is_streamed = not recipe.is_bounded and n_samples * max(n_genes, recipe.n_hidden) > MOST_VALUES_FOR_ONE_TASK
    if projection is None:
        exact = not is_streamed or needs_float64(settings.ridge, n_samples)
        layout = replace(layout, is_sparse=False, row_values=n_genes, dtype=np.float64 if exact else np.float32)

    codes = batches.codes if batches else None
    method, n_held_parts, parts = split(labels, groups, codes, n_classes, layout, settings)
    sizes = sizes_by_fit(method, n_held_parts, labels, parts, n_classes, always_refit=batches is not None)
    n_directions = min(projection.n_components, int(sizes.sum(axis=1).max())) + n_classes if projection else n_genes
    n_dimensions = min(n_directions, n_genes)
    pool = PoolDesign(
        n_members=settings.n_members,
        n_embeddings=len(projection.powers) if projection else 1,
        draw_layer=recipe.draw_layer,
        activation=recipe.activation,
        n_inputs=2 * n_dimensions if projection else n_genes,
        n_hidden=recipe.n_hidden,
        ridge=settings.ridge,
        most_samples=int(np.clip(100 * n_classes, 1e4, 2e4)) if recipe.is_bounded else len(labels),
        sizes=sizes,
        multipliers=multipliers,
        predicts_training=method == "training",
        seed=settings.seed,
    )

    rng, nobody = random_stream(settings.seed, "roles"), np.empty(0, np.int64)
    held = labels if method == "training" else np.where(parts < n_held_parts, labels, -1)
    if batches and method != "training" and (judged := of_taught_classes(held, parts, sizes)).max() >= 0:
        held = judged
    trainable = np.where(parts != pool.n_fits - 1, labels, -1)
    most = (2 * most_held_out(n_classes), most_gathered(n_dimensions)) if recipe.is_bounded else (len(labels),) * 2
    selection = draw_rows(held, most[0], rng, power=1)
    with_scores = draw_rows(labels[selection], MOST_SCORE_VALUES // n_classes, rng, power=1)
    gathered = nobody if is_streamed else np.union1d(draw_rows(trainable, most[1], rng, power=0.5), selection)
    basis = basis_rows(projection, layout, pool.n_fits, trainable, parts, rng) if projection else nobody
    roles = Roles(method, labels, parts, selection, with_scores, gathered, basis)
    return Plan(settings, recipe, profile, scale, layout, roles, n_dimensions, pool, batches)
