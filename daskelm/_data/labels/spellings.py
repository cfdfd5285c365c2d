"""Labels that are likely one class in several spellings. They are never merged unasked."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from daskelm._errors import listing, text_of, warn

# A sign, a comparison and what parts two numbers have a meaning: CD4+ is not CD4-, and 1.1 is not 11.
WORD = re.compile(r"\d+(?:[^\w+]\d+|_\d+)*|[^\W\d_]+|[+<>=\u2212]|(?<![^\W_])-(?=\d)|(?<=\S)-(?![^\W_])")
# The s of "monocytes" and of "DCs", but not that of "Ms" or of "RMS".
PLURAL = re.compile(r"(?:(?<=[A-Za-z]{3})|(?<=[A-Z]{2}))s$|(?<=[A-Z]{4})S$")


def essence(label: object) -> str:
    """Spell a label without letter case, spaces, punctuation, plurals and the word "cell"."""
    words = [PLURAL.sub("", word).casefold() for word in WORD.findall(text_of(label))]
    parted = (re.sub(r"[\W_]", ".", word) + "." if word[0].isdecimal() else word for word in words)
    return "".join(parted).replace("cell", "") or text_of(label)


def warn_of_twins(classes: Iterable[object], name: str, new: Collection[object] | None = None) -> None:
    """Where some of the classes are ``new``, only their twins are told of."""
    groups: dict[str, list[str]] = defaultdict(list)
    for label in classes:
        groups[essence(label)].append(text_of(label))
    by_difference: dict[str, list[str]] = defaultdict(list)
    for twins in groups.values():
        if len(twins) > 1 and (new is None or not set(twins).isdisjoint(map(text_of, new))):
            by_difference[_difference(twins)].append(listing(twins, 8))
    for difference, twins in by_difference.items():
        warn(
            f"{name} has classes that differ only by {difference}: {'; '.join(twins[:8])}. They are kept apart. If "
            "they are one class, give them one spelling (--rename)."
        )


def _difference(twins: list[str]) -> str:
    unspaced = {re.sub(r"[\s\u200b\ufeff]", "", text) for text in twins}
    if len(unspaced) == 1:
        return "white space"
    return "case" if len(set(map(str.casefold, unspaced))) == 1 else "spelling"
