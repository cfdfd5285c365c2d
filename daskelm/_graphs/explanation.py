"""The genes behind each sample's label, a block at a time."""

from collections.abc import Mapping, Sequence

from daskelm._core.align.aligner import Alignment
from daskelm._core.arrays import Array
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Ref
from daskelm._graphs.prediction import batches_in
from daskelm._graphs.reading import Reader
from daskelm._model.explanation import genes_behind
from daskelm._model.predictor import Predictor


def add_explanation(
    reader: Reader,
    blocks: Sequence[tuple[int, int]],
    predictor: Predictor,
    batches: Array | None,
    alignments: Mapping[int, Ref],
    top: int,
) -> list[Ref]:
    graph, model = reader.graph, reader.graph.send("model", predictor)
    return [
        graph.call("explain", _explain, source, x, model, top, *batches_in(batches, slice(x.start, x.stop), alignments))
        for source, x in reader.one_pass(blocks)
    ]


def _explain(
    source: Matrix, block: BlockSpan, predictor: Predictor, top: int, codes: Array, alignments: list[Alignment | None]
) -> list[Array]:
    return predictor.by_batch(
        lambda own, values: genes_behind(predictor, own, values, top), block.read(source), codes, alignments
    )
