"""Match genes across spellings, the columns that name them, kinds of id and species; and merge repeats."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._core.arrays import Array, Block, stored, with_values
from daskelm._core.scale.detection import LOGS
from daskelm._core.scale.normalisation import undo_log
from daskelm._data import vocabulary as words
from daskelm._data.annotations import MISSING_WORDS, encode_column, has_ids
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents
from daskelm._data.gene_table.table import GeneTable, Identities, kept_table, packaged_table
from daskelm._data.matrix import MappedGenes
from daskelm._errors import DataError, listing, warn

VERSIONED = re.compile(r"(ENS[A-Z]*\d{6,})\.\d+([-_.]PAR[-_.]Y)?", re.I)
MONTH = "(Jan|Feb|Mar|Mrz|Mär|Apr|May|Mai|Jun|Jul|Aug|Sept?|O[ck]t|Nov|De[cz])"
DATE = re.compile(
    rf"\d\d?[-. ]+{MONTH}\.?([- ]\d\d(\d\d)?)?|{MONTH}[- ]\d\d"
    r"|\d{4}-\d\d-\d\d( 00:00:00)?|\d\d?[/.]\d\d?[/.]\d\d(\d\d)?",
    re.I,
)
# TP53|7157, TP53 (7157), ENSG00000141510_TP53, TP53_ENSG00000141510 and TP53__chr17.
COMPOUND = re.compile(
    r"([^|]+)\|([^|]+)|(\S+) \((\S+)\)|(ENS[A-Z]*[\d.]+)[-_:]+(?!PAR[-_]Y)(.+)"
    r"|(.*[^-_:. ])[-_:. ]+(ENS[A-Z]*\d{6,}(?:\.\d+)?)|(.+)(?:__|--)(chr\w+)"
)
# GRCh38_TP53, mm10___Actb, and Seurat's GRCh38-TP53; but not MT-ND1 or HLA-A.
PREFIX = re.compile(r"[A-Za-z][^-_:]*(?:[_:]|(?<=\d)-)")
MOST_GENOMES = 4
NO_NAME = frozenset({"", "---", "?"})
# The column in which a gene map leaves each gene's other symbols, with commas between them.
PREVIOUS = "previous_symbols"
# The table knows over half of a whole annotation's names. Another species' symbols, or a chip's numbers, hit far fewer.
LEAST_KNOWN = 0.25

Naming = tuple[str, list[str]]  # how messages refer to it, and a name for each gene


@dataclass(frozen=True)
class Matching:
    genes: Array  # for each of the query's genes, the number of the model's gene that it is, or -1
    notes: list[str]

    @property
    def n_matched(self) -> int:
        return len(np.unique(self.genes[self.genes >= 0]))


def unversioned(name: str) -> str:
    """Remove an Ensembl version. A PAR_Y copy keeps its suffix: being nearly all zeros, it would dilute its twin."""
    name = name.strip()
    if match := VERSIONED.fullmatch(name):
        return match[1] + ("_PAR_Y" if match[2] else "")
    # pandas writes Entrez ids as 7157.0 once one is missing.
    return name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name


def dates_among(names: Sequence[str]) -> list[str]:
    """Return the names that a spreadsheet has turned into dates, or into its numbers for dates."""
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
    if keys and words.SAMPLE_NUMBER_HEADING.fullmatch(words.heading(keys[0])):
        unknown |= {keys[0]}
    return [None if key in unknown else key for key in keys]


def name_columns(genes: pd.DataFrame) -> dict[str, list[str]]:
    """Return the columns that name the genes in another way, as symbols and accessions do and chromosomes do not."""
    columns = {}
    for name in genes.columns if has_ids(genes) else ():
        kind, values = encode_column(genes[name])
        heading = words.heading(name)
        if kind == "integer" and "entrez" in heading:
            values = np.array(["" if np.isnan(value) else str(int(value)) for value in values], object)
        if values.dtype != object or name == PREVIOUS or words.GENE_FACT_HEADING.fullmatch(heading):
            continue
        named = [value for value in values.tolist() if value]
        are_measures = not re.search("id|entrez", heading) and not any(map(str.isalpha, "".join(named[:99])))
        if len(set(named)) > len(named) / 2 and len(named) > len(values) / 10 and not are_measures:
            columns[name] = values.tolist()
    return columns


def _namings(genes: pd.DataFrame) -> dict[str, list[str]]:
    columns = {f"column {name!r}": x for name, x in name_columns(genes).items() if not words.look_like_row_numbers(x)}
    namings = {"ids": list(genes.index)} | columns
    for naming, names in list(namings.items()):
        parts = [COMPOUND.fullmatch(name) for name in names]
        if sum(map(bool, parts)) > len(names) / 2:
            pairs = [[part for part in match.groups() if part] if match else ["", ""] for match in parts]
            for at, side in enumerate(("first", "second")):
                namings[f"{naming} ({side} part)"] = [pair[at] for pair in pairs]
        if (bare := _without_genome(names)) != names:
            namings[f"{naming} (without a prefix)"] = bare
    return namings


def loose_names(genes: pd.DataFrame) -> list[set[str]]:
    """Return each gene's names in their loosest spelling. Two genes that have none in common are never matched."""
    namings = list(_namings(genes).values())
    if known := _known(genes, packaged_table()):
        namings.append([f"row {row} of the table" if row >= 0 else "" for row in known.rows])
    return [{words.loose(unversioned(name)) for name in names if name} for names in zip(*namings, strict=True)]


