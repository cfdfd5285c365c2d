"""Files of one sample's counts, alone or in a folder: HTSeq, STAR, and the like."""

import glob
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data import vocabulary as words
from daskelm._data.annotations import cleaned, require_distinct, table_of
from daskelm._data.contents import STRANDS, Contents, ReadOptions
from daskelm._data.spool import DenseSpool
from daskelm._data.tables.numbers import NotANumber, is_number, parse_numbers
from daskelm._data.tables.rows import Row, open_rows
from daskelm._errors import DataError, listing, warn
from daskelm._files import filesystem, reading

# kallisto's, Salmon's and RSEM's.
COUNT_HEADINGS = ("est_counts", "NumReads", "expected_count")
KNOWN_NAMES = re.compile(r"ReadsPerGene|star_gene_counts|quant(\.genes)?\.sf|abundance\.tsv|genes\.results")
OTHER_FILES = re.compile(
    r"(?i).*(\.(log|md|summary|json|ya?ml|html|pdf|png|xlsx?|bam|bai|sam|sh|py|r|md5)|log\.\w*\.?out|SJ\.out\.tab)"
    r"|readme.*|(gene.?)?lengths?\..*"
)
ENDINGS = re.compile(
    r"(?i)([._-]?(ReadsPerGene\.out\.tab|(rna_seq\.augmented_)?star_gene_counts|quant(\.genes)?\.sf|abundance\.tsv"
    r"|genes\.results)|[._-](htseq|(gene|raw|read)?counts?)|\.(txt|tsv|csv|tab|out|gz|bz2))+$"
)
# The strand is judged from this many samples.
SAMPLES_JUDGED = 16


class NotCounts(DataError):
    """A file of another kind, which a folder may hold too."""


@dataclass(frozen=True)
class SampleCounts:
    genes: pd.DataFrame
    counts: Array  # (genes, 1), or (genes, 3) with a column for each of STRANDS
    n_counters: int


def read_counts(location: str, options: ReadOptions) -> Contents:
    files, skipped = _files(location), []
    first = _pattern(files, options)
    strand, notes = _strand(files, first, options, location)
    values, used = DenseSpool(len(first.genes), genes_in_rows=False), []
    for file in files:
        try:
            values.add(_on_genes_of(first, _read_sample(file, options), file)[None, :, strand])
            used.append(file)
        except NotCounts:
            skipped.append(posixpath.basename(file))
    if skipped:
        warn(f"These files of {location} hold no counts and are left out: {listing(skipped)}.")
    samples = table_of(_sample_names(used, location))
    require_distinct(samples.index, location)
    notes.append(f"Each of {len(used):,} files is one sample, and names it.")
    if first.n_counters:
        notes.append(f"{first.n_counters} rows of reads that belong to no gene are left out (--keep-summaries).")
    format = "STAR counts" if first.counts.shape[1] == 3 else "counts by sample"
    return Contents(values.finished(), samples, first.genes, location, format, tuple(notes))


def _files(location: str) -> list[str]:
    fs, path = filesystem(location)
    with reading(location):
        if not fs.isdir(path):
            return [location]
        # find would not follow the links that workflow managers leave.
        found = [name for tail in ("*", "*/*") for name in fs.glob(f"{glob.escape(path)}/{tail}") if fs.isfile(name)]
    names = sorted(name[len(path.rstrip("/")) + 1 :] for name in found)
    names = [name for name in names if not re.search(r"(^|/)\.", name) and not OTHER_FILES.fullmatch(name)]
    names = list(filter(KNOWN_NAMES.search, names)) or names
    names = [name for name in names if "quant.genes.sf" in name] or names
    if not names:
        raise DataError(f"{location} holds no store, 10x matrix or files of counts. Give the matrix's own file.")
    return [f"{location}/{name}" for name in names]


def _pattern(files: list[str], options: ReadOptions) -> SampleCounts:
    """Read the sample whose genes the others must have: the fullest of the first few, lest it be a cut file."""
    samples, problem = [], None
    for file in files:
        try:
            samples.append(_read_sample(file, options))
        except NotCounts as error:
            problem = problem or error
        if len(samples) == 3:
            break
    if not samples:
        raise DataError(f"{problem} Give a matrix's own file, or a folder with one such file for each sample.")
    return max(samples, key=lambda sample: len(sample.genes))


