"""What every stage of the training graph starts from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array
from daskelm._engine.blocks import BlockSpan
from daskelm._engine.graph import Ref
from daskelm._engine.job import Job, Roles


@dataclass(frozen=True)
class Inputs:
    """The client's part of a training graph."""

    job: Job
    roles: Roles
    sent_roles: Ref
    scale: Ref
    blocks: list[tuple[Ref, BlockSpan]]

    def blocks_with(self, rows: Array) -> list[tuple[Ref, BlockSpan]]:
        return [self.blocks[at] for at in np.unique(rows // self.job.layout.block_rows)]

    @property
    def labelled_blocks(self) -> list[tuple[Ref, BlockSpan]]:
        return [(source, at) for source, at in self.blocks if self.roles.labels[at.start : at.stop].max() >= 0]
