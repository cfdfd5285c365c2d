"""Match sample ids that other tools have respelled, where that can be done one to one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from daskelm._core.arrays import Array

FILE_ENDING = re.compile(
    r"([._-]?Aligned(\.\w+)*?\.out)?([._-](sort(ed)?|markdup|dedup))*\.(bam|sam|cram|cel|fastq|fq)(\.gz)?$", re.I
)


def as_r_spells(name: str) -> str:
    """R's make.names."""
    return re.sub(r"[^\w.]", ".", name if re.match(r"[^\W\d_]|\.(?!\d)", name) else f"X{name}")


def without_path(name: str) -> str:
    stem = FILE_ENDING.sub("", name)
    if stem == name:
        return name
    # STAR and TopHat give every sample's file one name, in a folder of its own.
    return next((part for part in re.split(r"[/\\]", stem)[::-1] if part not in ("", "accepted_hits")), name)


SPELLINGS: dict[str, Callable[[str], str]] = {
    "": str,
    "file paths": without_path,
    "R's spelling": as_r_spells,
    "file paths and R's spelling": lambda name: as_r_spells(without_path(name)),
    "leading zeros": lambda name: match[1] if (match := re.fullmatch(r"X?0*(\d+)(\.0)?", name)) else name,
    "the barcodes' -1": lambda name: re.sub(r"(?<=[ACGT]{12})[-.]1$", "", name),
}


def match_samples(ours: Sequence[str], theirs: Sequence[str]) -> tuple[Array, dict[str, int]]:
    """For each of our ids its position among theirs, or -1; and how many matched apart from each respelling."""
    found, respelled = np.full(len(ours), -1), {}
    for what, spell in SPELLINGS.items():
        if (found >= 0).all() or (found >= 0).sum() == len(theirs):
            break
        our_keys, their_keys = list(map(spell, ours)), list(map(spell, theirs))
        our_counts, their_counts, taken = Counter(our_keys), Counter(their_keys), set(found.tolist())
        position = {key: at for at, key in enumerate(their_keys) if their_counts[key] == 1 and at not in taken}
        new = np.array([position.get(key, -1) if our_counts[key] == 1 else -1 for key in our_keys])
        is_new = (found < 0) & (new >= 0)
        found[is_new] = new[is_new]
        if what and is_new.any():
            respelled[what] = int(is_new.sum())
    return found, respelled


def share_of_samples(names: Sequence[str], known: frozenset[str]) -> float:
    found, _ = match_samples(list(dict.fromkeys(names)), list(known))
    return float((found >= 0).sum()) / max(len(names), 1)
