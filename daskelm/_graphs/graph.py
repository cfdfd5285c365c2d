"""A graph of delayed calls, and the Dask collections that hold it.

``dask.delayed`` copies the graph of a call's inputs into each call, which is quadratic where every block's task
depends on a sum over all blocks. This builds the same tasks in one table, and wraps the finished table.
"""

import math
import uuid
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dask import config
from dask.delayed import Delayed
from dask.task_spec import Alias, DataNode, List, Task, TaskRef
from dask.typing import Key

from daskelm._data.blocks import Stretch
from daskelm._graphs.task import Terms, execute
from daskelm._plan.memory import FAN_IN, Memory
from daskelm._version import __version__

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Ref:
    """A result to come. The name is what the dashboard shows."""

    name: str
    number: int

    def key(self, token: str) -> Key:
        return f"{self.name}-{token}", self.number


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # small values, Refs, and lists of Refs
    stage: str

    @property
    def inputs(self) -> Iterator[Ref]:
        for argument in self.arguments:
            yield from (item for item in (argument if type(argument) is list else [argument]) if type(item) is Ref)


@dataclass(frozen=True)
class ClientData:
    """Data that the client holds. A runner sends it beside the graph, and again if it is lost."""

    value: Any


class Graph:
    def __init__(self, memory: Memory | None = None) -> None:
        self.nodes: dict[Ref, Call | ClientData] = {}
        # Results that are worth a checkpoint, and worth holding on to while lost input is sent again.
        self.milestones: list[Ref] = []
        self.memory = memory
        # The stage of the memory plan to which the calls that are added next belong.
        self.stage = ""
        self._counts: Counter[str] = Counter()
        self._sent: dict[Hashable, Ref] = {}

    def call(self, name: str, function: Callable[..., Any], *arguments: Any) -> Ref:
        return self._add(name, Call(function, arguments, self.stage))

    def send(self, name: str, value: Any, identity: Hashable = None) -> Ref:
        """Values of one ``identity`` are sent once."""
        identity = id(value) if identity is None else identity
        if identity not in self._sent:
            self._sent[identity] = self._add(name, ClientData(value))
        return self._sent[identity]

    def milestone(self, ref: Ref) -> Ref:
        self.milestones.append(ref)
        return ref

    def tree(self, name: str, merge: Callable[[Any], Any], leaves: Sequence[Ref], fan_in: int = FAN_IN) -> Ref:
        """Reduce the leaves in order. The tree's shape depends on their number alone, so sums are repeatable."""
        while len(leaves) > 1:
            leaves = [self.call(name, merge, few) if len(few) > 1 else few[0] for few in few_at_a_time(leaves, fan_in)]
        return leaves[0]

    def vote(self, count: Callable[..., Any], merge: Callable[[Any], Any], members: Sequence[Any], *rest: Any) -> Ref:
        """The tree through which members vote, in training and in prediction."""
        return self.tree("merge-votes", merge, [self.call("vote", count, few, *rest) for few in few_at_a_time(members)])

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
        """Dask's tasks for these nodes. ``keys`` names the inputs that are not made under this ``token``."""

        def bound(argument: Any) -> Any:
            if type(argument) is Ref:
                return TaskRef(keys[argument] if argument in keys else argument.key(token))
            return List(*map(bound, argument)) if type(argument) is list else argument

        stages, budget = (self.memory.stages, self.memory.budget) if self.memory else ({}, math.inf)
        terms = {name: Terms(__version__, stage.working, budget) for name, stage in stages.items()}
        free, tasks = Terms(__version__, 0, budget), dict[Any, Any]()
        for ref in refs:
            node, key = self.nodes[ref], ref.key(token)
            if isinstance(node, ClientData):
                tasks[key] = DataNode(key, node.value)
            else:
                tasks[key] = Task(key, execute, terms.get(node.stage, free), node.function, *map(bound, node.arguments))
        return tasks

    def delayed(self, ref: Ref) -> Delayed:
        # Keys are new each time, so that nothing which a long-lived cluster remembers is taken for a result.
        token = uuid.uuid4().hex
        return Delayed(ref.key(token), self._lazy_tasks(self.needed_for([ref]), token))

    def arrays(
        self, blocks: Mapping[str, Sequence[Ref]], n_rows: Sequence[int], like: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Dask arrays that share this graph. Each has its ``blocks`` for chunks, and rows ``like`` an empty array's."""
        import dask.array

        token, arrays = uuid.uuid4().hex, {}
        tasks = self._lazy_tasks(list(self.nodes), token)
        for name, refs in blocks.items():
            key, across = f"array-{name}-{token}", like[name].shape[1:]
            chunks: dict[Any, Any] = {(key, at, *[0] * len(across)): ref.key(token) for at, ref in enumerate(refs)}
            aliases = {chunk: Alias(chunk, target) for chunk, target in chunks.items()}
            arrays[name] = dask.array.Array(tasks | aliases, key, (tuple(n_rows), *zip(across)), meta=like[name])
        return arrays

    def _lazy_tasks(self, refs: Sequence[Ref], token: str) -> dict[Any, Any]:
        tasks = self.dask_tasks(refs, token, {})
        # A client pickles a graph under its lock. Rows that were read only then might need that client, and hang it.
        for ref in refs if config.get("scheduler", None) == "dask.distributed" else ():
            if isinstance(node := self.nodes[ref], ClientData) and isinstance(node.value, Stretch):
                tasks[ref.key(token)] = DataNode(ref.key(token), node.value.packed())
        return tasks

    def _add(self, name: str, node: Call | ClientData) -> Ref:
        ref = Ref(name, self._counts[name])
        self._counts[name] += 1
        self.nodes[ref] = node
        return ref


def few_at_a_time(items: Sequence[_Item], size: int = FAN_IN) -> list[list[_Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
