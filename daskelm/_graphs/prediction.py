"""Labelling a matrix: batches are aligned, each block is embedded, and the kept members' votes on it go up a tree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import getitem

import numpy as np

from daskelm._core.align.aligner import Alignment
from daskelm._core.arrays import Array, random_stream, within
from daskelm._core.members.voting import Tally, merge_tallies
from daskelm._core.splits import rows_by_class
from daskelm._core.transform import Samples
from daskelm._data.blocks import BlockSpan
from daskelm._data.matrix import Matrix
from daskelm._graphs.graph import FAN_IN, Ref, few_at_a_time
from daskelm._graphs.reading import LEAST_BLOCKS_TO_GROUP, Reader
from daskelm._model.predictor import Alignments, Answers, Predictor, Teams, Trace

# A batch is aligned from a draw of at most so many samples, and of values.
MOST_DRAWN, MOST_DRAWN_VALUES = 5_000, 2**23


def most_drawn(reader: Reader) -> int:
    return int(np.clip(MOST_DRAWN_VALUES // reader.layout.row_values, 50, MOST_DRAWN))


def add_alignments(reader: Reader, model: Ref, batches: Array, prevalence: Array | None) -> dict[int, Ref]:
    """By batch, in one pass. ``batches`` gives each sample's, or -1."""
    graph, most = reader.graph, most_drawn(reader)
    draws = [
        rows if len(rows) <= most else random_stream(0, "draw").choice(rows, most, False)
        for rows in rows_by_class(batches)
    ]
    drawn, pieces = np.sort(np.concatenate(draws)), defaultdict(list)
    for source, block in reader.holding(drawn, model):
        rows = block.among(drawn)
        values = graph.call("draw-samples", BlockSpan.read, block, source, rows)
        for batch in np.unique(batches[rows]).tolist():
            pieces[batch].append(graph.call("draw-of-batch", getitem, values, np.flatnonzero(batches[rows] == batch)))
    return {
        batch: graph.call("align", Predictor.align, model, pieces[batch], batch, prevalence) for batch in sorted(pieces)
    }


def send_alignments(reader: Reader, alignments: Mapping[int, Alignment | None]) -> dict[int, Ref]:
    return {batch: reader.graph.send("alignment", alignment) for batch, alignment in alignments.items()}


def add_prediction(
    reader: Reader,
    blocks: Sequence[tuple[int, int]],
    predictor: Predictor,
    batches: Array | None = None,
    alignments: Mapping[int, Ref] | None = None,
) -> list[Ref]:
    """Each block's answers."""
    graph, answers = reader.graph, []
    model = graph.send("model", predictor)
    teams = few_at_a_time(range(len(predictor.ensemble.members)))
    # In large work the blocks keep the workers busy, and their tallies need not travel, if a single merge joins them.
    is_large = reader.layout.is_compiled or len(reader.layout.blocks) >= LEAST_BLOCKS_TO_GROUP
    is_grouped = is_large and len(teams) <= FAN_IN
    for source, block in reader.one_pass(blocks):
        own = batches_in(batches, slice(block.start, block.stop), alignments or {})
        if is_grouped:
            answers.append(graph.call("embed-and-vote", _answer, source, block, model, *own, teams))
        else:
            embedded = graph.call("embed-query", _embed, source, block, model, *own)
            inputs = graph.call("member-inputs", _inputs, model, embedded)
            tally = graph.vote(_vote, merge_tallies, range(len(predictor.ensemble.members)), model, inputs)
            answers.append(graph.call("answer", Predictor.answer, model, embedded, tally))
    return answers


def add_traces(
    reader: Reader, rows: Array, predictor: Predictor, batches: Array, alignments: Mapping[int, Ref]
) -> list[Ref]:
    """Of some sorted rows, which are of these ``batches``."""
    graph, model, traces = reader.graph, reader.graph.send("model", predictor), []
    for source, block in reader.holding(rows):
        at = within(rows, block.start, block.stop)
        traces.append(graph.call("trace", _trace, source, block, rows[at], model, *batches_in(batches, at, alignments)))
    return traces


def batches_in(batches: Array | None, rows: slice, alignments: Mapping[int, Ref]) -> tuple[Array | int, list[Ref]]:
    """Return the last two arguments of `Predictor.by_batch`, for these rows."""
    codes = 0 if batches is None else batches[rows]
    return codes, [alignments[batch] for batch in np.unique(codes).tolist()] if alignments else []


def _trace(
    source: Matrix, block: BlockSpan, rows: Array, predictor: Predictor, codes: Array, steps: Alignments
) -> Trace:
    return predictor.trace(block.read(source, rows), codes, steps)


def _embed(source: Matrix, block: BlockSpan, predictor: Predictor, codes: Array, steps: Alignments) -> Samples:
    return predictor.embed(block.read(source), codes, steps)


def _inputs(predictor: Predictor, embedded: Samples) -> list[Array]:
    return predictor.inputs(embedded.coordinates)


def _vote(places: Sequence[int], predictor: Predictor, inputs: list[Array]) -> Tally:
    return predictor.vote(inputs, places)


def _answer(
    source: Matrix, block: BlockSpan, predictor: Predictor, codes: Array, steps: Alignments, teams: Teams
) -> Answers:
    return predictor.answer_block(block.read(source), codes, steps, teams)
