"""Everything about a training run that is settled before its graph is built."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from daskelm._core.align.batches import Batches
from daskelm._core.arrays import Array, Block, Record, random_stream
from daskelm._core.layout import Layout
from daskelm._core.members.elm import needs_float64
from daskelm._core.members.pool import PoolDesign
from daskelm._core.pruning.rules import most_kept
from daskelm._core.scale.detection import Preview, Profile
from daskelm._core.scale.normalisation import Scale, fit_scale, on_housekeepers
from daskelm._core.splits import Roles, draw_rows
from daskelm._model.parameters import Parameters
from daskelm._plan.census import MOST_CANDIDATES, Column, candidates, census
from daskelm._plan.roles import (
    MOST_DIRECTIONS,
    MOST_GATHERED_SAMPLES,
    SAMPLES_PER_DIRECTION,
    basis_rows,
    gram_size,
    most_gathered,
    most_held_out,
    of_taught_classes,
    sizes_by_fit,
    split,
)
from daskelm._plan.settings import Recipe, choose_recipe

MOST_SCORE_VALUES = 2**17
# Up to this size, a member that trains on every sample gets them all in its one task.
MOST_VALUES_FOR_ONE_TASK = 2**22
TEAM_VALUES = 2**23
GENES_PER_HOUSEKEEPER = 5
# Cross-validation's baseline is fitted in one task, which must hold this many values a few times over.
MOST_BASELINE_VALUES = 2**25


@dataclass(frozen=True)
class Plan(Record):
    parameters: Parameters
    recipe: Recipe
    profile: Profile
    scale: Scale
    layout: Layout
    roles: Roles
    n_dimensions: int  # the most that an embedding can have
    pool: PoolDesign
    batches: Batches | None
    class_sizes: Array
    labelled_blocks: list[tuple[int, int]]
    most_directions: int  # principal ones
    families: Array | None = None  # (classes,) equal for siblings in a hierarchy
    sensitivity: tuple[int, float] | None = None  # a class's number, and the share of it to find

    def scaled(self, block: Block, rows: Array) -> Block:
        """``rows`` are the block's."""
        return self.batches.scaled(block, rows) if self.batches else self.scale(block)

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
    def is_sharded(self) -> bool:
        """Whether the pool saw only draws, so that the kept members go on to divide all the samples among them."""
        return self.recipe.is_bounded and int(self.class_sizes.sum()) > self.pool.most_samples

    @property
    def most_kept(self) -> int:
        return most_kept(self.parameters.pruning, self.parameters.n_keep, self.pool.n_members)

    @property
    def width(self) -> int:
        """Of a member's H: its nodes, and any direct links."""
        return self.pool.n_hidden + self.recipe.of_cells * self.pool.n_classes

    @property
    def shard_team_size(self) -> int:
        """How many kept members' sums travel together."""
        return int(np.clip(TEAM_VALUES // 2 // (self.width * (self.width + self.pool.n_classes)), 1, self.most_kept))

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
    parameters: Parameters,
    layout: Layout,
    preview: Preview,
    given: str,
    labels: Any,
    groups: Array | None,
    n_classes: int,
    multipliers: Array | None,
    batches: Batches | None = None,
) -> Plan:
    """``preview`` holds some of the labelled samples, on the ``given`` scale. ``labels`` reads as an array."""
    counted, counts = layout.block_rows, census(labels, layout.blocks, n_classes)
    (n_rows, n_genes), class_sizes = layout.shape, counts.sum(axis=0, dtype=int)
    n_samples = int(class_sizes.sum())
    recipe = choose_recipe(parameters, preview.profile, n_samples, n_genes, n_classes)
    scale = batches.common if batches else fit_scale(preview.values, preview.profile, given, cells=recipe.of_cells)
    if parameters.panel_size and recipe.projection:
        scale = on_housekeepers(
            scale, preview.values, max(min(parameters.panel_size, n_genes) // GENES_PER_HOUSEKEEPER, 1)
        )
        recipe = replace(
            recipe, projection=recipe.projection.of_panel(parameters.panel_size, scale.housekeepers, n_genes)
        )
    is_streamed = not recipe.is_bounded and n_samples * max(n_genes, recipe.n_hidden) > MOST_VALUES_FOR_ONE_TASK
    layout = _suited(
        layout, recipe, scale, batches, exact=not is_streamed or needs_float64(parameters.ridge, n_samples)
    )
    counts = counts if layout.block_rows == counted else census(labels, layout.blocks, n_classes)
    projection = recipe.projection

    # Beyond this point only the candidates' labels are at hand, and places among them stand for rows.
    is_plain = groups is None and batches is None and parameters.selection in ("auto", "holdout")
    if is_plain and recipe.is_bounded and n_samples > MOST_CANDIDATES:
        rows, own = candidates(labels, layout.blocks, counts, MOST_GATHERED_SAMPLES + most_held_out(n_classes))
    else:
        rows, own = np.arange(n_rows), labels[0:n_rows]
    method, n_held_parts, parts = split(own, groups, batches.codes if batches else None, n_classes, layout, parameters)
    sizes = sizes_by_fit(method, n_held_parts, own, parts, class_sizes, always_refit=batches is not None)

    n_gram = gram_size(recipe, n_samples)
    n_leading = min(projection.n_components, int(sizes.sum(axis=1).max())) if projection else n_genes
    most_directions = max(n_leading, min(n_gram // SAMPLES_PER_DIRECTION, MOST_DIRECTIONS))
    n_dimensions = min(most_directions + n_classes, n_genes)
    pool = PoolDesign(
        n_members=parameters.n_members,
        n_embeddings=len(projection.powers) if projection else 1,
        draw_layer=recipe.draw_layer,
        activation=recipe.activation,
        n_inputs=2 * min(n_leading + n_classes, n_genes) if projection else n_genes,
        n_hidden=recipe.n_hidden,
        ridge=parameters.ridge,
        most_samples=int(np.clip(100 * n_classes, 1e4, 2e4)) if recipe.is_bounded else n_rows,
        sizes=sizes,
        multipliers=multipliers,
        predicts_training=method == "training",
        seed=parameters.random_state,
        device=parameters.device,
    )

    rng, nobody = random_stream(parameters.random_state, "roles"), np.empty(0, np.int64)
    held = own if method == "training" else np.where(parts < n_held_parts, own, -1)
    if batches and method != "training" and (judged := of_taught_classes(held, parts, sizes)).max() >= 0:
        held = judged
    trainable = np.where(parts != pool.n_fits - 1, own, -1)
    most = (2 * most_held_out(n_classes), most_gathered(n_dimensions)) if recipe.is_bounded else (n_rows, n_rows)
    selection = draw_rows(held, most[0], rng, power=1)
    with_scores = draw_rows(own[selection], MOST_SCORE_VALUES // n_classes, rng, power=1)
    gathered = nobody if is_streamed else np.union1d(draw_rows(trainable, most[1], rng, power=0.5), selection)
    basis = (
        basis_rows(projection, rows // layout.block_rows, n_genes, pool.n_fits, trainable, parts, rng)
        if projection
        else nobody
    )
    gram = draw_rows(trainable, n_gram, rng, power=0.5) if n_gram else nobody
    gram = gram if all(np.any(parts[gram] != fit) for fit in range(pool.n_fits)) else nobody
    columns: tuple[Any, Any] = (own, parts)
    if len(rows) < n_rows:
        columns = Column(rows[gathered], own[gathered], labels), Column(rows[parts == 0], parts[parts == 0], 2)
    roles = Roles(method, *columns, rows[selection], with_scores, rows[gathered], rows[basis], rows[gram])
    blocks = list(compress(layout.blocks, counts.sum(axis=1)))
    return Plan(
        parameters,
        recipe,
        preview.profile,
        scale,
        layout,
        roles,
        n_dimensions,
        pool,
        batches,
        class_sizes,
        blocks,
        most_directions,
    )


def _suited(layout: Layout, recipe: Recipe, scale: Scale, batches: Batches | None, *, exact: bool) -> Layout:
    nonnegative = all(own.of_counts for own in (batches.scales if batches else [scale]))
    if recipe.projection is None or (batches and not batches.are_cells):
        layout = replace(layout, is_sparse=False, row_values=layout.shape[1])
    return replace(
        layout, nonnegative=nonnegative, dtype=np.float64 if recipe.projection is None and exact else np.float32
    )
