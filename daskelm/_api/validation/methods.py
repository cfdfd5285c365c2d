"""A paragraph for a paper's methods, with the settings as they were resolved."""

from collections.abc import Iterator
from typing import Any

from daskelm._api.describing.summary import describe_counts
from daskelm._api.validation.tables import Design
from daskelm._core.evidence.intervals import N_RESAMPLES
from daskelm._errors import printable, text_of
from daskelm._model.ensemble import Ensemble, Model

SELECTIONS = {
    "folds": "predictions from inner folds of the training samples",
    "holdout": "predictions for a held-out part of the training samples",
    "training": "their training predictions",
    "simulation": "held-out samples (simulated ones, for the pruning)",
    "seeds": "held-out seeds, which are the cells that the markers or profiles named most surely",
}


def methods_paragraph(model: Model, design: Design, positive: Any, n_kept: list[int]) -> str:
    """``n_kept`` are the sizes of the ensembles that were tested."""
    sentences = [*_training(model), *_testing(model, design, n_kept), *_statistics(model, design)]
    sentences += [] if positive is None else [f"The positive class was {text_of(positive)}."]
    return printable(" ".join(sentences))


def _training(model: Model) -> list[str]:
    ensemble, parameters, provenance = model.ensemble, model.parameters, model.provenance
    selection, layers = ensemble.selection, {member.embedding: member.hidden for member in ensemble.members}
    sizes = describe_counts(dict(zip(model.classes.tolist(), model.class_sizes.tolist(), strict=True)))
    batches = f" from {len(provenance.batches)} batches" if provenance.batches else ""
    members = [
        f"Members of {len(layers[at].bias):,} {layers[at].activation} hidden nodes read {read}."
        for at, read in enumerate(ensemble.kinds.values())
        if at in layers
    ]
    ridge, weights, rule = parameters.ridge, parameters.class_weight, parameters.pruning
    penalty = "0.1 x trace(H'WH) / samples" if ridge == "auto" else f"{ridge:g}"
    weighting = "classes weighted equally" if weights == "balanced" else "samples weighted equally"
    if isinstance(weights, list):
        weighting = f"class weights of {', '.join(f'{weight:g} for {text_of(label)}' for label, weight in weights)}"
    source = " (Shukla and Yadav, 2015)" if rule == "g-mean" else ""
    pruning = "kept unpruned" if rule == "none" else f"pruned to {selection.pruning.n_kept} by the {rule} rule{source}"
    return [
        f"Samples were classified with daskelm {provenance.versions['daskelm']} ({model.recipe} recipe, seed "
        f"{parameters.random_state}), a majority vote of Extreme Learning Machines after Lu et al. "
        "(Neurocomputing, 2014).",
        f"The training data had {model.class_sizes.sum():,} samples{batches} and {model.n_genes:,} genes, in "
        f"{len(model.classes)} classes: {sizes}.",
        *(
            ["The genes were a supplied panel, whose choice this validation does not cover."]
            * bool(parameters.panel_genes)
        ),
        *_choices(model),
        f"The scale was: {ensemble.scale.describe()}.",
        *([ensemble.aligner.describe()] if provenance.batches else []),
        *members,
        f"Each had a ridge penalty of {penalty}, with {weighting}.",
        f"The pool of {len(selection.hits)} was {pruning}, and its probabilities calibrated, on "
        f"{SELECTIONS[selection.method]}.",
        *([_novelty(ensemble)] if ensemble.novelty else []),
    ]


def _novelty(ensemble: Ensemble) -> str:
    if ensemble.aligner_name != "cells":
        return "A sample that was unlike its class, or on another platform unlike the training tissue, got no call."
    own = "lacked its label's markers" if ensemble.limits.match > 0 else "was unlike its class"
    foreign = ", or that expressed genes which no class does," * bool(len(ensemble.embeddings[0].silent))
    return f"A cell that {own}{foreign} got no call."


def _choices(model: Model) -> Iterator[str]:
    parameters = model.parameters
    if renames := parameters.rename:
        pairs = (f"{old} was left out" if new is None else f"{old} became {new}" for old, new in renames)
        yield f"Of the labels, {', '.join(pairs)}."
    if model.hierarchy:
        yield "The labels formed a hierarchy, in which a parent was a class only if its children did not make it up."
    if isinstance(parameters.panel, int):
        yield f"A panel of {len(model.ensemble.panel)} genes was chosen inside each fit."
    for label, share in (parameters.sensitivity or {}).items():
        yield f"The cut was set for a sensitivity of {share:g} for {label}, on held-out training samples."
    if site := model.provenance.adapted_to:
        yield f"The model was adapted to the laboratory from {site}."
    if updates := model.provenance.updates:
        yield (
            f"Updates added {sum(update.study.samples for update in updates):,} of those samples, and the members were "
            "then trained on samples simulated from the classes' merged means and covariance."
        )


def _testing(model: Model, design: Design, n_kept: list[int]) -> list[str]:
    if design.external:
        facts = design.external.facts
        return [
            f"The fitted model was applied unchanged to a separate data set of {facts['data']}: {facts['classes']}.",
            *(
                f"{name.capitalize()}: {facts[name]}."
                for name in ("caution", "not scored", "genes", "alignment")
                if name in facts
            ),
        ]
    if design.batches:
        mix = ", assuming the training mix of classes" * model.ensemble.aligner.assumes_prevalence
        folds = f"leaving out each of {len(design.batches)} batches in turn, and aligning it without its labels{mix}"
    else:
        repeats = f", averaged over {design.n_repeats} repeats" if design.n_repeats > 1 else ""
        groups = f", keeping each of {design.n_groups:,} groups whole" if design.n_groups else ""
        folds = (
            f"{'predefined' if design.splits else 'stratified'} {design.n_folds}-fold cross-validation{repeats}{groups}"
        )
    kept = f"{min(n_kept)} to {max(n_kept)}" if min(n_kept) < max(n_kept) else n_kept[0]
    return [
        f"Performance was estimated by {folds}.",
        f"Scaling, gene weights, pruning and calibration were fitted anew in each training fold, where the vote was "
        f"of {kept} member{'s' * (max(n_kept) > 1)}.",
        *([f"The baseline was a {design.baseline}, on the same folds."] if design.baseline else []),
    ]


def _statistics(model: Model, design: Design) -> list[str]:
    units = "groups" if design.n_groups else "samples"
    sentences = [
        "Labels were scored whether or not they would be left unassigned.",
        f"95% intervals{', and the paired differences from the baseline,' * bool(design.baseline)} are from "
        f"{N_RESAMPLES:,} Bayesian bootstrap resamples of the {units}, with the predictions held fixed.",
        *(["The AUC is the mean over the classes, each against the rest."] * (len(model.classes) > 2)),
    ]
    if design.batches and not design.external:
        sentences.append("Each left-out batch was also scored without alignment, one sample at a time.")
    if design.n_permutations:
        how = " within batches" * bool(design.batches) + ", keeping groups whole" * bool(design.n_groups)
        refitted = "" if design.external else ", and the whole cross-validation repeated each time"
        sentences.append(
            f"To test balanced accuracy against chance, the labels were permuted {design.n_permutations:,} "
            f"times{how}{refitted}."
        )
    return sentences
