"""A kind of member that daskelm knows nothing of, in this file alone."""

from dataclasses import dataclass, replace

import numpy as np
from helpers import cohort

from daskelm import ELMEnsembleClassifier, cross_validate, load_model
from daskelm._core.embedding.relevance import GeneChoice
from daskelm._core.members.elm import HiddenLayer
from daskelm._core.members.kinds import Kind
from daskelm._core.recipes import RECIPES


@dataclass(frozen=True, kw_only=True)
class GenePairs(Kind):
    """Each node compares two genes."""

    def describe(self, embedding):
        return f"random pairs among {len(embedding.genes)} genes"

    def layer(self, turn, rng):
        first, second = np.eye(self.n_inputs, dtype=np.float32)[rng.integers(self.n_inputs, size=(2, self.n_hidden))]
        return HiddenLayer(self.activation, 5 * (first - second).T, np.zeros(self.n_hidden, np.float32))


def test_it_trains_is_pruned_and_is_saved_beside_the_others(monkeypatch, tmp_path):
    pairs = GenePairs(name="pairs", genes=GeneChoice(most=30, floor=0.2), activation="tanh", n_hidden=40, share=5)
    recipe = replace(RECIPES["cohort"], name="toy", kinds=(RECIPES["cohort"].kinds[0], pairs))
    (X, y), (query, truth) = cohort(), cohort(seed=1)
    with monkeypatch.context() as patch:
        patch.setitem(RECIPES, "toy", recipe)
        model = ELMEnsembleClassifier(6, pruning="none", recipe="toy", random_state=0).fit(X, y)
        result = cross_validate(model, [X, query], [y, truth], baseline=False)
        model.save(tmp_path / "toy.delm")
    assert "random pairs among 30 genes" in result.methods and result.metrics.loc["accuracy", "estimate"] > 0.9
    assert np.diag(model.double_fault_)[1::2].max() < 6, "its members learn the classes by themselves"
    loaded = load_model(tmp_path / "toy.delm")
    assert {np.count_nonzero(m.hidden.weights, axis=0).max() for m in loaded._model.ensemble.members[1::2]} == {2}
    assert loaded.score(query.iloc[:, 20:], truth) > 0.9 and len(loaded.explain(3, samples=query[:2])) == 6
