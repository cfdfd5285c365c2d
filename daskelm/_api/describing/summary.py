"""Short accounts of data and models, as plain values and as text."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from daskelm._api.data.dataset import Dataset
from daskelm._core.transform import MatchGenes
from daskelm._data.annotations import text_of
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents
from daskelm._data.lazy_table import LazyTable, some_ids
from daskelm._errors import DataError, printable, redact
from daskelm._model.ensemble import Model
from daskelm._model.schema import to_document

if TYPE_CHECKING:
    from daskelm._api.querying.query import Query

MOST_CLASSES_SHOWN = 12
MOST_STRETCHES_DESCRIBED = 8


def describe_contents(contents: Contents) -> str:
    n_samples, n_genes = contents.matrix.shape
    return f"{n_samples:,} samples x {n_genes:,} genes ({contents.format})"


def describe_counts(counts: Mapping[Any, int]) -> str:
    shown = ", ".join(f"{text_of(name)} ({count:,})" for name, count in list(counts.items())[:MOST_CLASSES_SHOWN])
    return shown + (f" and {len(counts) - MOST_CLASSES_SHOWN:,} more" if len(counts) > MOST_CLASSES_SHOWN else "")


def describe_members(model: Model) -> str:
    selection, rule = model.ensemble.selection, model.parameters.pruning
    return f"kept {selection.pruning.n_kept} of {len(selection.hits)}, {'unpruned' if rule == 'none' else f'by {rule}'}"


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


def summarise_suitability(model: Model, data: Dataset, scale: str) -> dict[str, Any]:
    """Whether `predict` would take the data, and with what remarks."""
    # This brings scikit-learn, for which `convert` should not wait.
    from daskelm._api.querying.preparing import prepare_query

    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            query = prepare_query(model, data, scale, min_coverage=model.settings.min_coverage)
        except DataError as error:
            return {"suits_model": False, "reason": str(error)}
    transform, preview = query.predictor.transforms[0], preview_of(query.contents)
    if n_mapped := int(transform(preview.values).is_mapped.sum()):
        query.notes.append(f"{n_mapped} of {len(preview.rows)} samples examined would be mapped from another platform.")
    remarks = [*query.notes, *(str(warning.message) for warning in caught)]
    return {
        "suits_model": True,
        "coverage": str(query.coverage),
        "taken_for": "ranks" if model.ensemble.scale.method == "ranks" else transform.step(MatchGenes).given,
        "remarks": remarks,
    }


def summarise_model(model: Model) -> dict[str, Any]:
    selection = model.ensemble.selection
    return {
        "trained_on": model.provenance.source,
        **({"batches": model.provenance.batches} if model.provenance.batches else {}),
        "samples": int(model.class_sizes.sum()),
        "genes": model.n_genes,
        **({"panel": model.panel.tolist()} if model.parameters.panel_size else {}),
        "classes": _class_sizes(model),
        "recipe": model.recipe,
        "scale": model.ensemble.scale.describe(),
        "members": len(selection.hits),
        "kept": selection.pruning.kept.tolist(),
        "selection": selection.method,
        "selection_score" if selection.is_held_out else f"{selection.method}_score": round(selection.score, 4),
        "diversity": {name: None if pd.isna(x) else round(x, 4) for name, x in selection.diversity.items()},
        "parameters": shown_parameters(model),
        "versions": model.provenance.versions,
    }


def shown_parameters(model: Model) -> dict[str, Any]:
    """JSON has no bytes."""
    shown = to_document(model.settings)
    for pair in shown["class_weight"] if isinstance(shown["class_weight"], list) else ():
        pair[0] = pair[0] if isinstance(pair[0], int | float) else text_of(pair[0])
    return shown


def summarise_training(contents: Contents, model: Model) -> dict[str, str]:
    return {
        "read": describe_contents(contents),
        "classes": describe_counts(_class_sizes(model)),
        "scale": model.ensemble.scale.describe(),
        "recipe": model.recipe,
        "members": describe_members(model),
        "score": model.ensemble.selection.describe(),
    }


def summarise_calls(query: Query, counts: Counter[tuple[object, str]]) -> dict[str, str]:
    """``counts`` are of the samples, by call and reason."""
    calls: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    for (label, reason), count in counts.items():
        (reasons if reason else calls)[reason or text_of(label)] += count
    return {
        "read": describe_contents(query.contents),
        "genes": str(query.coverage),
        "calls": describe_counts(dict(calls.most_common())),
        "unassigned": describe_counts(dict(reasons.most_common())),
    }


def as_text(summary: Mapping[str, Any]) -> str:
    width, lines = max(map(len, summary)) + 2, []
    for key, value in summary.items():
        if isinstance(value, Mapping):
            value = [f"{name}: {item}" for name, item in value.items()]
        elif isinstance(value, list) and key not in ("inferred", "remarks", "studies", "warnings", "updates"):
            value = ", ".join(map(str, value))
        elif isinstance(value, bool):
            value = "yes" if value else "no"
        items = value if isinstance(value, list) else [f"{value:,}" if isinstance(value, int) else str(value)]
        shown = map(printable, items)
        lines.append(f"{key.replace('_', ' ').capitalize():<{width}}" + (f"\n{'':<{width}}".join(shown) or "none"))
    return "\n".join(lines)


def _class_sizes(model: Model) -> dict[str, int]:
    return dict(zip(map(text_of, model.classes), model.class_sizes.tolist(), strict=True))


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
