"""From answers to calls: a label, or the reason for withholding it."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from daskelm._core.arrays import Array
from daskelm._core.calls.label_tree import LabelTree
from daskelm._errors import DataError, text_of, wrong_argument
from daskelm._model.predictor import Answers

REASONS = np.array(
    ["", "empty sample", "unlike training", "low confidence", "assumed mix", "other platform", "single marker"], object
)


@dataclass(frozen=True)
class Thresholds:
    """See ``ELMEnsembleClassifier.annotate``."""

    min_confidence: float | str = "auto"
    novelty_quantile: float | str = "auto"
    unassigned: str = "unassigned"

    def check(self, classes: Array) -> None:
        require_share("min_confidence", self.min_confidence)
        require_share("novelty_quantile", self.novelty_quantile)
        if not isinstance(self.unassigned, str):
            raise DataError(f"unassigned is {self.unassigned!r}; it must be text, as the other calls are.")
        if self.unassigned.casefold() in {text_of(label).casefold() for label in classes}:
            raise DataError(
                f"One of the model's classes is called {self.unassigned!r}, so that word cannot also mean no call. "
                "Choose another with --unassigned."
            )

    def nodes(self, answers: Answers, tree: LabelTree) -> Array:
        """The label where it is probable enough, else the deepest parent that is, else -1."""
        least = (
            answers.least_confidence if self.min_confidence == "auto" else self.min_confidence + 0 * answers.confidence
        )
        # A limit of a half must not withhold the very labels that an operating point is there to give.
        is_sure = np.where(answers.is_cut, 0.5, answers.confidence) >= least
        if not answers.probabilities.size:
            return np.where(is_sure, answers.labels, -1)
        return np.where(is_sure, answers.labels, tree.parent_calls(answers.probabilities, least))

    def are_unlike(self, answers: Answers) -> Array:
        return answers.is_unlike if self.novelty_quantile == "auto" else answers.typicality < self.novelty_quantile

    def reasons(self, answers: Answers, tree: LabelTree) -> Array:
        """Each sample's place in REASONS."""
        is_unsure = self.nodes(answers, tree) < 0
        causes = [answers.is_empty, self.are_unlike(answers), is_unsure, answers.is_assumed, answers.is_beyond_cut]
        return np.select([*causes, answers.is_unconfirmed], range(1, len(REASONS)), 0)


def require_share(name: str, value: object) -> None:
    if not (isinstance(value, str) and value == "auto") and not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise wrong_argument(name, value, "'auto' or a number from 0 to 1")


def call_columns(answers: Answers, classes: Array, thresholds: Thresholds, tree: LabelTree) -> dict[str, Array]:
    reasons = thresholds.reasons(answers, tree)
    # Calls are text whatever the classes are, since a column that mixes types cannot be saved in an h5ad.
    words = np.array([*tree.names, thresholds.unassigned], object)
    return {
        "label": classes[answers.labels],
        "call": words[np.where(reasons == 0, thresholds.nodes(answers, tree), -1)],
        "confidence": answers.confidence,
        "agreement": answers.agreement,
        "reason": REASONS[reasons],
        "match": answers.match.astype(np.float64),
    }
