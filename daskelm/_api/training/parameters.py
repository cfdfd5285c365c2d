"""Check the estimator's parameters, by themselves and against the classes."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from daskelm._api.data.naming import pairs_of
from daskelm._core.arrays import Array
from daskelm._core.devices import DEVICES
from daskelm._core.members.elm import ACTIVATIONS
from daskelm._core.pruning.rules import RULES
from daskelm._core.recipes import RECIPES
from daskelm._core.scale.detection import SCALES
from daskelm._data.labels.targets import Targets, class_numbers
from daskelm._errors import DataError, listing, require_choice, text_of, warn, wrong_argument
from daskelm._model.parameters import OWN_RULE, Parameters

# Votes are tallied in 16 bits.
MOST_MEMBERS = 10_000


def checked_parameters(given: Mapping[str, Any], seed: int | None = None) -> Parameters:
    """A ``seed`` takes the place of a random state that is no number."""
    require_choice("device", given["device"], DEVICES)
    if callable(given["pruning"]):
        given = {**given, "pruning": OWN_RULE, "own_rule": given["pruning"]}
    elif given["pruning"] != OWN_RULE:
        require_choice("pruning", given["pruning"], RULES)
    choices = {"activation": ACTIVATIONS, "scale": SCALES, "selection": ("folds", "holdout", "training")}
    for name, options in (choices | {"recipe": tuple(RECIPES)}).items():
        require_choice(name, given[name], ("auto", *options))
    if not isinstance(given["description"], str | None):
        raise wrong_argument("description", given["description"], "text")

    def number(name: str, kind: type, low: float, high: float, wanted: str) -> Any:
        if isinstance(value := given[name], str) and value == "auto" and wanted.startswith("'auto'"):
            return value
        is_number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
        if not is_number or not low <= value <= high:
            raise wrong_argument(name, value, wanted)
        return kind(value)

    n_members = number("n_members", int, 1, MOST_MEMBERS, f"a whole number from 1 to {MOST_MEMBERS:,}")
    most_kept, panel = MOST_MEMBERS if given["pruning"] == "none" else n_members, given["panel"]
    kept = f"'auto', a count from 1 to the {n_members} members, or a share above 0 and up to 1.0"
    kept_range: tuple[type, float, float] = (
        (int, 1, most_kept) if isinstance(given["n_keep"], Integral) else (float, 1e-9, 1)
    )
    plain = {
        "n_members": n_members,
        "n_keep": number("n_keep", *kept_range, kept),
        "n_hidden": number("n_hidden", int, 1, np.inf, "'auto' or a whole number of at least 1"),
        "ridge": number("ridge", float, 0, 1e300, "'auto' or a number of at least 0"),
        "min_coverage": number("min_coverage", float, 0, 1, "'auto' or a number from 0 to 1"),
        "class_weight": _class_weight(given["class_weight"]),
        "sensitivity": checked_sensitivity(given["sensitivity"]),
        "rename": None if given["rename"] is None else pairs_of("rename", given["rename"]),
        "random_state": _seed(given["random_state"], seed),
    } | {name: bool(given[name]) for name in ("drop_rare", "updatable", "verbose")}
    if not isinstance(given["hierarchy"], str | None):
        plain["hierarchy"] = pairs_of("hierarchy", given["hierarchy"])
    if isinstance(panel, Iterable) and not isinstance(panel, str):
        plain["panel"] = list(map(str, panel))
    elif panel is not None:
        plain["panel"] = number("panel", int, 2, np.inf, "a list of gene names, or a whole number of at least 2")
    return Parameters(**{**given, **plain})


def trainable(parameters: Parameters) -> Parameters:
    """Return the parameters, unless some of them rule each other out."""
    if parameters.rule == OWN_RULE:
        raise DataError(
            "A model's file does not hold the function that pruned it. Give it again as pruning=, or a name."
        )
    if parameters.recipe == "paper" and (parameters.updatable or parameters.panel_size):
        raise DataError("The papers' recipes take neither --updatable nor --panel. Use the default recipe.")
    if parameters.updatable and parameters.panel_size:
        raise DataError("An update would change a chosen panel's genes. Leave out --updatable or --panel.")
    if parameters.sensitivity and (parameters.updatable or parameters.selection == "training"):
        raise DataError(
            "--sensitivity needs real held-out samples for its cut, which neither --updatable nor "
            "--selection=training has. Leave one out."
        )
    return parameters


def _seed(state: Any, otherwise: int | None) -> int:
    if not isinstance(state, Integral) and otherwise is not None:
        return otherwise
    state = state.integers(2**31) if isinstance(state, np.random.Generator) else state
    if (seed := int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1))) < 0:
        raise wrong_argument("random_state", seed, "at least 0")
    return seed


def _class_weight(weights: Any) -> Any:
    if weights is None or (isinstance(weights, str) and weights == "balanced"):
        return weights
    if not isinstance(weights, Mapping) or not all(
        isinstance(x, Real) and 0 <= float(x) < np.inf for x in weights.values()
    ):
        raise wrong_argument("class_weight", weights, "'balanced', None or a dict by class of weights of at least 0")
    return [[x.item() if isinstance(x, np.generic) else x for x in pair] for pair in weights.items()]


def checked_sensitivity(wanted: Any) -> dict[str, float] | None:
    pairs = list(wanted.items()) if isinstance(wanted, Mapping | pd.Series) else []
    if wanted is not None and (len(pairs) != 1 or not isinstance(pairs[0][1], Real) or not 0 < float(pairs[0][1]) < 1):
        raise wrong_argument("sensitivity", wanted, "one class and the share of it to find, above 0 and below 1")
    return {text_of(label): float(share) for label, share in pairs} or None


def operating_point(sensitivity: dict[str, float] | None, targets: Targets) -> tuple[int, float] | None:
    """Return the number of the class that ``sensitivity`` names, and the share of it to find."""
    for name, share in (sensitivity or {}).items():
        classes = targets.classes
        if len(classes) != 2 or not 0 <= (label := int(class_numbers(np.array([name], object), classes)[0])) < 2:
            raise DataError(
                f"--sensitivity takes one of two classes. It names {name!r}, and they are {listing(classes)}."
            )
        if 1 - share < (targets.sizes[label] + 1) * (1 - share) < 0.999:
            warn(
                f"The {targets.sizes[label]} samples of {name!r} are too few to set a sensitivity of {share}. The cut "
                f"is at the least typical of them, which finds about {1 - 1 / (targets.sizes[label] + 1):.2f}."
            )
        return label, share
    return None


def class_multipliers(parameters: Parameters, classes: Array) -> Array | None:
    """Return a sample's weight by class, or None for classes of equal weight."""
    if isinstance(parameters.class_weight, str):
        return None
    weights, labels = dict(parameters.class_weight or ()), classes.tolist()
    if (unknown := weights.keys() - set(labels)) and set(labels) - weights.keys():
        raise DataError(f"class_weight names {listing(unknown)}, but the classes are {listing(classes)}.")
    if not (multipliers := np.array([weights.get(label, 1.0) for label in labels], np.float64)).any():
        raise DataError(f"class_weight is {weights!r}; weights must be at least 0, and not all 0.")
    return multipliers
