"""A model's hierarchy, from pairs of names to a tree over its classes."""

from collections.abc import Mapping

import numpy as np

from daskelm._core.calls.label_tree import LabelTree
from daskelm._errors import text_of
from daskelm._model.ensemble import Model


def lineage(name: str, parents: Mapping[str, str]) -> list[str]:
    """The name and those above it, nearest first. It stops before a name would come again."""
    names = [name]
    while (parent := parents.get(names[-1])) is not None and parent not in names:
        names.append(parent)
    return names


def tree_of(model: Model) -> LabelTree:
    """Without a hierarchy, each class is a root."""
    parents = dict(model.hierarchy)
    classes = list(map(text_of, model.classes))
    names = [*classes, *sorted({above for name in classes for above in lineage(name, parents)} - set(classes))]
    places, holds = {name: at for at, name in enumerate(names)}, np.eye(len(names), dtype=bool)
    for at, name in enumerate(names):
        holds[[places[above] for above in lineage(name, parents)[1:]], at] = True
    return LabelTree(np.array(names, object), holds, len(classes))
