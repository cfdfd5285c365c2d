"""The scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import estimator_html_repr, metadata_routing
from sklearn.utils.validation import check_is_fitted

from daskelm._api.data.labelling import required_labels
from daskelm._api.data.naming import nodes_of, renamed
from daskelm._api.describing.explaining import explanation, sample_explanations
from daskelm._api.describing.fit_plan import FitPlan
from daskelm._api.describing.reporting import model_facts, model_findings, write_report
from daskelm._api.describing.summary import Summary, summarise_history, summarise_model
from daskelm._api.querying import writing
from daskelm._api.querying.calls import Thresholds
from daskelm._api.querying.into_anndata import annotate_in_place, check_key
from daskelm._api.querying.preparing import prepare_query
from daskelm._api.querying.query import Query
from daskelm._api.training import seeding
from daskelm._api.training.adapting import adapted
from daskelm._api.training.fitting import prepare_fit
from daskelm._api.training.parameters import checked_parameters, trainable
from daskelm._api.training.updating import updated
from daskelm._api.validation.external import validate_model
from daskelm._api.validation.result import Evaluation
from daskelm._core.arrays import Array
from daskelm._core.recipes import PAPERS
from daskelm._data.lazy_table import ids_of
from daskelm._errors import DataError, listing, require_choice, require_whole, warn
from daskelm._files import Location
from daskelm._graphs.training import Trained
from daskelm._host import worker_memory
from daskelm._html import card
from daskelm._model.ensemble import Model
from daskelm._model.file import read_model, save_model
from daskelm._model.hierarchy import tree_of
from daskelm._plan.memory import Capacity
from daskelm._runtime.choosing import current_runner, require_device

if TYPE_CHECKING:
    import xarray
    from dask.delayed import Delayed

# By class, its share of the samples.
Shares = Mapping[Any, float]


class ELMEnsembleClassifier(ClassifierMixin, BaseEstimator):
    """A pruned majority vote of Extreme Learning Machines, for gene expression.

    It runs on the active ``distributed.Client`` if there is one, and otherwise on threads in this process.

    Parameters
    ----------
    n_members : int
        The size of the pool that is trained.
    pruning : str or function
        How members are ordered: "double-fault", "disagreement", "g-mean", "reduce-error", "complementariness",
        "kappa", "margin-distance" or "random". "none" keeps them all. A function ``rule(labels, truth)`` gets the
        members' labels (members, selection samples) and the true ones, as class numbers, and returns every member's
        number, best first.
    n_keep : int, float or "auto"
        How many are kept: a count, a share of the pool (rounded down to an odd count), or "auto" for half the pool,
        but at least 13.
    n_hidden : int or "auto"
        Hidden nodes of each member.
    activation : str
        "sigmoid", "rbf", "tanh", "relu", or "auto" for the recipe's.
    scale : str
        What the training values are: "counts" (TPM and CPM too), "log1p", "log2p1" or "log10p1" of counts, linear
        "intensity", or "none" to use them as they are. "auto" detects it.
    class_weight : "balanced", dict or None
        By default every class weighs the same, however many samples it has. With None, every sample does.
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
    panel : list of str, int or None
        Train on these genes only, or choose so many inside each fit.
    sensitivity : dict or None
        One of two classes and the share of it to find, as in ``{"poor": 0.9}``. The cut comes from the selection
        samples. Probabilities do not move with it, so a label may be the less probable one.
    updatable : bool
        Keep the sums that `update` needs.
    rename : dict, the table of `match_labels`, or None
        Old label to new, for the labels of training, scoring and updates. A label renamed to None is left out. It can
        be changed after fitting, for another study's words.
    hierarchy : dict, str or None
        Child to parent, to any depth; or the sample column that holds each label's parent. The classes are the
        leaves, and `annotate` calls a parent where none of them is probable enough. A parent is a class too if the
        samples that are labelled only with it are not just a mixture of its children; otherwise they are left out.
    description : str or None
        Kept in the model's file, for ``daskelm inspect``. It can be changed after fitting.
    min_coverage : float or "auto"
        A query is refused if its genes tell none of the classes apart; or, given a number, if they hold less than this
        share of the model's importance. It can be changed after fitting.
    device : "cpu" or "cuda"
        Where the dense products run. "cuda" needs the ``gpu`` extra. It can be changed after fitting, and is not saved.
    random_state : int, RandomState or None
        The seed. Without one, each fit draws its own.
    verbose : bool
        Show a progress bar during long work.

    Attributes
    ----------
    classes_ : ndarray (classes,)
        The classes, sorted.
    kept_ : ndarray (kept,)
        The kept members' numbers.
    n_selection_ : int
        The number of selection samples, which are those on which the members were compared.
    disagreement_ : ndarray (n_members, n_members)
        How many of those two members label differently.
    double_fault_ : ndarray (n_members, n_members)
        How many of those two members both get wrong.
    selection_score_ : float
        The whole pool's balanced accuracy on the selection predictions. With ``selection="training"`` it is a
        training score, and no estimate of accuracy. After `fit_markers` or `fit_profiles` it is NaN.
    diversity_ : dict
        The pool's diversity measures.
    recipe_ : str
        The recipe that was used.
    scale_ : str
        What the training values were taken for.
    panel_ : ndarray (genes,)
        With a ``panel``, the genes that a query needs: names, or else column numbers.
    n_features_in_ : int
        The number of genes.
    feature_names_in_ : ndarray (genes,)
        The genes' ids, where the training data had any.

    Examples
    --------
    The methods' examples go on from this one.

    >>> import daskelm
    >>> cells = daskelm.simulate(400, 300, 3, density=0.3)
    >>> training, new = cells[:300], cells[300:]
    >>> model = daskelm.ELMEnsembleClassifier(random_state=0).fit(training, "label")
    >>> model.classes_.tolist(), model.recipe_, len(model.kept_)
    (['class1', 'class2', 'class3'], 'cells', 25)
    """

    # A checkpoint is a place, and not something to route or to split among folds.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"checkpoint": metadata_routing.UNUSED}

    def __init__(
        self,
        n_members: int = 51,
        *,
        pruning: str | Callable[[Array, Array], Any] = "double-fault",
        n_keep: int | float | str = "auto",
        n_hidden: int | str = "auto",
        activation: str = "auto",
        scale: str = "auto",
        class_weight: str | Mapping[Any, float] | None = "balanced",
        selection: str = "auto",
        ridge: float | str = "auto",
        recipe: str = "auto",
        drop_rare: bool = False,
        panel: Sequence[str] | int | None = None,
        sensitivity: Mapping[Any, float] | None = None,
        updatable: bool = False,
        rename: Mapping[Any, Any] | pd.DataFrame | None = None,
        hierarchy: Mapping[Any, Any] | str | None = None,
        description: str | None = None,
        min_coverage: float | str = "auto",
        device: str = "cpu",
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
        self.sensitivity = sensitivity
        self.updatable = updatable
        self.rename = rename
        self.hierarchy = hierarchy
        self.description = description
        self.min_coverage = min_coverage
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def from_paper(cls, name: str, **parameters: Any) -> Self:
        """Return an estimator with a published recipe: "elm", "v-elm", "d-d-elm", "df-d-elm" or "velm-ap".

        Keywords override its parameters.

        Examples
        --------
        >>> published = daskelm.ELMEnsembleClassifier.from_paper("df-d-elm", n_hidden=20)
        >>> published.n_members, published.pruning
        (50, 'double-fault')
        """
        require_choice("The paper's recipe", name, PAPERS)
        return cls(**PAPERS[name] | parameters)

    def check_params(self) -> Self:
        """Raise now the DataError that `fit` would for a bad parameter, or for a device that cannot be used."""
        trainable(checked_parameters(self.get_params(), seed=0))
        require_device(self.device)
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        batches: Any = None,
        layer: Any = None,
        checkpoint: Location | None = None,
    ) -> Self:
        """Train the pool, prune it, and return the estimator.

        Parameters
        ----------
        X
            Samples x genes: a Dataset, a path, or a NumPy, SciPy, pandas, AnnData, xarray or Dask object. A list of
            these is several studies, each a batch with its own genes and scale.
        y, groups
            A value for each sample, or the name of a sample column of ``X``. Samples without a label are left out.
            Samples of one group (a patient, say) are held out together. For a list of studies, either can be a
            list with a name or the values for each.
        batches
            Likewise, each sample's batch within ``X``. Each batch gets its own scale and offsets, and whole batches
            are held out unless there are ``groups``.
        layer
            Which matrix of an AnnData or a file to use: a layer's name, or "raw". Studies can have one each.
        checkpoint
            A folder or URL that keeps finished stages and members. The same call picks up from them. It needs a
            whole number as ``random_state``.
        """
        require_device(self.device)
        fitting = prepare_fit(self.get_params(), X, y, groups, batches, layer)
        return self._adopt(fitting.run(fitting.checkpoint(checkpoint, self.random_state)))

    def plan(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        batches: Any = None,
        layer: Any = None,
        n_workers: int | None = None,
        n_threads: int = 1,
        memory_limit: str | int | None = None,
    ) -> FitPlan:
        """Check and plan what `fit` would do with the same arguments, and train nothing.

        The plan is for the scheduler in force, or for ``n_workers`` that need not be running yet. Each has
        ``n_threads``, and a ``memory_limit`` in bytes or such as "2GB": by default its share of this machine's.

        Examples
        --------
        >>> plan = model.plan(training, "label", n_workers=4, memory_limit="2GB")
        >>> plan.check_memory()
        """
        capacity = None
        if n_workers is not None or n_threads != 1 or memory_limit is not None:
            require_whole("n_workers", n_workers := 1 if n_workers is None else n_workers, 1)
            require_whole("n_threads", n_threads, 1)
            capacity = Capacity(n_workers, n_threads, worker_memory(memory_limit, n_workers), is_cluster=True)
        return FitPlan(self, prepare_fit(self.get_params(), X, y, groups, batches, layer), capacity)

    def fit_delayed(self, X: Any, y: Any, groups: Any = None, *, batches: Any = None, layer: Any = None) -> Delayed:
        """Return the graph that `fit` computes, as a ``dask.delayed`` whose value is a fitted copy of this estimator.

        The arguments are checked now, which reads the labels and a few hundred samples. Data of up to 2,000 samples,
        and a list of studies, is also searched for copies of samples.

        Examples
        --------
        >>> len(model.fit_delayed(training, "label").compute().kept_)
        25
        """
        fitting = prepare_fit(self.get_params(), X, y, groups, batches, layer)
        graph, trained = fitting.graph(current_runner().capacity())
        finish = graph.send("names", fitting.finisher())
        return graph.delayed(graph.call("estimator", _fitted, clone(self), finish, trained))

    def update(
        self, X: Any, y: Any, *, scale: str = "auto", layer: Any = None, new_study: bool = False, batches: Any = None
    ) -> Self:
        """Learn more samples, and any new classes among them, without the training data. It needs ``updatable=True``.

        The genes' weights, the embedding and the members are fitted anew, from the merged sums of the classes.
        The list of genes, the scale, the calibration and the novelty cut stay. ``rename`` and ``hierarchy`` apply as
        they are now set, and a class whose children arrive gives way to them.

        Parameters
        ----------
        X, y, layer, batches
            As for `fit`: each of a list of studies, or of the ``batches``, is taken as a new study. Genes are matched
            by name.
        scale
            That of ``X``.
        new_study
            Take off the samples' common offset, which is measured in the classes that the model knows.

        Examples
        --------
        >>> growing = daskelm.ELMEnsembleClassifier(updatable=True, random_state=0).fit(training, "label")
        >>> growing.update(new, "label").summary()["samples"]
        400
        """
        reading = {"scale": scale, "layer": layer, "batches": new_study or None if batches is None else batches}
        return self._adopt(updated(model_of(self), X, y, self.get_params(), **reading))

    def adapt(
        self,
        X: Any,
        y: Any = None,
        *,
        prevalence: Shares | None = None,
        sensitivity: Mapping[Any, float] | None = None,
        scale: str = "auto",
        layer: Any = None,
    ) -> Self:
        """Measure a laboratory once, and return a new model that labels its later samples one at a time.

        Parameters
        ----------
        X, scale, layer
            The laboratory's samples, as for `annotate`.
        y
            Their labels, of which about three for each class are enough. Without any, ``X`` is a whole cohort.
        prevalence
            Without labels, each class's share of the cohort. It is otherwise assumed to be that of training.
        sensitivity
            One of two classes and the share of it to find, as in ``{"healthy": 0.9}``. The cut is set on the samples
            of that class, and no others are needed.

        Examples
        --------
        >>> site = model.adapt(new[:50], "label")
        >>> len(site.annotate(new[50:]))
        50
        """
        reading = {"scale": scale, "layer": layer, "prevalence": prevalence}
        return clone(self)._adopt(adapted(model_of(self), X, y, sensitivity, self.get_params(), **reading))

    def predict(
        self, X: Any, *, scale: str = "auto", layer: Any = None, batches: Any = None, prevalence: Shares | None = None
    ) -> Array:
        """Return the winner of the vote for each sample. The arguments are those of `annotate`.

        Examples
        --------
        >>> model.predict(new).shape
        (100,)
        """
        query = self._query(X, scale, layer=layer, batches=batches, prevalence=prevalence, with_match=False)
        return self.classes_[query.labels(verbose=self.verbose)]

    def predict_proba(
        self, X: Any, *, scale: str = "auto", layer: Any = None, batches: Any = None, prevalence: Shares | None = None
    ) -> Array:
        """Return calibrated probabilities (samples, classes). The arguments are those of `annotate`.

        The largest is that of `predict`'s label, unless ``sensitivity`` is set.

        Examples
        --------
        >>> model.predict_proba(new).shape
        (100, 3)
        """
        options = {"layer": layer, "batches": batches, "prevalence": prevalence, "with_match": False}
        query = self._query(X, scale, with_probabilities=True, **options)
        return np.concatenate([answers.probabilities for answers in query.answers(verbose=self.verbose)])

    def predict_members(
        self, X: Any, *, scale: str = "auto", layer: Any = None, batches: Any = None, prevalence: Shares | None = None
    ) -> pd.DataFrame:
        """Return each sample's label from each kept member, under its number. The arguments are those of `annotate`."""
        query = self._query(X, scale, layer=layer, batches=batches, prevalence=prevalence, with_members=True)
        labels = np.concatenate([answers.members for answers in query.answers(verbose=self.verbose)])
        ids = X.index if isinstance(X, pd.DataFrame) else ids_of(query.contents.table, 0, len(labels)).rename("sample")
        return pd.DataFrame(self.classes_[labels], ids, pd.Index(self.kept_, name="member"))

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        scale: str = "auto",
        layer: Any = None,
        batches: Any = None,
        prevalence: Shares | None = None,
    ) -> float:
        """Return the share of the labelled samples that `predict` gets right.

        ``y`` and ``sample_weight`` are each a value for every sample, or the name of a sample column of ``X``.
        With a hierarchy, any class below a sample's label is right.

        Examples
        --------
        >>> model.score(new, "label") > 0.8
        True
        """
        columns = {"y": required_labels(y), "sample_weight": sample_weight}
        query = self._query(X, scale, layer=layer, batches=batches, prevalence=prevalence, columns=columns)
        truth = nodes_of(renamed(query.values["y"], self.rename), self._model)
        # No class is right for an unknown label.
        is_right = np.pad(query.tree.holds, (0, 1))
        is_labelled, weights = truth >= 0, np.asarray(query.values.get("sample_weight", np.ones(len(truth))), float)
        if not weights[is_labelled].sum() > 0:
            raise DataError("No sample has both a label and a weight above 0, so there is nothing to score.")
        if not is_labelled.all():
            warn(f"{np.count_nonzero(~is_labelled):,} of {len(truth):,} samples have no label and are not scored.")
        if not is_right[pd.unique(truth)].any():
            warn(f"No label in y is one of the model's classes ({listing(self.classes_)}), so the score is 0.")
        labels = query.labels(verbose=self.verbose)
        return float(np.average(is_right[truth, labels], weights=np.where(is_labelled, weights, 0)))

    def validate(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        scale: str = "auto",
        layer: Any = None,
        batches: Any = None,
        prevalence: Shares | None = None,
        n_permutations: int = 0,
        positive: Any = None,
    ) -> Evaluation:
        """Score the fitted model on another data set, with the tables and the report of `cross_validate`.

        Parameters
        ----------
        y, groups
            As for `fit`. Samples without a label, or of a class that the model lacks, are left out with a warning.
            Those labelled with a parent count only in ``levels``. Intervals and permutations keep groups whole.
        scale, layer, batches, prevalence
            As for `annotate`. Each of several batches also gets its own scores.
        n_permutations
            Score the labels against so many permutations of the truth, for a ``p_value``.
        positive
            As for `cross_validate`.

        Examples
        --------
        >>> model.validate(new, "label").metrics.columns.tolist()
        ['estimate', 'low', 'high']
        """
        columns = {"y": required_labels(y), "groups": groups}
        reading: dict[str, Any] = {"scale": scale, "layer": layer, "batches": batches, "prevalence": prevalence}
        query = self._query(X, with_probabilities=True, columns=columns, **reading)
        arguments = {"y": y, "groups": groups} | reading | {"n_permutations": n_permutations, "positive": positive}
        return validate_model(self._model, query, arguments, self.rename, verbose=self.verbose)

    def annotate(
        self,
        X: Any,
        *,
        scale: str = "auto",
        layer: Any = None,
        batches: Any = None,
        prevalence: Shares | None = None,
        min_confidence: float | str = Thresholds.min_confidence,
        novelty_quantile: float | str = Thresholds.novelty_quantile,
        unassigned: str = Thresholds.unassigned,
        clusters: Any = None,
        key_added: str | None = None,
    ) -> pd.DataFrame:
        """Label the samples, and say which of the labels to trust.

        Parameters
        ----------
        X
            As in `fit`. Genes are matched by name where both sides have names. Each of a list of data sets has its own
            genes and scale, and their samples come in turn.
        scale
            That of ``X``, which need not be the training data's.
        layer
            As in `fit`.
        batches
            True aligns ``X`` to the training data as one batch, or each of a list as one. A column's name or a
            value for each sample aligns several. A sample's label then depends on its batch. By default each sample is
            judged alone.
        prevalence
            Each class's share of a bulk cohort's batches, which is otherwise assumed to be that of training. It
            informs only the alignment. The mix of cells is inferred.
        min_confidence
            A sample whose label is less probable than this is left unassigned, or given the deepest parent in the
            hierarchy whose classes together are that probable. "auto" is two thirds, or for a cell as little as
            a half if that is twice the next class's.
        novelty_quantile
            With "auto", a sample whose ``match`` is low is unlike training, and so is an odd bulk sample of the
            training platform. A number replaces that: a sample must then resemble its class more than this share of
            held-out training samples did, and 0 turns the test off.
        unassigned
            The word for no call.
        clusters
            A column's name, or each sample's cluster. It adds ``cluster_call``: the call of more than half of the
            cluster's samples, or else ``unassigned``.
        key_added
            Also write into the AnnData ``X``. For "type", ``obs`` gets ``type_label``, ``type_call``,
            ``type_confidence``, ``type_reason`` and ``type_cluster_call``, and ``obsm`` gets ``type_probability``,
            ``X_type`` and ``type_checksums``. Only what an earlier run wrote, unchanged, is ever replaced.

        Returns
        -------
        DataFrame
            ``label``, the vote's winner; ``call``, that label as text or ``unassigned``; ``confidence``, the label's
            probability; ``agreement``, the share of the kept members that gave it; ``reason``: "empty sample",
            "unlike training", "low confidence", "assumed mix", "other platform", "single marker", or empty; and
            ``match``: for a cell, how far its label's markers are raised, from 0 as in other classes to 1 as in its
            own; for a bulk sample, its correlation with the training tissue.

        Examples
        --------
        >>> calls = model.annotate(new)
        >>> calls.columns.tolist()
        ['label', 'call', 'confidence', 'agreement', 'reason', 'match']
        >>> trusted = calls[calls["call"] != "unassigned"]
        """
        thresholds = self._checked(Thresholds(min_confidence, novelty_quantile, unassigned))
        options = {"layer": layer, "batches": batches, "prevalence": prevalence, "clusters": clusters}
        if key_added is not None:
            check_key(X, key_added)
            query = self._query(X, scale, with_embedding=True, **options)
            return annotate_in_place(X, key_added, query, thresholds, verbose=self.verbose)
        table = pd.concat(list(self._query(X, scale, **options).tables(thresholds, verbose=self.verbose)))
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    def annotate_lazy(
        self,
        X: Any,
        *,
        scale: str = "auto",
        layer: Any = None,
        batches: Any = None,
        prevalence: Shares | None = None,
        min_confidence: float | str = Thresholds.min_confidence,
        novelty_quantile: float | str = Thresholds.novelty_quantile,
        unassigned: str = Thresholds.unassigned,
        clusters: Any = None,
        embedding: bool = False,
    ) -> xarray.Dataset:
        """Return `annotate`'s columns as an ``xarray.Dataset`` of Dask arrays over ``sample``.

        It also has ``probability``, by ``sample`` and ``classes``.
        The values are read when the result is computed, and its ``to_zarr`` writes from the workers. ``embedding``
        adds the coordinates that the members see, by ``sample`` and ``dimension``.

        Examples
        --------
        >>> model.annotate_lazy(new)["probability"].dims
        ('sample', 'classes')
        """
        from daskelm._api.querying.lazy import lazy_calls

        thresholds = self._checked(Thresholds(min_confidence, novelty_quantile, unassigned))
        options = {"layer": layer, "batches": batches, "prevalence": prevalence, "clusters": clusters}
        return lazy_calls(
            self._query(X, scale, with_probabilities=True, with_embedding=embedding, **options), thresholds
        )

    def explain(
        self,
        top: int = 20,
        *,
        samples: Any = None,
        scale: str = "auto",
        layer: Any = None,
        batches: Any = None,
        prevalence: Shares | None = None,
    ) -> pd.DataFrame:
        """List the ``top`` genes of each class, or those behind the label of each of some ``samples``.

        The samples are read and aligned as `annotate` would, with the same arguments.

        Returns
        -------
        DataFrame
            ``label``; ``gene``; ``weight``, the gene's part in the class's score, positive where more of the gene
            speaks for the class; and ``stability``, the share of the kept members reading it that have it in their
            own top, with that sign. Where the data had symbols beside its ids, ``gene`` is the symbol and ``gene_id``
            follows.
            For samples: ``sample``, ``label``, ``gene`` and ``contribution``, by which the gene's distance from its
            training mean raises the label's score.

        Examples
        --------
        >>> model.explain(top=5).columns.tolist()
        ['label', 'gene', 'weight', 'stability']
        >>> len(model.explain(top=5, samples=new[:2]))
        10
        """
        if samples is not None:
            query = self._query(samples, scale, layer=layer, batches=batches, prevalence=prevalence)
            return pd.concat(sample_explanations(self._model, query, top, verbose=self.verbose), ignore_index=True)
        return explanation(model_of(self), top)

    fit_markers = seeding.fit_markers
    fit_profiles = seeding.fit_profiles
    annotate_to = writing.annotate_to
    explain_to = writing.explain_to

    def summary(self, *, history: bool = True) -> Summary:
        """Say what the model holds, as ``daskelm inspect`` does; with ``history``, its studies and updates too."""
        return Summary(summarise_model(model := self._as_saved()) | (summarise_history(model) if history else {}))

    def report(self, path: Location) -> None:
        """Write one self-contained HTML file about the model. It needs the ``report`` extra.

        Its scores are of the selection samples, and so optimistic. `cross_validate`'s report has those of test folds.
        """
        write_report(path, model_findings(model_of(self)), model_facts(self._model))

    def save(self, path: Location) -> None:
        """Write the model to a file or URL, for `load_model`. An earlier file is replaced only by a whole one.

        Examples
        --------
        >>> model.save("cells.delm")
        >>> daskelm.load_model("cells.delm").classes_.tolist()
        ['class1', 'class2', 'class3']
        """
        save_model(self._as_saved(), path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _html_repr(self) -> str:
        """scikit-learn's ``_repr_html_`` and ``_repr_mimebundle_`` both show this, unless its display is "text"."""
        if not hasattr(self, "_model"):
            return estimator_html_repr(self)
        return card(f"{type(self).__name__}, fitted", model_facts(self._model))

    def _adopt(self, model: Model) -> Self:
        self._model, selection = model, model.ensemble.selection
        self.classes_ = model.classes
        self.kept_ = selection.pruning.kept
        self.disagreement_, self.double_fault_ = selection.disagreement, selection.double_fault
        self.n_selection_, self.selection_score_ = selection.n_samples, selection.score
        self.diversity_ = selection.diversity
        self.recipe_, self.scale_ = model.recipe, model.ensemble.scale.given
        self.n_features_in_ = model.n_genes
        for name in ("feature_names_in_", "panel_"):
            self.__dict__.pop(name, None)
        if model.gene_ids is not None:
            self.feature_names_in_ = np.array(model.gene_ids, object)
        if model.parameters.panel is not None:
            self.panel_ = model.panel
        return self

    def _as_saved(self) -> Model:
        settings = checked_parameters(self.get_params(), model_of(self).parameters.random_state)
        return replace(self._model, settings=settings)

    def _checked(self, thresholds: Thresholds) -> Thresholds:
        thresholds.check(tree_of(model_of(self)).names)
        return thresholds

    def _query(self, X: Any, scale: str = "auto", **options: Any) -> Query:
        return prepare_query(model_of(self), X, scale, min_coverage=self.min_coverage, device=self.device, **options)


def model_of(estimator: ELMEnsembleClassifier) -> Model:
    check_is_fitted(estimator)
    return estimator._model


def _fitted(estimator: ELMEnsembleClassifier, finish: Callable[[Trained], Model], trained: Trained) -> Any:
    return clone(estimator)._adopt(finish(trained))


def load_model(path: Location) -> ELMEnsembleClassifier:
    """Read a model that `ELMEnsembleClassifier.save` or ``daskelm train`` wrote. Nothing in the file is executed."""
    model = read_model(path)
    return ELMEnsembleClassifier(**model.settings.keywords())._adopt(model)
