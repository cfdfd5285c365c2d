"""The command and the Python that repeat a run."""

from __future__ import annotations

import shlex
from typing import Any

import numpy as np

from daskelm._model.ensemble import Model
from daskelm._report.findings import Findings

FLAGS = {
    "random_state": "--seed",
    "n_members": "--members",
    "n_hidden": "--hidden",
    "pruning": "--prune",
    "n_keep": "--keep",
    "activation": "--activation",
    "ridge": "--ridge",
    "recipe": "--recipe",
    "scale": "--scale",
    "selection": "--selection",
}
# What the provenance calls data that came from no file.
IN_MEMORY = ("X", "the AnnData")


def file_name(model: Model) -> str | None:
    source = model.provenance["source"]
    return None if source in IN_MEMORY else source


def command(findings: Findings) -> str | None:
    """There is none for data, labels, groups or class weights that were given as Python objects."""
    model, validation = findings.model, findings.validation
    parameters, provenance, source = model.parameters, model.provenance, file_name(model)
    if source is None or _given_as_values(findings) or isinstance(parameters["class_weight"], list):
        return None
    words = ["daskelm", "cv" if validation else "train", f"./{source}" if source.startswith("-") else source]
    words += ["--label", provenance["label"]]
    words += [] if provenance.get("group") is None else ["--group", provenance["group"]]
    for name, flag in FLAGS.items():
        words += [] if parameters.get(name, "auto") == "auto" else [flag, parameters[name]]
    words += ["--class-weight", "none"] if parameters["class_weight"] is None else []
    words += ["--drop-rare"] if parameters.get("drop_rare") else []
    words += ["--genes", "panel.txt"] if parameters.get("panel") else []
    return shlex.join(map(str, words + (_design_words(validation.design) if validation else ["-o", "model.delm"])))


def python(findings: Findings) -> str:
    model, values = findings.model, _given_as_values(findings)
    parameters = {name: _plain(value) for name, value in model.parameters.items() if value != "auto"}
    if isinstance(parameters["class_weight"], list):
        parameters["class_weight"] = {_plain(label): _plain(weight) for label, weight in parameters["class_weight"]}
    lines, source = ["import daskelm", ""], file_name(model)
    if yours := ([] if source else ["data"]) + values:
        lines.append(f"# Given from memory, and so yours to supply: {', '.join(yours)}")
    lines += [f"data = daskelm.open_dataset({source!r})"] if source else []
    has_panel = bool(parameters.pop("panel", None))
    lines += ["with open('panel.txt') as file:", "    panel = file.read().splitlines()"] if has_panel else []
    lines.append(f"model = daskelm.ELMEnsembleClassifier({_keywords(parameters)}{', panel=panel' * has_panel})")

    data = "data, " + ("labels" if "labels" in values else repr(model.provenance["label"]))
    if (group := model.provenance.get("group")) is not None or "groups" in values:
        data += ", groups=" + ("groups" if group is None else repr(group))
    if findings.validation is None:
        return "\n".join([*lines, f"model.fit({data})"])
    design = _keywords(findings.validation.design)
    return "\n".join([*lines, f"result = daskelm.cross_validate(model, {data}, {design})"])


def _given_as_values(findings: Findings) -> list[str]:
    """The arguments that were not the name of a column. A model alone does not know whether it had groups."""
    provenance, is_grouped = findings.model.provenance, findings.validation and findings.validation.is_grouped
    labels = ["labels"] if provenance.get("label") is None else []
    return labels + (["groups"] if is_grouped and provenance.get("group") is None else [])


def _plain(value: Any) -> Any:
    """The repr of a NumPy scalar runs only where NumPy is imported."""
    return value.item() if isinstance(value, np.generic) else value


def _keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _design_words(design: dict[str, Any]) -> list[Any]:
    words = ["--folds", design["n_folds"], "--repeats", design["n_repeats"]]
    words += [] if design["baseline"] else ["--no-baseline"]
    words += ["--compare"] if design["compare"] else []
    return words + (["--sweep", ",".join(map(str, design["sweep"]))] if design["sweep"] else [])
