"""The values of --label, --rename and --hierarchy."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import click

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".gz")


def one_or_each(_: Any, __: Any, columns: tuple[str, ...]) -> str | list[str]:
    return columns[0] if len(set(columns)) == 1 else list(columns)


def label_files(options: Mapping[str, Any]) -> list[str]:
    renames = [text for text in options.get("rename", ()) if _is_file_of_renames(text)]
    return renames + ([options["hierarchy"]] if options.get("hierarchy") and not parent_column(options) else [])


def parent_column(options: Mapping[str, Any]) -> str | None:
    text = options.get("hierarchy")
    return None if not text or "://" in text or text.lower().endswith(TABLES) or os.path.isfile(text) else str(text)


def label_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """The estimator's ``rename`` and ``hierarchy``."""
    from daskelm._data.labels.pairs import read_pairs
    from daskelm._files import resolve

    renames: list[tuple[str, str]] = []
    for text in options["rename"]:
        old, mark, new = text.partition("=")
        if _is_file_of_renames(text):
            renames += read_pairs(resolve(text), "file of renames")
        elif old and mark and new:
            renames.append((old, new))
        else:
            raise click.UsageError(f"--rename is {text!r}; it must be OLD=NEW, or a file of two columns.")
    hierarchy: Any = parent_column(options)
    if options.get("hierarchy") and not hierarchy:
        hierarchy = _each_once("--hierarchy", read_pairs(resolve(options["hierarchy"]), "hierarchy"))
    return {"rename": _each_once("--rename", renames) or None, "hierarchy": hierarchy}


def added_label_parameters(model: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """For a fitted estimator, whose own renames still hold. An update adds to its hierarchy in any case."""
    added = label_parameters(options)
    return {
        "rename": (model.rename or {}) | (added["rename"] or {}),
        "hierarchy": added["hierarchy"] or model.hierarchy,
    }


def _is_file_of_renames(text: str) -> bool:
    return os.path.isfile(text) or "://" in text or ("=" not in text and text.lower().endswith(TABLES))


def _each_once(flag: str, pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise click.UsageError(f"{flag} gives {key!r} both {mapping[key]!r} and {value!r}. Give it one.")
    return mapping