def _without_genome(names: list[str]) -> list[str]:
    """Remove a genome's prefix, such as GRCh38_, if nearly all the names have one of a few."""
    starts = [match[0] if (match := PREFIX.match(name)) else "" for name in names]
    usual = {start: n for start, n in Counter(filter(None, starts)).most_common(MOST_GENOMES) if n > 2}
    if sum(usual.values()) < 0.9 * len(names):
        return names
    # The genome's own name may hold separators, as Mmul_10 does.
    groups = {start: [name for own, name in zip(starts, names, strict=True) if own == start] for start in usual}
    prefixes = {start: re.sub(r"[^-_:]*$", "", words.common_start(group)) for start, group in groups.items()}
    bare = [name.removeprefix(prefixes.get(start, "")) for start, name in zip(starts, names, strict=True)]
    # What is left of ILMN_7157 is no Entrez id.
    return names if sum(map(str.isdecimal, bare)) > len(bare) / 2 else bare


def match_genes(model_genes: pd.DataFrame, query_genes: pd.DataFrame, kept: str | None = None) -> Matching:
    """Match the genes by their own names, and those that are left through a table of their other names.

    That is the packaged table, unless a model gives the extract that it has ``kept``.
    """
    matching = _by_previous(_by_names(model_genes, query_genes), model_genes, query_genes)
    if matching.n_matched == len(model_genes) or (matching.genes >= 0).all() or kept == "":
        return matching
    table = packaged_table() if kept is None else kept_table(kept)
    if (ours := _known(model_genes, table)) and (theirs := _identities(query_genes, table)):
        return _by_identity(matching, ours, theirs, query_genes.index)
    return matching


def extract_for(genes: pd.DataFrame) -> str:
    """Return these genes' rows of the packaged table, for a model to keep, so that a newer table changes no answer."""
    known = _known(genes, packaged_table()) if has_ids(genes) else None
    return packaged_table().extract(known.rows) if known else ""


def _identities(genes: pd.DataFrame, table: GeneTable) -> Identities | None:
    """Identify the genes by the naming of which the table knows the most."""
    found = []
    for names in _namings(genes).values():
        # Row numbers, and a spreadsheet's numbers for dates, would pass for Entrez ids.
        if not words.may_be_row_numbers(names):
            dates = set(dates_among(names))
            found.append(table.identify(["" if name in dates else unversioned(name) for name in names]))
    return max(found, key=lambda each: len(np.unique(each.rows[each.rows >= 0])), default=None)


def _known(genes: pd.DataFrame, table: GeneTable) -> Identities | None:
    """Identify the genes, if they are plainly human or mouse ones."""
    found = _identities(genes, table)
    return found if found and np.count_nonzero(found.rows >= 0) > LEAST_KNOWN * len(genes) else None


def _by_identity(by_name: Matching, ours: Identities, theirs: Identities, names: pd.Index) -> Matching:
    model_keys, query_keys = ([str(row) if row >= 0 else None for row in x.rows.tolist()] for x in (ours, theirs))
    by_row = _positions(model_keys, query_keys)
    if ours.species == theirs.species:
        genes = _filled(by_name.genes, by_row)
        found, how = names[genes != by_name.genes], "other ids and previous symbols"
    else:
        # Two species' genes may have one symbol and yet be no orthologues.
        genes = _filled(by_row, by_name.genes)
        found = names[by_row >= 0]
        how = f"one-to-one orthologues, since the data's are {theirs.species} genes and the model's {ours.species}"
    genes_are = f"{len(found):,} genes ({listing(found, 3)}) are" if len(found) > 1 else f"{listing(found)} is"
    notes = [f"{genes_are} matched through {how}."] if len(found) else []
    return Matching(genes, by_name.notes + notes)


