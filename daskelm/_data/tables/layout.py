"""Whether a table's genes are its rows or its columns, and which of its columns hold values, ids and annotations."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from daskelm._core.scale.detection import FEW_GENES
from daskelm._data import vocabulary as words
from daskelm._data.contents import Hints, ReadOptions, UnclearOrientation
from daskelm._data.genes import share_among
from daskelm._data.sample_ids import share_of_samples
from daskelm._data.tables.header import Table
from daskelm._data.tables.numbers import is_missing, is_number
from daskelm._errors import DataError, listing, suggestion

# A column's type is judged from this many of its cells.
CELLS_JUDGED = 24
CALLS = {"A", "P", "M", "NC", "Absent", "Present", "Marginal"}
FRACTION = re.compile(r"[.,]\d*[1-9]")
# These name a unit in any company. The rest of ``words.UNIT`` may also be part of a sample's name.
SURE_UNIT = re.compile(r"(?i)(?<![a-z])(count|tpm|fpkm|rpkm|cpm|coverage)s?(?![a-z])")


@dataclass(frozen=True)
class TableLayout:
    genes_in: str
    values: list[int]  # positions, like the next
    annotations: list[int]  # the rows' ids are among them, if they have any


def infer_layout(table: Table, options: ReadOptions, text: list[int] | None = None) -> TableLayout:
    """``text`` lists the columns that are not numbers, for a format that says so."""
    if not table.preview:
        raise DataError(f"{table.place}: a header with no rows below it, so there is no matrix. Check the export.")
    text = _text_columns(table) if text is None else text
    if len({0, *text}) == len(table.names):
        raise DataError(
            f"{table.location} holds no matrix: no column after the first holds numbers. If it describes samples, "
            "give it as --labels; else check --separator and --header-line."
        )
    if options.header_line is None:
        _require_header(table, text, options)
    genes_in = options.genes or _orientation(table, text, options.hints)
    annotations = {*text, *_numeric_annotations(table, set(text), genes_in, options)}
    if options.id_column is None and _begins_with_ids(table, text, genes_in, options.hints):
        annotations.add(0)
    calls = {at for at in text if genes_in == "rows" and at and set() < set(table.column(at)) - {""} <= CALLS}
    if calls:
        table.notes.append(f"{len(calls):,} columns of detection calls are left out.")
    # These are not worth keeping either, and a note has named them.
    calls |= {at for at in annotations - {0, *text} if genes_in == "rows" and words.rates_a_sample(table.names[at])}
    values = [at for at in range(len(table.names)) if at not in annotations]
    values = [at for at in values if table.names[at] or not all(map(is_missing, table.column(at)))]
    if options.annotations is None and (genes_in == "rows" or len(values) < 4):
        _require_wide(table, values, text)
    if options.annotations is None:
        _require_one_unit(table, values, genes_in)
    if not values:
        raise DataError(f"{table.location} holds no matrix, only annotations. Name the true ones with --annotation.")
    if options.genes is None and genes_in == "columns" and len(values) < FEW_GENES and len(set(text) - {0}) >= 3:
        raise DataError(
            f"{table.location} looks like a table about samples ({listing(table.names[1:], 4)}), not a matrix. "
            "Give it as --labels, or confirm it with --genes-in=columns."
        )
    return TableLayout(genes_in, values, sorted(annotations - calls))


def _text_columns(table: Table) -> list[int]:
    """Find the columns with more words than numbers. A stray word among numbers is reported when it is read."""
    rows = [row.cells for row in table.preview if any(map(is_number, row.cells[1:] or row.cells))]
    rows = rows or [row.cells for row in table.preview]
    text = []
    for at, cells in enumerate(zip(*rows[:: len(rows) // CELLS_JUDGED + 1], strict=True)):
        # This quick test settles nearly every column.
        if all(cells) and "".join(cells).replace(".", "").replace("-", "").isdecimal() and cells[0] not in ".-":
            continue
        known = [cell for row in rows if not is_missing(cell := row[at])]
        n_numbers, name = sum(map(is_number, known)), table.names[at]
        # Values with a word or two for "not detected" are still values.
        is_censored = at and n_numbers > len(known) / 10 and len({c for c in known if not is_number(c)}) <= 2
        is_known = words.describes_samples(name) or words.is_gene_fact(name) or words.is_id_heading(name)
        if n_numbers < len(known) / 2 and (is_known or not is_censored):
            text.append(at)
    return text


def _require_header(table: Table, text: list[int], options: ReadOptions) -> None:
    """Numbers can be ids, but a first row of values must not be taken for them."""
    is_text = {0, *text}
    names = [name for at, name in enumerate(table.names) if at not in is_text]
    if not all(is_number(name) or is_missing(name) for name in names):
        return
    are_ids = len(set(names)) == len(names) and all(name.isdecimal() for name in names)
    known = options.hints.sample_ids | options.hints.gene_ids
    are_ids &= len(names) > 2 and (known.issuperset(names) or (_ascend(names) and not words.is_gene(table.names[0])))
    is_headed = any(words.is_id_heading(table.names[at]) for at in is_text if table.names[at] or not at)
    if not (is_headed or are_ids):
        raise DataError(
            f"{table.place} holds numbers ({listing(table.names, 4)}) where a header is expected. Add a header; or "
            f"give --header-line={table.line} if these are ids, or --header-line=0 to number the columns."
        )


def _numeric_annotations(table: Table, text: set[int], genes_in: str, options: ReadOptions) -> list[int]:
    named = [*filter(None, [*(options.annotations or ()), options.id_column])]
    for name in named:
        if name not in table.names:
            raise DataError(f"{table.place}: there is no column {name!r}.{suggestion(name, table.names)}")
    headings = [words.heading(name) for name in table.names]
    found = set() if options.keep_summaries else {at for at, name in enumerate(table.names) if words.is_summary(name)}
    if options.annotations is None:
        patterns = [words.GENE_ID_HEADING, words.GENE_FACT_HEADING, words.DETECTION_HEADING]
        if genes_in == "columns":
            patterns = [words.LABEL_HEADING, *([words.CLINICAL_HEADING] if len(table.names) > FEW_GENES else [])]
        found |= {at for at, heading in enumerate(headings) if any(pattern.fullmatch(heading) for pattern in patterns)}
        if any(map(words.FOLD_CHANGE_HEADING.fullmatch, headings[:20] + headings[-20:])):
            found |= {at for at, name in enumerate(table.names) if name in words.STATISTICS}
        further_ids = [at for at, name in enumerate(table.names[1:3], 1) if name and words.is_id_heading(name)]
        found |= {at for at in further_ids if "." not in "".join(table.column(at))}
    known = options.hints.sample_ids if genes_in == "rows" else options.hints.gene_ids
    guessed = sorted(at for at in found - text if table.names[at] not in known)
    if names := dict.fromkeys(table.names[at] for at in guessed if at):
        what = "samples" if genes_in == "rows" else "genes"
        table.notes.append(f"These columns of numbers are not {what}: {listing(names, 8)} (--annotation).")
    wanted = {*named, *(options.hints.columns if genes_in == "columns" else ())}
    return guessed + [at for at, name in enumerate(table.names) if name in wanted]


def _begins_with_ids(table: Table, text: list[int], genes_in: str, hints: Hints) -> bool:
    """Whether a first column of numbers holds ids rather than values."""
    name, cells = table.names[0], table.column(0)
    if words.is_id_heading(name):
        return True
    if name in hints.gene_ids or name in hints.sample_ids or words.is_gene(name) or words.SAMPLE_ID.fullmatch(name):
        return False
    if not all(cell.isdecimal() and len(cell) < 20 for cell in cells) or len(set(cells)) < len(cells):
        return False
    if (genes_in == "rows" and not text) or _ascend(cells) or hints.sample_ids.issuperset(cells):
        return True
    if re.search(r"(?i)(id|index|idx|number|[\W_](no|nr|num))\W*$|#|cell|sample|barcode", name):
        return True
    is_among_accessions = genes_in == "columns" and words.share_like(words.ACCESSION, table.names[1:]) > 0.9
    return is_among_accessions or (_never_repeat(cells) and not _never_repeat(table.column(1))) or _dwarf(table)


def _never_repeat(cells: list[str]) -> bool:
    """Whether so many numbers, so close together, would have repeated had they been measured."""
    if not words.look_like_row_numbers(cells) or not all(map(str.isdecimal, cells)):
        return False
    return len(cells) ** 2 / (2 * max(map(int, cells))) > 10


def _dwarf(table: Table) -> bool:
    """Whether the first column outweighs all the rest of a wide table together, as no gene does."""
    rows = [[float(cell) for cell in row.cells if cell.isdecimal()] for row in table.preview]
    is_wide = len(rows) > 5 and all(len(row) > 100 for row in rows)
    return is_wide and sum(row[0] > 3 * sum(row[1:]) for row in rows) > 0.75 * len(rows)


def _require_one_unit(table: Table, values: list[int], genes_in: str) -> None:
    """Refuse a table that gives each sample several times: as counts and lengths, or as counts and TPM."""
    if genes_in == "columns":
        names, are_whole, place, remedy = table.column(0), [], table.location, ""
    else:
        are_whole = [not FRACTION.search(" ".join([row.cells[at] for row in table.preview])) for at in values]
        names, place, remedy = [table.names[at] for at in values], table.place, ", or name the others with --annotation"
    if any(len(units := found) > 1 for found in (_named_units(names), _unnamed_units(names, are_whole))):
        raise DataError(
            f"{place}: its values are in several units ({listing(sorted(units))}), so these are not all samples: "
            f"{listing(names, 3)}. Keep those of one unit{remedy}."
        )


def _named_units(names: Sequence[str]) -> set[str]:
    """Return the units that the columns' names give, as in S1_counts and S1_TPM, or S1 and S1_TPM."""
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
    """Return the words that seem to be units: each heads the same samples, and only some have whole numbers."""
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


