"""GEO's series matrix and GDS SOFT files."""

import re
from collections import defaultdict
from dataclasses import replace

from daskelm._data.annotations import cleaned, distinct_names, table_of, typed
from daskelm._data.contents import Contents, ReadOptions
from daskelm._data.tables.body import read_body
from daskelm._data.tables.header import find_table
from daskelm._data.tables.layout import TableLayout
from daskelm._data.tables.lines import Lines, open_lines, open_text
from daskelm._data.tables.rows import split
from daskelm._errors import DataError

SERIES_START = re.compile(r'"?!S(eries|ample)_')
TAG = re.compile(r'"?!(series|sample)_', re.I)
# What parts the characteristics in one field: a mark outside brackets, before a tag and the sign that ends it.
NEXT_TAG = r"(?:[;,|\n]|\s/\s)\s*(?![^(]*\))(?=[^\W\d_][^;,|\n:=]{{0,60}}{sign}(?!//))"
SAMPLE_FIELDS = ("geo_accession", "title", "source_name_ch1", "source_name_ch2", "description", "platform_id")


def read_series(location: str, options: ReadOptions) -> Contents:
    with open_lines(location, options.encoding, _newline(location)) as lines:
        columns = _series_samples(lines, location)
        contents = _read_values(lines, location, options, "series_matrix", "GEO series matrix")
    described = table_of(columns.pop("geo_accession"), {name: typed(cells) for name, cells in columns.items()})
    if not described.index.is_unique or not contents.samples.index.isin(described.index).all():
        raise DataError(f"{location}: its table's samples are not those of !Sample_geo_accession. Download it again.")
    return replace(contents, table=described.loc[contents.samples.index])


def read_series_samples(location: str) -> dict[str, list[str]]:
    with open_lines(location, None, _newline(location)) as lines:
        return _series_samples(lines, location)


def _newline(location: str) -> str | None:
    """Submitters' text holds stray carriage returns, which end no line unless the file has no other ending."""
    with open_text(location, newline="") as text:
        return "\n" if "\n" in text.read(2**16) else None


def _entries(lines: Lines) -> Lines:
    """Yield each tag above the table with its fields, which may run over several lines."""
    first, entry = 0, [""]
    for number, line in lines:
        if TAG.match(line):
            yield first, "\n".join(entry)
            first, entry = number, [line]
            if line.lstrip('"').startswith("!series_matrix_table_begin"):
                return
        elif line.strip() and not (line.startswith("#") and entry[-1].rstrip().endswith('"')):
            entry.append(line)
    yield first, "\n".join(entry)


def _fields(entry: str) -> list[str]:
    """GEO quotes each field without escaping the quotes in it, so a tab is text only where no quote is beside it."""
    is_quoted = re.fullmatch(r'[^\t]*(\t"[^"]*")+\s*', entry)
    cells = re.split(r'\t(?=")|(?<=")\t', entry) if is_quoted and '"\t"' in entry else entry.split("\t")
    return [cleaned(cell.strip().removeprefix('"').removesuffix('"')).replace("\r", " ") for cell in cells]


def _series_samples(lines: Lines, location: str) -> dict[str, list[str]]:
    fields: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
    for number, entry in _entries(lines):
        tag, *cells = _fields(entry)
        if tag.startswith("!Sample_"):
            fields[tag.removeprefix("!Sample_")].append((number, cells))
    n_samples = sum(map(bool, fields["geo_accession"][0][1])) if fields["geo_accession"] else 0
    if not n_samples:
        raise DataError(f"{location} has no line !Sample_geo_accession. Download it again.")
    used = [tag for tag in fields if tag in SAMPLE_FIELDS or tag.startswith("characteristics")]
    for number, cells in (field for tag in used for field in fields[tag]):
        if len(cells) < n_samples or any(cells[n_samples:]):
            raise DataError(
                f"{location}, line {number}: {len(cells)} fields for {n_samples} samples. Download it again."
            )
    columns = {tag: fields[tag][0][1][:n_samples] for tag in SAMPLE_FIELDS if tag in used}
    for tag in used:
        if tag not in SAMPLE_FIELDS:
            for name, cells in _characteristics([cells for _, cells in fields[tag]], n_samples, tag).items():
                columns[distinct_names([*columns, name])[-1]] = cells
    return {name: [re.sub(r"[\n\t]", " ", cell) for cell in cells] for name, cells in columns.items()}


def _characteristics(rows: list[list[str]], n_samples: int, field: str) -> dict[str, list[str]]:
    """Gather the characteristics by tag, sample by sample: where a sample lacks one, its later ones move up a row."""
    columns: dict[str, list[str]] = defaultdict(lambda: [""] * n_samples)
    channel = "" if field.endswith("_ch1") else field.removeprefix("characteristics")
    for sample in range(n_samples):
        pairs = [pair for row in rows if row[sample] for pair in _pairs(row[sample])]
        for name, (_, value) in zip(distinct_names(tag.strip() + channel for tag, _ in pairs), pairs, strict=True):
            columns[name][sample] = value.strip()
    return columns


def _pairs(cell: str) -> list[list[str]]:
    """Tags and values: "subtype: A; sex: F" has two. A later tag ends as the first does, unlike "Cre:ERT2"."""
    first = re.search(r":\s?", cell) or re.search("=", cell)
    if first is None:
        return [["characteristics", cell]]
    sign = first[0][0]
    parts = re.split(NEXT_TAG.format(sign=r":\s" if len(first[0]) > 1 else sign), cell.rstrip("; "))
    return [part.split(sign, 1) if sign in part else ["characteristics", part] for part in parts]


def read_soft(location: str, options: ReadOptions) -> Contents:
    subsets: list[dict[str, str]] = []
    with open_lines(location, options.encoding, _newline(location)) as lines:
        for _, line in lines:
            key, _, value = (part.strip() for part in line.partition("="))
            if key in ("^SERIES", "^PLATFORM", "^SAMPLE"):
                raise DataError(f"{location} is the SOFT file of a series or platform. Give the series matrix instead.")
            if key == "^SUBSET":
                subsets.append({})
            elif key.startswith("!subset_") and subsets:
                subsets[-1][key.removeprefix("!subset_")] = value
            elif key == "!dataset_table_begin":
                break
        contents = _read_values(lines, location, options, "dataset", "GEO DataSet")
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for subset in subsets:
        for sample in subset.get("sample_id", "").split(","):
            columns[subset.get("type", "subset")][sample.strip()] = subset.get("description", "")
    ids = contents.samples.index
    described = {name: typed(values.get(sample, "") for sample in ids) for name, values in columns.items()}
    return replace(contents, table=table_of(ids, described))


def _read_values(lines: Lines, location: str, options: ReadOptions, section: str, format: str) -> Contents:
    def until_end() -> Lines:
        for number, line in lines:
            if line.lstrip('"').startswith(f"!{section}_table_end"):
                return
            yield number, line
        raise DataError(f"{location} ends without !{section}_table_end, so it was cut short. Download it again.")

    table = find_table(split(until_end(), "\t", location), location, 1, [])
    values = [at for at, name in enumerate(table.names) if name.startswith("GSM")]
    if not table.preview or not values:
        raise DataError(
            f"{location} describes its samples but holds no values, as is usual for sequencing. Download the series' "
            "supplementary files for the matrix, and give this file as --labels."
        )
    others = [at for at, name in enumerate(table.names) if not name.startswith("GSM")]
    options = replace(options, decimal=options.decimal or ".")
    return read_body(table, TableLayout("rows", values, others), options, format)
