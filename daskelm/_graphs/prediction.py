"""Labelling a matrix: each block is embedded, and the kept members' votes on it go up a tree."""

from __future__ import annotations

from collections.abc import Sequence

from daskelm._core.voting import merge_tallies
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import Ref
from daskelm._graphs.reading import Reader
from daskelm._model.predictor import Embedded, Predictor, vote


def add_prediction(reader: Reader, blocks: Sequence[tuple[int, int]], predictor: Predictor) -> list[Ref]:
    """Each block's answers."""
    graph, answers = reader.graph, []
    model = graph.send("model", predictor)
    for block in reader.one_pass(blocks):
        embedded = graph.call("embed-query", _embed, *block, model)
        tally = graph.vote(vote, merge_tallies, range(len(predictor.members)), model, embedded)
        answers.append(graph.call("answer", Predictor.answer, model, embedded, tally))
    return answers


def _embed(source: Matrix, block: BlockSpan, predictor: Predictor) -> Embedded:
    return predictor.embed(block.read(source))