def _ascend(numbers: list[str]) -> bool:
    """Tell whether these are whole numbers in rising order, as ids often are and values seldom."""
    return len(numbers) > 5 and all(map(str.isdecimal, numbers)) and numbers == sorted(numbers, key=float)


def _require_wide(table: Table, values: list[int], text: list[int]) -> None:
    """Refuse the shapes of table whose columns of numbers are not one for each sample."""
    headings = [words.heading(table.names[at]) for at in text]
    has_sample_ids = any(re.fullmatch("(sample|cell|barcode)(id|name)?", heading) for heading in headings)
    if has_sample_ids and any(map(words.GENE_ID_HEADING.fullmatch, headings)) and len(values) < 4:
        raise DataError(f"{table.place}: a row for each gene and sample. Pivot it to a column for each sample.")
    for first, second in pairwise(at for at in text if table.names[at] == table.names[0] != ""):
        if table.column(first) != table.column(second):
            raise DataError(
                f"{table.place}: the columns {first + 1} and {second + 1} are both {table.names[0]!r} but differ, so "
                "the rows do not line up. Save each table as a file, and join them with `daskelm convert`."
            )


def _orientation(table: Table, text_columns: list[int], hints: Hints) -> str:
    """The first kind of evidence that speaks clearly decides."""
    for reason, for_rows, for_columns in _evidence(table, text_columns, hints):
        if max(for_rows, for_columns) > 1.5 * min(for_rows, for_columns):
            genes_in = "rows" if for_rows > for_columns else "columns"
            table.notes.append(f"Genes are in {genes_in}, going by {reason} (--genes-in).")
            return genes_in
    theirs = f" The labels file's ids ({listing(sorted(hints.sample_ids), 3)}) do not show it." * bool(hints.sample_ids)
    raise UnclearOrientation(
        f"{table.place}: cannot tell whether the genes are the rows ({listing(table.column(0), 3)}) or the columns "
        f"({listing(table.names[1:], 3)}).{theirs} Say so with --genes-in=rows|columns."
    )


