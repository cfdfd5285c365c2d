"""Keep text that we write from becoming a spreadsheet formula, in a way that can be undone."""

from __future__ import annotations

import re

# Text that already begins with apostrophes gets one more, or taking one off would not restore it.
RISKY = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
HARMLESS = re.compile(r"[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?")


def guarded(text: str) -> str:
    return f"'{text}" if _is_risky(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text[:1] == "'" and _is_risky(text[1:]) else text


def _is_risky(text: str) -> bool:
    return bool(RISKY.match(text)) and not HARMLESS.fullmatch(text)
