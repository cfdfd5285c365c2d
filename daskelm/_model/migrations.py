"""From the document of an earlier model format to today's. No other code knows of those formats."""

from typing import Any

import numpy as np

from daskelm._core.arrays import Array
from daskelm._core.calls.limits import Limits
from daskelm._core.stats import ClassStats
from daskelm._model.schema import to_document

FORMAT_VERSION = 3

Document = dict[str, Any]


def migrated(document: Document) -> Document:
    for version in range(document["format_version"], FORMAT_VERSION):
        document = {1: _to_version_2, 2: _to_version_3}[version](document)
    return document


def _to_version_2(document: Document) -> Document:
    """Such a model knows nothing of its training genes' spreads, so it maps no query and keeps its own novelty test."""
    ensemble = document["ensemble"]
    ensemble |= {"reference": None, "novelty": None, "of_cells": False, "moments": None}
    ensemble["calibration"] |= {"cut": None, "families": np.empty(0, np.int64), "sibling_power": 1.0}
    ensemble["scale"] |= {"levels": np.empty(0)}
    for embedding in ensemble["embeddings"]:
        embedding |= {"silent": np.empty(0, int), "n_leading": None, "prototypes": None}
    provenance, sizes = document["provenance"], document["class_sizes"].tolist()
    classes = [[str(label), size] for label, size in zip(document["classes"]["values"], sizes, strict=True)]
    study = {"name": provenance["source"], "samples": sum(sizes), "genes": document["n_genes"], "classes": classes}
    provenance["data"] = [study | {"label": provenance.get("label")}]
    document["parameters"] |= dict.fromkeys(("sensitivity", "rename", "hierarchy", "description"))
    document["parameters"]["updatable"] = False
    return document | {"hierarchy": []}


def _to_version_3(document: Document) -> Document:
    classes, parameters, provenance = document["classes"], document["parameters"], document["provenance"]
    if classes.get("bytes"):
        classes["values"] = [label.encode("latin-1") for label in classes["values"]]
        for pair in parameters["class_weight"] if isinstance(parameters["class_weight"], list) else ():
            pair[0] = pair[0].encode("latin-1") if isinstance(pair[0], str) else pair[0]
    parameters |= {name: bool(parameters[name]) for name in ("drop_rare", "updatable")}
    unknown = dict.fromkeys(("genes", "label", "layer", "checksum", "value_sum"))
    columns = [provenance.get("group"), provenance.get("batch"), parameters["hierarchy"]]
    columns += [study.get("label") for study in provenance["data"]]
    provenance |= {
        "studies": [unknown | study for study in provenance["data"]],
        "seeding": None,
        "files": provenance.get("studies", [provenance["source"]]),
        "updates": [x | {"study": unknown | x | {"name": x["source"]}} for x in provenance.get("updates", [])],
    }
    unrecorded: Document = {"batches": []} | dict.fromkeys(("group", "batch", "date", "warnings", "adapted_to"))
    _ensemble_to_version_3(document["ensemble"], document["class_sizes"])
    return document | {
        "provenance": unrecorded | provenance,
        "settings": parameters,
        # Today's table would change the answers of a model that has so far matched genes by their own names.
        "gene_table": "",
        "sample_columns": [name for name in columns if isinstance(name, str)],
        "least_coverage": provenance.get("least_coverage", 1.0),
    }


def _ensemble_to_version_3(ensemble: Document, sizes: Array) -> None:
    reference = ensemble["reference"]
    novelty = ensemble["novelty"]
    similarities = ensemble["calibration"]["similarities"]
    stats = reference and ClassStats.of(reference["mix"] * sizes.sum(), reference["means"], reference["within"])
    if novelty:
        novelty |= {"silent_share": novelty["loudness"], "is_over_genes": True}
    elif len(similarities):
        # Version 1 had one cut for all the classes, on the cosine in the embeddings.
        novelty = {"typical": np.ones(len(sizes)), "ratios": 1 - similarities[::-1], "is_over_genes": False}
        novelty["silent_share"] = np.zeros(len(similarities))
    novelty = novelty and novelty | {"louder": 2.5, "n_embeddings": len(ensemble["embeddings"])}
    kinds = {}
    for number, embedding in enumerate(ensemble["embeddings"], 1):
        embedding["silent_in_counts"] = False
        read = "every gene, scaled to [-1, 1]"
        if (basis := embedding["basis"]) is not None:
            read = f"{len(basis):,} genes, weighted by their relevance and projected on {basis.shape[1]} directions"
        links = ", and a mixture discriminant's class posteriors" * bool(embedding["prototypes"])
        kinds[f"embedding {number}"] = read + links
    ensemble |= {
        "kinds": kinds,
        "pool": [list(kinds)[number % len(kinds)] for number in range(len(ensemble["selection"]["hits"]))],
        "aligner_name": "cells" if ensemble["of_cells"] else "cohort" if stats else "none",
        "stats": to_document(stats),
        "novelty": novelty,
        "variation": ensemble["moments"],
        "limits": to_document(Limits(least_confidence=0.5, confidence=0.5, judges_panels=False)),
        "tissue": None,
        "site": None,
    }
