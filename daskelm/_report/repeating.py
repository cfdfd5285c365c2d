"""The command and the Python that repeat a run."""

import shlex
from typing import Any

import numpy as np

from daskelm._errors import flag_of
from daskelm._model.ensemble import Model
from daskelm._model.parameters import OWN_RULE
from daskelm._report.findings import External, Findings

# Parameters whose flags take their values as they are.
PLAIN = "random_state n_members n_hidden pruning n_keep activation ridge recipe scale selection".split()
# Parameters for which zero or None is a choice.
ALWAYS_SHOWN = ("class_weight", "min_coverage", "random_state", "ridge")
# What the provenance calls data that came from no file.
IN_MEMORY = ("X", "the AnnData")


def file_name(findings: Findings) -> str | None:
    if external := findings.validation and findings.validation.external:
        return None if external.source in IN_MEMORY else external.source
    return findings.model.provenance.source if _files(findings.model) else None


def _files(model: Model) -> list[str]:
    """Return the training files, or none if any of the data came from memory."""
    sources = model.provenance.files
    return [] if set(sources) & set(IN_MEMORY) else sources


def command(findings: Findings) -> str | None:
    """Return the command that repeats the run, or None if it had arguments that only Python can spell out."""
    model, validation = findings.model, findings.validation
    if validation and validation.external:
        return _validate_command(validation.external)
    parameters, provenance, sources = model.parameters, model.provenance, _files(model)
    if provenance.updates or not sources or _given_as_values(findings) or isinstance(parameters.class_weight, list):
        return None
    if provenance.seeding:
        return None
    layers, renames = {study.layer for study in provenance.studies}, parameters.rename or []
    if parameters.pruning == OWN_RULE or (validation and "cv" in validation.design):
        return None
    if len(layers) > 1 or isinstance(parameters.hierarchy, list) or not all(map(_is_typable, renames)):
        return None
    words: list[Any] = ["daskelm", "cv" if validation else "train", *map(_as_path, sources)]
    for column in [provenance.label] if provenance.label else [study.label for study in provenance.studies]:
        words += ["--label", column]
    words += [word for layer in layers if layer for word in ("--layer", layer)]
    words += [word for old, new in renames for word in ("--rename", f"{old}={new}")]
    for name in ("hierarchy", "description"):
        words += [] if getattr(parameters, name) is None else [f"--{name}", getattr(parameters, name)]
    for role in ("group", "batch"):
        words += [] if getattr(provenance, role) is None else [f"--{role}", getattr(provenance, role)]
    for name in PLAIN:
        words += [] if getattr(parameters, name) == "auto" else [flag_of(name), getattr(parameters, name)]
    words += ["--class-weight", "none"] if parameters.class_weight is None else []
    words += ["--drop-rare"] if parameters.drop_rare else []
    words += ["--updatable"] if parameters.updatable else []
    words += [w for pair in (parameters.sensitivity or {}).items() for w in ("--sensitivity", "{}={}".format(*pair))]
    if panel := parameters.panel:
        words += ["--genes", "panel.txt"] if parameters.panel_genes else ["--panel", panel]
    return shlex.join(map(str, words + (_design_words(validation.design) if validation else ["-o", "model.delm"])))


