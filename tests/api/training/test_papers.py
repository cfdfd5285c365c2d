"""The papers' recipes against a plain NumPy rendering of them."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_same_model, graph_of
from scipy.special import expit
from sklearn.datasets import make_classification
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score, recall_score

from daskelm import ELMEnsembleClassifier
from daskelm._graphs.graph import Graph
from daskelm._graphs.training import add_training
from daskelm._plan.memory import plan_memory
from daskelm._runtime.runner import ThreadRunner

X, Y = make_classification(700, 6, n_informative=4, n_classes=3, flip_y=0.1, shift=50, scale=None, random_state=0)
SCALED = 2 * (X - X.min(axis=0)) / np.ptp(X, axis=0) - 1
TARGETS = np.where(Y[:, None] == np.arange(3), 1.0, -1.0)


def paper(name, **parameters):
    return ELMEnsembleClassifier.from_paper(name, **{"n_members": 12, "n_hidden": 15, "random_state": 0} | parameters)


def nodes_of(member):
    weights, bias = member.hidden.weights.astype(float), member.hidden.bias
    if member.hidden.activation == "rbf":
        return np.exp(-bias * ((SCALED[:, :, None] - weights) ** 2).sum(axis=1))
    return expit(SCALED @ weights + bias)


@pytest.fixture(params=["one task", "streamed"])
def any_size(request, monkeypatch, small_blocks):
    if request.param == "streamed":
        monkeypatch.setattr("daskelm._plan.plan.MOST_VALUES_FOR_ONE_TASK", 0)
        monkeypatch.setattr("daskelm._plan.plan.TEAM_VALUES", 4000)


@pytest.mark.parametrize("activation", ["sigmoid", "rbf"])
def test_output_weights_are_the_pseudo_inverses(any_size, activation):
    for member in paper("v-elm", n_members=3, n_hidden=90, activation=activation).fit(X, Y)._model.ensemble.members:
        nodes = nodes_of(member)
        assert np.linalg.cond(nodes) > 1e5
        np.testing.assert_allclose(nodes @ member.output, nodes @ np.linalg.pinv(nodes) @ TARGETS, atol=1e-6)


@pytest.mark.parametrize("ridge", [1e-6, 1.0])
def test_a_ridge_is_absolute(any_size, ridge):
    (member,) = paper("elm", n_members=1, ridge=ridge).fit(X, Y)._model.ensemble.members
    expected = Ridge(ridge, fit_intercept=False).fit(nodes_of(member), TARGETS).predict(nodes_of(member))
    np.testing.assert_allclose(nodes_of(member) @ member.output, expected, atol=1e-3)


def test_matrices_votes_and_removal_rules(any_size):
    whole = paper("v-elm").fit(X, Y)
    scores = np.array([nodes_of(m) @ np.linalg.pinv(nodes_of(m)) @ TARGETS for m in whole._model.ensemble.members])
    labels = scores.argmax(axis=2)
    disagreement = (labels[:, None] != labels[None]).sum(axis=2)
    both_wrong = ((labels[:, None] != Y) & (labels[None] != Y)).sum(axis=2)
    np.testing.assert_array_equal(whole.disagreement_, disagreement)
    np.testing.assert_array_equal(whole.double_fault_, both_wrong)

    def vote(kept):
        rows = zip(labels[kept].T, scores[kept].sum(axis=0), strict=True)
        return [max(range(3), key=lambda c: (list(said).count(c), summed[c])) for said, summed in rows]

    assert list(whole.predict(X)) == vote(np.arange(12))
    assert whole.selection_score_ == pytest.approx(balanced_accuracy_score(Y, vote(np.arange(12))))
    merits = {
        "d-d-elm": -disagreement.sum(axis=1),
        "df-d-elm": (len(Y) - both_wrong).sum(axis=1) - (len(Y) - np.diag(both_wrong)),
        "velm-ap": np.array([recall_score(Y, said, average=None).prod() for said in labels]),
    }
    for name, merit in merits.items():
        pruned = paper(name).fit(X, Y)
        assert list(pruned.kept_) == sorted(np.argsort(-merit, kind="stable")[:5])
        assert list(pruned.predict(X)) == vote(pruned.kept_)


@pytest.mark.parametrize("selection", ["folds", "holdout"])
def test_streaming_changes_no_selection_prediction(selection, monkeypatch, small_blocks):
    labels = np.where(np.arange(len(Y)) // 70 == 2, np.nan, Y)
    with pytest.warns(UserWarning, match="no label"):
        direct = paper("df-d-elm", selection=selection).fit(X, labels)
        monkeypatch.setattr("daskelm._plan.plan.MOST_VALUES_FOR_ONE_TASK", 0)
        streamed = paper("df-d-elm", selection=selection).fit(X, labels)
    np.testing.assert_array_equal(streamed.double_fault_, direct.double_fault_)
    np.testing.assert_array_equal(streamed.predict(X), direct.predict(X))


def test_keeping_hidden_nodes_in_memory_changes_nothing(monkeypatch, small_blocks):
    monkeypatch.setattr("daskelm._plan.plan.MOST_VALUES_FOR_ONE_TASK", 0)
    model = paper("df-d-elm", ridge=1.0).fit(X, Y)
    fitting = graph_of(model, X, Y)[2]
    for keep_nodes in (False, True):
        graph = Graph(replace(plan_memory(fitting.plan, ThreadRunner().capacity()), keeps_nodes=keep_nodes))
        refs = add_training(graph, fitting.contents.matrix, fitting.plan)
        other = paper("elm")._adopt(replace(model._model, ensemble=ThreadRunner().compute(graph, [refs.ensemble])[0]))
        assert_same_model(other, model)


def test_perfect_training_predictions_are_warned_of():
    with pytest.warns(UserWarning, match="perfect"):
        model = paper("df-d-elm", n_hidden=60).fit(X[:30], Y[:30])
    assert "training score" in model._model.ensemble.selection.describe()
