"""A model learns new samples without its old ones: their sums are merged, and it is trained again."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.data.labelling import Batching, required_labels
from daskelm._api.data.naming import giving_way, on_leaves, renamed
from daskelm._api.describing.contradictions import contradicted
from daskelm._api.querying.preparing import prepare_query
from daskelm._api.querying.query import Query
from daskelm._api.training.parameters import checked_parameters, trainable
from daskelm._api.training.provenance import study_of, today, trained_on, value_sum_of
from daskelm._api.training.relearning import grown, relearn
from daskelm._core.align.cohorts import ToReference
from daskelm._core.arrays import Array, by_batch, join_rows
from daskelm._core.evidence.contradictions import better_names
from daskelm._core.evidence.metrics import balanced_accuracy, confusion_matrix
from daskelm._data.contents import Contents
from daskelm._data.labels.targets import Targets, with_new_classes
from daskelm._errors import DataError, listing, text_of, warn
from daskelm._model.ensemble import Model
from daskelm._model.parameters import Parameters
from daskelm._model.predictor import Answers
from daskelm._model.provenance import Update
from daskelm._runtime.choosing import require_device, running_on


def updated(model: Model, X: Any, y: Any, given: Mapping[str, Any], **reading: Any) -> Model:
    """Return the model that has also learned these samples, with the parameters that are now ``given``.

    ``reading`` is for `prepare_query`. Each batch, and each of a list of studies, loses its own offset.
    """
    ensemble, parameters = model.ensemble, _for_update(model, given)
    if ensemble.stats is None or ensemble.variation is None:
        raise DataError("This model keeps no sums to add to. Train it again with --updatable.")
    if ensemble.site:
        raise DataError("This model is adapted to a laboratory. Update the original one, and adapt that again.")
    # New samples need not have training's column of parents.
    tree = given["hierarchy"]
    columns = {
        "y": required_labels(y),
        "hierarchy": tree if isinstance(tree, str) and tree != model.parameters.hierarchy else None,
    }
    query = prepare_query(
        model, X, columns=columns, min_coverage=parameters.min_coverage, device=parameters.device, **reading
    )
    # The labels measure a batch's offset, so nothing need be assumed of its classes.
    answers = join_rows(list(replace(query, is_aligned=False).answers(verbose=parameters.verbose)))
    named, hierarchy, n_coarse = _on_leaves(query, given["rename"], tree, model)
    classes, places, labels = with_new_classes(named, model.classes, n_coarse)
    targets = Targets(classes, labels, None, hierarchy=hierarchy)
    labels = _without_empty(targets, places, answers.is_empty)
    query = _on_its_platforms(query, answers, labels, places)
    _warn_of_discord(answers, labels, places, classes, new_study=query.batching is not None)
    if seen := trained_on(model, query.parts(targets)):
        warn(f"The new samples seem to be those of {seen}, which the model has learned already. They now count twice.")
    kept, added = _leaves(classes, hierarchy, model), [text_of(label) for label in np.delete(classes, places)]
    _check_classes(model, query, labels, places, added, hierarchy)
    leaves = replace(targets, classes=classes[kept], labels=pd.Index(kept).get_indexer(labels))
    with running_on(query.contents, "Updating", verbose=parameters.verbose) as runner:
        stats, variation = grown(ensemble.stats, ensemble.variation, query, labels, places, kept, len(classes), runner)
        after, rows, relearned = relearn(model, stats, variation, query, leaves, parameters, runner)
    is_alike = not added and parameters == replace(
        model.parameters, device=parameters.device, verbose=parameters.verbose
    )
    if is_alike and balanced_accuracy(relearned, labels[rows]) < balanced_accuracy(answers.labels[rows], labels[rows]):
        warn(
            "The model as it was labels the new samples better than one that has learned them does, so their sums are "
            "added, but its members stay. To gain from them, train again on all the data."
        )
        after = ensemble
    unconfirmed = np.flatnonzero(np.isin(kept, places[ensemble.limits.unconfirmed])).tolist()
    after = replace(after, limits=replace(after.limits, unconfirmed=unconfirmed))
    ensemble = replace(after, stats=stats, variation=variation if parameters.updatable else None)
    sizes = np.bincount(labels[labels >= 0], minlength=len(classes))
    updates = [_record(model, *part, added) for part in query.parts(replace(targets, labels=labels))]
    sizes[places] += model.class_sizes
    return replace(
        model,
        ensemble=ensemble,
        classes=classes[kept],
        class_sizes=sizes[kept],
        hierarchy=hierarchy,
        # These two say how training's labels were read.
        parameters=replace(parameters, rename=model.parameters.rename, hierarchy=model.parameters.hierarchy),
        provenance=replace(model.provenance, updates=[*model.provenance.updates, *updates]),
    )


def _for_update(model: Model, given: Mapping[str, Any]) -> Parameters:
    before, now = model.parameters, checked_parameters(given, model.parameters.random_state)
    for name in ("recipe", "scale", "panel", "sensitivity") if model.ensemble.variation else ():
        if getattr(now, name) != getattr(before, name):
            raise DataError(
                f"{name} has been changed since training, and an update cannot change it. Set it back to "
                f"{getattr(before, name)!r}, or train again."
            )
    require_device(now.device)
    return trainable(now) if model.ensemble.variation else now


def _on_its_platforms(query: Query, answers: Answers, labels: Array, known: Array) -> Query:
    """Return the query as it is learned. Only samples of known classes can show that a batch is of another platform.

    Such a batch is read by its ranks and loses its offset. Any other is read as it is, however new its classes look.
    """
    transforms, batching = list(query.predictor.transforms), query.batching
    codes, is_known = query.batches, np.isin(labels, known)
    for batch, rows in by_batch(codes):
        if (step := transforms[batch].step(ToReference)) is None:
            continue
        is_mapped = answers.is_mapped[rows[is_known[rows]]]
        if not query.is_matched[batch] or (len(is_mapped) and is_mapped.mean() > 0.5):
            as_they_are = np.ones(len(step.genes)), np.zeros(len(step.genes))
            transforms[batch] = transforms[batch].including(replace(step, correction=as_they_are, maps_all=True))
            batching = batching or Batching([query.contents.name], codes)
        else:
            transforms[batch] = transforms[batch].without(ToReference)
    return replace(query, predictor=replace(query.predictor, transforms=transforms), batching=batching)


def _check_classes(
    model: Model, query: Query, labels: Array, known: Array, added: list[str], hierarchy: list[list[str]]
) -> None:
    for batch, rows in by_batch(query.batching.codes) if query.batching else ():
        if (labels[rows] >= 0).any() and not np.isin(labels[rows], known).any():
            raise DataError(
                f"The samples of {query.batching and query.batching.names[batch]!r} share no class with the model, so "
                "their platform cannot be told from their biology. Add samples of a known class; or, if they were "
                "measured as training was, give them alone and on its scale, without --new-study or --batch."
            )
    if added:
        warn(
            f"New classes: {listing(added, 12)}. If one is another word for a known class, rename it first (--rename)."
        )
    if model.hierarchy and (roots := [name for name in added if name not in dict(hierarchy)]):
        warn(f"The hierarchy gives {listing(roots)} no parent. Name one with --hierarchy, unless that is meant.")


def _record(model: Model, contents: Contents, targets: Targets, added: list[str]) -> Update:
    value_sum = value_sum_of(contents, targets, model.parameters.panel_genes)
    study = study_of(contents.name, contents, targets, value_sum=value_sum)
    return Update(
        today(), replace(study, samples=int(targets.sizes.sum())), [x for x in added if x in dict(study.classes)]
    )


def _without_empty(targets: Targets, known: Array, is_empty: Array) -> Array:
    labels = np.where(is_empty, -1, targets.labels)
    sizes = np.bincount(labels[labels >= 0], minlength=len(targets.classes))
    if not sizes.any() or np.any(np.delete(sizes, known) < 2):
        raise DataError(
            "Too few of the new samples have any value for the model's genes: a new class needs 2. Check the matrix, "
            "and --layer."
        )
    if n_empty := int(targets.sizes.sum() - sizes.sum()):
        warn(f"{n_empty:,} of the new samples have only zeros or missing values, and are left out.")
    if sizes.sum() < 3:
        warn(
            "So few new samples can be worked out from the updated model's file, which holds means from before and "
            "after. Add more before you share it."
        )
    return labels


def _warn_of_discord(answers: Answers, labels: Array, known: Array, classes: Array, *, new_study: bool) -> None:
    """The model as it is has not seen the new samples, so they test it, and it tests their labels."""
    if not (rows := np.isin(labels, known)).any():
        return
    confusion = confusion_matrix(known[answers.labels[rows]], labels[rows], len(classes))
    if pairs := better_names(confusion, known):
        warn(contradicted("the new samples", "the model as it was", pairs, classes))
    elif not new_study and np.mean(answers.is_unlike[rows]) > 0.5:
        warn(
            "Most of the new samples of known classes are unlike training, and the difference is learned as part of "
            "their classes. If they are from another study, give --new-study; if of another tissue, leave them out."
        )


def _on_leaves(query: Query, rename: Any, tree: Any, model: Model) -> tuple[Any, list[list[str]], int]:
    labels, column = renamed(query.values["y"], rename), None
    if "hierarchy" in query.values:
        column = renamed(query.values["hierarchy"], rename)
    elif isinstance(tree, str) and tree in query.contents.table.columns:
        column = renamed(query.contents.column(tree), rename)
    elif tree is None or isinstance(tree, str):
        tree = {}
    return on_leaves(labels, tree, column, query.contents, drop_rare=False, model=model)


def _leaves(classes: Array, hierarchy: list[list[str]], model: Model) -> Array:
    """Return the numbers of the classes that do not give way to their children."""
    names = list(map(text_of, classes))
    is_parent = np.isin(names, list(giving_way(names, dict(hierarchy), model)))
    if np.count_nonzero(~is_parent) < 2:
        raise DataError(f"--hierarchy leaves only one of the classes ({listing(names)}) as a leaf. Two are needed.")
    if is_parent.any():
        warn(
            f"{listing(classes[is_parent])} will be known only by the children that the new samples bring, since the "
            "model learns from the leaves. It can still be a call."
        )
    return np.flatnonzero(~is_parent)
