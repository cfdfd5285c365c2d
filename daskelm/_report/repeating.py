"""The command and the Python that repeat a run."""

from __future__ import annotations

import shlex
from typing import Any

import numpy as np

from daskelm._errors import flag_of
from daskelm._model.ensemble import Model
from daskelm._report.findings import External, Findings, has_given_panel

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


def file_name(findings: Findings) -> str | None:
    if external := findings.validation and findings.validation.external:
        return None if external.source in IN_MEMORY else external.source
    return findings.model.provenance["source"] if _files(findings.model) else None


def _files(model: Model) -> list[str]:
    """None, if any of the data came from memory."""
    sources = model.provenance.get("studies", [model.provenance["source"]])
    return [] if set(sources) & set(IN_MEMORY) else sources


def command(findings: Findings) -> str | None:
    """There is none for data, labels, groups, batches, class weights or a tree that only Python can spell out."""
    model, validation = findings.model, findings.validation
    if validation and validation.external:
        return _validate_command(validation.external)
    parameters, provenance, sources = model.parameters, model.provenance, _files(model)
    if "updates" in provenance:
        return None
    if not sources or _given_as_values(findings) or isinstance(parameters["class_weight"], list):
        return None
    layers, renames = set(_by_study(model, "layer")), parameters.get("rename") or []
    if len(layers) > 1 or isinstance(parameters.get("hierarchy"), list) or not all(map(_is_typable, renames)):
        return None
    words = ["daskelm", "cv" if validation else "train", *(f"./{x}" if x.startswith("-") else x for x in sources)]
    for column in [provenance["label"]] if "label" in provenance else _by_study(model, "label"):
        words += ["--label", column]
    words += [word for layer in layers if layer for word in ("--layer", layer)]
    words += [word for old, new in renames for word in ("--rename", f"{old}={new}")]
    for name in ("hierarchy", "description"):
        words += [] if parameters.get(name) is None else [f"--{name}", parameters[name]]
    for role in ("group", "batch"):
        words += [] if provenance.get(role) is None else [f"--{role}", provenance[role]]
    for name, flag in FLAGS.items():
        words += [] if parameters.get(name, "auto") == "auto" else [flag, parameters[name]]
    words += ["--class-weight", "none"] if parameters["class_weight"] is None else []
    words += ["--drop-rare"] if parameters.get("drop_rare") else []
    words += ["--updatable"] if parameters.get("updatable") else []
    words += [
        w for pair in (parameters.get("sensitivity") or {}).items() for w in ("--sensitivity", "{}={}".format(*pair))
    ]
    if panel := parameters.get("panel"):
        words += ["--genes", "panel.txt"] if has_given_panel(model) else ["--panel", panel]
    return shlex.join(map(str, words + (_design_words(validation.design) if validation else ["-o", "model.delm"])))


def python(findings: Findings) -> str:
    if findings.validation and findings.validation.external:
        return _validate_python(findings.validation.external)
    model, values = findings.model, _given_as_values(findings)
    parameters = {name: _plain(value) for name, value in model.parameters.items() if value != "auto"}
    if isinstance(parameters["class_weight"], list):
        parameters["class_weight"] = {_plain(label): _plain(weight) for label, weight in parameters["class_weight"]}
    for name in ("rename", "hierarchy", "description", "sensitivity"):
        if (value := parameters.pop(name, None)) is not None:
            parameters[name] = dict(value) if isinstance(value, list) else value
    parameters = {name: value for name, value in parameters.items() if value or name not in ("panel", "updatable")}
    lines, layers = ["import daskelm", ""], _by_study(model, "layer")
    opened = [
        f"daskelm.open_dataset({source!r}{f', layer={layer!r}' if layer else ''})"
        for source, layer in zip(_files(model), layers, strict=False)
    ]
    if yours := ([] if opened else ["data"]) + values:
        lines.append(f"# Given from memory, and so yours to supply: {', '.join(yours)}")
    if opened:
        lines.append(f"data = [{', '.join(opened)}]" if opened[1:] else f"data = {opened[0]}")
    has_panel = has_given_panel(model) and bool(parameters.pop("panel"))
    lines += ["with open('panel.txt') as file:", "    panel = file.read().splitlines()"] if has_panel else []
    lines.append(f"model = daskelm.ELMEnsembleClassifier({_keywords(parameters)}{', panel=panel' * has_panel})")

    data = "data, " + (
        "labels" if "labels" in values else repr(model.provenance.get("label", _by_study(model, "label")))
    )
    data += f", layer={layers if layers[1:] else layers[0]!r}" if any(layers) and not opened else ""
    for role, name in (("group", "groups"), ("batch", "batches")):
        if (column := model.provenance.get(role)) is not None or name in values:
            data += f", {name}={name if column is None else repr(column)}"
    if findings.validation is None:
        return "\n".join([*lines, f"model.fit({data})", *(["# Then its updates."] * ("updates" in model.provenance))])
    design = _keywords(findings.validation.design)
    return "\n".join([*lines, f"result = daskelm.cross_validate(model, {data}, {design})"])