def _by_previous(matching: Matching, model_genes: pd.DataFrame, query_genes: pd.DataFrame) -> Matching:
    """A gene map has given the data today's symbols, but the model may have the earlier ones."""
    if PREVIOUS not in query_genes or matching.n_matched == len(model_genes):
        return matching
    lists = pd.Series(encode_column(query_genes[PREVIOUS])[1], dtype=str).str.split(", ", expand=True).fillna("")
    genes = matching.genes
    for model_keys, at in product(map(gene_keys, _namings(model_genes).values()), lists):
        genes = _filled(genes, _positions(model_keys, lists[at].tolist()))
    n_found = np.count_nonzero(genes != matching.genes)
    return Matching(genes, matching.notes + [f"{n_found:,} genes are matched by a previous symbol."] * bool(n_found))


def _filled(surer: Array, further: Array) -> Array:
    """Add the ``further`` matches of which both genes are still free."""
    return np.where((surer >= 0) | np.isin(further, surer), surer, further)


def _by_names(model_genes: pd.DataFrame, query_genes: pd.DataFrame) -> Matching:
    """Match by the pair of namings, one of each side, that finds the most of the model's genes."""
    is_same = model_genes.index.equals(query_genes.index) and model_genes.index.is_unique
    if is_same and not (words.as_numbers(list(model_genes.index)) and name_columns(query_genes)):
        return Matching(np.arange(len(model_genes)), [])
    pairs = list(product(_namings(query_genes).items(), _namings(model_genes).items()))
    of_numbers = [pair for pair in pairs if words.as_numbers(pair[0][1]) and words.as_numbers(pair[1][1])]
    by_name = _best_matching(pair for pair in pairs if pair not in of_numbers)
    by_number = _best_matching(pair for pair in of_numbers if _are_comparable(pair[0][1], pair[1][1]))
    if by_number is None:
        return by_name or Matching(np.full(len(query_genes), -1), [])
    if by_name is not None and by_name.n_matched:
        # Numbers that the names contradict are row numbers, whatever they look like.
        is_named = by_name.genes >= 0
        agreement = np.mean(by_name.genes[is_named] == by_number.genes[is_named])
        return by_number if agreement > 0.9 and by_number.n_matched >= by_name.n_matched else by_name
    if not is_same and all(words.may_be_row_numbers(list(genes.index)) for genes in (query_genes, model_genes)):
        warn(
            f"Genes are matched by what may be row numbers ({listing(query_genes.index, 3)}), which is right only "
            "if both sides were cut from one table. Give the genes their names."
        )
    return by_number


def _are_comparable(ours: list[str], theirs: list[str]) -> bool:
    """Row numbers are no Entrez ids, but may be those of one table and of a part of it."""
    are_rows = words.look_like_row_numbers(ours), words.look_like_row_numbers(theirs)
    numbers = words.as_numbers(ours), words.as_numbers(theirs)
    return not any(are_rows) or (all(are_rows) and (numbers[0] <= numbers[1] or numbers[1] <= numbers[0]))


def _best_matching(pairs: Iterable[tuple[Naming, Naming]]) -> Matching | None:
    best = None
    for (theirs, query_names), (ours, model_names) in pairs:
        matching = _match_names(tuple(model_names), tuple(query_names))
        # Ids come first, and are the surer, so a later pair must be clearly better.
        if best is None or matching.n_matched > 1.02 * best.n_matched:
            note = f"Genes are matched by the data's {theirs} and the model's {ours}."
            best = Matching(matching.genes.copy(), matching.notes + [note] * ((theirs, ours) != ("ids", "ids")))
        if best.n_matched == len(model_names):
            break
    return best