def _read_sample(file: str, options: ReadOptions) -> SampleCounts:
    with open_rows(file, options, []) as every_row:
        rows = (row for row in every_row if not row.cells[0].startswith("#"))
        start = list(islice(rows, 8))
        if len(start) < 2:
            raise DataError(f"{file} is empty, or nearly. Count that sample again, or remove the file.")
        has_header = not is_number(start[0].cells[-1]) or words.is_id_heading(start[0].cells[0])
        header = start.pop(0).cells if has_header else []
        columns, width = _count_columns(header, start, file), len(start[-1].cells)
        body = list(chain(start, rows))
    kept = [row for row in body if options.keep_summaries or not words.COUNTER.fullmatch(row.cells[0].strip())]
    if not kept:
        raise DataError(f"{file} holds totals but no genes. Count that sample again.")
    for row in kept:
        if len(row.cells) <= columns[-1] or (len(row.cells) != width and not words.COUNTER.fullmatch(row.cells[0])):
            raise DataError(f"{file}, line {row.line}: {len(row.cells)} fields, not {width}. Count that sample again.")
    try:
        counts = parse_numbers([row.cells[at] for row in kept for at in columns], options.decimal or ".")
    except NotANumber as error:
        line = kept[error.position // len(columns)].line
        raise DataError(f"{file}, line {line}: the count is not a number. Count that sample again.") from None
    has_symbols = columns[0] > 1 and header[1:2] in ([], ["gene_name"])
    names = {"symbol": [cleaned(row.cells[1]) for row in kept]} if has_symbols else {}
    genes = table_of([cleaned(row.cells[0]) for row in kept], names)
    return SampleCounts(genes, counts.reshape(len(kept), len(columns)), len(body) - len(kept))


def _count_columns(header: list[str], start: list[Row], file: str) -> list[int]:
    if "unstranded" in header:
        return [header.index("unstranded") + at for at in range(3)]
    if named := [header.index(name) for name in COUNT_HEADINGS if name in header]:
        return named[:1]
    cells = start[-1].cells
    if start[0].cells[0] == "N_unmapped" and len(cells) == 4:
        return [1, 2, 3]
    numeric = [at for at, cell in enumerate(cells) if at and is_number(cell)]
    if numeric == [len(cells) - 1] or (header[:2] == ["Geneid", "Chr"] and len(cells) == 7):
        return [len(cells) - 1]
    raise NotCounts(f"{file} does not hold one sample's counts, as genes and one column of numbers.")


def _on_genes_of(first: SampleCounts, sample: SampleCounts, file: str) -> Array:
    ours, theirs = first.genes.index, sample.genes.index
    if theirs.isin(ours).mean() < 0.5 and len(theirs) < len(ours) / 2:
        raise NotCounts(file)
    if sample.counts.shape[1] != first.counts.shape[1]:
        raise DataError(f"{file} was made by another program than the other files. Keep one kind in the folder.")
    if theirs.equals(ours):
        return sample.counts
    if not theirs.is_unique or len(theirs) != len(ours) or not ours.isin(theirs).all():
        raise DataError(
            f"{file} has {len(theirs):,} genes and another file {len(ours):,}; they differ in "
            f"{listing(ours.symmetric_difference(theirs), 3)}. It was cut short, or counted on another annotation. "
            "To keep only the genes that all share, give the files themselves to `daskelm convert`."
        )
    return sample.counts[theirs.get_indexer(ours)]


def _strand(files: list[str], first: SampleCounts, options: ReadOptions, location: str) -> tuple[int, list[str]]:
    """Choose one of STAR's three columns of counts for the whole cohort, and return it with a note."""
    if first.counts.shape[1] == 1 or options.strand:
        return STRANDS.index(options.strand or "unstranded") if first.counts.shape[1] == 3 else 0, []
    judged = []
    for file in files[:: len(files) // SAMPLES_JUDGED + 1]:
        with suppress(NotCounts):
            judged.append(_read_sample(file, options).counts.sum(axis=0))
    forward = np.array([totals[1] / totals[1:].sum() for totals in judged if totals[1:].any()] or [0.5])
    extremes = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (forward.min(), forward.max())))
    share = f"{extremes} of a sample's stranded counts are forward"
    for strand, (low, high) in enumerate([(0.35, 0.65), (0.8, 1), (0, 0.2)]):
        if low <= forward.min() and forward.max() <= high:
            return strand, [f"The {STRANDS[strand]} counts are used, as {share} (--strand)."]
    raise DataError(f"{location}: {share}, which shows no one library type. Give --strand={'|'.join(STRANDS)}.")


def _sample_names(files: list[str], location: str) -> list[str]:
    paths = [file.removeprefix(f"{location}/") if file != location else file for file in files]
    stems = [ENDINGS.sub("", posixpath.basename(path)) for path in paths]
    folders = [posixpath.basename(posixpath.dirname(path)) for path in paths]
    return next((names for names in (stems, folders) if all(names) and len(set(names)) == len(names)), paths)
