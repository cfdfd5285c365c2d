"""What a training run would do, as text."""

from __future__ import annotations

from collections import Counter

from dask.utils import format_bytes

from daskelm._api.describing.summary import as_text, describe_contents
from daskelm._api.training.fitting import Fitting
from daskelm._graphs.graph import Call, Graph
from daskelm._graphs.training import add_training
from daskelm._plan.memory import Memory


def describe_plan(fitting: Fitting, memory: Memory) -> str:
    plan, layout, capacity = fitting.plan, fitting.plan.layout, memory.capacity
    add_training(graph := Graph(memory), fitting.contents.matrix, plan)
    n_tasks = Counter(node.stage for node in graph.nodes.values() if isinstance(node, Call))
    limit = format_bytes(capacity.memory) if capacity.memory else "no memory limit"
    each = f"{capacity.n_threads} thread{'s' * (capacity.n_threads > 1)} and {limit}"
    n_samples = min(plan.pool.most_samples, int(plan.pool.sizes[-1].sum()))
    form = "sparse" if layout.is_sparse else "dense"
    summary = {
        "read": describe_contents(fitting.contents),
        "scale": plan.scale.describe(),
        "recipe": plan.recipe.name,
        "members": f"{plan.parameters.n_members}, each of {plan.pool.n_hidden} nodes on {n_samples:,} samples"
        + "; the kept ones then divide all the samples" * plan.is_sharded,
        "selection": f"{plan.roles.method}, {len(plan.roles.selection):,} samples",
        "blocks": f"{len(layout.blocks):,} {form}, of up to {layout.block_rows:,} samples",
        "tasks": n_tasks.total(),
        "runs_on": f"{capacity.n_workers} workers, each with {each}"
        if capacity.is_cluster
        else f"this process, {each}",
        "peak_memory": f"at most about {format_bytes(max(map(memory.peak, memory.stages.values())))} in one process",
    }
    rows = [("Stage", "Tasks", "A task needs", "At once", "Process peak")] + [
        (
            name,
            f"{n_tasks[name]:,}",
            format_bytes(stage.working),
            str(memory.in_flight(stage)),
            format_bytes(memory.peak(stage)),
        )
        for name, stage in memory.stages.items()
    ]
    return "\n".join([as_text(summary), "", *("{:<20}{:>9}{:>14}{:>9}{:>14}".format(*row) for row in rows)])
