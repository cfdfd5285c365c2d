"""After pruning, the kept members divide all the training samples among them, and are solved again.

A sample of a common class goes to one member. A rare class goes to several, or to all, so that each member still has
its tempered share of it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskelm._core.arrays import Array, random_stream
from daskelm._core.devices import open_device
from daskelm._core.members.elm import LeastSquares, Member, merge_least_squares, needs_float64, reduce_samples, solve
from daskelm._core.members.pool import PoolDesign
from daskelm._core.splits import quotas

# By place in a team of kept members. None where a member has no samples, or pruning left the place empty.
Shares = list[LeastSquares | None]


def copies_by_class(sizes: Array, n_kept: int, most_samples: int) -> Array:
    """To how many of the kept members each class's samples go."""
    return np.clip(np.ceil(n_kept * quotas(sizes, most_samples, 0.5) / np.maximum(sizes, 1)), 1, n_kept)


def reduce_shards(
    inputs: dict[int, Array],
    labels: Array,
    first_row: int,
    kept: list[Member],
    team: range,
    sizes: Array,
    pool: PoolDesign,
) -> Shares:
    """``inputs`` are some samples' by embedding, and ``sizes`` those of the classes in all the blocks."""
    copies = copies_by_class(sizes, len(kept), pool.most_samples)
    weights = replace(pool, sizes=sizes[None]).class_weights(0, sizes * copies / len(kept))
    # Dealing straight on through the classes gives each member an even share of each.
    turns = np.empty(len(labels), int)
    turns[np.argsort(labels, kind="stable")] = np.arange(len(labels))
    turns = turns * copies[labels].astype(int) + random_stream(pool.seed, "shards", first_row).integers(len(kept))
    dtype, shares = np.float64 if needs_float64(pool.ridge, int(sizes.sum())) else np.float32, Shares()
    device = open_device(pool.device)
    for place in team:
        rows = np.flatnonzero(((place - turns) % len(kept) < copies[labels]) & (place < len(kept)))
        if len(rows):
            own = inputs[kept[place].embedding][rows].astype(dtype, copy=False)
            shares.append(reduce_samples(kept[place].hidden, own, labels[rows], weights, is_all=False, device=device))
        else:
            shares.append(None)
    return shares


def merge_shares(partials: Sequence[Shares]) -> Shares:
    present = ([share for share in of_member if share] for of_member in zip(*partials, strict=True))
    return [merge_least_squares(shares) if shares else None for shares in present]


def solve_team(shares: Shares, kept: list[Member], team: range, pool: PoolDesign) -> list[Member]:
    return [
        replace(member, output=solve(share, pool.ridge).astype(member.output.dtype)) if share else member
        for member, share in zip(kept[team.start : team.stop], shares, strict=False)
    ]


def join_teams(teams: Sequence[list[Member]]) -> list[Member]:
    return [member for team in teams for member in team]
