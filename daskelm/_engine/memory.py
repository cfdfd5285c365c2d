"""Fit a training run to the workers' memory before it starts. All sizes are in bytes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from dask.utils import format_bytes

from daskelm._engine.job import Training
from daskelm._engine.runner import Capacity
from daskelm._engine.stages import Stage, StageSizes
from daskelm._errors import DataError

# A process with its libraries loaded, and the freed memory that its allocator keeps.
BASELINE = 250 * 2**20
# Dask pauses a worker above this share of its limit, and spills results to disk from about 0.6.
USABLE = 0.8


@dataclass(frozen=True)
class MemoryPlan:
    stages: list[Stage]
    capacity: Capacity
    keep_nodes: bool  # whether the papers' recipes keep H between their two passes

    @property
    def room(self) -> float:
        return USABLE * self.capacity.memory if self.capacity.memory else math.inf

    @property
    def task_bytes(self) -> dict[str, int]:
        return {name: stage.working for stage in self.stages for name in stage.tasks}

    @property
    def budget(self) -> int | None:
        """For the tasks that run at once on one worker."""
        return None if self.room == math.inf else max(int(self.room) - max(map(self._fixed, self.stages)), 0)

    @property
    def fits_at_once(self) -> int:
        """How many such fits can share a graph, were all their results to wait in memory at the same time."""
        held = max(stage.shared + stage.waiting for stage in self.stages)
        spare = (self.room - max(map(self.least, self.stages))) * self.capacity.n_workers
        return int(np.clip(spare / held / 2, 1, 64))

    def in_flight(self, stage: Stage) -> int:
        return int(
            np.clip((math.inf if self.budget is None else self.budget) / stage.working, 1, self.capacity.n_threads)
        )

    def least(self, stage: Stage) -> int:
        return self._fixed(stage) + stage.working

    def peak(self, stage: Stage) -> int:
        running = self._fixed(stage) + self.in_flight(stage) * stage.working
        if not self.capacity.is_cluster:
            return running
        # A result stays on the worker that made it, and is copied to the one that needs it.
        waiting = stage.waiting * min(2 / self.capacity.n_workers, 1)
        return int(min(running + waiting, max(running, self.room)))

    def require_fit(self) -> None:
        worst = max(self.stages, key=self.least)
        if self.least(worst) > self.room:
            needed = f"{math.ceil(self.least(worst) / USABLE / 1e8) / 10:g}GB"
            has, more = (
                ("a worker has", f"Raise --memory-limit (each worker's memory) to {needed}")
                if self.capacity.is_cluster
                else ("this machine allows", f"Use a machine or workers with {needed}")
            )
            raise DataError(
                f"The {worst.tasks[0]} stage needs about {format_bytes(self.least(worst))} in one process, and {has} "
                f"{format_bytes(self.capacity.memory or 0)}, of which {USABLE:.0%} can be used. "
                f"{more}, or {worst.remedy}."
            )

    def _fixed(self, stage: Stage) -> int:
        return BASELINE + stage.shared + (0 if self.capacity.is_cluster else stage.waiting)


def plan_memory(training: Training, capacity: Capacity) -> MemoryPlan:
    sizes = StageSizes(training)
    job = training.job
    nodes = int(job.sizes.sum(axis=1).max()) * job.settings.n_members * sizes.n_hidden * sizes.item
    keep_nodes = job.is_streamed and nodes <= 0.2 * (capacity.memory or 0) * capacity.n_workers
    if job.is_streamed:
        stages = sizes.range_stages() + sizes.streamed_stages(nodes * keep_nodes)
    else:
        stages = (
            sizes.range_stages() if job.recipe.name == "paper" else sizes.embedding_stages()
        ) + sizes.member_stages()
    return MemoryPlan(stages + sizes.selection_stages(), capacity, keep_nodes)
