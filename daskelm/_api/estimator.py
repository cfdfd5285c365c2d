"""The scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, estimator_html_repr, metadata_routing
from sklearn.utils.validation import check_is_fitted

from daskelm._api.calls import Thresholds, calls_table
from daskelm._api.explaining import explanation
from daskelm._api.fitting import Fitting, fit_model, plan_fitting
from daskelm._api.inputs import labelled_contents, per_sample
from daskelm._api.progress import runner_showing
from daskelm._api.querying import Query, prepare_query
from daskelm._api.reporting import model_facts, model_findings, write_report
from daskelm._api.training_genes import on_training_genes
from daskelm._core.arrays import Array
from daskelm._core.recipes import PAPERS, Settings
from daskelm._data.dataset import Contents
from daskelm._data.targets import Targets, class_numbers
from daskelm._engine.checkpoint import Checkpoint
from daskelm._errors import DataError, listing, require_choice, warn
from daskelm._files import Location
from daskelm._html import card
from daskelm._model.ensemble import Model
from daskelm._model.file import read_model, save_model
from daskelm._model.predictor import Answers


class ELMEnsembleClassifier(ClassifierMixin, BaseEstimator):
    """A pruned majority vote of Extreme Learning Machines, for gene expression.

    It runs on the active ``distributed.Client`` if there is one, and otherwise on threads in this process.

    Parameters
    ----------
    n_members : int
        The size of the pool that is trained.
    pruning : str
        How members are ordered: "double-fault", "disagreement", "g-mean", "reduce-error", "complementariness",
        "kappa", "margin-distance" or "random". "none" keeps them all.
    n_keep : int, float or "auto"
        How many are kept: a count, a share of the pool (rounded down to an odd count), or the smallest odd count
        from 13 to half the pool whose selection score matches the whole pool's.
    n_hidden : int or "auto"
        Hidden nodes of each member.
    activation : str
        "sigmoid", "rbf", "tanh", "relu", or "auto" for the recipe's.
    scale : str
        What the training values are: "counts" (TPM and CPM too), "log1p", "log2p1" or "log10p1" of counts, linear
        "intensity", or "none" to use them as they are. "auto" detects it.
    class_weight : "balanced", dict or None
    selection : str
        Which predictions pruning sees: inner "folds", a "holdout", or the "training" predictions, as in the papers.
        "auto" takes folds for small data and a holdout for large.
    ridge : float or "auto"
        The penalty on the output weights. 0 gives the pseudo-inverse; "auto" is 0.1 x trace(H'WH) / samples.
    recipe : str
        "cohort", "cells", "paper" (the features themselves, scaled to [-1, 1]), or "auto" to choose between the
        first two from the values.
    drop_rare : bool
        Leave out classes with a single sample, which are otherwise an error.
    panel : list of str or None
        Train on these genes only.
    min_coverage : float
        A query is refused if its genes hold less than this share of the model's importance. It can be changed after
        fitting.
    random_state : int, RandomState or None
    verbose : bool
        Show a progress bar during long work.

    Attributes
    ----------
    classes_ : ndarray (classes,)
    kept_ : ndarray (kept,)
        The kept members' numbers.
    disagreement_, double_fault_ : ndarray (n_members, n_members)
        Of the ``n_selection_`` samples, those that two members label differently, and those that both get wrong.
    n_selection_ : int
    selection_score_ : float
        The whole pool's balanced accuracy on the selection predictions. With ``selection="training"`` it is a
        training score, and no estimate of accuracy.
    diversity_ : dict
        The pool's diversity measures.
    recipe_, scale_ : str
        What "auto" chose.
    n_features_in_ : int
    feature_names_in_ : ndarray (genes,)
        Only where the training data named its genes.
    """

    # A checkpoint is a place, and not something to route or to split among folds.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"checkpoint": metadata_routing.UNUSED}

    def __init__(
        self,
        n_members: int = 51,
        *,
        pruning: str = "double-fault",
        n_keep: int | float | str = "auto",
        n_hidden: int | str = "auto",
        activation: str = "auto",
        scale: str = "auto",
        class_weight: str | Mapping[Any, float] | None = "balanced",
        selection: str = "auto",
        ridge: float | str = "auto",
        recipe: str = "auto",
        drop_rare: bool = False,
        panel: Sequence[str] | None = None,
        min_coverage: float = 0.1,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_members = n_members
        self.pruning = pruning
        self.n_keep = n_keep
        self.n_hidden = n_hidden
        self.activation = activation
        self.scale = scale
        self.class_weight = class_weight
        self.selection = selection
        self.ridge = ridge
        self.recipe = recipe
        self.drop_rare = drop_rare
        self.panel = panel
        self.min_coverage = min_coverage
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def from_paper(cls, name: str, **parameters: Any) -> Self:
        """A published recipe: "elm", "v-elm", "d-d-elm", "df-d-elm" or "velm-ap". Keywords override its parameters."""
        require_choice("The paper's recipe", name, PAPERS)
        return cls(**PAPERS[name] | parameters)

    def fit(self, X: Any, y: Any, groups: Any = None, *, checkpoint: Location | None = None) -> Self:
        """Train the pool and prune it.

        Parameters
        ----------
        X
            Samples x genes: a Dataset, a path, or a NumPy, SciPy, pandas, AnnData, xarray or Dask object.
        y, groups
            A value for each sample, or the name of a sample column of ``X``. Samples without a label are left out.
            Samples of one group (a patient, say) are held out together.
        checkpoint
            A folder or URL that keeps finished stages and members. The same call picks up from them.
        """
        fitting = self._prepare(X, y, groups)
        return self._fit(fitting, self._checkpoint(fitting, checkpoint))

    def predict(self, X: Any, *, scale: str = "auto") -> Array:
        """The winner of the vote for each sample. Genes are matched by name where both sides have names.

        ``scale`` is that of ``X``, which need not be the training data's.
        """
        labels = np.concatenate([answers.labels for answers in self._answers(self._query(X, scale))])
        return self.classes_[labels]

    def predict_proba(self, X: Any, *, scale: str = "auto") -> Array:
        """Calibrated probabilities (samples, classes). The largest is always that of the label that `predict` gives."""
        query = self._query(X, scale, with_probabilities=True)
        return np.concatenate([answers.probabilities for answers in self._answers(query)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the labelled samples that `predict` gets right.

        ``y`` and ``sample_weight`` are each a value for every sample, or the name of a sample column of ``X``.
        """
        query = self._query(X, columns=tuple(name for name in (y, sample_weight) if isinstance(name, str)))
        truth = class_numbers(per_sample(query.contents, y, "y"), self.classes_)
        is_labelled, weights = truth >= 0, np.ones(len(truth))
        if sample_weight is not None:
            weights = np.asarray(per_sample(query.contents, sample_weight, "sample_weight"), np.float64)
        if not weights[is_labelled].sum() > 0:
            raise DataError("No sample has both a label and a weight above 0, so there is nothing to score.")
        if not is_labelled.all():
            warn(f"{np.count_nonzero(~is_labelled):,} of {len(truth):,} samples have no label and are not scored.")
        if np.all(truth[is_labelled] == len(self.classes_)):
            warn(f"No label in y is one of the model's classes ({listing(self.classes_)}), so the score is 0.")
        labels = np.concatenate([answers.labels for answers in self._answers(query)])
        return float(np.average(labels == truth, weights=np.where(is_labelled, weights, 0)))

    def annotate(
        self,
        X: Any,
        *,
        scale: str = "auto",
        min_confidence: float = Thresholds.min_confidence,
        novelty_quantile: float = Thresholds.novelty_quantile,
        unassigned: str = Thresholds.unassigned,
    ) -> pd.DataFrame:
        """A table by sample that says which labels to trust.

        Parameters
        ----------
        scale
            That of ``X``, which need not be the training data's.
        min_confidence
            A sample whose label is less probable than this is left unassigned.
        novelty_quantile
            So is one that resembles its class less than all but this share of held-out training samples did. About
            this share of ordinary samples is lost with the novel ones; 0 turns the test off.
        unassigned
            The word for no call.

        Returns
        -------
        DataFrame
            ``label``, the vote's winner; ``call``, that label as text or ``unassigned``; ``confidence``, the label's
            probability; ``agreement``, the share of the kept members that gave it; and ``reason``: "empty sample",
            "unlike training", "low confidence", or empty.
        """
        thresholds = Thresholds(min_confidence, novelty_quantile, unassigned)
        table = pd.concat(self._annotations(self._query(X, scale), thresholds))
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    def explain(self, top: int = 20) -> pd.DataFrame:
        """The ``top`` genes of each class.

        Returns
        -------
        DataFrame
            ``label``; ``gene``; ``weight``, the gene's part in the class's score, positive where more of the gene
            speaks for the class; and ``stability``, the share of the kept members that have it in their own top, with
            that sign. Where the data had symbols beside its ids, ``gene`` is the symbol and ``gene_id`` follows.
        """
        check_is_fitted(self)
        return explanation(self._model, top)

    def report(self, path: Location) -> None:
        """Write one self-contained HTML file about the model. It needs the ``report`` extra.

        Its scores are of the selection samples, and so optimistic. `cross_validate`'s report has those of test folds.
        """
        check_is_fitted(self)
        write_report(path, model_findings(self._model), model_facts(self._model))

    def save(self, path: Location) -> None:
        """Write the model to a file or URL, for `load_model`. An earlier file is replaced only by a whole one."""
        check_is_fitted(self)
        # This one is used at prediction, so a change since the fit counts.
        save_model(replace(self._model, parameters=self._model.parameters | {"min_coverage": self.min_coverage}), path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _html_repr(self) -> str:
        """scikit-learn's ``_repr_html_`` and ``_repr_mimebundle_`` both show this, unless its display is "text"."""
        if not hasattr(self, "_model"):
            return estimator_html_repr(self)
        return card(f"{type(self).__name__}, fitted", model_facts(self._model))

    def _prepare(self, X: Any, y: Any, groups: Any) -> Fitting:
        return plan_fitting(*self._training_data(X, y, groups), self.class_weight, is_scale_stated=self.scale != "auto")

    def _training_data(self, X: Any, y: Any, groups: Any) -> tuple[Contents, Targets, Settings]:
        settings = self._settings()
        contents, targets = labelled_contents(X, y, groups, drop_rare=self.drop_rare)
        contents, settings = on_training_genes(contents, targets.labels, settings, self.panel)
        return contents, targets, settings

    def _checkpoint(self, fitting: Fitting, folder: Location | None) -> Checkpoint | None:
        if folder is None:
            return None
        if not isinstance(self.random_state, Integral):
            raise DataError("A checkpoint can be resumed only with the same seed. Set random_state to a number.")
        return Checkpoint(folder, fitting.contents.matrix, fitting.training)

    def _fit(self, fitting: Fitting, checkpoint: Checkpoint | None) -> Self:
        parameters = self._plain_parameters(fitting.training.job.settings.seed)
        with runner_showing("Training", verbose=self.verbose) as runner:
            return self._adopt(fit_model(runner, fitting, parameters, checkpoint))

    def _settings(self) -> Settings:
        if isinstance(self.random_state, Integral):
            seed = int(self.random_state)
        elif isinstance(self.random_state, np.random.Generator):
            seed = int(self.random_state.integers(2**31))
        else:
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        if seed < 0:
            raise DataError(f"The seed is {seed}; it must be at least 0.")
        names = [field.name for field in fields(Settings) if field.name != "seed"]
        return Settings(**{name: getattr(self, name) for name in names}, seed=seed)

    def _plain_parameters(self, seed: int) -> dict[str, Any]:
        """The parameters as JSON can hold them, with the seed that was used."""
        parameters = self.get_params() | {"random_state": seed}
        if isinstance(self.class_weight, Mapping):
            parameters["class_weight"] = list(self.class_weight.items())
        if self.panel is not None:
            parameters["panel"] = list(map(str, self.panel))
        del parameters["verbose"]
        return parameters

    def _adopt(self, model: Model) -> Self:
        self._model, selection = model, model.ensemble.selection
        self.classes_ = model.classes
        self.kept_ = selection.pruning.kept
        self.disagreement_, self.double_fault_ = selection.disagreement, selection.double_fault
        self.n_selection_, self.selection_score_ = selection.n_samples, selection.score
        self.diversity_ = selection.diversity
        self.recipe_, self.scale_ = model.recipe, model.ensemble.scale.given
        self.n_features_in_ = model.n_genes
        if model.gene_ids is not None:
            self.feature_names_in_ = np.array(model.gene_ids, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _query(
        self, X: Any, scale: str = "auto", *, with_probabilities: bool = False, columns: tuple[str, ...] = ()
    ) -> Query:
        check_is_fitted(self)
        return prepare_query(
            self._model,
            X,
            scale,
            min_coverage=self.min_coverage,
            with_probabilities=with_probabilities,
            columns=columns,
        )

    def _answers(self, query: Query) -> Iterator[Answers]:
        with runner_showing("Predicting", verbose=self.verbose) as runner:
            yield from query.answers(runner)

    def _annotations(self, query: Query, thresholds: Thresholds) -> Iterator[pd.DataFrame]:
        thresholds.check(self.classes_)
        ids, start = query.contents.samples.index.rename("sample"), 0
        for answers in self._answers(query):
            these = ids[start : start + len(answers.labels)]
            yield calls_table(answers, self.classes_, query.predictor.calibration, thresholds, these)
            start += len(answers.labels)


def load_model(path: Location) -> ELMEnsembleClassifier:
    """Read a model that `ELMEnsembleClassifier.save` or `daskelm train` wrote. Nothing in the file is executed."""
    model = read_model(path)
    # A later release may have saved parameters that this one does not know, without changing the format.
    known = ELMEnsembleClassifier().get_params()
    parameters = {name: value for name, value in model.parameters.items() if name in known}
    if isinstance(parameters["class_weight"], list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    return ELMEnsembleClassifier(**parameters)._adopt(model)
