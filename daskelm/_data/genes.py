"""Match genes by name: across order, Ensembl versions, letter case and the columns that name them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data import vocabulary as words
from daskelm._data.annotations import MISSING_WORDS, encode_column, has_ids
from daskelm._errors import listing

VERSIONED = re.compile(r"(ENS[A-Z]*\d{6,})\.\d+(_PAR_Y)?", re.I)
MONTH = "(Jan|Feb|Mar|Mrz|Mär|Apr|May|Mai|Jun|Jul|Aug|Sept?|O[ck]t|Nov|De[cz])"
DATE = re.compile(
    rf"\d\d?[-. ]+{MONTH}\.?([- ]\d\d(\d\d)?)?|{MONTH}[- ]\d\d"
    r"|\d{4}-\d\d-\d\d( 00:00:00)?|\d\d?[/.]\d\d?[/.]\d\d(\d\d)?",
    re.I,
)
# TP53|7157, TP53 (7157), ENSG00000141510_TP53 and GRCh38_TP53.
COMPOUND = re.compile(r"([^|]+)\|([^|]+)|(\S+) \((\S+)\)|(ENS[A-Z]*[\d.]+|GRC[hm]\d+|hg\d+|mm\d+)[_:]+(?!PAR_Y)(.+)")
NO_NAME = frozenset({"", "---", "?"})


@dataclass(frozen=True)
class Matching:
    genes: Array  # for each of the query's genes, the number of the model's gene that it is, or -1
    notes: list[str]

    @property
    def n_matched(self) -> int:
        return len(np.unique(self.genes[self.genes >= 0]))


def unversioned(name: str) -> str:
    """A PAR_Y copy keeps its suffix: it is nearly always all zeros, and would dilute its twin on X."""
    name = name.strip()
    match = VERSIONED.fullmatch(name)
    if match:
        return match[1] + (match[2] or "")
    # pandas writes Entrez ids as 7157.0 once one is missing.
    return name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name


def _loose(name: str) -> str:
    """Without letter case, and with the dots and the X that R puts into names."""
    return re.sub(r"^x(?=\d)", "", re.sub(r"[-/ ]", ".", name.casefold()))


def dates_among(names: Sequence[str]) -> list[str]:
    """Names that a spreadsheet has turned into dates, or into its numbers for them."""
    numbers = [name for name in names if name.isdecimal()]
    are_stray = len(numbers) < len(names) / 50
    serials = [name for name in numbers if are_stray and len(name) == 5 and "36500" < name < "48000"]
    return [name for name in names if len(name) < 20 and DATE.fullmatch(name)] + serials


def gene_keys(names: Iterable[str]) -> list[str | None]:
    """Names with one key are one gene. None stands for a gene that its name does not identify."""
    keys = [unversioned(name) for name in names]
    # 1-Mar comes from both MARC1 and MARCH1. One NA may be a gene's name, but several are not.
    unsure = dates_among(keys) + [key for key in keys if key in MISSING_WORDS or key == "None"]
    unknown = NO_NAME | {name for name, count in Counter(unsure).items() if count > 1}
    return [None if key in unknown else key for key in keys]


def name_columns(genes: pd.DataFrame) -> dict[str, list[str]]:
    """The columns that name the genes in another way, as symbols and accessions do and chromosomes do not."""
    columns = {}
    for name in genes.columns if has_ids(genes) else ():
        kind, values = encode_column(genes[name])
        heading = words.heading(name)
        if kind == "integer" and "entrez" in heading:
            values = np.array(["" if np.isnan(value) else str(int(value)) for value in values], object)
        if values.dtype != object or words.GENE_FACT_HEADING.fullmatch(heading):
            continue
        named = [value for value in values.tolist() if value]
        are_measures = (
            "id" not in heading and "entrez" not in heading and not any(map(str.isalpha, "".join(named[:99])))
        )
        if len(set(named)) > len(named) / 2 and len(named) > len(values) / 10 and not are_measures:
            columns[name] = values.tolist()
    return columns


def _namings(genes: pd.DataFrame) -> dict[str, list[str]]:
    ids = list(genes.index)
    namings = {"ids": ids} | {f"column {name!r}": names for name, names in name_columns(genes).items()}
    parts = [COMPOUND.fullmatch(name) for name in ids]
    if sum(map(bool, parts)) > len(ids) / 2:
        pairs = [[part for part in match.groups() if part] if match else ["", ""] for match in parts]
        namings |= {f"ids' {side} part": [pair[at] for pair in pairs] for at, side in enumerate(("first", "second"))}
    return namings


def match_genes(model_genes: pd.DataFrame, query_genes: pd.DataFrame) -> Matching:
    """Match by the pair of namings, one of each side, that finds the most of the model's genes."""
    if model_genes.index.equals(query_genes.index) and model_genes.index.is_unique:
        return Matching(np.arange(len(model_genes)), [])
    best, ours = None, _namings(model_genes)
    for theirs, query_names in _namings(query_genes).items():
        for naming, model_names in ours.items():
            matching = _match_names(model_names, query_names)
            # Ids come first, and are the surer, so a later pair must be clearly better.
            if best is None or matching.n_matched > 1.02 * best.n_matched:
                if best is not None:
                    matching.notes.append(f"Genes are matched by the data's {theirs} and the model's {naming}.")
                best = matching
            if best.n_matched == len(model_genes):
                return best
    assert best is not None
    return best


def _match_names(model_names: list[str], query_names: list[str]) -> Matching:
    model_keys, query_keys, notes = gene_keys(model_names), gene_keys(query_names), []
    genes = _positions(model_keys, query_keys)
    if n_versioned := sum(at >= 0 and name != model_names[at] for name, at in zip(query_names, genes, strict=True)):
        notes.append(f"{n_versioned:,} genes are matched apart from their Ensembl versions or stray spaces.")
    if (genes < 0).any():
        wanted = [None if key is None or at >= 0 else _loose(key) for key, at in zip(query_keys, genes, strict=True)]
        loosely = _positions([key and _loose(key) for key in model_keys], wanted)
        loosely[np.isin(loosely, genes)] = -1
        if found := [name for name, at in zip(query_names, loosely, strict=True) if at >= 0]:
            notes.append(
                f"{len(found):,} genes are matched apart from letter case or R's spelling: {listing(found, 3)}."
            )
        genes = np.maximum(genes, loosely)
    return Matching(genes, notes)


def _positions(model_keys: list[str | None], query_keys: list[str | None]) -> Array:
    """A name that several of the model's genes share says nothing about which of them was measured."""
    counts = Counter(model_keys)
    position = {key: at for at, key in enumerate(model_keys) if key is not None and counts[key] == 1}
    return np.array([position.get(key or "", -1) for key in query_keys], np.int64)


def share_among(known: frozenset[str]) -> Callable[[Sequence[str]], float]:
    """A function that gives the share of some names that are among the known ones."""
    keys = {_loose(unversioned(name)) for name in known}
    return lambda names: sum(_loose(unversioned(name)) in keys for name in names) / max(len(names), 1)
