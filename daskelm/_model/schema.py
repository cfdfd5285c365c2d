"""The model file's keys and their types, and the migrations from earlier versions. docs/formats.md specifies them.

A field that is not listed here is not saved, and changing a key needs a new version with its migration.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskelm._core.calls.calibration import Calibration
from daskelm._core.calls.novelty import Novelty
from daskelm._core.embedding.discriminant import Prototypes
from daskelm._core.embedding.projection import Embedding
from daskelm._core.growth import Moments, States
from daskelm._core.members.elm import HiddenLayer, Member
from daskelm._core.pruning.rules import Pruning
from daskelm._core.pruning.selection import Selection
from daskelm._core.reference import Reference
from daskelm._core.scale.detection import Profile
from daskelm._core.scale.normalisation import Scale
from daskelm._model.ensemble import Ensemble, Model

FORMAT_VERSION = 3


def _to_version_2(document: dict[str, Any]) -> dict[str, Any]:
    """Such a model knows nothing of its training genes' spreads, so it maps no query and keeps its own novelty test."""
    ensemble = document["ensemble"] | {"reference": None, "novelty": None, "of_cells": False, "moments": None}
    ensemble["calibration"] |= {"cut": None, "families": np.empty(0, np.int64), "sibling_power": 1.0}
    ensemble["scale"] |= {"levels": np.empty(0)}
    ensemble["embeddings"] = [
        embedding | {"silent": np.empty(0, int), "n_leading": None, "prototypes": None}
        for embedding in ensemble["embeddings"]
    ]
    return document | {"ensemble": ensemble, "hierarchy": []}


def _to_version_3(document: dict[str, Any]) -> dict[str, Any]:
    return document | {"changes": {}}


# By version, the function that turns a document into one of the next version.
MIGRATIONS = {1: _to_version_2, 2: _to_version_3}


class Part:
    """An object's keys. Each holds a plain type, an array of so many dimensions, a part, or a list of one part."""

    def __init__(self, make: Callable[..., Any], **keys: Any) -> None:
        self.make, self.keys = make, keys

    def write(self, value: Any) -> dict[str, Any]:
        return {key: _convert(key, kind, getattr(value, key), Part.write) for key, kind in self.keys.items()}

    def read(self, document: dict[str, Any]) -> Any:
        return self.make(**{key: _convert(key, kind, document[key], Part.read) for key, kind in self.keys.items()})


@dataclass(frozen=True)
class Maybe:
    kind: Any


def _convert(key: str, kind: Any, value: Any, convert: Callable[[Part, Any], Any]) -> Any:
    if isinstance(kind, Maybe):
        return None if value is None else _convert(key, kind.kind, value, convert)
    if isinstance(kind, list):
        return [_convert(key, kind[0], item, convert) for item in value]
    if isinstance(kind, Part):
        return convert(kind, value)
    if not (isinstance(value, np.ndarray) and value.ndim == kind if isinstance(kind, int) else isinstance(value, kind)):
        raise ValueError(f"its {key!r} is of another type than the format's")
    return value


VECTOR, MATRIX, NUMBER = 1, 2, int | float | np.number
SCALE = Part(Scale, given=str, method=str, unit=NUMBER, share=VECTOR, reference=VECTOR, fill=VECTOR, levels=VECTOR)
EMBEDDING = Part(
    Embedding,
    genes=VECTOR,
    centre=VECTOR,
    gain=VECTOR,
    centroids=MATRIX,
    basis=Maybe(MATRIX),
    covariance=MATRIX,
    noise=VECTOR,
    silent=VECTOR,
    n_leading=Maybe(int),
    prototypes=Maybe(Part(Prototypes, weights=MATRIX, bias=VECTOR, starts=VECTOR)),
)
HIDDEN = Part(HiddenLayer, activation=str, weights=MATRIX, bias=VECTOR)
MEMBER = Part(Member, number=int, embedding=int, hidden=HIDDEN, output=MATRIX)
PRUNING = Part(Pruning, order=VECTOR, score_by_size=VECTOR, n_kept=int)
SELECTION = Part(
    Selection,
    method=str,
    score=NUMBER,
    disagreement=MATRIX,
    double_fault=MATRIX,
    hits=MATRIX,
    confusion=MATRIX,
    diversity=dict,
    pruning=PRUNING,
)
CALIBRATION = Part(
    Calibration,
    score_weight=NUMBER,
    vote_weight=NUMBER,
    reliability=MATRIX,
    similarities=VECTOR,
    families=VECTOR,
    sibling_power=NUMBER,
    cut=Maybe(NUMBER),
)
ENSEMBLE = Part(
    Ensemble,
    scale=SCALE,
    embeddings=[EMBEDDING],
    members=[MEMBER],
    selection=SELECTION,
    calibration=CALIBRATION,
    n_missing=int,
    reference=Maybe(Part(Reference, means=MATRIX, within=VECTOR, mix=VECTOR)),
    novelty=Maybe(Part(Novelty, typical=VECTOR, ratios=VECTOR, loudness=VECTOR)),
    of_cells=bool,
    moments=Maybe(
        Part(
            Moments,
            sizes=VECTOR,
            means=MATRIX,
            within=VECTOR,
            factors=MATRIX,
            states=Part(States, classes=VECTOR, sizes=VECTOR, offsets=MATRIX),
        )
    ),
)
PROFILE = Part(
    Profile, zero=NUMBER, negative=NUMBER, small=NUMBER, whole=bool, median=NUMBER, high=NUMBER, largest=NUMBER
)
MODEL = Part(
    Model,
    ensemble=ENSEMBLE,
    classes=VECTOR,
    class_sizes=VECTOR,
    n_genes=int,
    gene_ids=Maybe(list),
    gene_columns=dict,
    profile=PROFILE,
    recipe=str,
    parameters=dict,
    provenance=dict,
    hierarchy=list,
    changes=dict,
)


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    for version in range(document["format_version"], FORMAT_VERSION):
        document = MIGRATIONS[version](document)
    return document