def _validate_command(external: External) -> str | None:
    arguments, source = dict(external.arguments), external.source
    renames = external.rename or []
    if source in IN_MEMORY or ... in arguments.values() or not all(map(_is_typable, renames)):
        return None
    words = ["daskelm", "validate", "model.delm", f"./{source}" if source.startswith("-") else source]
    shares = arguments.pop("prevalence", {})
    for name, value in arguments.items():
        words += [flag_of(name)] + ([] if value is True else [value])
    words += [word for label, share in shares.items() for word in ("--prevalence", f"{label}={share}")]
    words += [word for old, new in renames for word in ("--rename", f"{old}={new}")]
    return shlex.join(map(str, words))


def _validate_python(external: External) -> str:
    is_file, lines = external.source not in IN_MEMORY, ["import daskelm", ""]
    if yours := ["data"] * (not is_file) + [name for name, value in external.arguments.items() if value is ...]:
        lines.append(f"# Given from memory, and so yours to supply: {', '.join(yours)}")
    lines += [f"data = daskelm.open_dataset({external.source!r})"] if is_file else []
    keywords = ", ".join(f"{name}={name if x is ... else repr(_plain(x))}" for name, x in external.arguments.items())
    renaming = "" if external.rename is None else f".set_params(rename={dict(map(tuple, external.rename))!r})"
    return "\n".join([*lines, f"result = daskelm.load_model('model.delm'){renaming}.validate(data, {keywords})"])


def _given_as_values(findings: Findings) -> list[str]:
    """The arguments that were not the name of a column. A model alone does not know whether it had groups."""
    provenance, is_grouped = findings.model.provenance, findings.validation and findings.validation.is_grouped
    is_batched = len(provenance.get("batches", ())) > len(provenance.get("studies", ()))
    used = {
        "label": ("labels", not all(_by_study(findings.model, "label"))),
        "group": ("groups", is_grouped),
        "batch": ("batches", is_batched),
    }
    return [name for role, (name, is_used) in used.items() if is_used and provenance.get(role) is None]


def _by_study(model: Model, key: str) -> list[Any]:
    """Each study's label column or layer, where it had one."""
    unrecorded: list[dict[str, Any]] = [{}] * len(model.provenance.get("studies", [None]))
    return [study.get(key) for study in model.provenance.get("data", unrecorded)]


def _is_typable(rename: list[Any]) -> bool:
    return "=" not in rename[0] and isinstance(rename[1], str)


def _plain(value: Any) -> Any:
    """The repr of a NumPy scalar runs only where NumPy is imported."""
    return value.item() if isinstance(value, np.generic) else value


def _keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _design_words(design: dict[str, Any]) -> list[Any]:
    words = ["--folds", design["n_folds"], "--repeats", design["n_repeats"]] if "n_folds" in design else []
    words += [] if design["baseline"] else ["--no-baseline"]
    words += ["--permutations", design["n_permutations"]] if "n_permutations" in design else []
    words += ["--positive", design["positive"]] if "positive" in design else []
    words += ["--compare"] if design["compare"] else []
    return words + (["--sweep", ",".join(map(str, design["sweep"]))] if design["sweep"] else [])
