"""Word what the scale's verdict found, as a refusal or a warning."""

from typing import Any

from daskelm._core.scale.detection import CENTRED, LOGS, UNKNOWN, Profile
from daskelm._core.scale.verdict import Verdict
from daskelm._data.blocks import name_of
from daskelm._data.contents import Contents
from daskelm._errors import DataError, warn
from daskelm._model.ensemble import Model

REFUSALS = ("mixture", "stated", "stray values", "refused")
COUNTS_ARE_KEPT = "an AnnData often keeps them in raw or a layer (--layer)"


def heed(verdict: Verdict, contents: Contents, model: Model | None = None) -> None:
    """Raise at the first finding that rules the data out, and warn of those before it."""
    for name, facts in verdict.findings.items():
        message = _of_any_data(name, facts, contents) or _of_a_query(name, facts, contents.source, model)
        if name in REFUSALS:
            raise DataError(message)
        warn(message)


def _of_any_data(name: str, facts: Any, contents: Contents) -> str | None:
    if name in ("mixture", "read alike"):
        found = " and ".join(f"sample {name_of(contents.table, row)} looks {kind}" for kind, row in facts.items())
        otherwise = (
            "; or, if they are on one, name it with --scale" if name == "mixture" else ", for all are read alike"
        )
        return f"{contents.source} seems to mix scales: {found}. Bring all its samples to one scale{otherwise}."
    if name == "scaled cells":
        return (
            f"{contents.source} looks like single cells whose genes were centred, as by scanpy's scale. A model of "
            f"such values suits no other data. Train on the counts: {COUNTS_ARE_KEPT}."
        )
    return None


def _of_a_query(name: str, facts: Any, source: str, model: Model | None) -> str:
    assert model is not None
    if name in (CENTRED, UNKNOWN):
        found = "centred values, such as z-scores" if name == CENTRED else "values on an unknown scale"
        return (
            f"{source} holds {found}, so each cell is mapped on to the training cells' values. Counts give better "
            f"calls, and {COUNTS_ARE_KEPT}."
        )
    if name == "stated":
        return (
            f"The model was trained on the scale {model.ensemble.scale.given!r}, to which {facts!r} cannot be brought. "
            "Process the query as the training data was, or train again with the estimator's --scale."
        )
    if name == "stray values":
        return (
            f"{source} seems to mix scales: of {facts[0]} samples, {facts[1]} look logged, and {facts[2]} have values "
            f"of up to {facts[3]:,.0f}. Look for a stray value, or a column that is no sample; or name the scale with "
            "--scale."
        )
    if name == "centred on itself":
        return (
            f"The genes of {source} were centred within it, which assumes that it has the training mix of classes, so "
            "it gets labels but no calls. Give uncentred values; or, if you know its mix, --batch and --prevalence"
            f"{' to the model as it was before adapting' * bool(model.ensemble.site)}."
        )
    if name == "drift":
        return (
            f"A typical value is {facts.median:.3g} in {source} and {model.profile.median:.3g} in the training data. "
            "If they were logged or normalised differently, the calls cannot be trusted."
        )
    return (
        f"{source} is on a scale that cannot be matched to the model's. It holds {_describe(facts)}; the model was "
        f"trained on {_describe(model.profile)} ({model.ensemble.scale.describe()}). {_remedy(model, facts)}."
    )


def _describe(profile: Profile) -> str:
    kind = "whole numbers" if profile.whole else "values"
    return f"{kind} of up to {profile.largest:.3g}, {profile.negative:.0%} of them negative"


def _remedy(model: Model, query: Profile) -> str:
    if model.ensemble.scale.method == "none":
        return (
            "Process it as the training data was; or train again on counts, or with the estimator's --scale naming "
            "their log; or, if you know that the scales agree, give --scale=none"
        )
    if model.ensemble.scale.method == "asinh":
        return (
            "Give it as the training data was; or name its scale with --scale; or, if the training data was counts, "
            "train again with the estimator's --scale=counts"
        )
    if query.negative:
        return f"Z-scores and other centred values cannot be turned back. Give the unscaled values: {COUNTS_ARE_KEPT}"
    return f"Give the unlogged values, or name their scale with --scale={'|'.join(('counts', *LOGS))}"
