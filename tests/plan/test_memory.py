"""The memory plan against the allocations that tasks really make. Whole processes are measured in benchmarks/."""

import threading
import time
import tracemalloc

import numpy as np
import pytest
from helpers import cells, prepared, write_store

from daskelm import DataError, Dataset, ELMEnsembleClassifier
from daskelm._core.scale.detection import Profile, detect_scale
from daskelm._data.contents import Hints
from daskelm._data.simulation import simulated_contents
from daskelm._graphs.graph import ClientData, Graph
from daskelm._plan.memory import BASELINE, USABLE, Capacity, Memory, Stage, plan_memory
from daskelm._runtime.runner import ThreadRunner


def dense(n_samples, n_genes):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_samples, n_genes)), np.arange(n_samples) % 4


def sparse(n_samples, n_genes, n_classes):
    data = cells(n_samples, n_genes, n_classes, density=0.05)
    return data.X, data.obs["label"].to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "model"),
    [
        (lambda: sparse(22_000, 4000, 40), ELMEnsembleClassifier(9)),
        (lambda: sparse(3300, 4000, 40), ELMEnsembleClassifier(3)),
        (lambda: sparse(12_000, 2000, 150), ELMEnsembleClassifier(3)),
        (lambda: dense(150, 40_000), ELMEnsembleClassifier(4)),
        (lambda: dense(9000, 700), ELMEnsembleClassifier.from_paper("velm-ap", n_members=9)),
        (lambda: dense(3000, 50), ELMEnsembleClassifier.from_paper("elm", n_hidden=600)),
    ],
    ids=["cells", "many blocks", "many classes", "wide cohort", "streamed paper", "small paper"],
)
def test_no_task_allocates_more_than_planned(make, model, tmp_path, request):
    if request.node.callspec.id == "many blocks":
        request.getfixturevalue("small_blocks")
    X, y = make()
    fitting = prepared(model, write_store(X, tmp_path / "store"), y, None)
    graph, _ = fitting.graph(Capacity(1, 1, None, is_cluster=True))
    results, shares = {}, {}

    def value_of(argument):
        return list(map(value_of, argument)) if type(argument) is list else results.get(id(argument), argument)

    for ref, node in graph.nodes.items():
        if isinstance(node, ClientData):
            results[id(ref)] = node.value
            continue
        arguments = list(map(value_of, node.arguments))
        tracemalloc.start()
        results[id(ref)] = node.function(*arguments)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        shares[ref.name] = max(shares.get(ref.name, 0), peak / graph.memory.stages[node.stage].working)
    assert 0.25 < max(shares.values()) <= 1, shares


def test_a_wide_matrix_s_scale_is_detected_in_a_few_copies_of_its_probe():
    probe = np.random.default_rng(0).random((16, 100_000), np.float32)
    profile = Profile.of(probe)
    tracemalloc.start()
    detect_scale(probe, profile)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * probe.nbytes


def test_hundreds_of_classes_fit_small_workers():
    atlas = Dataset(lambda _: simulated_contents(200_000, 20_000, 500, 0.05, 0), Hints())
    plan = prepared(ELMEnsembleClassifier(random_state=0), atlas, "label").plan
    plan_memory(plan, Capacity(2, 1, 2 * 10**9, is_cluster=True)).require_fit()
    assert plan.pool.n_fits == 1


def test_what_cannot_fit_is_refused_with_the_setting_to_change():
    training = prepared(ELMEnsembleClassifier(n_hidden=20_000), *dense(6000, 50), None).plan
    plan_memory(training, Capacity(2, 1, 64 * 10**9, is_cluster=True)).require_fit()
    with pytest.raises(DataError, match=r"member stage needs.*memory_limit=.*n_hidden="):
        plan_memory(training, Capacity(2, 1, 2 * 10**9, is_cluster=True)).require_fit()


@pytest.mark.parametrize(("budget", "at_once"), [(10, 1), (250, 2), (None, 4)])
def test_tasks_in_flight_stay_within_the_budget(budget, at_once):
    running, counts, together = set(), [], threading.Barrier(at_once, timeout=30)

    def work(number):
        running.add(number)
        together.wait()
        time.sleep(0.01)
        counts.append(len(running))
        running.remove(number)

    limit = budget and (BASELINE + budget) / USABLE
    graph = Graph(Memory({"work": Stage(100, 0, 0, "")}, Capacity(1, 4, limit, is_cluster=True)))
    graph.stage = "work"
    ThreadRunner(4).compute(graph, [graph.call("work", work, number) for number in range(8)])
    assert max(counts) == at_once
