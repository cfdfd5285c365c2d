"""How a pass over a matrix gets its blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from daskelm._core.arrays import Array, stack
from daskelm._core.layout import Layout
from daskelm._data.blocks import BlockSpan, Stretch
from daskelm._data.matrix import Matrix, MemoryMatrix
from daskelm._graphs.graph import Graph, Ref, few_at_a_time
from daskelm._plan.memory import BLOCKS_TOGETHER

# With fewer blocks, joining tasks would leave workers without one.
LEAST_BLOCKS_TO_GROUP = 64


@dataclass(frozen=True)
class Reader:
    """Workers read a portable matrix themselves. Any other is sent to them in stretches, once for the whole graph."""

    graph: Graph
    matrix: Matrix
    layout: Layout

    def holding(self, rows: Array, after: Ref | None = None) -> list[tuple[Ref, BlockSpan]]:
        """A pass over the blocks that hold any of these rows."""
        blocks = self.layout.blocks
        return self.one_pass([blocks[at] for at in np.unique(rows // self.layout.block_rows)], after)

    def one_pass(self, blocks: Sequence[tuple[int, int]], after: Ref | None = None) -> list[tuple[Ref, BlockSpan]]:
        """For each block, what to read it from and its place.

        A chunk that must be computed is computed once for the pass, and not before ``after``: sharing it with the
        earlier passes would keep the whole matrix in memory.
        """
        places, edges = [BlockSpan(self.layout, *block) for block in blocks], self.matrix.chunk_edges
        if edges is None:
            return [(self._source(place), place) for place in places]

        @cache
        def chunk(at: int) -> Ref:
            place = BlockSpan(self.layout, int(edges[at]), int(edges[at + 1]))
            return self.graph.call("input-chunk", _load, self._source(place), place, after)

        def cut(place: BlockSpan) -> Ref:
            chunks = range(np.searchsorted(edges, place.start, "right") - 1, np.searchsorted(edges, place.stop))
            return self.graph.call("input-block", _cut, list(map(chunk, chunks)), place)

        return [(cut(place), place) for place in places]

    def _source(self, place: BlockSpan) -> Ref:
        if self.matrix.is_portable:
            return self.graph.send("matrix-location", self.matrix)
        return self.graph.send("input-rows", Stretch(self.matrix, place), (self.matrix, place))


def together(blocks: list[tuple[Ref, BlockSpan]]) -> list[tuple[list[Ref], tuple[BlockSpan, ...]]]:
    """A few blocks for each task, where a task's result is too large to make for every block."""
    groups = few_at_a_time(blocks, math.ceil(len(blocks) / math.ceil(len(blocks) / BLOCKS_TOGETHER)))
    return [([source for source, _ in few], tuple(place for _, place in few)) for few in groups]


def add_draw(reader: Reader, rows: Array) -> list[Ref]:
    """Read some sorted rows, in a piece for each block that holds any."""
    return [reader.graph.call("draw", BlockSpan.read, x, source, x.among(rows)) for source, x in reader.holding(rows)]


def _load(source: Matrix, place: BlockSpan, _after: object) -> MemoryMatrix:
    return MemoryMatrix(source.read(place.start, place.stop), place.start)


def _cut(chunks: list[MemoryMatrix], place: BlockSpan) -> MemoryMatrix:
    pieces = [c.read(max(place.start, c.offset), min(place.stop, c.offset + c.shape[0])) for c in chunks]
    return MemoryMatrix(stack(pieces), place.start)
