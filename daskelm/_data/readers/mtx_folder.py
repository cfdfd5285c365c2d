"""Find a Matrix Market file, and the lists of genes and barcodes beside it, by the words in their names."""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache
from os.path import commonprefix

from daskelm._errors import DataError, listing
from daskelm._files import filesystem, reading

PACKED = re.compile(r"(?i)\.(gz|bz2|xz|zip)$")
MATRIX = re.compile(r"(?i).*\.mtx")
LIST = re.compile(r"(?i)[^.]*|.*\.(tsv|txt|csv|tab|list|mtx_\w+)")
# What a list may be called, the surest first.
ROLES = {
    "genes": ("features?", "genes?", "var|peaks|transcripts|symbols"),
    "barcodes": ("barcodes?", "cells?", "obs|spots|samples", "meta(data)?"),
    "rows": ("rows?",),
    "columns": ("col(umn)?s?",),
}
# A GEO series keeps all its samples in one folder, whose names are looked through again for each sample.
_remembered = lru_cache(2**15)


class MtxFolder:
    def __init__(self, location: str) -> None:
        fs, path = filesystem(location)
        with reading(location):
            self.folder = location if fs.isdir(path) else posixpath.dirname(location)
            names = sorted(posixpath.basename(entry) for entry in fs.ls(filesystem(self.folder)[1], detail=False))
        # An unpacked copy beside the packed one is the same file.
        self._files = {PACKED.sub("", name): name for name in names[::-1] if not name.startswith(".")}
        self._matrices = sorted(filter(MATRIX.fullmatch, self._files))
        self._name = self._only_matrix() if self.folder == location else PACKED.sub("", posixpath.basename(location))
        self.matrix = f"{self.folder}/{self._files[self._name]}" if self.folder == location else location

    def lists(self, first: str, second: str) -> tuple[str, str] | None:
        """The files of two of the ``ROLES``, if both are there."""
        found = [self._best(role) for role in (first, second)]
        if not all(found):
            return None
        for role, names in zip((first, second), found, strict=True):
            if len(names) > 1:
                raise DataError(
                    f"{self.folder} must hold one list of {role} for {self._name}, but has {listing(names)}. Give a "
                    ".mtx file that has its lists beside it, under the same prefix."
                )
            # Samples may share their genes, but not their barcodes.
            if role != "genes" and any(_shared(names[0], m) > _shared(names[0], self._name) for m in self._matrices):
                raise DataError(f"{self.matrix} has no {role} of its own; {names[0]} is another sample's. Download it.")
        return f"{self.folder}/{self._files[found[0][0]]}", f"{self.folder}/{self._files[found[1][0]]}"

    def symbols_beside(self, genes: str) -> str | None:
        """genes.names.txt may give the symbols of genes.txt, line by line."""
        stem, ending = posixpath.splitext(PACKED.sub("", posixpath.basename(genes)))
        name = self._files.get(f"{stem}.names{ending}")
        return name and f"{self.folder}/{name}"

    def _only_matrix(self) -> str:
        if "matrix.mtx" in self._matrices:
            return "matrix.mtx"
        if len(self._matrices) != 1:
            raise DataError(
                f"{self.folder} must hold one matrix.mtx, but has {listing(self._matrices)}. Give the .mtx file itself."
            )
        return self._matrices[0]

    def _best(self, role: str) -> list[str]:
        """Find a role's likeliest files: by most of the matrix's prefix, the surest word, then fewest words after."""
        ranks = {}
        for name in filter(LIST.fullmatch, self._files):
            found = _role_of(name)
            if found and found[0] == role:
                n_before = len(_words(name)) - found[2] - 1
                n_shared = min(_shared(name, self._name), n_before)
                ranks[name] = (-n_shared, found[1], found[2], n_before > n_shared)
        best = min(ranks.values(), default=None)
        return sorted(name for name in ranks if ranks[name] == best)


@_remembered
def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=barcodes|features|genes|matrix)", " ", name)
    return re.findall(r"[^\W_]+", re.sub(r"\.(tsv|txt|csv|tab|list|mtx)$", "", spaced).lower())


def _shared(name: str, other: str) -> int:
    """Count the words with which both names begin."""
    return len(commonprefix([_words(name), _words(other)]))  # noqa: RUF071


@_remembered
def _role_of(name: str) -> tuple[str, int, int] | None:
    """Return a file's role, how unsure its word is, and how many words follow. The last such word decides."""
    found = [
        (role, doubt, n_after)
        for n_after, word in enumerate(_words(name)[::-1])
        for role, patterns in ROLES.items()
        for doubt, pattern in enumerate(patterns)
        if re.fullmatch(f"({pattern})(names?|ids?|list|info)?", word)
    ]
    # In gene_metadata, the word before says whose metadata it is.
    is_vague = len(found) > 1 and found[0][:2] == ("barcodes", 3) and found[1][2] == found[0][2] + 1
    return found[is_vague] if found else None
