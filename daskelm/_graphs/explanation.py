"""The genes behind each sample's label, a block at a time."""

from __future__ import annotations

from collections.abc import Sequence

from daskelm._core.arrays import Array
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Ref
from daskelm._graphs.reading import Reader
from daskelm._model.explanation import genes_behind
from daskelm._model.predictor import Predictor


def add_explanation(reader: Reader, blocks: Sequence[tuple[int, int]], predictor: Predictor, top: int) -> list[Ref]:
    model = reader.graph.send("model", predictor)
    return [reader.graph.call("explain", _explain, *block, model, top) for block in reader.one_pass(blocks)]


def _explain(source: Matrix, block: BlockSpan, predictor: Predictor, top: int) -> tuple[Array, Array, Array]:
    return genes_behind(predictor, block.read(source), top)
