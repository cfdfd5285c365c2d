"""Tell which gene a symbol, a previous symbol, an Ensembl id or an Entrez id stands for."""

import lzma
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

import numpy as np

from daskelm._core.arrays import Array
from daskelm._data import vocabulary as words
from daskelm._errors import DataError

SPECIES = ("human", "mouse")
KINDS = ("symbol", "ensembl", "entrez", "previous")
HEADER = "\t".join(f"{species}_{kind}" for species in SPECIES for kind in KINDS)


@dataclass(frozen=True)
class Identities:
    species: str
    rows: Array  # for each name its row of the table, or -1


class GeneTable:
    """Tab-separated text with a row for each gene, which a one-to-one orthologue shares.

    No name occurs twice within a species. Previous symbols have spaces between them.
    """

    def __init__(self, text: str) -> None:
        header, *self._lines = text.splitlines()
        cells, width = "\t".join(self._lines).split("\t"), len(SPECIES) * len(KINDS)
        if header != HEADER or len(cells) != width * len(self._lines):
            raise DataError("The model's table of gene names is damaged. Copy the model again, or train it again.")
        columns = [cells[at::width] for at in range(width)]
        self._columns = {species: columns[at * len(KINDS) :][: len(KINDS)] for at, species in enumerate(SPECIES)}
        self._rows: dict[str, tuple[dict[str, int], dict[str, int]]] = {}

    def identify(self, names: Sequence[str]) -> Identities:
        """Look the names up in the species that has the most of them as they are spelled, since case tells it."""
        given = set(names) - {""}
        species = max(SPECIES, key=lambda x: sum(len(given.intersection(column)) for column in self._columns[x]))
        keys, (current, previous) = list(map(words.loose, names)), self._rows_by_name(species)
        rows = np.array([current.get(key, -1) for key in keys], np.int64)
        followed = np.array([previous.get(key, -1) for key in keys], np.int64)
        # A list that has both an old symbol and its successor means two things by them.
        return Identities(species, np.where((rows >= 0) | np.isin(followed, rows), rows, followed))

    def extract(self, rows: Array) -> str:
        """Return the text of a table of these rows alone."""
        return "\n".join([HEADER, *(self._lines[row] for row in np.unique(rows[rows >= 0]).tolist())])

    def _rows_by_name(self, species: str) -> tuple[dict[str, int], dict[str, int]]:
        if species not in self._rows:
            *columns, earlier = self._columns[species]
            current: dict[str, int] = {}
            for column in columns:
                current.update(zip(words.loose("\n".join(column)).split("\n"), range(len(column)), strict=True))
            current.pop("", None)
            previous = {words.loose(name): row for row, names in enumerate(earlier) if names for name in names.split()}
            self._rows[species] = current, previous
        return self._rows[species]


@cache
def packaged_table() -> GeneTable:
    return GeneTable(lzma.decompress(files(__package__).joinpath("genes.tsv.xz").read_bytes()).decode())


@lru_cache(maxsize=2)
def kept_table(text: str) -> GeneTable:
    """Parse a model's own extract, once for many queries."""
    return GeneTable(text)
