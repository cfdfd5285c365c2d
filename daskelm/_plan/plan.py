"""Everything about a training run that is settled before its graph is built."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from daskelm._core.align.batches import BatchScales
from daskelm._core.arrays import Array, Block, Record, random_stream
from daskelm._core.layout import Layout
from daskelm._core.members.elm import needs_float64
from daskelm._core.members.kinds import Shape
from daskelm._core.members.pool import PoolDesign
from daskelm._core.recipes import Recipe, recipe_for
from daskelm._core.scale.detection import Preview, Profile
from daskelm._core.scale.normalisation import Scale, fit_scale, lowest_values, on_housekeepers
from daskelm._core.splits import Roles, draw_rows
from daskelm._model.parameters import Parameters
from daskelm._plan.census import MOST_CANDIDATES, Column, candidates, census
from daskelm._plan.roles import (
    MOST_GATHERED_SAMPLES,
    basis_rows,
    member_draw,
    most_gathered,
    most_held_out,
    of_taught_classes,
    sizes_by_fit,
    split,
)

MOST_SCORE_VALUES = 2**17
# Up to this size, a member that trains on every sample gets them all in its one task.
MOST_VALUES_FOR_ONE_TASK = 2**22
TEAM_VALUES = 2**23
GENES_PER_HOUSEKEEPER = 5
FEWEST_UNSEEN = 24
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
    pool: PoolDesign
    batches: BatchScales | None
    class_sizes: Array
    labelled_blocks: list[tuple[int, int]]
    floor: Array  # (genes,) their lowest normalised values
    families: Array | None = None  # (classes,) equal for siblings in a hierarchy
    sensitivity: tuple[int, float] | None = None  # a class's number, and the share of it to find

    def scaled(self, block: Block, rows: Array) -> Block:
        """``rows`` are the block's."""
        return self.batches.scaled(block, rows) if self.batches else self.scale(block)

    def batches_of(self, rows: Array) -> Array:
        return self.batches.codes[rows].astype(int) if self.batches else np.zeros(len(rows), int)

    @property
    def scales(self) -> list[Scale]:
        """By batch."""
        return self.batches.scales if self.batches else [self.scale]

    @property
    def n_dimensions(self) -> int:
        """The most that any embedding can have."""
        return max(kind.n_dimensions for kind in self.pool.kinds)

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
    def width(self) -> int:
        """Of a member's H: its nodes, and any direct links."""
        return max(kind.n_hidden + kind.n_links for kind in self.pool.kinds)

    @property
    def judges_novelty(self) -> bool:
        return self.recipe.novelty is not None and self.roles.method != "training"

    def baseline_size(self, n_samples: int) -> tuple[int, int]:
        """The samples that the baseline trains on, and the values of each. A wide matrix gives up genes first."""
        width = self.layout.row_values
        if not self.recipe.is_published and n_samples * width > MOST_BASELINE_VALUES:
            width = min(self.pool.kinds[0].genes.most, width)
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
    batches: BatchScales | None = None,
) -> Plan:
    """``preview`` holds some of the labelled samples, on the ``given`` scale. ``labels`` reads as an array."""
    counted, counts = layout.block_rows, census(labels, layout.blocks, n_classes)
    (n_rows, n_genes), class_sizes = layout.shape, counts.sum(axis=0, dtype=int)
    n_samples = int(class_sizes.sum())
    recipe = recipe_for(parameters.recipe, preview.profile, n_genes)
    seen = _discreet(preview, n_samples)
    scale = batches.common if batches else fit_scale(seen.values, preview.profile, given, recipe.fit_counts)
    if parameters.panel_size:
        recipe, scale, batches = _for_panel(parameters.panel_size, recipe, scale, seen, batches)
    layer = {"activation": parameters.activation, "n_hidden": parameters.n_hidden}
    recipe = recipe.suited_to(Shape(n_samples, n_genes, n_classes), parameters.n_members, **layer)
    kinds, is_bounded = recipe.kinds, not recipe.is_published
    is_streamed = not is_bounded and n_samples * max(n_genes, kinds[0].n_hidden) > MOST_VALUES_FOR_ONE_TASK
    layout = _suited(layout, recipe, batches, exact=not is_streamed or needs_float64(parameters.ridge, n_samples))
    counts = counts if layout.block_rows == counted else census(labels, layout.blocks, n_classes)

    # Beyond this point only the candidates' labels are at hand, and places among them stand for rows.
    is_plain = groups is None and batches is None and parameters.selection in ("auto", "holdout")
    if is_plain and is_bounded and n_samples > MOST_CANDIDATES:
        rows, own = candidates(labels, layout.blocks, counts, MOST_GATHERED_SAMPLES + most_held_out(n_classes))
    else:
        rows, own = np.arange(n_rows), labels[0:n_rows]
    method, n_held_parts, parts = split(own, groups, batches.codes if batches else None, n_classes, layout, parameters)
    sizes = sizes_by_fit(method, n_held_parts, own, parts, class_sizes, always_refit=batches is not None)

    pool = PoolDesign(
        n_members=parameters.n_members,
        kinds=kinds,
        ridge=parameters.ridge,
        most_samples=member_draw(recipe, n_samples, n_classes, parameters.n_members) if is_bounded else n_rows,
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
    most_selected, n_gathered, basis = n_rows, n_rows, nobody
    if is_bounded:
        most_selected, n_gathered = 2 * most_held_out(n_classes), most_gathered(max(k.n_dimensions for k in kinds))
    selection = draw_rows(held, most_selected, rng, power=1)
    with_scores = draw_rows(own[selection], MOST_SCORE_VALUES // n_classes, rng, power=1)
    gathered = nobody if is_streamed else np.union1d(draw_rows(trainable, n_gathered, rng, power=0.5), selection)
    n_gram = max(kind.n_gram for kind in kinds)
    if is_bounded:
        basis = basis_rows(kinds, rows // layout.block_rows, n_genes, pool.n_fits, trainable, parts, rng)
    gram = draw_rows(trainable, n_gram, rng, power=0.5) if n_gram else nobody
    gram = gram if all(np.any(parts[gram] != fit) for fit in range(pool.n_fits)) else nobody
    columns: tuple[Any, Any] = (own, parts)
    if len(rows) < n_rows:
        columns = Column(rows[gathered], own[gathered], labels), Column(rows[parts == 0], parts[parts == 0], 2)
    roles = Roles(method, *columns, rows[selection], with_scores, rows[gathered], rows[basis], rows[gram])
    blocks = list(compress(layout.blocks, counts.sum(axis=1)))
    floor = lowest_values(batches.scaled(preview.values, preview.rows) if batches else scale(preview.values))
    return Plan(parameters, recipe, preview.profile, scale, layout, roles, pool, batches, class_sizes, blocks, floor)


def _discreet(preview: Preview, n_samples: int) -> Preview:
    """A model keeps these samples' means beside those of all, and the difference must not be of only a few."""
    size = len(preview.rows)
    kept = slice(size if size == n_samples else max(n_samples - FEWEST_UNSEEN, (size + 1) // 2))
    return preview if kept.stop >= size else Preview(preview.values[kept], preview.rows[kept])


def _for_panel(
    size: int, recipe: Recipe, scale: Scale, preview: Preview, batches: BatchScales | None
) -> tuple[Recipe, Scale, BatchScales | None]:
    """A panel's genes, its housekeepers among them, are taken from those that the most batches have."""
    n_having = batches.has.sum(axis=0) if batches else np.ones(len(scale.fill))
    shared = np.flatnonzero(n_having >= np.sort(n_having)[-min(size, len(n_having))])
    values, size = preview.values, min(size, len(shared))
    if batches and scale.of_counts:
        # The batches' own logs are undone by their scales, and taken again in one base.
        values = batches.scaled(values, preview.rows)
    kept = on_housekeepers(
        replace(scale, given="log1p") if batches else scale, values, max(size // GENES_PER_HOUSEKEEPER, 1), shared
    )
    scale = replace(kept, given=scale.given)
    excluded = np.union1d(np.delete(np.arange(len(n_having)), shared), scale.housekeepers)
    recipe = recipe.of_panel(max(size - len(scale.housekeepers), 1), excluded)
    return recipe, scale, batches.like(scale) if batches and scale.of_counts else batches


def _suited(layout: Layout, recipe: Recipe, batches: BatchScales | None, *, exact: bool) -> Layout:
    if recipe.is_published or (batches and recipe.aligner.is_dense):
        layout = replace(layout, is_sparse=False, row_values=layout.shape[1])
    return replace(layout, dtype=np.float64 if recipe.is_published and exact else np.float32)
