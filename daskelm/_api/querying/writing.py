"""The estimator's methods that write their results to a file as they come."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from daskelm._api.data.dataset import Dataset
from daskelm._api.describing.explaining import sample_explanations
from daskelm._api.describing.query_report import with_map, write_query_report
from daskelm._api.describing.summary import Summary, describe_contents, describe_counts
from daskelm._api.files import check_output, table_output
from daskelm._api.querying.calls import Thresholds
from daskelm._errors import DataError, recording_warnings, text_of, worded
from daskelm._files import Location, resolve

if TYPE_CHECKING:
    from daskelm._api.estimator import ELMEnsembleClassifier


def annotate_to(
    self: ELMEnsembleClassifier,
    path: Location,
    X: Any,
    *,
    probabilities: bool = False,
    member_labels: bool = False,
    report: Location | None = None,
    overwrite: bool = False,
    formula_guard: bool = True,
    cluster: AbstractContextManager[Any] | None = None,
    **arguments: Any,
) -> Summary:
    """Write `annotate`'s table a block at a time, so that any number of samples fits in memory, and sum it up.

    Parameters
    ----------
    path
        A .tsv or .csv, with or without .gz, or "-" for standard output. The workers write a .zarr store, which
        also gets the probabilities and the embedding.
    probabilities, member_labels
        Add to a table a column for each class, or for each kept member.
    report
        Also write an HTML file with a map, and a page for each of up to 24 samples. It needs the ``report`` extra.
    overwrite
        Replace a store that is there. A file is always replaced, and only by a whole one.
    formula_guard
        Put an apostrophe before text that a spreadsheet would run, such as =SUM(1).
    cluster
        A context manager that starts a cluster. It is entered only once all the checks have passed.
    **arguments
        Those of `annotate`, but for ``key_added``.

    Examples
    --------
    >>> model.annotate_to("calls.tsv.gz", new, probabilities=True)["read"]
    '100 samples x 300 genes (simulated)'
    """
    limits = {name: arguments.pop(name) for name in vars(Thresholds()) if name in arguments}
    thresholds = self._checked(Thresholds(**limits))
    is_store = resolve(path).lower().endswith(".zarr")
    if is_store and member_labels:
        raise DataError("The members' labels are written only to a table. Name a .tsv or a .csv.")
    with _notices(X) as notices:
        query = self._query(
            X, with_probabilities=probabilities, with_embedding=is_store, with_members=member_labels, **arguments
        )
        target = check_output(path, "store" if is_store else "table", overwrite=overwrite)
        if report is not None and check_output(report, "report") == target:
            raise DataError(f"The calls and the report would both be {target}. Give each its own file.")
        with nullcontext() if is_store else table_output(target, formula_guard) as write, cluster or nullcontext():
            if report is not None:
                query, drawn = with_map(self._model, query, thresholds)
            if write is None:
                from daskelm._api.querying.calls_store import write_store

                counts = write_store(query, thresholds, target, overwrite, self.verbose)
            else:
                counts = Counter()
                for table in query.tables(thresholds, verbose=self.verbose):
                    write(table)
                    counts.update(table.value_counts(["label", "call", "reason"]).to_dict())
    if report is not None:
        write_query_report(report, self._model, query, thresholds, counts, drawn, [*query.notes, *notices])
    calls: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    for (_, call, reason), count in counts.items():
        (reasons if reason else calls)[reason or text_of(call)] += count
    return Summary(
        read=describe_contents(query.contents),
        genes=str(query.coverage),
        calls=describe_counts(dict(calls.most_common())),
        unassigned=describe_counts(dict(reasons.most_common())),
    )


def explain_to(
    self: ELMEnsembleClassifier,
    path: Location,
    top: int = 20,
    *,
    samples: Any = None,
    formula_guard: bool = True,
    cluster: AbstractContextManager[Any] | None = None,
    **arguments: Any,
) -> None:
    """Write `explain`'s table a block of samples at a time. The arguments are those of it and of `annotate_to`."""
    query = None if samples is None else self._query(samples, **arguments)
    with table_output(path, formula_guard) as write:
        if query is None:
            write(self.explain(top, **arguments).set_index("label"))
            return
        with cluster or nullcontext():
            for table in sample_explanations(self._model, query, top, verbose=self.verbose):
                write(table.set_index("sample"))


@contextmanager
def _notices(X: Any) -> Iterator[list[str]]:
    """Gather the warnings of opening ``X``, and those that are given or logged meanwhile."""
    opened = [text for x in (X if isinstance(X, list) else [X]) if isinstance(x, Dataset) for text in x._warnings]
    notices: list[str] = []
    logger, handler = logging.getLogger("daskelm"), logging.Handler(logging.WARNING)
    handler.emit = lambda record: notices.append(record.getMessage())  # type: ignore[method-assign]
    logger.addHandler(handler)
    try:
        with recording_warnings() as warned:
            yield notices
    finally:
        logger.removeHandler(handler)
    notices[:0] = [f"Warning: {worded(text)}" for text in (*opened, *warned)]
