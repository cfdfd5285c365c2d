"""Cross-validation in which nothing that is fitted sees a test sample."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.data.dataset import Dataset
from daskelm._api.data.objects import contents_of
from daskelm._api.estimator import ELMEnsembleClassifier
from daskelm._api.training.fitting import Fitting, prepare_fit
from daskelm._api.validation.result import Evaluation
from daskelm._api.validation.splitters import given_splits
from daskelm._api.validation.tables import Counts, Design, Trial, positive_class, precision_for
from daskelm._core.arrays import Array, random_stream
from daskelm._core.evidence.intervals import permuted_labels
from daskelm._core.splits import assign_folds
from daskelm._data.contents import Hints
from daskelm._data.labels.targets import Targets
from daskelm._data.lazy_table import ids_of
from daskelm._errors import DataError, listing, require_whole, warn
from daskelm._graphs.graph import Graph
from daskelm._graphs.training import Trained, add_training
from daskelm._graphs.validation import Fold, add_fold, outcome_of
from daskelm._plan.memory import Capacity, Memory, Stage, plan_memory
from daskelm._plan.plan import Plan
from daskelm._runtime.choosing import require_device, running_on
from daskelm._runtime.runner import Runner

logger = logging.getLogger(__name__)

# Above this many samples the luck of one split is small beside the cost of another.
REPEATED_UP_TO = 2_000


def cross_validate(
    estimator: ELMEnsembleClassifier,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    batches: Any = None,
    layer: Any = None,
    n_folds: int = 5,
    n_repeats: int | None = None,
    cv: Any = None,
    baseline: bool = True,
    compare: bool = False,
    sweep: Iterable[int] | None = None,
    n_permutations: int = 0,
    positive: Any = None,
) -> Evaluation:
    """Estimate how well an estimator labels samples that it has not seen.

    Folds are stratified, and follow from the estimator's ``random_state``. The scale, the embedding, the pruning and
    the calibration are all fitted inside each fold. Folds run side by side, and large data is never loaded whole.

    Parameters
    ----------
    estimator
        It gives the settings, and is not changed.
    X, y, groups, layer
        As for `ELMEnsembleClassifier.fit`. The samples of one group are never in both training and test.
    batches
        As for `fit`. With batches, or a list of studies, each is left out in turn and aligned as `annotate` would;
        ``n_folds`` and ``n_repeats`` are then not used.
    n_folds, n_repeats
        By default the folds are drawn 3 times for up to 2,000 samples, and otherwise once.
    cv
        Folds of your own, in their place: a scikit-learn splitter, a list of (train, test) rows, or the name of a
        sample column that gives each sample's fold. A group that it tests is left out of that fold's training.
    baseline
        Also score a logistic regression on the same folds.
    compare
        Also score the discriminant alone, one member, the whole vote and every pruning rule, from each fold's one pool.
    sweep
        Numbers of hidden nodes. Each is scored with every odd number of kept members.
    n_permutations
        Repeat it all so many times on permuted labels, for a ``p_value``.
    positive
        Of two classes, the one whose sensitivity, specificity and ROC curve are given. By default it is the one that
        the estimator's ``sensitivity`` names, or else the second in sorted order.

    Examples
    --------
    >>> import daskelm
    >>> cells, model = daskelm.simulate(300, 200, 3, density=0.3), daskelm.ELMEnsembleClassifier(11, random_state=0)
    >>> result = daskelm.cross_validate(model, cells, "label", n_folds=3, n_repeats=1)
    >>> result.scores.index.tolist()
    ['daskelm', 'logistic regression']
    """
    if not isinstance(estimator, ELMEnsembleClassifier):
        raise DataError(
            f"cross_validate takes an ELMEnsembleClassifier, not {type(estimator).__name__}. "
            "For others, use scikit-learn's."
        )
    hidden = () if sweep is None else _checked_sweep(sweep)
    require_whole("n_folds", n_folds, 2)
    require_whole("n_repeats", 1 if n_repeats is None else n_repeats, 1)
    require_whole("n_permutations", n_permutations, 0)
    require_device(estimator.device)
    if isinstance(cv, str):
        # The column is taken out first, or a table's would count as a gene.
        contents = contents_of(X, Hints(columns=tuple(x for x in (y, groups, cv) if isinstance(x, str))), layer)
        X, layer = Dataset(lambda _: contents, Hints()), None
    whole = prepare_fit(estimator.get_params(), X, y, groups, batches, layer, is_tested=True)
    whole = replace(whole, targets=whole.targets.loaded())
    contents, targets, plan = whole.contents, whole.targets, whole.plan
    n_samples = int(targets.sizes.sum())
    left_out = _batches_to_leave_out(whole)
    n_repeats = 1 if left_out else int(n_repeats or (3 if n_samples <= REPEATED_UP_TO else 1))
    if cv is None:
        n_folds = _feasible_folds(len(left_out) or int(n_folds), targets, by_batch=bool(left_out))
    else:
        splits = given_splits(cv, whole, has_groups=groups is not None)
        n_repeats = splits.n_repeats
        n_folds = len(splits.rows) // n_repeats
    design = Design(
        n_folds=n_folds,
        n_repeats=n_repeats,
        n_groups=None if targets.groups is None else len(np.unique(targets.groups[targets.labels >= 0])),
        baseline=_describe_baseline(whole.plan, n_samples - n_samples // n_folds) if baseline else None,
        compare=compare,
        sweep=hidden,
        batches=tuple(left_out.values()),
        n_permutations=int(n_permutations),
        positive=positive_class(positive, targets.classes),
        has_groups=groups is not None,
        splits=None if cv is None else splits,
    )
    logger.info("Recipe: %s. Scale: %s.", plan.recipe.name, plan.scale.describe())
    with running_on(contents, "Cross-validating", verbose=estimator.verbose) as runner:
        memory = _plan_memory(whole, design, runner.capacity())
        memory.require_fit()
        folds = _folds(whole, design, left_out, precision_for(n_samples * design.n_repeats, len(targets.classes)))
        waves = _waves(folds, memory, design)
        # A report shows the matrices and the genes of the model that `fit` would give.
        trials, (trained,) = _run(runner, memory, whole, next(waves), design, [plan])
        trials += [trial for wave in waves for trial in _run(runner, memory, whole, wave, design, [])[0]]
        permuted = list(_permuted_scores(runner, memory, whole, design, left_out))
    ids = ids_of(contents.table, 0, len(contents.table))
    return Evaluation(design, trials, targets, ids, whole.finisher()(trained), permuted)


def _waves(folds: Iterator[Fold], memory: Memory, design: Design) -> Iterator[list[Fold]]:
    while wave := list(islice(folds, max(memory.fits_at_once // (1 + len(design.sweep)), 1))):
        yield wave


def _run(
    runner: Runner, memory: Memory, whole: Fitting, wave: list[Fold], design: Design, others: list[Plan]
) -> tuple[list[Trial], list[Trained]]:
    """Some folds and any other fits in one graph, in which they share the blocks."""
    graph, matrix = Graph(memory), whole.contents.matrix
    parts = [add_fold(graph, matrix, fold, baseline=bool(design.baseline), compare=design.compare) for fold in wave]
    wanted = [*chain(*parts), *(add_training(graph, matrix, plan).outcome for plan in others)]
    results = iter(runner.compute(graph, wanted))
    outcomes = [outcome_of(list(islice(results, len(of_fold)))) for of_fold in parts]
    return [Trial(np.flatnonzero(f.truth >= 0), x) for f, x in zip(wave, outcomes, strict=True)], list(results)


def _permuted_scores(
    runner: Runner, memory: Memory, whole: Fitting, design: Design, left_out: Iterable[int]
) -> Iterator[float]:
    """The balanced accuracy of the same cross-validation, without its rivals, on each permutation of the labels."""
    targets, design = whole.targets, replace(design, baseline=None, compare=False, sweep=())

    def folds() -> Iterator[Fold]:
        for number in range(design.n_permutations):
            rng = random_stream(whole.plan.parameters.random_state, "permutation", number)
            labels = permuted_labels(
                targets.labels, targets.groups, whole.batching.codes if whole.batching else None, rng
            )
            permuted.append(labels)
            yield from _folds(replace(whole, targets=replace(targets, labels=labels)), design, left_out, None)

    permuted: deque[Array] = deque()
    trials = (t for wave in _waves(folds(), memory, design) for t in _run(runner, memory, whole, wave, design, [])[0])
    for _ in range(design.n_permutations):
        own = list(islice(trials, design.n_folds * design.n_repeats))
        tested = permuted.popleft()[np.concatenate([trial.rows for trial in own])]
        sizes = np.bincount(tested, minlength=len(targets.classes)) // design.n_repeats
        yield float(Counts.of(own, design).pooled(sizes)["balanced_accuracy"].iloc[0])


def _folds(whole: Fitting, design: Design, left_out: Iterable[int], precision: type | None) -> Iterator[Fold]:
    for is_training, is_test, batch in _splits(whole, design, left_out):
        yield replace(_plan_fold(whole, is_training, is_test, design.sweep, batch), precision=precision)


def _checked_sweep(sweep: Any) -> tuple[int, ...]:
    hidden = list(sweep) if isinstance(sweep, Iterable) else []
    if not hidden or not all(isinstance(n, Integral) and int(n) >= 1 for n in hidden):
        raise DataError(f"sweep is {sweep!r}; it must list numbers of hidden nodes, such as 10, 20, 50.")
    return tuple(sorted(set(map(int, hidden))))


def _batches_to_leave_out(whole: Fitting) -> dict[int, str]:
    if whole.batching is None:
        return {}
    used, groups = whole.targets.labels >= 0, whole.targets.groups
    codes = whole.batching.codes[used]
    if len(batches := np.unique(codes).tolist()) < 2:
        raise DataError(
            "Only one batch has labelled samples of its own, so none can be left out. Label another, or give that one "
            "alone."
        )
    if groups is not None and pd.Series(codes).groupby(groups[used]).nunique().max() > 1:
        warn("Some groups have samples in several batches, and so in both training and test. The scores lean high.")
    return {batch: whole.batching.names[batch] for batch in batches}


def _feasible_folds(n_folds: int, targets: Targets, *, by_batch: bool) -> int:
    used = targets.labels >= 0
    n_units = int(used.sum()) if targets.groups is None else len(np.unique(targets.groups[used]))
    n_units = n_folds if by_batch else n_units
    if n_units < n_folds:
        units = "samples" if targets.groups is None else "groups"
        warn(f"There are only {n_units} {units}, so there are {n_units} folds.")
    if (targets.sizes < 5).any():
        warn(
            f"These classes have fewer than 5 samples, so their scores say little: "
            f"{listing(targets.classes[targets.sizes < 5], 8)}."
        )
    return min(n_folds, n_units)


def _splits(whole: Fitting, design: Design, left_out: Iterable[int]) -> Iterator[tuple[Array, Array, int | None]]:
    """Yield masks of each fold's training and test samples, and its batch."""
    targets = whole.targets
    if design.splits:
        rows = np.arange(len(targets.labels))
        yield from ((np.isin(rows, training), np.isin(rows, test), None) for training, test in design.splits.rows)
    elif batching := whole.batching:
        yield from ((batching.codes != batch, batching.codes == batch, batch) for batch in left_out)
    else:
        for repeat in range(design.n_repeats):
            rng = random_stream(whole.plan.parameters.random_state, "cross-validation", repeat)
            folds = assign_folds(targets.labels, targets.groups, design.n_folds, rng)
            yield from ((folds != fold, folds == fold, None) for fold in range(design.n_folds))


