"""Members whose samples are too many to gather: their least squares are summed, and they predict, block by block.

Members go in teams, so that one read of a block and one wide product serve several.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskelm._core.arrays import Array, within
from daskelm._core.devices import open_device
from daskelm._core.members.elm import (
    HiddenLayer,
    LeastSquares,
    Member,
    least_squares,
    merge_least_squares,
    side_by_side,
    solve,
)
from daskelm._core.members.pool import PoolDesign, TrainedMember
from daskelm._core.splits import Roles

# By member of the team, and by fit.
Problems = list[list[LeastSquares]]
# A member's output weights, by fit.
Solved = list[Array]


def team_layer(numbers: range, pool: PoolDesign) -> HiddenLayer:
    return side_by_side([pool.layer(number) for number in numbers])


def reduce_nodes(nodes: Array, start: int, stop: int, roles: Roles, pool: PoolDesign) -> Problems:
    """A block's share of each problem, from the team's H for its labelled samples."""
    rows, by_fit, device = roles.labelled(start, stop), [], open_device(pool.device)
    for fit in range(pool.n_fits):
        training = roles.parts[rows] != fit
        of_fit, labels = nodes if training.all() else nodes[training], roles.labels[rows[training]]
        weights = pool.class_weights(fit, pool.sizes[fit])
        by_fit.append(
            [least_squares(device.put(own), labels, weights).fetched(device) for own in _by_member(of_fit, pool)]
        )
    return [list(of_member) for of_member in zip(*by_fit, strict=True)]


def merge_problems(partials: Sequence[Problems]) -> Problems:
    return [list(map(merge_least_squares, zip(*of_member, strict=True))) for of_member in zip(*partials, strict=True)]


def solve_member(problems: Problems, place: int, dtype: type, pool: PoolDesign) -> Solved:
    return [solve(problem, pool.ridge).astype(dtype) for problem in problems[place]]


def predict_nodes(
    nodes: Array, start: int, stop: int, roles: Roles, pool: PoolDesign, team: list[Solved]
) -> list[TrainedMember]:
    """Each member's predictions for a block's selection samples."""
    places = within(roles.selection, start, stop)
    selection = roles.selection[places]
    with_scores = roles.with_scores[within(roles.with_scores, places.start, places.stop)] - places.start
    rows = np.searchsorted(roles.labelled(start, stop), selection)
    results = [TrainedMember.blank(len(selection), len(with_scores), pool.n_classes) for _ in team]
    for result, of_member, solved in zip(results, _by_member(nodes, pool), team, strict=True):
        for fit, output in enumerate(solved):
            if len(predicted := pool.predicted(fit, roles.parts[selection])):
                result.record(predicted, (of_member @ output)[rows[predicted]], with_scores)
    return results


def finish_member(
    team: list[TrainedMember], place: int, number: int, solved: Solved, pool: PoolDesign
) -> TrainedMember:
    return replace(team[place], member=Member(number, 0, pool.layer(number), solved[-1]))


def _by_member(nodes: Array, pool: PoolDesign) -> list[Array]:
    return np.hsplit(nodes, nodes.shape[1] // pool.n_hidden)
