"""The passes by which samples and data sets are recognised."""

import numpy as np

from daskelm._core.arrays import Array
from daskelm._core.evidence.copies import Sketcher, merge_value_sums, value_sum
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Ref
from daskelm._graphs.reading import Reader


def add_originals(reader: Reader, rows: Array, sketcher: Sketcher) -> Ref:
    """Find for each of some sorted rows the place of the first among them that is the same sample."""
    graph, sent = reader.graph, reader.graph.send("sketcher", sketcher)
    pieces = [graph.call("sketch", _sketch, source, x, x.among(rows), sent) for source, x in reader.holding(rows)]
    return graph.call("find-copies", Sketcher.originals, sent, graph.call("gather-sketches", np.concatenate, pieces))


def add_value_sum(reader: Reader, rows: Array) -> Ref:
    leaves = [
        reader.graph.call("value-sum", _value_sum, source, x, x.among(rows)) for source, x in reader.holding(rows)
    ]
    return reader.graph.tree("merge-value-sums", merge_value_sums, leaves)


def _sketch(source: Matrix, block: BlockSpan, rows: Array, sketcher: Sketcher) -> Array:
    return sketcher(block.read(source, rows))


def _value_sum(source: Matrix, block: BlockSpan, rows: Array) -> int:
    return value_sum(block.read(source, rows), np.ones(len(rows), bool))
