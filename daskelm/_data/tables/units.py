"""Refuse a table that gives each sample several times: as counts and lengths, or as counts and TPM."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from daskelm._data import vocabulary as words
from daskelm._errors import DataError, listing

# These name a unit in any company. The rest of ``words.UNIT`` may also be part of a sample's name.
SURE_UNIT = re.compile(r"(?i)(?<![a-z])(count|tpm|fpkm|rpkm|cpm|coverage)s?(?![a-z])")


def require_one_unit(names: Sequence[str], are_whole: Sequence[bool], place: str, remedy: str) -> None:
    """``names`` are the samples', and ``are_whole`` says whether each has only whole numbers."""
    if any(len(units := found) > 1 for found in (_named_units(names), _unnamed_units(names, are_whole))):
        raise DataError(
            f"{place}: its values are in several units ({listing(sorted(units))}), so these are not all samples: "
            f"{listing(names, 3)}. Keep those of one unit{remedy}."
        )


def _named_units(names: Sequence[str]) -> set[str]:
    """One sample's name stands beside several words for units, or with and without one."""
    units: dict[str, set[str]] = defaultdict(set)
    for name in names:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
        unit = " ".join(match[0].lower() for match in words.UNIT.finditer(spaced))
        units[words.heading(words.UNIT.sub("", spaced))].add(unit or "no unit")
    repeated = [found for found in units.values() if len(found) > 1]
    if len(repeated) >= len(units) / 2:
        return set().union(*repeated)
    return {found[-1].lower() for name in names if (found := SURE_UNIT.findall(name))}


def _unnamed_units(names: Sequence[str], are_whole: Sequence[bool]) -> set[str]:
    """The same samples stand beside several words, and have whole numbers beside some of those words only."""
    for pattern in (r"(?P<word>.+?)[\W_]+(?P<sample>.+)", r"(?P<sample>.+)[\W_]+(?P<word>.+)"):
        samples: dict[str, set[str]] = defaultdict(set)
        kinds: dict[str, set[bool]] = defaultdict(set)
        for name, is_whole in zip(names, are_whole, strict=False):
            if match := re.fullmatch(pattern, name):
                samples[match["word"]].add(match["sample"])
                kinds[match["word"]].add(is_whole)
        distinct = set(map(frozenset, samples.values()))
        is_crossed = len(distinct) == 1 and len(distinct.pop()) > 2
        if is_crossed and set(map(frozenset, kinds.values())) == {frozenset([True]), frozenset([False])}:
            return set(samples)
    return set()