# Samples that come one at a time all have the same genes.
@lru_cache(maxsize=16)
def _match_names(model_names: tuple[str, ...], query_names: tuple[str, ...]) -> Matching:
    model_keys, query_keys, notes = gene_keys(model_names), gene_keys(query_names), []
    genes = _positions(model_keys, query_keys)
    if n_versioned := sum(at >= 0 and name != model_names[at] for name, at in zip(query_names, genes, strict=True)):
        notes.append(f"{n_versioned:,} genes are matched apart from their Ensembl versions or stray spaces.")
    if (genes < 0).any():
        wanted = [
            None if key is None or at >= 0 else words.loose(key) for key, at in zip(query_keys, genes, strict=True)
        ]
        loosely = _positions([key and words.loose(key) for key in model_keys], wanted)
        exact, genes = genes, _filled(genes, loosely)
        if found := [name for name, is_new in zip(query_names, genes != exact, strict=True) if is_new]:
            notes.append(
                f"{len(found):,} genes are matched apart from letter case or punctuation: {listing(found, 3)}."
            )
    return Matching(genes, notes)


def _positions(model_keys: list[str | None], query_keys: list[str | None]) -> Array:
    """A name that several of the model's genes share says nothing about which of them was measured."""
    counts = Counter(model_keys)
    position = {key: at for at, key in enumerate(model_keys) if key is not None and counts[key] == 1}
    return np.array([position.get(key or "", -1) for key in query_keys], np.int64)


def share_among(known: frozenset[str]) -> Callable[[Sequence[str]], float]:
    """Return a function that gives the share of some names that are among the known genes."""
    keys = {words.loose(unversioned(name)) for name in known}

    def share(names: Sequence[str]) -> float:
        namings = (names, _without_genome(list(names)))
        n_known = max(sum(words.loose(unversioned(name)) in keys for name in some) for some in namings)
        return n_known / max(len(names), 1)

    return share


def merge_repeats(contents: Contents, scale: str | None = None) -> Contents:
    """Give each gene one column, by a rule that their order does not change. The scale is detected unless given."""
    genes = contents.genes
    merged, distinct = pd.factorize(np.array(gene_keys(genes.index) if has_ids(genes) else [], object))
    if len(distinct) == len(merged):
        return contents
    if merged.max() < 0:
        advice = contents.of_a_file(", or choose the column that does (--id-column)")
        raise DataError(f"No gene of {contents.source} has a name. Name them{advice}.")
    # Of an id's versions the lowest is kept, whichever came first.
    order = np.lexsort((np.array(genes.index, str), merged))
    kept = order[np.searchsorted(merged[order], np.arange(merged.max() + 1))]
    scale, dtype = scale or preview_of(contents).scale, np.result_type(contents.matrix.dtype, np.float32)
    used = np.flatnonzero(merged >= 0)
    weights = np.ones(len(used)) if scale in ("counts", *LOGS) else 1 / np.bincount(merged[used])[merged[used]]
    merge = sp.csr_array((weights.astype(dtype), (used, merged[used])), (len(genes), len(kept)))
    matrix = MappedGenes(contents.matrix, partial(_merged, merge, scale), len(kept), dtype)
    return replace(contents, matrix=matrix, genes=genes.iloc[kept])


def _merged(merge: Block, scale: str, block: Block) -> Block:
    """Counts of one gene add up, also where they arrive logged. Other measurements of it are averaged."""
    block = undo_log(block.astype(merge.dtype), scale) @ merge
    return with_values(block, np.log1p(stored(block)) / LOGS[scale]) if scale in LOGS else block


def describe_repeats(genes: pd.DataFrame) -> list[str]:
    keys, notes = gene_keys(genes.index) if has_ids(genes) else [], []
    if repeated := [key for key, count in Counter(keys).items() if key is not None and count > 1]:
        notes.append(
            f"{len(repeated):,} gene ids occur more than once ({listing(repeated, 3)}). Their values are added up if "
            "they are counts, and otherwise averaged."
        )
    if n_unknown := keys.count(None):
        notes.append(f"{n_unknown:,} genes have no name that identifies them, and are not used.")
    if n_copies := sum(key.endswith("_PAR_Y") for key in keys if key):
        notes.append(f"{n_copies:,} PAR_Y genes are kept apart from their twins on X.")
    return notes


def describe_dates(genes: pd.DataFrame) -> str:
    if not (has_ids(genes) and (dates := dates_among(list(genes.index)))):
        return ""
    return (
        f"{len(dates):,} gene names look like dates that a spreadsheet made of symbols: {listing(dates)}. They are "
        "never guessed: each matches only itself, and one that repeats is not used. Restore them."
    )
