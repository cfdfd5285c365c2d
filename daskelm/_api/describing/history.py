"""Where a model came from, for `inspect`."""

from __future__ import annotations

from typing import Any

from daskelm._api.describing.summary import describe_counts
from daskelm._errors import listing, worded
from daskelm._model.ensemble import Model


def summarise_history(model: Model) -> dict[str, Any]:
    provenance = model.provenance
    updates = [
        {"date": update.date, "source": update.study.name, "new_classes": update.new_classes}
        | {name: getattr(update.study, name) for name in ("samples", "classes", "checksum")}
        for update in provenance.updates
    ]
    return _known(
        description=model.settings.description,
        date=provenance.date,
        label_columns=list(dict.fromkeys(study.label for study in provenance.studies if study.label)) or None,
        studies=[_known(**vars(x) | {"classes": dict(x.classes), "value_sum": None}) for x in provenance.studies],
        hierarchy=dict(model.hierarchy) or None,
        warnings=provenance.warnings and list(map(worded, provenance.warnings)),
        updates=updates or None,
    )


def _known(**facts: Any) -> dict[str, Any]:
    return {key: value for key, value in facts.items() if value is not None}


def describe_history(model: Model) -> dict[str, Any]:
    """With lines of text for the studies and the updates."""
    history = summarise_history(model)
    history["studies"] = [line for study in history["studies"] for line in _study_lines(study)]
    if "updates" in history:
        history["updates"] = [
            f"{update['date']}: {update['samples']:,} samples of {update['source']}; "
            f"new classes: {listing(update['new_classes'], 12)}"
            for update in history["updates"]
        ]
    return history


def _study_lines(study: dict[str, Any]) -> list[str]:
    words = {"label": ", labels in {!r}", "layer": ", layer {!r}", "checksum": ", checksum {}"}
    read = "".join(text.format(study[key]) for key, text in words.items() if key in study)
    return [
        f"{study['name']}: {study['samples']:,} samples x {study['genes']:,} genes{read}",
        f"  {describe_counts(study['classes']) or 'no sample was used'}",
    ]
