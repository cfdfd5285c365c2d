"""What a plan needs of memory, and whether the workers have it. Sizes are in bytes, and err on the high side."""

import math
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import SLAB_VALUES, nbytes
from daskelm._core.members.kinds import MOST_GRAM_GENES
from daskelm._core.pruning.rules import MOST_SAMPLES_FOR_SEARCH
from daskelm._errors import DataError
from daskelm._plan.plan import Plan

FAN_IN = 8
# Sums are the largest partial results, and a merge holds all its inputs at once.
SUMS_FAN_IN = 4
# In a task whose result is too large to make for every block.
BLOCKS_TOGETHER = 8
# A process with its libraries loaded, and the freed memory that its allocator keeps.
BASELINE = 250 * 2**20
# Dask pauses a worker above this share of its limit, and spills results to disk from about 0.6.
USABLE = 0.8
# Of prototypes, beside one for each class.
MOST_DENSITIES = 600
_NARROWER = "use fewer hidden nodes (--hidden)"


@dataclass(frozen=True)
class Capacity:
    n_workers: int
    n_threads: int  # of the worker with most
    memory: int | None  # of the worker with least
    is_cluster: bool


@dataclass(frozen=True)
class Stage:
    working: int  # of one task, with its result and the inputs that only it uses
    shared: int  # inputs that all of a worker's tasks use at once
    waiting: int  # results that wait for a later task. Workers divide them, and can spill them to disk.
    remedy: str


@dataclass(frozen=True)
class Memory:
    stages: dict[str, Stage]
    capacity: Capacity
    keeps_nodes: bool = False  # whether streamed members keep H between their two passes, which changes no result

    @property
    def room(self) -> float:
        return USABLE * self.capacity.memory if self.capacity.memory else math.inf

    @property
    def budget(self) -> float:
        """For the tasks that run at once on one worker."""
        return max(self.room - max(map(self._fixed, self.stages.values())), 0)

    @property
    def fits_at_once(self) -> int:
        """How many such fits can share a graph, were all their results to wait in memory at the same time."""
        held = max(stage.shared + stage.waiting for stage in self.stages.values())
        spare = (self.room - max(map(self._least, self.stages.values()))) * self.capacity.n_workers
        return int(np.clip(spare / held / 2, 1, 64))

    def in_flight(self, stage: Stage) -> int:
        return int(np.clip(self.budget / stage.working, 1, self.capacity.n_threads))

    def peak(self, stage: Stage) -> int:
        running = self._fixed(stage) + self.in_flight(stage) * stage.working
        # A result stays on the worker that made it, and is copied to the one that needs it.
        waiting = self.capacity.is_cluster * stage.waiting * min(2 / self.capacity.n_workers, 1)
        return int(min(running + waiting, max(running, self.room)))

    def require_fit(self) -> None:
        name, worst = max(self.stages.items(), key=lambda named: self._least(named[1]))
        if self._least(worst) > self.room:
            needed = f"{math.ceil(self._least(worst) / USABLE / 1e8) / 10:g}GB"
            has, more = (
                ("a worker has", f"Raise each worker's memory (--memory-limit) to {needed}")
                if self.capacity.is_cluster
                else ("this machine allows", f"Use a machine or workers with {needed}")
            )
            raise DataError(
                f"The {name} stage needs about {self._least(worst) / 1e9:,.2f} GB in one process, and {has} "
                f"{self.room / USABLE / 1e9:,.2f} GB, of which {USABLE:.0%} can be used. {more}, or {worst.remedy}."
            )

    def _least(self, stage: Stage) -> int:
        return self._fixed(stage) + stage.working

    def _fixed(self, stage: Stage) -> int:
        return BASELINE + stage.shared + (0 if self.capacity.is_cluster else stage.waiting)


