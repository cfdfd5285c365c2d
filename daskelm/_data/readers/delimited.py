"""Tables whose layout must be inferred: delimited text and xlsx, from featureCounts, cBioPortal, Xena or anywhere."""

import posixpath
from dataclasses import replace

from daskelm._data import vocabulary as words
from daskelm._data.contents import Contents, ReadOptions
from daskelm._data.readers import sample_counts
from daskelm._data.tables.body import read_body
from daskelm._data.tables.header import Table, find_table
from daskelm._data.tables.layout import infer_layout
from daskelm._data.tables.lines import open_lines
from daskelm._data.tables.numbers import is_number
from daskelm._data.tables.rows import is_workbook, open_rows
from daskelm._errors import DataError

FEATURECOUNTS = ["Geneid", "Chr", "Start", "End", "Strand", "Length"]


def read_table(location: str, options: ReadOptions) -> Contents:
    notes: list[str] = []
    with open_rows(location, options, notes) as rows:
        table = find_table(rows, location, options.header_line, notes)
        format = "delimited text"
        if is_workbook(location):
            format, options = "xlsx", replace(options, decimal=options.decimal or ".")
        elif options.header_line is None and _is_one_sample(table):
            return sample_counts.read_counts(location, options)
        if table.names[:6] == FEATURECOUNTS:
            format, options = "featureCounts", replace(options, genes=options.genes or "rows")
        return read_body(table, infer_layout(table, options), options, format)


def _is_one_sample(table: Table) -> bool:
    """Tell whether the table is as HTSeq writes it: no header, and each gene's names and its count."""
    *names, count = table.names
    is_data = count.isdecimal() and not any(map(is_number, names[1:]))
    return 0 < len(names) < 4 and is_data and not words.is_id_heading(names[0])


def read_by_meta_file(location: str, options: ReadOptions) -> Contents:
    """The matrix that one of cBioPortal's meta files describes."""
    with open_lines(location) as lines:
        facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for _, line in lines)}
    kind, name = facts.get("datatype", ""), posixpath.basename(facts.get("data_filename", ""))
    if not name or kind not in ("CONTINUOUS", "DISCRETE", "Z-SCORE", "LOG2-VALUE"):
        raise DataError(f"{location} describes no matrix. Give the study's expression file, or that file's meta file.")
    contents = read_table(posixpath.join(posixpath.dirname(location), name), replace(options, genes="rows"))
    advice = " Z-scores are relative to one study, so a model of them may not suit another." * (kind == "Z-SCORE")
    return contents.noting(f"Its meta file gives the values as {kind}.{advice}")
