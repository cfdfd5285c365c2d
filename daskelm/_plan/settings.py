"""What the user asked for, and the recipe that it becomes once the data has been seen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from daskelm._core.devices import DEVICES
from daskelm._core.embedding.discriminant import FEWEST_TO_SPLIT, SAMPLES_PER_PROTOTYPE
from daskelm._core.embedding.projection import Projection
from daskelm._core.members.elm import ACTIVATIONS, HiddenLayer, gaussian_layer, uniform_layer
from daskelm._core.pruning.rules import RULES
from daskelm._core.scale.detection import HANDFUL, SCALES, Profile
from daskelm._errors import DataError, require_choice, wrong_argument

SELECTIONS = ("folds", "holdout", "training")
# Votes are tallied in 16 bits.
MOST_MEMBERS = 10_000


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


@dataclass(frozen=True)
class Settings:
    """The estimator's training parameters, checked. See ``ELMEnsembleClassifier`` for their meaning."""

    n_members: int
    pruning: str
    n_keep: int | float | str
    n_hidden: int | str
    activation: str
    scale: str
    selection: str
    ridge: float | str
    recipe: str
    seed: int
    device: str
    updatable: bool = False
    panel: int | None = None  # the genes to choose
    sensitivity: tuple[int, float] | None = None  # a class's number, and the share of it to find

    def __post_init__(self) -> None:
        require_choice("device", self.device, DEVICES)
        require_choice("pruning", self.pruning, RULES)
        require_choice("activation", self.activation, ("auto", *ACTIVATIONS))
        require_choice("scale", self.scale, ("auto", *SCALES))
        require_choice("selection", self.selection, ("auto", *SELECTIONS))
        require_choice("recipe", self.recipe, ("auto", *RECIPES))
        self._require("n_members", int, 1, MOST_MEMBERS, f"a whole number from 1 to {MOST_MEMBERS:,}")
        if self.n_hidden != "auto":
            self._require("n_hidden", int, 1, float("inf"), "'auto' or a whole number of at least 1")
        if self.ridge != "auto":
            self._require("ridge", float, 0, 1e300, "'auto' or a number of at least 0")
        if self.panel is not None:
            self._require("panel", int, 2, float("inf"), "a list of gene names, or a whole number of at least 2")
        if self.recipe == "paper" and (self.updatable or self.panel):
            raise DataError("The papers' recipes take neither --updatable nor --panel. Use the default recipe.")
        if self.updatable and self.panel:
            raise DataError("An update would change a chosen panel's genes. Leave out --updatable or --panel.")
        wanted = f"'auto', a count from 1 to the {self.n_members} members, or a share above 0 and up to 1.0"
        if isinstance(self.n_keep, Integral):
            self._require("n_keep", int, 1, MOST_MEMBERS if self.pruning == "none" else self.n_members, wanted)
        elif self.n_keep != "auto":
            self._require("n_keep", float, 1e-9, 1, wanted)

    def _require(self, name: str, kind: type, low: float, high: float, wanted: str) -> None:
        value = getattr(self, name)
        is_number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
        if not is_number or not low <= value <= high:
            raise wrong_argument(name, value, wanted)
        # A NumPy scalar becomes a plain one, which JSON can hold.
        object.__setattr__(self, name, kind(value))


def choose_recipe(settings: Settings, profile: Profile, n_samples: int, n_genes: int, n_classes: int = 2) -> Recipe:
    name = settings.recipe
    if name == "auto":
        # Bulk libraries have many zeros too where every annotated gene is listed, but their counts are deep.
        shallow = profile.zero > 0.5 and profile.small > 0.8
        name = "cells" if n_genes >= HANDFUL and shallow and n_samples >= 200 else "cohort"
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
        activation=recipe.activation if settings.activation == "auto" else settings.activation,
        n_hidden=settings.n_hidden if isinstance(settings.n_hidden, int) else n_hidden,
        projection=recipe.projection and recipe.projection.suited_to(n_genes, n_classes, settings.n_members),
    )
