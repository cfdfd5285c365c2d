"""What the user asked for, and the recipe that it becomes once the data has been seen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from daskelm._core.embedding.discriminant import FEWEST_TO_SPLIT, SAMPLES_PER_PROTOTYPE
from daskelm._core.embedding.projection import Projection
from daskelm._core.members.elm import HiddenLayer, gaussian_layer, uniform_layer
from daskelm._core.scale.detection import FEW_GENES, Profile
from daskelm._model.parameters import Parameters


@dataclass(frozen=True)
class Recipe:
    name: str
    activation: str
    n_hidden: int
    draw_layer: Callable[..., HiddenLayer]
    projection: Projection | None  # without one, the members see every gene, scaled to [-1, 1]
    is_bounded: bool  # whether a member trains on a draw of the samples, and not on them all

    @property
    def of_cells(self) -> bool:
        return self.projection is not None and self.projection.of_cells


RECIPES = {
    "cohort": Recipe(
        "cohort", "tanh", 300, gaussian_layer, Projection((0.5, 1.0, 0.0, 1.5), 20_000, 0.2, 256, 1_000), True
    ),
    "cells": Recipe("cells", "relu", 512, gaussian_layer, Projection((0.25,), 3_000, 1.0, 50, 4_000, True), True),
    "paper": Recipe("paper", "sigmoid", 100, uniform_layer, None, False),
}

_AS_PUBLISHED = {"recipe": "paper", "scale": "none", "ridge": 0.0, "class_weight": None, "selection": "training"}
PAPERS: dict[str, dict[str, Any]] = {
    "elm": _AS_PUBLISHED | {"n_members": 1, "pruning": "none"},
    "v-elm": _AS_PUBLISHED | {"n_members": 50, "pruning": "none"},
    "d-d-elm": _AS_PUBLISHED | {"n_members": 50, "pruning": "disagreement", "n_keep": 0.5},
    "df-d-elm": _AS_PUBLISHED | {"n_members": 50, "pruning": "double-fault", "n_keep": 0.5},
    "velm-ap": _AS_PUBLISHED | {"n_members": 50, "pruning": "g-mean", "n_keep": 0.5},
}


def choose_recipe(parameters: Parameters, profile: Profile, n_samples: int, n_genes: int, n_classes: int = 2) -> Recipe:
    name = parameters.recipe
    if name == "auto":
        # Bulk libraries have many zeros too where every annotated gene is listed, but their counts are deep.
        shallow = profile.zero > 0.5 and profile.small > 0.8
        name = "cells" if n_genes >= FEW_GENES and shallow and n_samples >= 200 else "cohort"
    recipe = RECIPES[name]
    # Where classes are split into prototypes, those do the nodes' work, and more nodes would only cost time.
    is_split = (
        recipe.of_cells
        and n_samples >= 2 * FEWEST_TO_SPLIT
        and n_classes <= FEWEST_TO_SPLIT // (2 * SAMPLES_PER_PROTOTYPE)
    )
    n_hidden = recipe.n_hidden // (1 + is_split)
    return replace(
        recipe,
        activation=recipe.activation if parameters.activation == "auto" else parameters.activation,
        n_hidden=parameters.n_hidden if isinstance(parameters.n_hidden, int) else n_hidden,
        projection=recipe.projection and recipe.projection.suited_to(n_genes, n_classes, parameters.n_members),
    )
