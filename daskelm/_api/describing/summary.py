"""Short accounts of data and models, as plain values and as text."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from daskelm._core.transform import MatchGenes
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents
from daskelm._data.lazy_table import LazyTable, some_ids
from daskelm._errors import DataError, listing, printable, redact, text_of, worded
from daskelm._model.ensemble import Model
from daskelm._model.schema import to_document

if TYPE_CHECKING:
    from daskelm._api.estimator import ELMEnsembleClassifier

MOST_CLASSES_SHOWN = 12
MOST_STRETCHES_DESCRIBED = 8


class Summary(dict[str, Any]):
    """Facts by name, as plain values that `json.dumps` takes, as a command's ``--json`` does. It prints as a table."""

    def __repr__(self) -> str:
        width, lines = max(map(len, self), default=0) + 2, []
        for key, value in self.items():
            if isinstance(value, Mapping):
                value = [f"{name}: {item}" for name, item in value.items()]
            elif key == "studies":
                value = [line for study in value for line in _study_lines(study)]
            elif key == "updates":
                value = list(map(_update_line, value))
            elif isinstance(value, list) and key not in ("inferred", "remarks", "warnings"):
                value = ", ".join(map(str, value))
            elif isinstance(value, bool):
                value = "yes" if value else "no"
            items = value if isinstance(value, list) else [f"{value:,}" if isinstance(value, int) else str(value)]
            shown = f"\n{'':<{width}}".join(map(printable, items)) or "none"
            lines.append(f"{key.replace('_', ' ').capitalize():<{width}}{shown}")
        return "\n".join(lines)


def describe_contents(contents: Contents) -> str:
    n_samples, n_genes = contents.matrix.shape
    return f"{n_samples:,} samples x {n_genes:,} genes ({contents.format})"


def describe_counts(counts: Mapping[Any, int]) -> str:
    shown = ", ".join(f"{text_of(name)} ({count:,})" for name, count in list(counts.items())[:MOST_CLASSES_SHOWN])
    return shown + (f" and {len(counts) - MOST_CLASSES_SHOWN:,} more" if len(counts) > MOST_CLASSES_SHOWN else "")


def describe_members(model: Model) -> str:
    selection, rule = model.ensemble.selection, model.parameters.pruning
    return f"kept {selection.pruning.n_kept} of {len(selection.hits)}, {'unpruned' if rule == 'none' else f'by {rule}'}"


def seeding_facts(model: Model) -> dict[str, str]:
    if (seeding := model.provenance.seeding) is None:
        return {}
    n_drawn = sum(size for _, size in seeding.calls)
    return {
        "seeds": f"chosen among {n_drawn:,} cells, by the {seeding.kind} {seeding.source or 'that were given'}",
        "unmarked": f"{seeding.n_unmarked / n_drawn:.0%} of those cells have no listed type's markers",
        "absent": ", ".join(seeding.absent) or "none",
    }


def summarise_data(contents: Contents) -> dict[str, Any]:
    preview = preview_of(contents)
    return {
        "source": redact(contents.source),
        "format": contents.format,
        "samples": contents.matrix.shape[0],
        "genes": contents.matrix.shape[1],
        "sample_ids": some_ids(contents.table),
        "gene_ids": some_ids(contents.genes),
        "storage": f"{'sparse' if contents.matrix.is_sparse else 'dense'} {contents.matrix.dtype}",
        "share_of_zeros": round(preview.profile.zero, 3),
        "scale": preview.scale,
        "sample_columns": _describe_columns(contents.table),
        "gene_columns": list(contents.genes.columns),
        "inferred": [*contents.notes, "The scale is judged from a few hundred samples at most (train's --scale)."],
    }