def plan_memory(plan: Plan, capacity: Capacity) -> Memory:
    sizes, pool = _Sizes(plan), plan.pool
    nodes = int(pool.sizes.sum(axis=1).max()) * pool.n_members * pool.n_hidden * sizes.item
    keeps_nodes = plan.is_streamed and nodes <= 0.2 * (capacity.memory or 0) * capacity.n_workers
    members = sizes.streamed(nodes * keeps_nodes) if plan.is_streamed else sizes.gathered()
    return Memory(sizes.embedding_stages() | members | sizes.selection(), capacity, keeps_nodes)


class _Sizes:
    """Those of the values that a plan passes from task to task."""

    def __init__(self, plan: Plan) -> None:
        self.plan, layout, roles, pool = plan, plan.layout, plan.roles, plan.pool
        self.item, self.sent = np.dtype(layout.dtype).itemsize, nbytes(plan)
        self.n_rows, n_genes = min(layout.block_rows, layout.shape[0]), layout.shape[1]
        # A sparse block may be half as dense again as the samples that its size was chosen from.
        self.block = self.n_rows * layout.row_values * ((self.item + 4) * 3 // 2 if layout.is_sparse else self.item)
        # The chunks and the block as stored, which may be dense or in float64, and the slabs that are worked on.
        stored = max(self.block, 8 * min(2**23, self.n_rows * n_genes))
        self.read = 2 * stored + self.block + 32 * min(SLAB_VALUES + n_genes, self.n_rows * n_genes) + 2**20
        self.n_kept_genes = max(kind.genes.most for kind in pool.kinds)
        # These two are for one fit, over all the kinds.
        self.embeddings = sum(kind.embedding_bytes + 4 * kind.n_dimensions * pool.n_classes for kind in pool.kinds)
        self.n_inputs = sum(kind.n_dimensions + kind.n_links for kind in pool.kinds)
        self.embedding = max(kind.embedding_bytes + 4 * kind.n_dimensions * pool.n_classes for kind in pool.kinds)
        self.n_fits = 1 if plan.recipe.is_published else pool.n_fits
        self.problem = 8 * plan.width * (plan.width + pool.n_classes)
        self.member = 4 * pool.n_hidden * plan.n_dimensions + self.item * plan.width * pool.n_classes
        self.trained = self.member + 2 * len(roles.selection) + 4 * len(roles.with_scores) * pool.n_classes

    def in_tree(self, size: int) -> int:
        """Sums that wait for their siblings, at every level."""
        n_leaves = len(self.plan.layout.blocks)
        return size * min((SUMS_FAN_IN - 1) * math.ceil(math.log(n_leaves, SUMS_FAN_IN)), n_leaves)

    def embedding_stages(self) -> dict[str, Stage]:
        pool, n_genes = self.plan.pool, self.plan.layout.shape[1]
        sums, fewer = 8 * n_genes * (pool.n_classes + 2), "train on fewer genes or classes"
        if self.plan.recipe.is_published:
            return {"sums": Stage(self.read + 2 * self.block + 2 * FAN_IN * sums, self.sent, self.in_tree(sums), fewer)}
        sums *= max(pool.n_fits - (self.plan.roles.method == "folds"), 2)
        if batches := self.plan.batches:
            sums *= 2 * len(batches.has)
        n_basis = len(self.plan.roles.basis)
        scores = pool.n_fits * (8 * self.n_kept_genes + 4 * n_genes) * (pool.n_classes + 5)
        basis = 4 * n_basis * min(pool.n_fits * self.n_kept_genes, n_genes)
        fitting = self.n_kept_genes * (12 * n_basis + 32 * pool.n_classes) + 3 * self.embedding
        fitting += 32 * min(n_basis, self.n_kept_genes, 4 * self.plan.n_dimensions) ** 2 + 2**20
        gram = 4 * min(self.n_kept_genes, MOST_GRAM_GENES) ** 2
        grams = Stage(self.read + (SUMS_FAN_IN + 3) * gram, self.sent + scores, sums + 2 * SUMS_FAN_IN * gram, fewer)
        return ({"gram": grams} if len(self.plan.roles.gram) else {}) | {
            "sums": Stage(self.read + (SUMS_FAN_IN + 1) * sums, self.sent, self.in_tree(sums), fewer),
            "basis": Stage(basis + max(self.read, basis), self.sent, sums + scores, fewer),
            "embedding": Stage(fitting, self.sent + basis + scores, sums + self.n_fits * self.embeddings, fewer),
        }

    def gathered(self) -> dict[str, Stage]:
        pool, n_gathered, n_dimensions = self.plan.pool, len(self.plan.roles.gathered), self.plan.n_dimensions
        n_dimensions += self.plan.width - pool.n_hidden
        row = (self.n_inputs * self.item + 16 * len(pool.kinds)) * self.n_fits
        embeddings = self.n_fits * self.embeddings
        embedding = self.read + 2 * row * min(self.n_rows, n_gathered) + 12 * 128 * self.n_kept_genes
        embedding += 12 * self.embedding + 3 * embeddings if self.plan.batches else 0
        n_samples, width = min(pool.most_samples, n_gathered), self.plan.width + pool.n_classes
        slab = min(n_samples, max(2**20 // self.plan.width, 4 * self.plan.width))
        training = width * (32 * slab + 48 * min(self.plan.width, n_samples) + 16 * 1024) + 6 * self.trained
        training += 12 * n_samples * n_dimensions + 32 * n_gathered
        shared, coordinates = self.sent + self.embeddings, row * n_gathered
        # The gathered rows have no links yet. A task joins them all, or makes one kind's inputs through a few copies.
        n_links = sum(kind.n_links for kind in pool.kinds)
        joined = coordinates - n_links * self.item * self.n_fits * n_gathered
        finishing = joined + max(joined, (self.n_fits + 3) * n_dimensions * self.item * n_gathered)
        return {
            "coordinates": Stage(
                max(embedding, finishing + 8 * n_gathered * MOST_DENSITIES * bool(n_links)),
                self.sent + embeddings,
                coordinates,
                "use --selection=holdout" if self.plan.roles.method == "folds" else "train on fewer classes",
            ),
            "member": Stage(training, shared + coordinates, pool.n_members * self.trained, _NARROWER),
        }

    def streamed(self, kept_nodes: int) -> dict[str, Stage]:
        pool, n_nodes = self.plan.pool, self.plan.team_size * self.plan.pool.n_hidden
        layers, problems = 4 * self.plan.n_dimensions * n_nodes, self.plan.team_size * pool.n_fits * self.problem
        nodes = self.item * self.n_rows * (2 * n_nodes + 4 * (pool.n_hidden + pool.n_classes))
        passing = self.read + 2 * self.block + 2 * layers + nodes + 3 * problems
        solving = (SUMS_FAN_IN + 1) * problems + 3 * SUMS_FAN_IN * self.problem
        waiting = self.in_tree(problems) + kept_nodes + 2 * pool.n_members * self.trained
        return {"member": Stage(max(passing, solving), self.sent + layers, waiting, _NARROWER)}

    def selection(self) -> dict[str, Stage]:
        pool, roles = self.plan.pool, self.plan.roles
        n_members, n_samples = pool.n_members, len(roles.selection)
        comparing = n_members * (6 * n_samples + 60 * min(n_samples, MOST_SAMPLES_FOR_SEARCH) + 144 * n_members)
        tallies = 2 * pool.n_classes * (2 * n_samples + 8 * len(roles.with_scores))
        voting = (FAN_IN + 2) * tallies + FAN_IN * self.trained + n_members * self.member
        working = max(comparing + 2 * tallies, voting)
        working += n_samples * (32 + 16 * self.plan.judges_novelty * self.plan.n_dimensions)
        waiting = n_members * self.trained + self.embeddings + FAN_IN * tallies
        return {
            "selection": Stage(working + 2**20, self.sent, waiting, "use fewer members (--members) or hidden nodes")
        }
