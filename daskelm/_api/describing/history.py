"""Where a model came from, for `inspect`. What an earlier release did not record is left out."""

from __future__ import annotations

from typing import Any

from daskelm._api.describing.summary import describe_counts
from daskelm._errors import listing, worded
from daskelm._model.ensemble import Model


def summarise_history(model: Model) -> dict[str, Any]:
    provenance, studies = model.provenance, model.provenance.get("data")
    columns = [study.get("label") for study in studies or [provenance]]
    history = {
        "description": model.settings.get("description"),
        "date": provenance.get("date"),
        "label_columns": list(dict.fromkeys(filter(None, columns))) or None,
        "studies": studies and [study | {"classes": dict(study["classes"])} for study in studies],
        "hierarchy": dict(model.hierarchy) or None,
        "warnings": list(map(worded, provenance["warnings"])) if "warnings" in provenance else None,
        "updates": provenance.get("updates"),
    }
    return {key: value for key, value in history.items() if value is not None}


def describe_history(model: Model) -> dict[str, Any]:
    """With lines of text for the studies and the updates."""
    history = summarise_history(model)
    if "studies" in history:
        history["studies"] = [line for study in history["studies"] for line in _study_lines(study)]
    if "updates" in history:
        history["updates"] = [
            f"{update['date']}: {update['samples']:,} samples of {update['source']}; "
            f"new classes: {listing(update['new_classes'], 12)}"
            for update in history["updates"]
        ]
    return history


def _study_lines(study: dict[str, Any]) -> list[str]:
    read = "".join(
        f", {words} {study[key]!r}" for key, words in (("label", "labels in"), ("layer", "layer")) if key in study
    )
    return [
        f"{study['name']}: {study['samples']:,} samples x {study['genes']:,} genes{read}, checksum {study['checksum']}",
        f"  {describe_counts(study['classes']) or 'no sample was used'}",
    ]
