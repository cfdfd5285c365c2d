"""The shape of the training graph, and that neither the scheduler nor the storage changes its result."""

import pickle
from collections import Counter
from dataclasses import asdict, replace

import dask.array as da
import numpy as np
import psutil
import pytest
from dask.utils import key_split
from distributed import get_task_stream
from helpers import active, assert_same_model, cells, cohort, graph_of, prepared, write_store
from threadpoolctl import threadpool_limits

from daskelm import ELMEnsembleClassifier, open_dataset
from daskelm._clusters.local import local_cluster
from daskelm._data.stores import writer as store_writer
from daskelm._graphs.graph import Call, Graph
from daskelm._graphs.task import blas_threads
from daskelm._graphs.training import add_training
from daskelm._plan.memory import FAN_IN
from daskelm._runtime.choosing import current_runner
from daskelm._runtime.distributed_runner import ClusterRunner
from daskelm._runtime.runner import ThreadRunner

DATA = cells(400, 200, density=0.2)


def estimator(**parameters):
    return ELMEnsembleClassifier(**{"n_members": 11, "n_hidden": 40, "n_keep": 5, "random_state": 3} | parameters)


def tree_below(graph, root, names):
    """The fan-ins of the tasks with these names that lead to the root, and the members that they reach."""
    fan_ins, members, unvisited = [], [], [root]
    while unvisited:
        ref = unvisited.pop()
        inputs = [ref for ref in graph.nodes[ref].inputs if ref.name in (*names, "member")]
        fan_ins.append(len(inputs))
        members += [ref.number for ref in inputs if ref.name == "member"]
        unvisited += [ref for ref in inputs if ref.name != "member"]
    return fan_ins, sorted(members)


def test_a_task_for_each_member_and_trees_of_bounded_fan_in():
    graph, refs, _ = graph_of(estimator(n_members=201), DATA, "label")
    tasks = graph.dask_tasks([ref for ref in graph.nodes if ref.name == "member"], "0" * 32, {})
    assert Counter(map(key_split, tasks)) == {"member": 201}
    votes = [ref for ref in graph.nodes if ref.name == "merge-votes"][-1]
    for root, names in ((refs.matrices, ("merge-matrices", "count-matrices")), (votes, ("merge-votes", "vote"))):
        fan_ins, members = tree_below(graph, root, names)
        assert members == list(range(201))
        assert max(fan_ins) <= FAN_IN


@pytest.mark.slow
def test_members_run_on_both_workers(two_workers):
    with active(two_workers) as client, get_task_stream(client) as stream:
        estimator(n_members=51, n_hidden=200).fit(DATA, "label")
    members = [task for task in stream.data if key_split(task["key"]) == "member"]
    assert len(members) == 51
    assert len({task["worker"] for task in members}) == 2
    assert {"class-sums", "embedding", "merge-matrices", "prune", "merge-votes"} <= {
        key_split(t["key"]) for t in stream.data
    }


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [{}, {"recipe": "cohort"}, {"recipe": "paper", "selection": "holdout"}])
def test_one_seed_gives_one_model(parameters, one_worker, two_workers, tmp_path, monkeypatch):
    # Five blocks are the fewest whose sums need a tree of two levels.
    monkeypatch.setattr("daskelm._core.layout.MOST_BLOCK_ROWS", 80)
    monkeypatch.setattr("daskelm._plan.plan.MOST_VALUES_FOR_ONE_TASK", 0)
    expected = estimator(**parameters).fit(DATA, "label")
    labels = expected.predict(DATA)
    assert 0.3 < expected.selection_score_ < 0.95, "the classes must overlap, or any model would give these labels"
    dense = DATA.copy()
    dense.X = DATA.X.toarray()
    stores = []
    for data, chunk in ((DATA, 2000), (DATA, 7001), (dense, 4000), (dense, 2**19)):
        monkeypatch.setattr(store_writer, "CHUNK_VALUES", chunk)
        stores.append(str(tmp_path / f"{len(stores)}.zarr"))
        write_store(data, stores[-1])
    DATA.write_h5ad(tmp_path / "cells.h5ad")

    def check(source):
        model = estimator(**parameters).fit(source, "label")
        assert_same_model(model, expected)
        np.testing.assert_array_equal(model.predict(source), labels)

    for source in (dense, *stores[1:3]):
        check(source)
    with active(one_worker):
        check(open_dataset(stores[3]))
    with active(two_workers):
        for source in (DATA, stores[0], tmp_path / "cells.h5ad"):
            check(source)


