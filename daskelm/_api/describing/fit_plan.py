"""A fit that has been checked and planned, and what it would take."""

from __future__ import annotations

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dask.utils import format_bytes

from daskelm._api.describing.reporting import model_facts
from daskelm._api.describing.summary import Summary, describe_contents
from daskelm._api.training.fitting import Fitting
from daskelm._files import Location
from daskelm._graphs.graph import Call, Graph
from daskelm._graphs.training import add_training
from daskelm._plan.memory import Capacity, Memory, plan_memory
from daskelm._runtime.choosing import current_runner

if TYPE_CHECKING:
    from daskelm._api.estimator import ELMEnsembleClassifier


@dataclass(frozen=True, repr=False, eq=False)
class FitPlan:
    """What `ELMEnsembleClassifier.plan` returns. It prints the recipe, and each stage's tasks and memory."""

    _estimator: ELMEnsembleClassifier
    _fitting: Fitting
    _capacity: Capacity | None

    def check_memory(self) -> None:
        """Raise a DataError if a stage needs more memory than there is."""
        self._memory().require_fit()

    def run(self, *, checkpoint: Location | None = None, cluster: AbstractContextManager[Any] | None = None) -> Summary:
        """Fit the estimator, and say what it learned. ``cluster`` is as for `ELMEnsembleClassifier.annotate_to`."""
        claimed = self._fitting.checkpoint(checkpoint, self._estimator.random_state)
        with cluster or nullcontext():
            self._estimator._adopt(model := self._fitting.run(claimed))
        facts = model_facts(model)
        learned = {name: facts[name] for name in ("classes", "scale", "recipe", "members", "score")}
        return Summary(read=describe_contents(self._fitting.contents), **learned)

    def __repr__(self) -> str:
        fitting, memory = self._fitting, self._memory()
        plan, layout, capacity = fitting.plan, fitting.plan.layout, memory.capacity
        add_training(graph := Graph(memory), fitting.contents.matrix, plan)
        n_tasks = Counter(node.stage for node in graph.nodes.values() if isinstance(node, Call))
        limit = format_bytes(capacity.memory) if capacity.memory else "no memory limit"
        each = f"{capacity.n_threads} thread{'s' * (capacity.n_threads > 1)} and {limit}"
        n_samples = min(plan.pool.most_samples, int(plan.pool.sizes[-1].sum()))
        form, peak = "sparse" if layout.is_sparse else "dense", max(map(memory.peak, memory.stages.values()))
        summary = {
            "read": describe_contents(fitting.contents),
            "scale": plan.scale.describe(),
            "recipe": plan.recipe.name,
            "members": f"{plan.pool.n_members}, each of {plan.pool.n_hidden} hidden nodes on {n_samples:,} samples",
            "selection": f"{plan.roles.method}, {len(plan.roles.selection):,} samples",
            "blocks": f"{len(layout.blocks):,} {form}, of up to {layout.block_rows:,} samples",
            "tasks": n_tasks.total(),
            "runs_on": f"{capacity.n_workers} workers, each with {each}"
            if capacity.is_cluster
            else f"this process, {each}",
            "peak_memory": f"at most about {format_bytes(peak)} in one process",
        }
        rows = [("Stage", "Tasks", "A task needs", "At once", "Process peak")]
        for name, stage in memory.stages.items():
            need, most = format_bytes(stage.working), format_bytes(memory.peak(stage))
            rows.append((name, f"{n_tasks[name]:,}", need, str(memory.in_flight(stage)), most))
        return "\n".join([repr(Summary(summary)), "", *("{:<20}{:>9}{:>14}{:>9}{:>14}".format(*row) for row in rows)])

    def _memory(self) -> Memory:
        return plan_memory(self._fitting.plan, self._capacity or current_runner().capacity())
