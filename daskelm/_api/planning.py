"""What a training run would do, as text."""

from __future__ import annotations

from collections import Counter

from dask.utils import format_bytes

from daskelm._api.fitting import Fitting
from daskelm._api.summary import as_text, describe_contents
from daskelm._engine.graph import Call
from daskelm._engine.memory import MemoryPlan
from daskelm._engine.training import training_graph


def describe_plan(fitting: Fitting, memory: MemoryPlan) -> str:
    training, capacity = fitting.training, memory.capacity
    job, layout = training.job, training.job.layout
    graph, _ = training_graph(fitting.contents.matrix, training, memory)
    n_tasks = Counter(ref.name for ref, node in graph.nodes.items() if isinstance(node, Call))
    limit = format_bytes(capacity.memory) if capacity.memory else "no memory limit"
    each = f"{capacity.n_threads} thread{'s' * (capacity.n_threads > 1)} and {limit}"
    n_samples = min(job.n_member_samples, int(job.sizes[-1].sum()))
    form = "sparse" if layout.is_sparse else "dense"
    summary = {
        "read": describe_contents(fitting.contents),
        "scale": training.scale.describe(),
        "recipe": job.recipe.name,
        "members": f"{job.settings.n_members}, each of {job.recipe.n_hidden} nodes on {n_samples:,} samples",
        "selection": f"{job.selection}, {len(training.roles.selection):,} samples",
        "blocks": f"{len(layout.blocks):,} {form}, of up to {layout.block_rows:,} samples",
        "tasks": n_tasks.total(),
        "runs_on": f"{capacity.n_workers} workers, each with {each}"
        if capacity.is_cluster
        else f"this process, {each}",
        "peak_memory": f"at most about {format_bytes(max(map(memory.peak, memory.stages)))} in one process",
    }
    rows = [("Stage", "Tasks", "A task needs", "At once", "Process peak")] + [
        (
            stage.tasks[0],
            f"{sum(n_tasks[name] for name in stage.tasks):,}",
            format_bytes(stage.working),
            str(memory.in_flight(stage)),
            format_bytes(memory.peak(stage)),
        )
        for stage in memory.stages
    ]
    return "\n".join([as_text(summary), "", *("{:<20}{:>9}{:>14}{:>9}{:>14}".format(*row) for row in rows)])