def summarise_suitability(model: ELMEnsembleClassifier, data: Any, scale: str) -> dict[str, Any]:
    """Whether `predict` would take the data, and with what remarks."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            query = model._query(data, scale)
        except DataError as error:
            return {"suits_model": False, "reason": str(error)}
    transform, preview = query.predictor.transforms[0], preview_of(query.contents)
    if n_mapped := int(transform(preview.values).is_mapped.sum()):
        query.notes.append(f"{n_mapped} of {len(preview.rows)} samples examined would be mapped from another platform.")
    remarks = [*query.notes, *(str(warning.message) for warning in caught)]
    return {
        "suits_model": True,
        "coverage": str(query.coverage),
        "taken_for": "ranks" if query.predictor.ensemble.scale.method == "ranks" else transform.step(MatchGenes).given,
        "remarks": remarks,
    }


def summarise_model(model: Model) -> dict[str, Any]:
    selection = model.ensemble.selection
    score = "selection_score" if selection.is_held_out else f"{selection.method}_score"
    return {
        "trained_on": model.provenance.source,
        **({"adapted_to": model.provenance.adapted_to} if model.provenance.adapted_to else {}),
        **seeding_facts(model),
        **({"batches": model.provenance.batches} if model.provenance.batches else {}),
        "samples": int(model.class_sizes.sum()),
        "genes": model.n_genes,
        **({"panel": model.panel.tolist()} if model.parameters.panel_size else {}),
        "classes": class_sizes(model),
        "recipe": model.recipe,
        "scale": model.ensemble.scale.describe(),
        "members": len(selection.hits),
        "kept": selection.pruning.kept.tolist(),
        "selection": selection.method,
        **({} if selection.method == "seeds" else {score: round(selection.score, 4)}),
        "diversity": {name: None if pd.isna(x) else round(x, 4) for name, x in selection.diversity.items()},
        "parameters": shown_parameters(model),
        "versions": model.provenance.versions,
    }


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


def shown_parameters(model: Model) -> dict[str, Any]:
    """JSON has no bytes."""
    shown = to_document(model.settings)
    for pair in shown["class_weight"] if isinstance(shown["class_weight"], list) else ():
        pair[0] = pair[0] if isinstance(pair[0], int | float) else text_of(pair[0])
    return shown


def class_sizes(model: Model) -> dict[str, int]:
    return dict(zip(map(text_of, model.classes), model.class_sizes.tolist(), strict=True))


def _known(**facts: Any) -> dict[str, Any]:
    return {key: value for key, value in facts.items() if value is not None}


def _study_lines(study: dict[str, Any]) -> list[str]:
    words = {"label": ", labels in {!r}", "layer": ", layer {!r}", "checksum": ", checksum {}"}
    read = "".join(text.format(study[key]) for key, text in words.items() if key in study)
    return [
        f"{study['name']}: {study['samples']:,} samples x {study['genes']:,} genes{read}",
        f"  {describe_counts(study['classes']) or 'no sample was used'}",
    ]


def _update_line(update: dict[str, Any]) -> str:
    added = listing(update["new_classes"], 12)
    return f"{update['date']}: {update['samples']:,} samples of {update['source']}; new classes: {added}"


def _describe_columns(table: pd.DataFrame | LazyTable) -> dict[str, str]:
    if isinstance(table, pd.DataFrame):
        return {name: _describe_column(column) for name, column in table.items()}
    some = table.stretches[:: -(-len(table.stretches) // MOST_STRETCHES_DESCRIBED)]
    among = f"among {sum(stop - start for start, stop in some):,} samples examined"
    return {name: f"{among}: {_describe_column(pd.concat(table.pieces(name, some)))}" for name in table.columns}


def _describe_column(column: pd.Series) -> str:
    counts, n_missing = column.value_counts(), int(column.isna().sum())
    counts = counts[counts > 0]
    described = describe_counts(counts.to_dict()) if len(counts) <= 30 else f"{len(counts):,} different values"
    return "; ".join(filter(None, [described, f"{n_missing:,} missing" if n_missing else ""]))
