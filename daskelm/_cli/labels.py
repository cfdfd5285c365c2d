"""The values of --label, --rename and --hierarchy."""

import os
from collections.abc import Mapping
from typing import Any

import click

import daskelm

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".gz")


def one_or_each(_: Any, __: Any, columns: tuple[str, ...]) -> str | list[str]:
    return columns[0] if len(set(columns)) == 1 else list(columns)


def parent_column(options: Mapping[str, Any]) -> str | None:
    text = options.get("hierarchy")
    return None if not text or "://" in text or text.lower().endswith(TABLES) or os.path.isfile(text) else str(text)


def label_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """The estimator's ``rename`` and ``hierarchy``."""
    renames: dict[str, str] = {}
    for text in options["rename"]:
        for old, new in _renames_in(text).items():
            if renames.setdefault(old, new) != new:
                raise click.UsageError(f"--rename gives {old!r} both {renames[old]!r} and {new!r}. Give it one.")
    hierarchy: Any = parent_column(options)
    if options.get("hierarchy") and not hierarchy:
        hierarchy = daskelm.read_hierarchy(options["hierarchy"])
    return {"rename": renames or None, "hierarchy": hierarchy}


def added_label_parameters(model: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """For a fitted estimator, whose own renames still hold. An update adds to its hierarchy in any case."""
    added = label_parameters(options)
    return {
        "rename": (model.rename or {}) | (added["rename"] or {}),
        "hierarchy": added["hierarchy"] or model.hierarchy,
    }


def _renames_in(text: str) -> dict[str, str]:
    if os.path.isfile(text) or "://" in text or ("=" not in text and text.lower().endswith(TABLES)):
        return daskelm.read_renames(text)
    old, _, new = text.partition("=")
    if not old or not new:
        raise click.UsageError(f"--rename is {text!r}; it must be OLD=NEW, or a file of two columns.")
    return {old: new}
