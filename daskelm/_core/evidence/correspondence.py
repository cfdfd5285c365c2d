"""Tell which class of one study is which of another, from how each one's model labels the other's samples."""

import numpy as np

from daskelm._core.arrays import Array

# A model gives every sample one of its classes, so a type that it never saw is taken for its nearest one. Only the
# other model tells that from a real match: it must give the type at least this share of that class's samples.
LEAST_SHARE = 0.1


def correspondence(forward: Array, backward: Array) -> list[tuple[str, list[int]]]:
    """Return for each of our classes how it relates to their classes, and which those are.

    ``forward`` has the shares of our classes that their model takes for theirs, and ``backward`` the shares of their
    classes that our model takes for ours. Both are (2, ours, theirs): with all the samples counted, and without those
    that are unlike training. Two classes are linked where most of one is taken for the other, and some of the other for
    the one. A class that is linked to none comes with its nearest.
    """
    lesser, (greater, familiar) = np.minimum(forward, backward)[0], np.maximum(forward, backward)
    linked = (greater > 0.5) & (lesser >= LEAST_SHARE)
    if linked.any():
        # Two types that each study alone has may be taken for each other, but are far stranger than the other pairs.
        linked &= familiar >= np.median(familiar[linked]) / 2
    relations = []
    for own, links in enumerate(linked):
        order = np.argsort(-forward[0, own], kind="stable")
        others = order[links[order]].tolist()
        if not others:
            relations.append(("none", order[:1].tolist()))
        elif len(others) > 1:
            relations.append(("broader", others))
        elif linked[:, others[0]].sum() > 1:
            relations.append(("narrower", others))
        else:
            relations.append(("same" if lesser[own, others[0]] > 0.5 else "none", others))
    return relations
