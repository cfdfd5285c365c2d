"""Match sample ids that other tools have respelled, where that can be done one to one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from daskelm._core.arrays import Array
from daskelm._data.vocabulary import common_start

FILE_ENDING = re.compile(
    r"(([._-]?Aligned(\.\w+)*?\.out)?([._-](sort(ed)?|markdup|dedup))*\.(bam|sam|cram|cel|fastq|fq)"
    r"|[._/-]?(ReadsPerGene\.out\.tab|quant(\.genes)?\.sf|abundance\.(tsv|h5)|(genes|isoforms)\.results))(\.gz)?$",
    re.I,
)
# Other signs that a name is a file's: a folder, or the ending of a text file.
PATH = re.compile(r"(?i).*[/\\].*|.+\.(txt|tsv|csv|tab|out|counts?|gtf|results)(\.gz)?")


def as_r_spells(name: str) -> str:
    """Spell a name as R's make.names does."""
    return re.sub(r"[^\w.]", ".", name if re.match(r"[^\W\d_]|\.(?!\d)", name) else f"X{name}")


def without_path(name: str) -> str:
    stem = FILE_ENDING.sub("", name)
    if stem == name:
        return name
    # STAR and TopHat give every sample's file one name, in a folder of its own.
    return next((part for part in re.split(r"[/\\]", stem)[::-1] if part not in ("", "accepted_hits")), name)


_UNIT_AFFIX = re.compile(r"(?i)^(counts?|tpm|[fr]pkm|cpm|abundance)[\W_]+|[\W_]+(counts?|tpm|[fr]pkm|cpm)$")
SPELLINGS: dict[str, Callable[[str], str]] = {
    "": str,
    "file paths": without_path,
    "R's spelling": as_r_spells,
    "file paths and R's spelling": lambda name: as_r_spells(without_path(name)),
    "a unit's name": lambda name: _UNIT_AFFIX.sub("", name),
    "the encoding of accents": lambda name: unicodedata.normalize("NFC", name),
    "leading zeros": lambda name: match[1] if (match := re.fullmatch(r"X?0*(\d+)(\.0)?", name)) else name,
    "the barcodes' -1": lambda name: re.sub(r"(?<=[ACGT]{12})[-.]1$", "", name),
}


def _are_paths(names: Sequence[str]) -> bool:
    return len(names) > 1 and all(PATH.fullmatch(name) or FILE_ENDING.search(name) for name in names)


def _ids_in_paths(paths: Sequence[str], ids: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return keys for the paths and for the ids. An id stands after a folder, before an ending that all share."""
    keys = [re.sub(r"[^\w.]", ".", name) for name in ids]
    known, start = set(keys), common_start(paths)
    shared = common_start([path[::-1] for path in paths])[::-1]
    # An ending begins with a word. What begins with a digit is part of the id, as in TCGA's barcodes.
    lengths = [0, *(len(shared) - mark.start() for mark in re.finditer(r"[\W_]+[^\W\d_]", shared))]

    def key_of(stem: str) -> str:
        # R turns slashes into dots, and puts an X before a leading digit.
        marks = re.finditer(r"[/\\]" if re.search(r"[/\\]", stem) else r"\.|^X(?=\d)", stem)
        tails = {at: re.sub(r"[^\w.]", ".", stem[at:]) for at in (0, *(mark.end() for mark in marks))}
        # A bare number after a name that varies is a replicate's.
        sure = (key for at, key in tails.items() if key in known and (at <= len(start) or not key.isdecimal()))
        return next(sure, f"\0{stem}")

    tried = ([key_of(path[: len(path) - length]) for path in paths] for length in sorted(lengths))
    return max(tried, key=lambda found: len(known.intersection(found))), keys


def _respellings(ours: Sequence[str], theirs: Sequence[str]) -> Iterator[tuple[str, list[str], list[str]]]:
    for what, spell in SPELLINGS.items():
        yield what, list(map(spell, ours)), list(map(spell, theirs))
    if _are_paths(ours):
        yield "file paths", *_ids_in_paths(ours, theirs)
    if _are_paths(theirs):
        yield "file paths", *_ids_in_paths(theirs, ours)[::-1]


def match_samples(ours: Sequence[str], theirs: Sequence[str]) -> tuple[Array, dict[str, int]]:
    """Return the position of each of our ids among theirs, or -1; and how many matches each respelling added."""
    found = np.full(len(ours), -1)
    respelled: dict[str, int] = {}
    for what, our_keys, their_keys in _respellings(ours, theirs):
        our_counts, their_counts, taken = Counter(our_keys), Counter(their_keys), set(found.tolist())
        position = {key: at for at, key in enumerate(their_keys) if their_counts[key] == 1 and at not in taken}
        new = np.array([position.get(key, -1) if our_counts[key] == 1 else -1 for key in our_keys], int)
        is_new = (found < 0) & (new >= 0)
        found[is_new] = new[is_new]
        if what and is_new.any():
            respelled[what] = respelled.get(what, 0) + int(is_new.sum())
        if (found >= 0).all() or (found >= 0).sum() == len(theirs):
            break
    return found, respelled


def share_of_samples(names: Sequence[str], known: frozenset[str]) -> float:
    found, _ = match_samples(list(dict.fromkeys(names)), list(known))
    return float((found >= 0).sum()) / max(len(names), 1)