def test_grouping_a_stores_blocks_changes_no_sum(tmp_path, monkeypatch):
    monkeypatch.setattr("daskelm._core.layout.MOST_BLOCK_ROWS", 5)
    data = cells(403, 60)
    n_tasks, sums = [], []
    for source in (data, write_store(data, tmp_path / "cells.zarr")):
        fitting, graph = prepared(estimator(), source, "label", None), Graph()
        add_training(graph, fitting.contents.matrix, fitting.plan)
        n_tasks.append(sum(ref.name == "class-sums" for ref in graph.nodes))
        sums += ThreadRunner().compute(graph, [ref for ref in graph.milestones if ref.name == "merge-sums"])
    assert n_tasks == [81, 21]
    np.testing.assert_equal(*map(asdict, sums))


@pytest.mark.slow
def test_dask_arrays_on_a_cluster(two_workers):
    X, y = cohort()
    expected = estimator().fit(X.to_numpy(), y)
    with active(two_workers):
        lazy = da.from_array(X.to_numpy(), chunks=(25, 100))
        for array in (lazy, lazy.persist()):
            assert_same_model(estimator().fit(array, y), expected)


@pytest.mark.slow
def test_a_fit_inside_a_task_stays_in_that_task(one_worker):
    with active(one_worker) as client:
        assert current_runner().capacity().is_cluster
        nested = client.submit(estimator().fit, *cohort()).result(timeout=60)
    assert_same_model(nested, estimator().fit(*cohort()))


def test_a_member_does_not_depend_on_the_size_of_the_pool():
    few, many = (estimator(n_members=n, pruning="none").fit(DATA, "label") for n in (3, 9))
    np.testing.assert_array_equal(few.disagreement_, many.disagreement_[:3, :3])


@pytest.mark.parametrize("selection", ["folds", "holdout"])
@pytest.mark.parametrize("recipe", ["cohort", "cells"])
def test_no_label_reaches_its_own_selection_prediction(selection, recipe):
    fitting = prepared(estimator(n_members=4, n_keep=1, selection=selection, recipe=recipe), DATA, "label", None)
    roles = fitting.plan.roles
    held = roles.parts == 0

    def predictions(labels):
        graph = Graph()
        training = replace(fitting.plan, roles=replace(roles, labels=labels))
        members = ThreadRunner().compute(graph, add_training(graph, fitting.contents.matrix, training).members)
        return np.array([member.labels for member in members])

    scrambled = roles.labels.copy()
    scrambled[held] = np.random.default_rng(0).permutation(scrambled[held])
    before, after = predictions(roles.labels), predictions(scrambled)
    np.testing.assert_array_equal(before[:, held[roles.selection]], after[:, held[roles.selection]])
    assert selection == "holdout" or np.any(before != after), "the other folds do train on these labels"


def test_a_class_that_only_the_held_out_group_has_is_still_learnt():
    X, y = cohort(90)
    groups = np.where(y == "type2", "alone", np.arange(90) % 2)
    for seed in range(3):
        assert estimator(selection="holdout", random_state=seed).fit(X, y, groups=groups).score(X, y) == 1


@pytest.mark.slow
def test_a_local_cluster_listens_on_loopback_only():
    def listeners(processes):
        return {c.laddr for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN}

    earlier = listeners([psutil.Process()])
    with local_cluster(1) as client:
        workers = [psutil.Process(nanny.pid) for nanny in client.cluster.workers.values()]
        opened = listeners([psutil.Process(), *workers]) - earlier
    assert len(opened) >= 3
    assert {address.ip for address in opened} == {"127.0.0.1"}


def test_tasks_get_one_blas_thread_and_the_caller_keeps_its_own():
    graph = Graph()
    asked = [graph.call("ask", blas_threads) for _ in range(8)]
    with threadpool_limits(2):
        assert ThreadRunner(2).compute(graph, asked) == [1] * 8
        assert blas_threads() == 2


def test_the_graph_holds_no_data_and_grows_with_blocks_plus_members(small_blocks):
    def size(n_samples, n_genes, n_members):
        data = cells(n_samples, n_genes)
        graph = graph_of(estimator(n_members=n_members, selection="holdout", recipe="cells"), data, "label")[0]
        calls = [ref for ref, node in graph.nodes.items() if isinstance(node, Call)]
        n_edges = sum(len(list(graph.nodes[ref].inputs)) for ref in calls)
        return np.array([len(calls), n_edges]), len(pickle.dumps(graph.dask_tasks(calls, "token", {})))

    (small, _), (long, _), (many, _), (both, _) = (size(n, 100, m) for m in (16, 160) for n in (500, 5000))
    np.testing.assert_array_equal(both - long, many - small)
    assert size(500, 10_000, 16)[1] < 1.01 * size(500, 1_000, 16)[1]


@pytest.mark.slow
def test_workers_of_any_cluster_use_one_blas_thread_a_task(two_workers):
    graph = Graph()
    asked = [graph.call("ask", blas_threads) for _ in range(8)]
    two_workers.run(lambda: threadpool_limits(2) and None)
    assert ClusterRunner(two_workers).compute(graph, asked) == [1] * 8