def _evidence(table: Table, text_columns: list[int], hints: Hints) -> Iterator[tuple[str, float, float]]:
    """Yield each kind of evidence, with how strongly it speaks for genes in rows and for genes in columns."""
    is_text = {0, *text_columns}
    across = [name for at, name in enumerate(table.names) if at not in is_text]
    down = [table.column(at) for at in sorted(is_text)[:8]]
    down = [ids for ids in down if not words.are_row_numbers(ids)] or down
    headings = [words.heading(name) for name in table.names[:20] + table.names[20:][-20:]]

    def both_ways(share: Callable[[list[str]], float]) -> tuple[float, float]:
        return max(map(share, down)), share(across)

    if hints.sample_ids:
        yield "the labels' sample ids", *both_ways(lambda ids: share_of_samples(ids, hints.sample_ids))[::-1]
    if hints.gene_ids:
        yield "the model's genes", *both_ways(share_among(hints.gene_ids))
    yield "the look of the gene ids", *both_ways(partial(_mostly_like, words.ACCESSION))
    yield "the look of the sample ids", *both_ways(partial(_mostly_like, words.SAMPLE_ID))[::-1]
    # Samples are named after genes too, such as those that were knocked out.
    has_symbols = any(words.share_like(words.SYMBOL, ids) for ids in down)
    yield "its first heading", has_symbols and bool(words.GENE_ID_HEADING.fullmatch(headings[0])), 0
    yield "well-known gene symbols", *both_ways(_known_symbols)
    yield "the label's name", len({*hints.columns} & {*down[0]}), len({*hints.columns} & {*table.names})
    yield "its headings", any(map(words.GENE_ID_HEADING.fullmatch, headings)), 0
    texts = [words.heading(table.names[at]) for at in text_columns[:20]]
    yield "its headings", any(map(words.GENE_FACT_HEADING.fullmatch, texts)) and "type" not in texts, 0
    has_label_column = any(map(words.is_label_heading, table.names[1:20] + table.names[-5:]))
    yield "a heading for labels", any(map(words.is_label_heading, down[0][:5])), has_label_column
    has_labels = any(1 < len(set(table.column(at))) <= len(table.preview) / 2 for at in text_columns[:20])
    yield "a column of labels", 0, has_labels and len(text_columns) < len(across) / 2
    # Xena writes "sample" above its gene names, so the word alone shows little.
    is_wide = table.is_whole and len(across) > len(table.preview)
    yield "its first heading", 0, headings[0].startswith(("cell", "barcode", *["sample"] * is_wide))


def _mostly_like(pattern: re.Pattern[str], ids: Sequence[str]) -> float:
    share = words.share_like(pattern, ids)
    return share if share > 0.3 else 0


def _known_symbols(ids: Sequence[str]) -> float:
    share = words.share_like(words.SYMBOL, ids)
    return share if share * len(ids) > 1.5 else 0
