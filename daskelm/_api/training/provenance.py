"""What a model records of its training data and of the day, without a folder's name or a sample's id."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskelm._api.data.labelling import Batching, by_study
from daskelm._api.data.objects import is_list
from daskelm._api.training.genes import each_once
from daskelm._core.layout import Layout
from daskelm._core.scale.detection import Preview
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents
from daskelm._data.labels.targets import Targets
from daskelm._data.lazy_table import LazyTable
from daskelm._data.studies import study_names
from daskelm._errors import DataError, redact, text_of
from daskelm._graphs.copies import add_value_sum
from daskelm._graphs.graph import Graph
from daskelm._graphs.reading import Reader
from daskelm._model.ensemble import Model
from daskelm._model.provenance import Study
from daskelm._runtime.choosing import running_on

QUOTED = re.compile(r"""(?<!\w)(?:'([^']*)'|"([^"]*)")(?!\w)""")


def today() -> str:
    """In UTC. SOURCE_DATE_EPOCH, of reproducible builds, takes the clock's place."""
    if not (seconds := os.environ.get("SOURCE_DATE_EPOCH")):
        return datetime.now(UTC).date().isoformat()
    try:
        return datetime.fromtimestamp(int(seconds), UTC).date().isoformat()
    except (ValueError, OverflowError, OSError):
        raise DataError(f"SOURCE_DATE_EPOCH is {seconds!r}; it must be a whole number of seconds since 1970.") from None


def checksum(contents: Contents, preview: Preview) -> str:
    """Of the shape and the preview's values, so that neither its cost nor its value depends on the storage."""
    values = sp.csr_array(preview.values)
    digest = hashlib.sha256(np.array(contents.matrix.shape, "<i8").tobytes())
    # A NaN's bits differ from one reader to another.
    data = np.where(np.isnan(values.data), np.inf, values.data)
    for part, kind in ((values.indptr, "<i8"), (values.indices, "<i4"), (data, "<f4")):
        digest.update(part.astype(kind).tobytes())
    return digest.hexdigest()[:16]


def study_of(name: str, contents: Contents, targets: Targets, preview: Preview | None = None, **facts: Any) -> Study:
    classes = [[text_of(x), size] for x, size in zip(targets.classes, targets.sizes.tolist(), strict=True) if size]
    n_samples, n_genes = map(int, contents.matrix.shape)
    return Study(
        name, n_samples, classes, n_genes, checksum=checksum(contents, preview or preview_of(contents)), **facts
    )


def value_sum_of(contents: Contents, targets: Targets, panel: list[str] | None) -> int:
    """Add up the labelled samples' values as training does in its first pass. No order of the rows changes it."""
    preview, rows = preview_of(contents), np.flatnonzero(targets.labels >= 0)
    contents = each_once(contents, preview.scale, panel)
    if not len(rows) or not len(contents.genes):
        return 0
    reader = Reader(Graph(), contents.matrix, Layout.of(contents.matrix.shape, preview.values))
    with running_on(contents, "Reading", verbose=False, here=True) as runner:
        return int(runner.compute(reader.graph, [add_value_sum(reader, rows)])[0])


def trained_on(model: Model, parts: list[tuple[Contents, Targets]]) -> str | None:
    """Return the name of a study or an update of the model that had the values and the labels of any of these."""
    learned = [*model.provenance.studies, *(update.study for update in model.provenance.updates)]
    for contents, targets in parts:
        own = study_of(contents.name, contents, targets)
        for study in (study for study in learned if study.classes == own.classes):
            # Without a checksum, only a file's name is left to go by.
            is_named = study.checksum is None and study.name == own.name and contents.format != "in memory"
            panel = model.parameters.panel_genes
            if is_named or study.checksum == own.checksum or study.value_sum == value_sum_of(contents, targets, panel):
                return study.name
    return None


def study_records(
    contents: Contents,
    preview: Preview,
    targets: Targets,
    batching: Batching | None,
    panel: list[str] | None,
    **arguments: Any,
) -> list[Study]:
    """``preview`` is of the labelled samples. The ``arguments`` are kept where they name a study's column or layer."""
    parts, studies = by_study(contents, targets, batching), []
    names = study_names([part for part, _ in parts]) if parts[1:] else [contents.name]
    for at, ((part, labelled), name) in enumerate(zip(parts, names, strict=True)):
        own = {key: x[at] if is_list(x) and len(x) == len(parts) else x for key, x in arguments.items()}
        facts: dict[str, Any] = {key: value for key, value in own.items() if isinstance(value, str)}
        facts |= {} if part is contents else {"value_sum": value_sum_of(part, labelled, panel)}
        is_whole = part is contents and labelled.sizes.sum() == part.matrix.shape[0]
        studies.append(study_of(name, part, labelled, preview if is_whole else None, **facts))
    return studies


def shareable(messages: Iterable[str], sources: Sequence[Contents], classes: Iterable[Any]) -> list[str]:
    """The warnings without the folders of the ``sources`` and the ids of their samples."""
    messages = list(dict.fromkeys(messages))
    quoted = {match[1] or match[2] for message in messages for match in QUOTED.finditer(message)}
    quoted -= set(map(text_of, classes))
    ids = {name for part in sources for name in _ids_among(quoted, part)} if quoted else ()
    for source in (redact(part.source) for part in sources):
        messages = [message.replace(source, os.path.basename(source)) for message in messages]
    return [QUOTED.sub(lambda x: "[id]" if (x[1] or x[2]) in ids else x[0], message) for message in messages]


def _ids_among(texts: set[str], contents: Contents) -> Iterable[str]:
    """Ids that are left on disk are not searched, so any of the texts may be one."""
    return texts if isinstance(contents.table, LazyTable) else contents.samples.index.intersection(list(texts))
