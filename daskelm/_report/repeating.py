"""The command and the Python that repeat a run."""

from __future__ import annotations

import shlex
from typing import Any

from daskelm._model.ensemble import Model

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


def command(model: Model, design: dict[str, Any] | None) -> str | None:
    """``design`` is `cross_validate`'s keywords. There is no command for labels or class weights given in Python."""
    parameters, provenance = model.parameters, model.provenance
    if provenance.get("label") is None or isinstance(parameters["class_weight"], list):
        return None
    source = provenance["source"]
    words = ["daskelm", "cv" if design else "train", f"./{source}" if source.startswith("-") else source]
    words += ["--label", provenance["label"]]
    words += [] if provenance.get("group") is None else ["--group", provenance["group"]]
    for name, flag in FLAGS.items():
        words += [] if parameters.get(name, "auto") == "auto" else [flag, parameters[name]]
    words += ["--class-weight", "none"] if parameters["class_weight"] is None else []
    words += ["--drop-rare"] if parameters.get("drop_rare") else []
    words += ["--genes", "panel.txt"] if parameters.get("panel") else []
    return shlex.join(map(str, words + (_design_words(design) if design else ["-o", "model.delm"])))


def python(model: Model, design: dict[str, Any] | None) -> str:
    parameters = {name: value for name, value in model.parameters.items() if value != "auto"}
    if isinstance(parameters["class_weight"], list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    panel = ", panel=panel" if parameters.pop("panel", None) else ""
    label, group = model.provenance.get("label"), model.provenance.get("group")
    data = "data, " + ("labels" if label is None else repr(label)) + ("" if group is None else f", groups={group!r}")
    call = f"result = daskelm.cross_validate(model, {data}, {_keywords(design)})" if design else f"model.fit({data})"
    return f"model = daskelm.ELMEnsembleClassifier({_keywords(parameters)}{panel})\n{call}"


def _keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _design_words(design: dict[str, Any]) -> list[Any]:
    words = ["--folds", design["n_folds"], "--repeats", design["n_repeats"]]
    words += [] if design["baseline"] else ["--no-baseline"]
    words += ["--compare"] if design["compare"] else []
    return words + (["--sweep", ",".join(map(str, design["sweep"]))] if design["sweep"] else [])
