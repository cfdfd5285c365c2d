"""A fitted model's scores on another data set."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.data.copies import allowing_for_copies
from daskelm._api.data.naming import nodes_of, pairs_of, renamed
from daskelm._api.describing.contradictions import contradicted
from daskelm._api.describing.summary import describe_counts
from daskelm._api.querying.query import Query
from daskelm._api.training.provenance import trained_on
from daskelm._api.validation.result import Evaluation
from daskelm._api.validation.tables import Design, Trial, positive_class, precision_for
from daskelm._core.arrays import Array, by_batch, join_rows, random_stream, take_rows
from daskelm._core.evidence.contradictions import better_names
from daskelm._core.evidence.intervals import permuted_labels
from daskelm._core.evidence.metrics import balanced_accuracy, hits_by_class
from daskelm._data.blocks import preview_of
from daskelm._data.labels.targets import Targets, encode_groups
from daskelm._errors import DataError, listing, require_whole, text_of, warn
from daskelm._graphs.validation import Outcome, Tested
from daskelm._model.ensemble import Model
from daskelm._model.predictor import Answers
from daskelm._report.findings import External


def validate_model(model: Model, query: Query, arguments: dict[str, Any], rename: Any, *, verbose: bool) -> Evaluation:
    """``arguments`` are those of `ELMEnsembleClassifier.validate`, but for X."""
    require_whole("n_permutations", n_permutations := arguments["n_permutations"], 0)
    given = renamed(query.values["y"], rename)
    nodes, n_classes = nodes_of(given, model), len(model.classes)
    targets, left_out = _targets(query, given, nodes, query.values.get("groups"))
    positive = positive_class(arguments["positive"], model.classes)
    targets = allowing_for_copies(query.contents, preview_of(query.contents), targets)
    rows, precision = np.flatnonzero(targets.labels >= 0), precision_for(len(targets.labels), n_classes)
    blocks = query.answers(verbose=verbose)
    answers = join_rows([replace(x, probabilities=x.probabilities.astype(precision)) for x in blocks])
    codes = query.batches
    parts = {batch: rows[at] for batch, at in by_batch(codes[rows])}
    source = query.contents.name
    # The last row takes the samples of an unknown label, or of none.
    by_node = np.zeros((len(query.tree.names) + 1, n_classes), np.int64)
    np.add.at(by_node, (nodes, answers.labels), 1)
    facts = _facts(model, query, targets, left_out, answers)
    pairs = [] if rename is None else pairs_of("rename", rename)
    if seen := trained_on(model, query.parts(targets)):
        warn(
            f"{source} seems to be the model's training data, on which its scores say nothing. Cross-validate instead."
        )
        facts["caution"] = f"the data seems to be {seen}, from which the model has learned"
    if pairs_taken := better_names(by_node[:n_classes], np.flatnonzero(targets.sizes)):
        warn(contradicted(source, "the model", pairs_taken, model.classes))
    other_rename = None if pairs == list(map(list, model.parameters.rename or ())) else pairs
    design = Design(
        n_folds=len(parts),
        n_repeats=1,
        n_groups=None if targets.groups is None else len(np.unique(targets.groups[rows])),
        baseline=None,
        compare=False,
        sweep=(),
        batches=tuple(query.batching.names[batch] for batch in parts) if query.batching and len(parts) > 1 else (),
        n_permutations=int(n_permutations),
        positive=positive,
        has_groups=arguments["groups"] is not None,
        external=External(source, facts, _plain(arguments), other_rename, by_node[n_classes:-1], query.is_aligned),
    )
    permuted = []
    for number in range(design.n_permutations):
        rng = random_stream(model.parameters.random_state, "permutation", number)
        labels = permuted_labels(targets.labels, targets.groups, codes, rng)
        permuted.append(balanced_accuracy(answers.labels[rows], labels[rows]))
    trials = [_trial(model, answers, targets.labels, at) for at in parts.values()]
    return Evaluation(design, trials, targets, query.contents.samples.index, model, permuted)


def _targets(query: Query, given: Any, nodes: Array, groups: Any) -> tuple[Targets, list[str]]:
    """With what is said of the samples that cannot be scored."""
    classes, is_unknown = query.classes, nodes == len(query.tree.names)
    is_coarse, truth = (nodes >= len(classes)) & ~is_unknown, np.where(nodes < len(classes), nodes, -1)
    unknown, coarse = (listing(map(text_of, pd.unique(np.asarray(given, object)[x]))) for x in (is_unknown, is_coarse))
    if (truth < 0).all() and is_coarse.any():
        raise DataError(
            f"The labels ({coarse}) are only parents of the model's classes. Compare them with the calls, or validate "
            "a model that was trained at that level (--rename)."
        )
    if (truth < 0).all():
        raise DataError(
            f"None of the labels ({unknown}) is one of the model's classes ({listing(classes, 12)}). Spell them alike "
            "(--rename)."
        )
    kinds = {
        f"are of classes that the model lacks ({unknown})": is_unknown,
        "have no label": nodes < 0,
        f"are labelled only with a parent ({coarse})": is_coarse,
    }
    left_out = []
    for remark, marks in kinds.items():
        if marks.any():
            left_out.append(f"{marks.sum():,} of {len(truth):,} samples {remark}")
            warn(f"{left_out[-1]}, and are {'scored only by level' if marks is is_coarse else 'not scored'}.")
            left_out[-1] += ", except by level" * (marks is is_coarse)
    codes = None if groups is None else encode_groups(groups, truth)
    return Targets(classes, truth, codes), left_out


def _trial(model: Model, answers: Answers, truth: Array, rows: Array) -> Trial:
    if len(rows) < len(truth):
        answers = take_rows(answers, rows)
    hits = hits_by_class(answers.labels, truth[rows], len(model.classes))
    called = np.bincount(answers.labels, minlength=len(model.classes))
    tested = Tested(answers, hits[None], called[None], np.empty((len(rows), 0)))
    return Trial(rows, Outcome(tested, np.array([len(model.ensemble.members)]), np.array([np.nan])))


def _facts(model: Model, query: Query, targets: Targets, left_out: list[str], answers: Answers) -> dict[str, str]:
    return {
        "data": f"{targets.sizes.sum():,} samples x {query.layout.shape[1]:,} genes",
        "classes": describe_counts(dict(zip(model.classes.tolist(), targets.sizes.tolist(), strict=True))),
        **({"not scored": "; ".join(left_out)} if left_out else {}),
        "genes": str(query.coverage),
        "alignment": _alignment(model, query, int(answers.is_mapped.sum())),
    }


def _alignment(model: Model, query: Query, n_mapped: int) -> str:
    mapped = f", and {n_mapped:,} were mapped on to the model's distribution of values" if n_mapped else ""
    if query.batching is None or not query.is_aligned:
        site = f" beyond the model's adaptation to {model.provenance.adapted_to}" * bool(model.ensemble.site)
        return f"none{site}, so each sample was judged alone{mapped}"
    sizes = np.bincount(query.batching.codes)
    text = f"by batch ({len(sizes)} of them), without the samples' labels"
    if mix := query.assumed_mix:
        text += f", assuming {'the training' if query.mix is None else 'a given'} mix of classes ({mix})"
    n_small = int(np.sum(sizes < model.ensemble.aligner.fewest_samples))
    return text + (f"; samples were judged alone in the {n_small} too small to align" if n_small else "")


def _plain(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those that were given. Values for each sample become an ellipsis."""
    given = {name: x for name, x in arguments.items() if x is not None and not (np.isscalar(x) and x in ("auto", 0))}
    plain: dict[str, Any] = {name: x if np.isscalar(x) else ... for name, x in given.items()}
    if arguments["positive"] is not None:
        plain["positive"] = text_of(arguments["positive"])
    if "prevalence" in given:
        plain["prevalence"] = {text_of(label): float(share) for label, share in dict(given["prevalence"]).items()}
    return plain
