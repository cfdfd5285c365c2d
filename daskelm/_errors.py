"""Errors, and the wording that their messages share."""

from __future__ import annotations

import difflib
import importlib
import re
from collections.abc import Iterable
from typing import Any


def redact(text: str) -> str:
    """The text without the passwords and signed queries of any URL in it."""
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", re.sub(r"://[^\s/@:]*:[^\s@]*@|://[^\s/@]*@", "://", text))


class DataError(ValueError):
    """Input that daskelm cannot use. The message says what was found, where, and the remedy."""

    __module__ = "daskelm"

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class ClusterError(RuntimeError):
    """A cluster that cannot run the work."""


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, quoted, and how many more there are."""
    items = list(items)
    shown = ", ".join(repr(str(item)) for item in items[:most])
    return (shown or "none") + (f" and {len(items) - most:,} more" if len(items) > most else "")


def suggestion(word: object, choices: Iterable[object]) -> str:
    """A question that offers the nearest choice, or nothing where none is near."""
    by_folded = {str(choice).casefold(): choice for choice in choices}
    near = difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=0.7)
    return f" Did you mean {by_folded[near[0]]!r}?" if near else ""


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise DataError(f"{name} is {value!r}; it must be one of {listing(choices, 20)}.{suggestion(value, choices)}")


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DataError(
            f"{purpose} needs {module.partition('.')[0]}. Install it, or daskelm's {extra!r} extra."
        ) from None
