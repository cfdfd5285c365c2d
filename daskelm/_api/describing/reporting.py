"""From a model to its report, and to its view in a notebook."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from daskelm._api.describing.explaining import explanation
from daskelm._api.describing.summary import class_sizes, describe_counts, describe_members, seeding_facts
from daskelm._api.files import check_output
from daskelm._errors import listing
from daskelm._files import Location, replacing
from daskelm._model.ensemble import Model
from daskelm._report.findings import Findings

TOP_GENES = 10


def model_findings(model: Model) -> Findings:
    confusion = model.ensemble.selection.confusion
    hits, sizes, called = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    columns = {
        "samples": sizes,
        "recall": hits / np.where(sizes > 0, sizes, np.nan),
        "precision": hits / np.where(called > 0, called, np.nan),
    }
    classes = pd.DataFrame(columns, pd.Index(model.classes, name="label"))
    return Findings(model, confusion, classes, model.ensemble.calibration.reliability)


def data_facts(model: Model) -> dict[str, str]:
    provenance = model.provenance
    columns = {"label": provenance.label, "group": provenance.group, "batch": provenance.batch}
    return {
        "source": provenance.source,
        "data": f"{model.class_sizes.sum():,} samples x {model.n_genes:,} genes, {len(model.classes)} classes",
        **seeding_facts(model),
        "classes": describe_counts(class_sizes(model)),
        **({"batches": listing(provenance.batches, 12)} if provenance.batches else {}),
        **{f"{role} column": name for role, name in columns.items() if name is not None},
        "scale": model.ensemble.scale.describe(),
        "recipe": model.recipe,
        **tissue_facts(model),
    }


def tissue_facts(model: Model) -> dict[str, str]:
    """Say so where a model of bulk samples cannot notice another tissue."""
    if not model.ensemble.aligner.maps_alone or model.ensemble.tissue:
        return {}
    return {"tissue": "one cohort cannot tell another tissue from another platform, so such a sample may get a call"}


def model_facts(model: Model) -> dict[str, str]:
    return data_facts(model) | {"members": describe_members(model), "score": model.ensemble.selection.describe()}


def write_report(path: Location, findings: Findings, facts: Mapping[str, str]) -> None:
    check_output(path, "report")
    from daskelm._report.page import render

    write_page(path, render(findings, facts, explanation(findings.model, TOP_GENES)))


def write_page(path: Location, page: str) -> None:
    with replacing(path) as file:
        # A file's name need not be valid Unicode.
        file.write(page.encode(errors="backslashreplace"))
