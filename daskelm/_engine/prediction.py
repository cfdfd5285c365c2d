"""Labelling a matrix, one task a block."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from daskelm._core.arrays import spans
from daskelm._data.matrix import Matrix
from daskelm._engine.blocks import BlockSpan, Layout, add_blocks
from daskelm._engine.graph import Graph
from daskelm._engine.runner import Progress, Runner
from daskelm._model.predictor import Answers, Predictor

# Blocks for each thread in one graph. The client holds one graph's answers at a time.
WAVE = 32


def predict_blocks(runner: Runner, matrix: Matrix, layout: Layout, predictor: Predictor) -> Iterator[Answers]:
    """Each block's answers, in row order."""
    capacity, blocks, progress = runner.capacity(), layout.blocks, runner.progress
    for first, last in spans(len(blocks), WAVE * capacity.n_workers * capacity.n_threads):
        graph = Graph()
        sent = graph.send("model", predictor)
        wave = add_blocks(graph, matrix, layout, blocks[first:last])
        runner.progress = progress and partial(_overall, progress, first, len(blocks))
        yield from runner.compute(graph, [graph.call("predict", predict_block, *block, sent) for block in wave])


def predict_block(source: Matrix, block: BlockSpan, predictor: Predictor) -> Answers:
    return predictor(block.read(source))


def _overall(progress: Progress, n_earlier: int, n_blocks: int, done: int, _: int, stage: str) -> None:
    progress(n_earlier + done, n_blocks, stage)
