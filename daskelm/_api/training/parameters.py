"""The estimator's parameters: checked for a plan, and made plain for a model's file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from daskelm._core.arrays import Array
from daskelm._errors import DataError, listing, wrong_argument
from daskelm._plan.settings import Settings


def checked_settings(parameters: Mapping[str, Any]) -> Settings:
    state = parameters["random_state"]
    if isinstance(state, np.random.Generator):
        state = state.integers(2**31)
    seed = int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1))
    if seed < 0:
        raise wrong_argument("random_state", seed, "at least 0")
    return Settings(
        **{field.name: parameters[field.name] for field in fields(Settings) if field.name != "seed"}, seed=seed
    )


def plain_parameters(parameters: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """As JSON can hold them, with the seed that was used."""
    plain = {**parameters, "random_state": seed}
    del plain["verbose"]
    if isinstance(plain["class_weight"], Mapping):
        plain["class_weight"] = list(plain["class_weight"].items())
    if plain["panel"] is not None:
        plain["panel"] = list(map(str, plain["panel"]))
    return plain


def class_multipliers(class_weight: Any, classes: Array) -> Array | None:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return None
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, Mapping):
        raise wrong_argument("class_weight", class_weight, "'balanced', None or a dict of weights by class")
    unknown, unweighted = set(class_weight) - set(classes.tolist()), set(classes.tolist()) - set(class_weight)
    if unknown and unweighted:
        raise DataError(f"class_weight names {listing(unknown)}, but the classes are {listing(classes)}.")
    weights = np.array([class_weight.get(label, 1.0) for label in classes.tolist()], np.float64)
    if not np.all(np.isfinite(weights) & (weights >= 0)) or not weights.any():
        raise DataError(f"class_weight is {class_weight!r}; weights must be at least 0, and not all 0.")
    return weights
