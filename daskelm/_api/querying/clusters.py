"""Give each cluster of a query the call of its majority."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._core.calls.label_tree import LabelTree
from daskelm._data.contents import Contents
from daskelm._data.labels.targets import is_missing
from daskelm._errors import DataError
from daskelm._host import require_memory


@dataclass(frozen=True)
class Clusters:
    codes: Array  # (samples,) -1 for a sample in none
    n_clusters: int


def clusters_of(clusters: Any, studies: Sequence[Contents], tree: LabelTree) -> Clusters:
    """Each of several ``studies`` has clusters of its own, whatever they are called."""
    codes, levels = pd.factorize(clusters)
    names = np.asarray(levels).tolist()
    if any(isinstance(name, float) and not name.is_integer() for name in names):
        raise DataError("--clusters holds measurements. Give each sample its cluster's name or number.")
    n_clusters = len(names) * max(len(studies), 1)
    require_memory(24 * n_clusters * len(tree.names), f"Counting {n_clusters:,} clusters' calls", "Check --clusters.")
    known = np.array([*(-1 if is_missing(name) else at for at, name in enumerate(names)), -1], np.int32)
    codes, firsts = known[codes], np.repeat(np.arange(len(studies)) * len(names), [len(x.table) for x in studies])
    return Clusters(np.where(codes >= 0, codes + firsts, -1) if studies else codes, n_clusters)


def counts_in(calls: Any, codes: Array, n_clusters: int, tree: LabelTree) -> Array:
    """Of one block's calls, by cluster and node, for `LabelTree.majorities`. The last column is for no call."""
    nodes = pd.Index(tree.names).get_indexer(np.asarray(calls, object))
    counts = np.zeros((n_clusters, len(tree.names) + 1), np.int64)
    np.add.at(counts, (codes[codes >= 0], nodes[codes >= 0]), 1)
    return counts


def cluster_calls(counts: Array, tree: LabelTree, unassigned: str) -> Array:
    """By cluster, and last for the samples in none."""
    return np.array([*tree.names, unassigned], object)[np.append(tree.majorities(counts), -1)]


def with_cluster_calls(
    tables: Iterable[pd.DataFrame], clusters: Clusters, tree: LabelTree, unassigned: str
) -> Iterator[pd.DataFrame]:
    """No majority is known before the last block, so large tables wait on disk."""
    counts, codes, start = np.zeros((clusters.n_clusters, len(tree.names) + 1), np.int64), [], 0
    with tempfile.SpooledTemporaryFile(2**26) as waiting:
        for table in tables:
            codes.append(clusters.codes[start : (start := start + len(table))])
            counts += counts_in(table["call"], codes[-1], clusters.n_clusters, tree)
            pickle.dump(table, waiting)
        waiting.seek(0)
        calls = cluster_calls(counts, tree, unassigned)
        for own in codes:
            table = pickle.load(waiting)
            table.insert(table.columns.get_loc("match") + 1, "cluster_call", calls[own])
            yield table
