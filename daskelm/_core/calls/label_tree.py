"""Calls and scores on a tree of labels. Its nodes are the classes, and then the names above them."""

from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Record
from daskelm._core.evidence.metrics import scores_of


@dataclass(frozen=True)
class LabelTree(Record):
    names: Array  # (nodes,) text
    holds: Array  # (nodes, nodes) whether the row's node is the column's, or lies above it
    n_classes: int

    @property
    def depths(self) -> Array:
        """A root's is 1."""
        return self.holds.sum(axis=0)

    def parent_calls(self, probabilities: Array, least: Array) -> Array:
        """For each sample the deepest parent whose classes' probabilities add up to ``least``, or -1."""
        parents = np.flatnonzero(self.holds.sum(axis=1) > 1)
        if not len(parents):
            return np.full(len(probabilities), -1)
        sums = probabilities @ self.holds[parents, : self.n_classes].T
        return _deepest(parents, self.depths[parents], sums, sums >= least[:, None])

    def majorities(self, counts: Array) -> Array:
        """For each cluster the deepest node that holds more than half of its samples, or -1.

        ``counts`` is (clusters, nodes + 1), with the samples that have no call last.
        """
        shares = counts[:, :-1].astype(np.float64) @ self.holds.T / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return _deepest(np.arange(len(self.names)), self.depths, shares, shares > 0.5)

    def level_scores(self, confusion: Array) -> list[dict[str, float]]:
        """From the roots down, the scores once each node is replaced by its ancestor at that depth, if it has one.

        ``confusion`` has a row for each class, and perhaps then for each parent, which counts down to its own depth.
        """
        depths, above, levels = self.depths, self.holds[:, : len(confusion)], []
        for level in range(1, depths[: self.n_classes].max() + 1):
            nodes = np.where(above & (depths <= level)[:, None], depths[:, None], 0).argmax(axis=0)
            merge = (np.unique(nodes[: self.n_classes])[:, None] == nodes).astype(np.float64)
            merged = merge @ confusion @ merge[:, : self.n_classes].T
            scores = scores_of(np.diag(merged), merged.sum(axis=0), merged.sum(axis=1))
            counts = {"classes": len(merged), "samples": round(merged.sum())}
            levels.append(counts | {name: float(score) for name, score in scores.items()})
        return levels


def _deepest(nodes: Array, depths: Array, shares: Array, qualifies: Array) -> Array:
    """Among nodes of one depth, the larger share wins."""
    best = np.where(qualifies, depths + shares / 2, 0).argmax(axis=1)
    return np.where(qualifies.any(axis=1), nodes[best], -1)
