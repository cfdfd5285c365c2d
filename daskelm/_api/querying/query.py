"""A query that has been checked, and labelling it."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.data.labelling import Batching, by_study
from daskelm._api.querying.calls import Thresholds, call_columns
from daskelm._api.querying.clusters import Clusters, with_cluster_calls
from daskelm._api.querying.coverage import Coverage
from daskelm._api.querying.notices import MOSTLY_UNLIKE, counts_of, notices, too_small
from daskelm._core.align.aligner import Alignment
from daskelm._core.arrays import Array, spans
from daskelm._core.calls.label_tree import LabelTree
from daskelm._core.layout import Layout
from daskelm._data.contents import Contents
from daskelm._data.labels.targets import Targets
from daskelm._data.lazy_table import ids_of
from daskelm._errors import text_of, warn, worded
from daskelm._graphs.graph import Graph, Ref
from daskelm._graphs.prediction import add_alignments, add_prediction, send_alignments
from daskelm._graphs.reading import Reader
from daskelm._model.predictor import Answers, Predictor
from daskelm._runtime.choosing import require_device, running_on
from daskelm._runtime.runner import Runner

logger = logging.getLogger(__name__)

# Blocks for each thread in one graph.
WAVE = 32


@dataclass(frozen=True)
class Query:
    contents: Contents
    values: dict[str, Any]  # by argument, a value for each sample
    classes: Array
    layout: Layout
    predictor: Predictor
    coverage: Coverage
    notes: list[str]
    batching: Batching | None  # each batch has its own genes and scale
    is_aligned: bool  # whether each is also aligned, or else its samples are judged alone
    mix: Array | None  # the classes' shares in each of a cohort's batches, where the user gave them
    tree: LabelTree
    clusters: Clusters | None
    lists_probabilities: bool  # in its tables; a hierarchy needs them from the predictor in any case
    is_matched: list[bool]  # by batch, whether its values are on a scale that the model's own can take
    aligned: dict[int, Alignment | None] | None = None  # by batch, if they are known already

    def parts(self, targets: Targets) -> list[tuple[Contents, Targets]]:
        """Return each of the query's files with its share of the ``targets``."""
        return by_study(self.contents, targets, self.batching)

    def add_alignments(self, reader: Reader) -> dict[int, Ref]:
        if self.batching is None or not self.is_aligned:
            return {}
        if mix := self.assumed_mix:
            whose = "the training" if self.mix is None else "the given"
            logger.warning("%s", worded(f"Each batch is assumed to have {whose} mix of classes: {mix} (--prevalence)."))
        return add_alignments(reader, reader.graph.send("model", self.predictor), self.batching.codes, self.mix)

    @property
    def codes(self) -> Array | None:
        """Each sample's batch, if there are any."""
        return self.batching.codes if self.batching else None

    @property
    def batches(self) -> Array:
        """Each sample's batch, which is 0 where there are none."""
        return self.batching.codes if self.batching else np.zeros(self.layout.shape[0], np.int8)

    @property
    def assumed_mix(self) -> str:
        """The classes' shares that aligning assumes, in words; or nothing, if it assumes none."""
        ensemble = self.predictor.ensemble
        if ensemble.stats is None or not ensemble.aligner.assumes_prevalence:
            return ""
        shares = zip(self.classes, ensemble.stats.prevalence if self.mix is None else self.mix, strict=True)
        return ", ".join(f"{text_of(label)} {share:.0%}" for label, share in shares)

    def reader(self) -> Reader:
        return Reader(Graph(), self.contents.matrix, self.layout)

    def alignments(self, runner: Runner) -> dict[int, Alignment | None]:
        if self.batching is None or not self.is_aligned or self.aligned is not None:
            return self.aligned or {}
        refs, names = self.add_alignments(reader := self.reader()), self.batching.names
        alignments = dict(zip(refs, runner.compute(reader.graph, list(refs.values())), strict=True))
        if small := [names[at] for at, alignment in alignments.items() if alignment is None]:
            logger.warning("%s", too_small(small, self.predictor))
        return alignments

    def with_alignments(self, *, verbose: bool) -> Query:
        """Return it with its batches' effects measured, so that several passes share them."""
        with running_on(self.contents, "Aligning", verbose=verbose) as runner:
            return replace(self, aligned=self.alignments(runner))

    def in_waves(self, runner: Runner, add: Callable[..., list[Ref]]) -> Iterator[Any]:
        """Yield each block's result, in row order, holding one wave's at a time. ``add`` is like `add_prediction`."""
        capacity, alignments = runner.capacity(), self.alignments(runner)
        blocks = self.layout.blocks
        for start, stop in spans(len(blocks), WAVE * capacity.n_workers * capacity.n_threads):
            reader, runner.wave = self.reader(), (start, stop - start, len(blocks))
            sent = send_alignments(reader, alignments)
            yield from runner.compute(reader.graph, add(reader, blocks[start:stop], self.predictor, self.codes, sent))

    def answers(self, *, verbose: bool) -> Iterator[Answers]:
        """Each block's."""

        require_device(self.predictor.device)
        counts = Counter[str]()
        with running_on(self.contents, "Predicting", verbose=verbose) as runner:
            for answers in self.in_waves(runner, add_prediction):
                counts.update({name: int(x.sum()) for name, x in counts_of(answers).items()})
                yield answers
        self.warn_of(counts)

    def warn_of(self, counts: Counter[str]) -> None:
        for name, text in notices(self.predictor).items():
            if counts[name]:
                warn(f"{counts[name]:,} {f'of {self.layout.shape[0]:,} ' * text.startswith('samples')}{text}")

    def labels(self, *, verbose: bool) -> Array:
        query = replace(self, predictor=replace(self.predictor, needs_only_labels=True))
        return np.concatenate([answers.labels for answers in query.answers(verbose=verbose)])

    def tables(self, thresholds: Thresholds, *, verbose: bool) -> Iterator[pd.DataFrame]:
        """Each block's calls."""
        return self.tables_of(self.answers(verbose=verbose), thresholds)

    def tables_of(self, answers: Iterable[Answers], thresholds: Thresholds) -> Iterator[pd.DataFrame]:
        tables = self._tables(answers, thresholds)
        return with_cluster_calls(tables, self.clusters, self.tree, thresholds.unassigned) if self.clusters else tables

    def _tables(self, blocks: Iterable[Answers], thresholds: Thresholds) -> Iterator[pd.DataFrame]:
        names = [f"p({text_of(label)})" for label in self.classes]
        n_unlike = 0
        for answers, (start, stop) in zip(blocks, self.layout.blocks, strict=True):
            columns = call_columns(answers, self.classes, thresholds, self.tree)
            columns |= dict(zip(names, answers.probabilities.T, strict=True)) if self.lists_probabilities else {}
            by_member = zip(self.predictor.ensemble.members, answers.members.T, strict=False)
            columns |= {f"member {member.number}": self.classes[labels] for member, labels in by_member}
            yield pd.DataFrame(columns, ids_of(self.contents.table, start, stop).rename("sample"))
            n_unlike += int(answers.is_unlike.sum())
        self.note_unlike(n_unlike, thresholds)

    def note_unlike(self, n_unlike: int, thresholds: Thresholds) -> None:
        if thresholds.novelty_quantile == "auto" and n_unlike > max(self.layout.shape[0] / 2, 1):
            logger.warning("%s", MOSTLY_UNLIKE)
