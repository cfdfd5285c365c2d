"""A graph of delayed calls, before it is bound to a scheduler.

``dask.delayed`` copies the graph of a call's inputs into each call, which is quadratic where every block's task
depends on a sum over all blocks. This builds the same Dask tasks in one table.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dask.task_spec import List, Task, TaskRef

from daskelm._engine.execution import Terms, execute
from daskelm._version import __version__

_Item = TypeVar("_Item")

FAN_IN = 8
# Sums are the largest partial results, and a merge holds all its inputs at once.
SUMS_FAN_IN = 4


@dataclass(frozen=True)
class Ref:
    """A result to come. The name is what the dashboard shows."""

    name: str
    number: int

    def key(self, token: str) -> tuple[str, int]:
        return f"{self.name}-{token}", self.number


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # small values, Refs, and lists of Refs

    @property
    def inputs(self) -> Iterator[Ref]:
        for argument in self.arguments:
            yield from (item for item in (argument if type(argument) is list else [argument]) if type(item) is Ref)


@dataclass(frozen=True)
class Parcel:
    """Data that the client holds. It reaches a cluster beside the graph, and is sent again if it is lost."""

    pack: Callable[[], Any]  # makes what a worker gets
    at_hand: Any = None  # what a task in this process gets in its place, if packing would be a waste


class Graph:
    def __init__(self, task_bytes: Mapping[str, int] | None = None, budget: int | None = None) -> None:
        self.nodes: dict[Ref, Call | Parcel] = {}
        # Results that are worth a checkpoint, and worth holding on to while lost input is sent again.
        self.milestones: list[Ref] = []
        # Working memory by task name, and how much of it one process may have in use.
        self.task_bytes, self.budget = task_bytes or {}, budget
        self._counts: Counter[str] = Counter()
        self._shared: dict[Hashable, Ref] = {}

    def call(self, name: str, function: Callable[..., Any], *arguments: Any) -> Ref:
        return self.add(name, Call(function, arguments))

    def send(self, name: str, value: Any) -> Ref:
        return self.add(name, Parcel(lambda: value))

    def once(self, identity: Hashable, name: str, node: Call | Parcel) -> Ref:
        """Add a node, unless one of this identity is there already."""
        if identity not in self._shared:
            self._shared[identity] = self.add(name, node)
        return self._shared[identity]

    def add(self, name: str, node: Call | Parcel) -> Ref:
        ref = Ref(name, self._counts[name])
        self._counts[name] += 1
        self.nodes[ref] = node
        return ref

    def milestone(self, ref: Ref) -> Ref:
        self.milestones.append(ref)
        return ref

    def tree(self, name: str, merge: Callable[[Any], Any], leaves: Sequence[Ref], fan_in: int = FAN_IN) -> Ref:
        """Reduce the leaves in order. The tree's shape depends on their number alone, so sums are repeatable."""
        while len(leaves) > 1:
            leaves = [self.call(name, merge, few) if len(few) > 1 else few[0] for few in batches(leaves, fan_in)]
        return leaves[0]

    def needed_for(self, wanted: Iterable[Ref], available: Container[Ref] = ()) -> list[Ref]:
        """The wanted results and all that they depend on, in graph order, stopping at those already available."""
        seen, unvisited = set(), list(wanted)
        while unvisited:
            ref = unvisited.pop()
            if ref not in seen:
                seen.add(ref)
                if isinstance(node := self.nodes[ref], Call) and ref not in available:
                    unvisited.extend(node.inputs)
        return [ref for ref in self.nodes if ref in seen]

    def dask_tasks(self, refs: Iterable[Ref], token: str, keys: Mapping[Ref, Any]) -> dict[Any, Any]:
        """Dask's tasks for these calls. ``keys`` names the inputs that are not made under this ``token``."""

        def bound(argument: Any) -> Any:
            if type(argument) is Ref:
                return TaskRef(keys[argument] if argument in keys else argument.key(token))
            return List(*map(bound, argument)) if type(argument) is list else argument

        terms = {name: Terms(__version__, self.task_bytes.get(name, 0), self.budget) for name in self._counts}
        tasks = {}
        for ref in refs:
            call, key = self.nodes[ref], ref.key(token)
            assert isinstance(call, Call)
            tasks[key] = Task(key, execute, terms[ref.name], call.function, *map(bound, call.arguments))
        return tasks


def batches(items: Sequence[_Item], size: int = FAN_IN) -> list[list[_Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
