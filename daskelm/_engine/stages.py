"""What each stage of training needs of memory. All sizes are in bytes, and err on the high side."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import nbytes
from daskelm._core.pruning import MOST_SAMPLES_FOR_SEARCH, MOST_SAMPLES_FOR_SIZE, most_kept
from daskelm._data.matrix import READ_VALUES
from daskelm._engine.blocks import SLAB_VALUES
from daskelm._engine.embedding import LEAST_BLOCKS_TO_GROUP
from daskelm._engine.graph import FAN_IN, SUMS_FAN_IN
from daskelm._engine.job import Training
from daskelm._engine.streamed import batch_size


@dataclass(frozen=True)
class Stage:
    tasks: tuple[str, ...]  # their names
    working: int  # of one task, with its result and the inputs that only it uses
    shared: int  # inputs that all of a worker's tasks use at once
    waiting: int  # results that wait for a later task. Workers divide them, and can spill them to disk.
    remedy: str


def _in_tree(size: int, n_leaves: int, fan_in: int) -> int:
    """Partial results that wait for their siblings, at every level."""
    return size * min((fan_in - 1) * math.ceil(math.log(n_leaves, fan_in)), n_leaves)


class StageSizes:
    def __init__(self, training: Training) -> None:
        self.job, self.roles = job, roles = training.job, training.roles
        layout = job.layout
        self.item = np.dtype(layout.dtype).itemsize
        self.n_genes, self.n_classes, self.n_hidden = layout.shape[1], job.n_classes, job.recipe.n_hidden
        self.n_rows, self.n_blocks = min(layout.block_rows, layout.shape[0]), len(layout.blocks)
        # A sparse block may be half as dense again as the samples that its size was chosen from.
        self.block = self.n_rows * layout.row_values * ((self.item + 4) * 3 // 2 if layout.is_sparse else self.item)
        # The chunks and the block as stored, which may be in float64, and the slabs that are worked on.
        stored = max(self.block, min(READ_VALUES, self.n_rows * self.n_genes) * 8)
        self.read = 2 * stored + self.block + 32 * min(SLAB_VALUES + self.n_genes, self.n_rows * self.n_genes) + 2**20
        self.sent = nbytes([roles, training.scale])
        self.n_kept_genes = min(job.recipe.n_genes or self.n_genes, self.n_genes)
        self.embedding = self.n_kept_genes * (
            24 + 4 * (self.n_classes if job.recipe.name == "paper" else job.n_dimensions)
        )
        self.n_embeddings = job.recipe.n_embeddings * job.n_fits
        self.coordinates = len(roles.embedded) * job.n_dimensions * self.item * self.n_embeddings
        self.member = self.n_hidden * (4 * job.n_dimensions + self.item * self.n_classes)
        self.predictions = 2 * len(roles.selection) + 4 * len(roles.with_scores) * self.n_classes
        self.trained = job.settings.n_members * (self.member + self.predictions)

    def embedding_stages(self) -> list[Stage]:
        job, row = self.job, 8 * self.n_genes
        n_parts = job.n_held_parts + (job.selection != "folds")
        sums = n_parts * (self.n_classes + 1) * row
        of_block = min(sums, (self.n_rows + n_parts) * row)
        summing = of_block if self.n_blocks < LEAST_BLOCKS_TO_GROUP else SUMS_FAN_IN * of_block + sums
        scores = job.n_fits * 8 * self.n_kept_genes * (self.n_classes + 5)
        n_basis = len(self.roles.basis)
        basis = 4 * n_basis * min(job.n_fits * self.n_kept_genes, self.n_genes)
        fitting = self.n_kept_genes * (12 * n_basis + 32 * self.n_classes) + 3 * self.embedding
        fitting += 32 * min(n_basis, self.n_kept_genes, 4 * job.recipe.n_components) ** 2 + 2**20
        waiting, embeddings = _in_tree(sums, self.n_blocks, SUMS_FAN_IN), self.n_embeddings * self.embedding
        fewer = "train on fewer genes or classes"
        return [
            Stage(("class-sums",), self.read + summing, self.sent, waiting, fewer),
            Stage(("merge-sums", "rank-genes"), (SUMS_FAN_IN + 1) * sums + 16 * row, self.sent, waiting, fewer),
            Stage(
                ("basis-samples", "gather-basis-samples"),
                max(self.read + basis, 2 * basis),
                self.sent,
                sums + scores,
                fewer,
            ),
            Stage(("embedding",), fitting, self.sent + basis + scores, sums + embeddings, fewer),
            Stage(
                ("embed-block",),
                self.read
                + 2 * self.coordinates * min(self.n_rows, len(self.roles.embedded)) // len(self.roles.embedded)
                + 12 * 128 * self.n_kept_genes,
                self.sent + embeddings,
                self.coordinates,
                "use --selection=holdout",
            ),
        ]

    def range_stages(self) -> list[Stage]:
        ranges = (2 * self.item + 8 * self.n_classes) * self.n_genes
        working = max(self.read + 2 * self.block + 2 * ranges, 2 * FAN_IN * ranges)
        names = ("gene-ranges", "merge-ranges", "embed-block")
        return [Stage(names, working, self.sent, _in_tree(ranges, self.n_blocks, FAN_IN), "train on fewer genes")]

    def member_stages(self) -> list[Stage]:
        job, hidden = self.job, self.n_hidden
        n_samples = min(job.n_member_samples, len(self.roles.embedded))
        slab = min(n_samples, max(2**20 // hidden, 4 * hidden)) * (hidden + self.n_classes)
        solving = 32 * slab + 48 * min(hidden, n_samples) * (hidden + self.n_classes)
        inputs = (
            12 * n_samples * job.n_dimensions + 32 * len(self.roles.embedded) + 16 * 1024 * (hidden + self.n_classes)
        )
        working = solving + inputs + 6 * self.member + self.predictions
        shared = self.sent + job.recipe.n_embeddings * self.embedding
        return [
            Stage(
                ("gather-coordinates", "similarities"),
                3 * self.coordinates + 2**20,
                shared,
                0,
                "use --selection=holdout",
            ),
            Stage(("member",), working, shared + self.coordinates, self.trained, "use fewer hidden nodes (--hidden)"),
        ]

    def streamed_stages(self, kept_nodes: int) -> list[Stage]:
        n_nodes = batch_size(self.job) * self.n_hidden
        layers = 4 * self.n_genes * n_nodes
        problems = 8 * self.job.n_fits * n_nodes * (self.n_hidden + self.n_classes)
        nodes = self.item * self.n_rows * (2 * n_nodes + 4 * (self.n_hidden + self.n_classes))
        passing = self.read + 2 * self.block + 2 * layers + nodes + 3 * problems
        waiting = (
            _in_tree(problems, self.n_blocks, SUMS_FAN_IN)
            + kept_nodes
            + self.trained
            + self.job.settings.n_members * self.member
        )
        solving = (SUMS_FAN_IN + 1) * problems + 24 * SUMS_FAN_IN * self.n_hidden * (self.n_hidden + self.n_classes)
        remedy = "use fewer hidden nodes (--hidden)"
        return [
            Stage(
                ("least-squares", "hidden-layers", "hidden-nodes", "member-predictions"),
                passing,
                self.sent + layers,
                waiting,
                remedy,
            ),
            Stage(("member", "merge-least-squares"), solving + 2**20, self.sent, waiting, remedy),
        ]

    def selection_stages(self) -> list[Stage]:
        settings, n_samples = self.job.settings, len(self.roles.selection)
        n_members = settings.n_members
        ballots = 2 * n_members * n_samples + 16 * n_members**2
        counting = 3 * ballots + 12 * n_members * min(n_samples, 8192) + 32 * n_samples + 96 * n_members**2
        searching = 48 * n_members * min(n_samples, MOST_SAMPLES_FOR_SEARCH)
        searching += 2 * min(n_samples, MOST_SAMPLES_FOR_SIZE) * self.n_classes
        tallies = 2 * self.n_classes * (2 * n_samples + 8 * len(self.roles.with_scores))
        embeddings = self.job.recipe.n_embeddings * self.embedding
        kept = most_kept(settings.pruning, settings.n_keep, n_members) * self.member + embeddings
        return [
            Stage(
                ("merge-matrices", "count-matrices", "prune", "selection-score"),
                counting + searching + 2 * tallies + 2**20,
                self.sent,
                self.trained,
                "use fewer members (--members), or --selection=holdout",
            ),
            Stage(
                ("vote", "merge-votes", "ensemble"),
                (FAN_IN + 2) * tallies
                + kept
                + min(FAN_IN, n_members) * (self.member + self.predictions)
                + 32 * n_samples
                + 2**20,
                self.sent,
                self.trained - kept + embeddings + _in_tree(tallies, math.ceil(n_members / FAN_IN), FAN_IN),
                "keep fewer members (--keep) or use fewer hidden nodes (--hidden)",
            ),
        ]
