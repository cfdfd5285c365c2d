"""The estimator's parameters: checked for a plan, and made plain for a model's file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from daskelm._api.data.naming import pairs_of
from daskelm._core.arrays import Array
from daskelm._data.annotations import text_of
from daskelm._data.labels.targets import Targets, class_numbers
from daskelm._errors import DataError, listing, warn, wrong_argument
from daskelm._plan.settings import Settings


def checked_settings(parameters: Mapping[str, Any]) -> Settings:
    state = parameters["random_state"]
    if isinstance(state, np.random.Generator):
        state = state.integers(2**31)
    seed = int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1))
    if seed < 0:
        raise wrong_argument("random_state", seed, "at least 0")
    if not isinstance(parameters["description"], str | None):
        raise wrong_argument("description", parameters["description"], "text")
    names = {field.name for field in fields(Settings)} & set(parameters) - {"panel", "sensitivity"}
    panel: Any = parameters["panel"] if isinstance(parameters["panel"], Real) else None
    return Settings(**{name: parameters[name] for name in names}, seed=seed, panel=panel)


def with_sensitivity(settings: Settings, wanted: Any, targets: Targets) -> Settings:
    if wanted is None:
        return settings
    pairs = list(wanted.items()) if isinstance(wanted, Mapping | pd.Series) else []
    if len(pairs) != 1 or not isinstance(pairs[0][1], Real) or not 0 < float(pairs[0][1]) < 1:
        raise wrong_argument("sensitivity", wanted, "one class and the share of it to find, above 0 and below 1")
    (name, share), classes = pairs[0], targets.classes
    if len(classes) != 2 or not 0 <= (label := int(class_numbers(np.array([name], object), classes)[0])) < 2:
        raise DataError(f"--sensitivity takes one of two classes. It names {name!r}, and they are {listing(classes)}.")
    if settings.updatable or settings.selection == "training":
        raise DataError(
            "--sensitivity needs real held-out samples for its cut, which neither --updatable nor "
            "--selection=training has. Leave one out."
        )
    if (targets.sizes[label] + 1) * (1 - share) < 0.999:
        warn(
            f"The {targets.sizes[label]} samples of {name!r} are too few to set a sensitivity of {share}. The cut is "
            f"at the least typical of them, which finds about {1 - 1 / (targets.sizes[label] + 1):.2f}."
        )
    return replace(settings, sensitivity=(label, float(share)))


def changes_since(trained: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return, checked and plain, the parameters that are no longer as they were in training."""
    state = parameters["random_state"]
    seed = checked_settings(
        {**parameters, "random_state": state if isinstance(state, Integral) else trained["random_state"]}
    ).seed
    return {name: value for name, value in plain_parameters(parameters, seed).items() if value != trained.get(name)}


def plain_parameters(parameters: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """As JSON can hold them, with the seed that was used."""
    plain = {**parameters, "random_state": seed}
    del plain["verbose"], plain["device"]
    if isinstance(plain["class_weight"], Mapping):
        plain["class_weight"] = list(map(list, plain["class_weight"].items()))
    if plain["sensitivity"] is not None:
        plain["sensitivity"] = {text_of(label): float(share) for label, share in plain["sensitivity"].items()}
    if isinstance(plain["panel"], Iterable):
        plain["panel"] = list(map(str, plain["panel"]))
    elif plain["panel"] is not None:
        plain["panel"] = int(plain["panel"])
    plain |= {
        name: pairs_of(name, plain[name]) for name in ("rename", "hierarchy") if not isinstance(plain[name], str | None)
    }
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