def _plan_fold(whole: Fitting, is_training: Array, is_test: Array, sweep: tuple[int, ...], batch: int | None) -> Fold:
    labels, groups = np.where(is_training, whole.targets.labels, -1), whole.targets.groups
    if np.count_nonzero(labels >= 0) < 2:
        raise DataError("A fold would leave a single sample to train on. Add samples, or split the largest group.")
    # With one group left, the inner folds can only split it.
    groups = groups if groups is not None and len(np.unique(groups[labels >= 0])) > 1 else None
    targets = replace(whole.targets, labels=labels, groups=groups)
    n_hidden = whole.plan.parameters.n_hidden
    first, *swept = (whole.replanned(targets, n_nodes) for n_nodes in (n_hidden, *sweep))
    return Fold(first, np.where(is_test, whole.targets.labels, -1), swept, batch)


def _plan_memory(whole: Fitting, design: Design, capacity: Capacity) -> Memory:
    is_wider = max(design.sweep, default=0) > whole.plan.pool.n_hidden
    memory = plan_memory(whole.replanned(whole.targets, design.sweep[-1]) if is_wider else whole.plan, capacity)
    n_samples, width = whole.plan.baseline_size(int(whole.targets.sizes.sum()))
    baseline = {"baseline": Stage(20 * n_samples * width, 0, 0, "leave it out (--no-baseline)")}
    return replace(memory, stages=memory.stages | (baseline if design.baseline else {}), keeps_nodes=False)


def _describe_baseline(plan: Plan, n_samples: int) -> str:
    n_drawn, width = plan.baseline_size(n_samples)
    genes = "the same scaled genes" if width == plan.layout.row_values else f"the top {width:,} genes"
    draw = f", trained on {n_drawn:,} of each fold's samples" if n_drawn < n_samples else ""
    return f"class-weighted logistic regression on {genes}{draw}"