def python(findings: Findings) -> str:
    if findings.validation and findings.validation.external:
        return _validate_python(findings.validation.external)
    model, values = findings.model, _given_as_values(findings)
    keywords = model.parameters.keywords()
    keywords = {name: x for name, x in keywords.items() if x != "auto" and (x or name in ALWAYS_SHOWN)}
    lines, layers = ["import daskelm", ""], [study.layer for study in model.provenance.studies]
    opened = [
        f"daskelm.open_dataset({source!r}{f', layer={layer!r}' if layer else ''})"
        for source, layer in zip(_files(model), layers, strict=False)
    ]
    keywords |= {"pruning": ...} if model.parameters.pruning == OWN_RULE else {}
    design = findings.validation.design if findings.validation else {}
    if yours := ([] if opened else ["data"]) + values + [name for name, x in (keywords | design).items() if x is ...]:
        lines.append(f"# Given from memory, and so yours to supply: {', '.join(yours)}")
    if opened:
        lines.append(f"data = [{', '.join(opened)}]" if opened[1:] else f"data = {opened[0]}")
    has_panel = bool(model.parameters.panel_genes and keywords.pop("panel"))
    lines += ["with open('panel.txt') as file:", "    panel = file.read().splitlines()"] if has_panel else []
    lines.append(f"model = daskelm.ELMEnsembleClassifier({_keywords(keywords)}{', panel=panel' * has_panel})")
    layer = f", layer={layers if layers[1:] else layers[0]!r}" if any(layers) and not opened else ""
    if seeding := model.provenance.seeding:
        given = repr(seeding.source) if seeding.source else seeding.kind
        return "\n".join([*lines, f"model.fit_{seeding.kind}(data, {given}{layer})"])

    label = model.provenance.label or [study.label for study in model.provenance.studies]
    data = f"data, {'labels' if 'labels' in values else repr(label)}{layer}"
    for role, name in (("group", "groups"), ("batch", "batches")):
        if (column := getattr(model.provenance, role)) is not None or name in values:
            data += f", {name}={name if column is None else repr(column)}"
    if findings.validation is None:
        return "\n".join([*lines, f"model.fit({data})", *(["# Then its updates."] * bool(model.provenance.updates))])
    return "\n".join([*lines, f"result = daskelm.cross_validate(model, {data}, {_keywords(design)})"])


def _validate_command(external: External) -> str | None:
    arguments, source = dict(external.arguments), external.source
    renames = external.rename or []
    if source in IN_MEMORY or ... in arguments.values() or not all(map(_is_typable, renames)):
        return None
    words = ["daskelm", "validate", "model.delm", _as_path(source)]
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
    keywords = _keywords(external.arguments)
    renaming = "" if external.rename is None else f".set_params(rename={dict(map(tuple, external.rename))!r})"
    return "\n".join([*lines, f"result = daskelm.load_model('model.delm'){renaming}.validate(data, {keywords})"])


def _given_as_values(findings: Findings) -> list[str]:
    """The arguments that were not the name of a column. A model alone does not know whether it had groups."""
    provenance, is_grouped = findings.model.provenance, findings.validation and findings.validation.is_grouped
    if seeding := provenance.seeding:
        return [] if seeding.source else [seeding.kind]
    is_batched = len(provenance.batches) > len(provenance.studies)
    used = {
        "label": ("labels", not all(study.label for study in provenance.studies)),
        "group": ("groups", is_grouped),
        "batch": ("batches", is_batched),
    }
    return [name for role, (name, is_used) in used.items() if is_used and getattr(provenance, role) is None]


def _as_path(source: str) -> str:
    return f"./{source}" if source.startswith("-") else source


def _is_typable(rename: list[Any]) -> bool:
    return "=" not in rename[0] and isinstance(rename[1], str)


def _plain(value: Any) -> Any:
    """The repr of a NumPy scalar runs only where NumPy is imported."""
    return value.item() if isinstance(value, np.generic) else value


def _keywords(values: dict[str, Any]) -> str:
    """An ellipsis stands for a value from memory, which goes by its argument's name."""
    return ", ".join(f"{name}={name if x is ... else repr(_plain(x))}" for name, x in values.items())


def _design_words(design: dict[str, Any]) -> list[Any]:
    words = ["--folds", design["n_folds"], "--repeats", design["n_repeats"]] if "n_folds" in design else []
    words += [] if design["baseline"] else ["--no-baseline"]
    words += ["--permutations", design["n_permutations"]] if "n_permutations" in design else []
    words += ["--positive", design["positive"]] if "positive" in design else []
    words += ["--compare"] if design["compare"] else []
    return words + (["--sweep", ",".join(map(str, design["sweep"]))] if design["sweep"] else [])
