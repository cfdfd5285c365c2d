"""Keep a sample that is there twice from being tested on itself, or from counting twice as evidence."""

from dataclasses import replace

import numpy as np
import pandas as pd

from daskelm._api.data.labelling import Batching
from daskelm._core.arrays import Array
from daskelm._core.evidence.copies import Sketcher, with_copies_joined
from daskelm._core.layout import Layout
from daskelm._core.scale.detection import Preview
from daskelm._data.blocks import name_of
from daskelm._data.contents import Contents
from daskelm._data.labels.targets import Targets
from daskelm._errors import DataError, listing, warn
from daskelm._graphs.copies import add_originals
from daskelm._graphs.graph import Graph
from daskelm._graphs.reading import Reader
from daskelm._runtime.choosing import running_on


def allowing_for_copies(
    contents: Contents, preview: Preview, targets: Targets, batching: Batching | None = None, *, here: bool = False
) -> Targets:
    """Return the targets with each sample's copies in one group; or, since batches are held out whole, left out.

    A search that is made ``here`` asks nothing of the scheduler, so of a Dask array it sees only the preview.
    """
    loaded, layout = targets.loaded(), Layout.of(contents.matrix.shape, preview.values)
    rows, originals = np.flatnonzero(loaded.labels >= 0), np.arange(layout.shape[0])
    n_having = np.ones(layout.shape[1]) if batching is None or batching.has is None else batching.has.sum(axis=0)
    sketcher = Sketcher.of(preview.values, np.flatnonzero(n_having == n_having.max()), len(rows))
    if np.array_equal(rows, preview.rows) or (here and contents.matrix.chunk_edges is not None):
        originals[preview.rows] = preview.rows[sketcher.originals(sketcher(preview.values))]
    else:
        reader = Reader(Graph(), contents.matrix, layout)
        with running_on(contents, "Looking for copies", verbose=False, here=here) as runner:
            originals[rows] = rows[runner.compute(reader.graph, [add_originals(reader, rows, sketcher)])[0]]
    if not len(copies := np.flatnonzero(originals != np.arange(len(originals)))):
        return targets
    if batching:
        return _left_out(contents, loaded, copies, originals, batching)
    return _grouped(contents, loaded, originals)


def _grouped(contents: Contents, targets: Targets, originals: Array) -> Targets:
    groups = np.arange(len(originals)) if targets.groups is None else pd.factorize(targets.groups)[0]
    if not len(apart := np.flatnonzero(groups != groups[originals])):
        return targets
    groups = with_copies_joined(groups, originals)
    found = f"{contents.source} has {len(apart):,} copies of its own samples: {_example(contents, apart, originals)}."
    if len(np.unique(groups[targets.labels >= 0])) < 2:
        raise DataError(f"{found} No sample is then left that could be held out. Give each sample once.")
    warn(f"{found} Copies are held out together, and count once as evidence.")
    return replace(targets, groups=groups)


def _left_out(contents: Contents, targets: Targets, copies: Array, originals: Array, batching: Batching) -> Targets:
    codes, names = batching.codes, batching.names
    for (own, other), rows in pd.Series(copies).groupby([codes[copies], codes[originals[copies]]]):
        n_differing = np.count_nonzero(targets.labels[rows] != targets.labels[originals[rows]])
        warn(
            f"{names[own]} seems to be a copy of {'itself' if own == other else names[other]} in {len(rows):,} samples"
            f"{f', {n_differing:,} of them with another label' * bool(n_differing)}: "
            f"{_example(contents, rows.to_numpy(), originals)}. Only the first of each is used."
        )
    labels = targets.labels.copy()
    labels[copies] = -1
    if (is_rare := (targets := replace(targets, labels=labels)).sizes < 2).any():
        raise DataError(
            f"Without the copies of other samples, these classes have fewer than 2: "
            f"{listing(targets.classes[is_rare])}. Give each sample once, with one label."
        )
    return targets


def _example(contents: Contents, copies: Array, originals: Array) -> str:
    copy, original = (name_of(contents.table, int(row)) for row in (copies[0], originals[copies[0]]))
    return f"sample {copy} has the values of {original}"
