"""Read a file of sample annotations (a table, a CLS file or a GEO series), and join it to a matrix's samples."""

import re
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data import vocabulary as words
from daskelm._data.annotations import cleaned, distinct_names, has_ids, require_distinct, typed
from daskelm._data.contents import Contents, ReadOptions
from daskelm._data.readers import geo
from daskelm._data.sample_ids import match_samples
from daskelm._data.tables.header import find_table
from daskelm._data.tables.lines import open_lines
from daskelm._data.tables.rows import is_workbook, open_rows
from daskelm._errors import DataError, listing, reading_side_file, side_name, suggestion, warn

CLS_START = re.compile(r"\d{1,9}\s+\d{1,9}\s+1\s*\n\s*#|#numeric")
# Above this many ids, trying respellings on every column is slow, so exact matches settle it where they can.
IDS_TRIED = 2000


@dataclass(frozen=True)
class LabelFile:
    """The columns of a labels file. All are still text, since only the matrix's ids show which holds the ids."""

    location: str
    names: list[str]
    columns: list[list[str]]

    def possible_ids(self) -> frozenset[str]:
        distinct = [column for column in self.columns if len(set(column)) > 0.9 * len(column)]
        named = zip(self.names, self.columns, strict=True)
        headed = [ids for name, ids in named if words.is_id_heading(name) and (name or not words.are_row_numbers(ids))]
        texts = [column for column in distinct if any(map(str.isalpha, column[0]))]
        return frozenset(cell for column in headed + texts or distinct[:1] for cell in column)


@reading_side_file("labels file", "--labels-sheet")
def read_label_file(location: str, options: ReadOptions) -> LabelFile:
    if is_workbook(location):
        return _read_table(location, ReadOptions(sheet=options.labels_sheet))
    with open_lines(location) as numbered:
        lines = list(islice((line.strip() for _, line in numbered if line.strip()), 200))
    if CLS_START.match("\n".join(lines[:2])):
        return LabelFile(location, ["label"], [_read_cls(location, options.cls_order)])
    if lines and geo.SERIES_START.match(lines[0]):
        series = geo.read_series_samples(location)
        return LabelFile(location, list(series), list(series.values()))
    # Labels such as "B cell" hold spaces, but unlike the rows of a table with ids they recur.
    is_one_column = len(set(lines)) < len(lines) * 2 / 3 and not re.search(r"[\t;,|]", "".join(lines))
    return _read_table(location, ReadOptions(separator="tab" if is_one_column else None))


def _read_table(location: str, options: ReadOptions) -> LabelFile:
    with open_rows(location, options, []) as rows:
        table = find_table(rows, location, None, [])
        columns = [list(map(cleaned, cells)) for cells in zip(*(row.cells for row in table.rows), strict=True)]
    if not columns:
        raise DataError(f"{location} has a header and no rows. Give a row for each sample, with its id and label.")
    return LabelFile(location, table.names, columns)


def _read_cls(location: str, order: str | None) -> list[str]:
    with open_lines(location) as numbered:
        lines = [line.strip() for _, line in numbered if line.strip()]
    if lines[0].startswith("#"):
        raise DataError(f"{location} is a CLS file of continuous values. Give a class to each sample.")
    n_samples, n_classes, _ = map(int, lines[0].split())
    names, labels = lines[1][1:].split(), " ".join(lines[2:]).split()
    if len(names) != n_classes and "\t" in lines[1]:
        names = [name.strip() for name in lines[1][1:].strip().split("\t")]
    seen = list(dict.fromkeys(labels))
    if len(labels) != n_samples or len(names) != n_classes or len(seen) > n_classes:
        raise DataError(
            f"{location}, line 1: declares {n_samples} samples in {n_classes} classes, but {len(labels)} labels of "
            f"{len(seen)} kinds and {len(names)} class names follow. Correct it."
        )
    by_number = {str(number): name for number, name in enumerate(names)}
    by_appearance = dict(zip(seen, names, strict=False))
    if set(seen) <= set(names):
        return labels
    if not set(seen) <= set(by_number):
        # Words in another case, or numbers from 1, may still show an order that appearance would overrule.
        by_number = {label: name for label in seen for name in names if label.lower() == name.lower()}
        if all(map(str.isdecimal, seen)):
            by_number = dict(zip(sorted(seen, key=int), names, strict=False))
        by_number = by_number if len(by_number) == len(seen) else by_appearance
    if order is None and any(by_number[label] != by_appearance[label] for label in seen):
        raise DataError(
            f"{location}, line 3: the labels first appear as {listing(seen)}, so GenePattern reads {seen[0]} as "
            f"{by_number[seen[0]]!r} and GSEA reads it as {by_appearance[seen[0]]!r}. Choose with --cls-order=number "
            "(GenePattern) or --cls-order=appearance (GSEA)."
        )
    return [(by_number if order == "number" else by_appearance)[label] for label in labels]


def join_labels(contents: Contents, labels: LabelFile, id_column: str | None) -> Contents:
    """Join by the samples' ids; failing that by a column of ids that both tables have, or by order."""
    samples = contents.samples
    shared = [key for key, name in enumerate(labels.names) if name in samples.columns and words.is_id_heading(name)]
    is_numbered = has_ids(samples) and words.are_row_numbers(list(samples.index))
    if has_ids(samples) and len(labels.columns) > 1 and not (is_numbered and shared):
        require_distinct(samples.index, contents.source)
        labels = _upright(labels, list(samples.index))
        key = _id_column(labels, list(samples.index), id_column)
        if key is not None and is_numbered and samples.index[0] == "0" and "0" not in labels.columns[key]:
            raise DataError(
                f"{contents.source} numbers its samples from 0, and {labels.location} does not, so those numbers are "
                "probably not its ids. Give the matrix its samples' real ids."
            )
        if key is not None:
            return _by_id(contents, labels, key)
    if shared and len(labels.columns) > 1:
        return _by_shared_column(contents, labels, shared[0])
    if len(labels.columns) == 1 or not has_ids(samples):
        return _by_position(contents, labels)
    theirs = next((c for n, c in zip(labels.names, labels.columns, strict=True) if words.is_id_heading(n)), None)
    raise DataError(
        f"No sample id of {contents.source} ({listing(samples.index, 3)}) is in {labels.location} "
        f"({listing(theirs or labels.columns[0], 3)}). Give both the same ids, which are never shortened to fit; or, "
        "if the former are genes, give --genes-in."
    )


def _n_matched(ours: list[str], theirs: list[str]) -> float:
    """Count our ids that are among theirs. Exact matches count a little more, and so win a tie."""
    theirs = list(dict.fromkeys(theirs))
    if n_exact := len(set(ours).intersection(theirs)):
        if n_exact == min(len(ours), len(theirs)) or len(ours) > IDS_TRIED:
            return n_exact + 0.5
    elif len(theirs) < min(len(ours), 100) / 2 and len(ours) > IDS_TRIED:
        return 0
    return int((match_samples(ours, theirs)[0] >= 0).sum())


def _upright(labels: LabelFile, ids: list[str]) -> LabelFile:
    """Give the file a header and a row for each sample, if it is transposed or lacks a header."""
    across = _n_matched(ids, labels.names)
    if across >= 2 and across > _n_matched(ids, labels.columns[0]):
        rows = [list(row) for row in zip(*labels.columns, strict=True)]
        return LabelFile(labels.location, ["", *labels.columns[0]], [labels.names[1:], *(row[1:] for row in rows)])
    if across and _n_matched(ids, labels.names[:1]) and labels.names[0] not in labels.columns[0]:
        others = ["label"] if len(labels.names) == 2 else [f"column {at + 1}" for at in range(1, len(labels.names))]
        columns = [[first, *rest] for first, rest in zip(labels.names, labels.columns, strict=True)]
        return LabelFile(labels.location, ["sample", *others], columns)
    return labels


def _id_column(labels: LabelFile, ids: list[str], name: str | None) -> int | None:
    if name is not None:
        if name not in labels.names:
            raise DataError(f"{labels.location} has no column {name!r}.{suggestion(name, labels.names)}")
        key = labels.names.index(name)
        return key if _n_matched(ids, labels.columns[key]) else None
    names, columns = labels.names, labels.columns
    varied = [at for at, column in enumerate(columns) if len(set(column)) > len(column) / 4]
    counts = {at: n_matched for at in varied if (n_matched := _n_matched(ids, columns[at]))}
    # Row numbers, ages and scores can equal numeric ids by chance, so a heading that says "id" settles it.
    says_id = [at for at in counts if re.search("(?i)id$", names[at]) or words.is_id_heading(names[at])]
    headed = [at for at in says_id if not words.is_numbering(names[at], columns[at])]
    likely = [at for at in counts if at == 0 or at in says_id or not columns[at][0].isdecimal()]
    most = max(counts.values(), default=0)
    candidates = [at for at in headed if counts[at] > most / 2] or likely
    if not candidates:
        return None
    key = max(candidates, key=counts.__getitem__)
    others = [at for at in counts if at in likely or len(set(columns[at])) == len(columns[at])]
    for rival in candidates if key in headed and ids[0].isdecimal() else others:
        if rival != key and counts[rival] >= 0.75 * counts[key]:
            ours, theirs = (match_samples(ids, columns[at])[0] for at in (key, rival))
            if np.any((ours != theirs) & (ours >= 0) & (theirs >= 0)):
                raise DataError(
                    f"{labels.location}: both {names[key]!r} and {names[rival]!r} hold the sample ids, on different "
                    "rows. Choose one with --labels-id."
                )
    return key


def _distinct_rows(labels: LabelFile, key: int, wanted: set[str]) -> Array:
    """A row that is given twice is harmless. Two different rows for one of our samples are not."""
    ids = pd.Index(labels.columns[key], dtype=object)
    if ids.is_unique:
        return np.arange(len(ids))
    rows = pd.DataFrame(dict(enumerate(labels.columns))).drop_duplicates()
    repeated = rows[key][rows[key].duplicated()].unique().tolist()
    if clashing := [repeated[at] for at in match_samples(list(wanted), repeated)[0] if at >= 0] if repeated else []:
        raise DataError(
            f"{labels.location}: the ids {listing(sorted(clashing))} have several rows that differ. Keep one for each, "
            "or name another column of ids with --labels-id."
        )
    return rows.drop_duplicates(key).index.to_numpy()


def _by_id(contents: Contents, labels: LabelFile, key: int) -> Contents:
    ids = list(contents.samples.index)
    rows = _distinct_rows(labels, key, set(ids))
    found, respelled = match_samples(ids, [labels.columns[key][row] for row in rows])
    contents = contents.noting(
        f"{(found >= 0).sum():,} of {len(ids):,} samples have one of the {len(rows):,} rows of the labels file, by its "
        f"column {labels.names[key] or key + 1!r} (--labels-id).",
        *(f"{count:,} sample ids are matched apart from {what}." for what, count in respelled.items()),
    )
    return _joined(contents, labels, np.append(rows, -1)[found], key)


def _by_shared_column(contents: Contents, labels: LabelFile, key: int) -> Contents:
    """Join by a column that both tables have, as a file of patients joins a table of their samples."""
    name = labels.names[key]
    ours = ["\0" if pd.isna(cell) else str(cell) for cell in contents.samples[name]]
    rows = _distinct_rows(labels, key, set(ours))
    found = pd.Index([labels.columns[key][row] for row in rows], dtype=object).get_indexer(ours)
    if not (n_found := (found >= 0).sum()):
        raise DataError(
            f"No value of the column {name!r} ({listing(ours, 3)}) is in {labels.location}. Spell them alike."
        )
    note = f"{n_found:,} of {len(ours):,} samples have a row of the labels file, by the column {name!r}."
    return _joined(contents.noting(note), labels, np.append(rows, -1)[found], key)


def _by_position(contents: Contents, labels: LabelFile) -> Contents:
    n_samples, n_rows = len(contents.samples), len(labels.columns[0])
    if len(labels.columns) == 1 and n_rows == n_samples - 1 and labels.names[0] in labels.columns[0]:
        labels, n_rows = LabelFile(labels.location, ["label"], [labels.names + labels.columns[0]]), n_samples
    if n_rows != n_samples:
        raise DataError(
            f"{labels.location} has {n_rows:,} labels and {contents.source} has {n_samples:,} samples, and they share "
            "no ids. Give both the same ids, or one label for each sample in order."
        )
    warn(f"{labels.location} is joined by order alone, since it or the matrix has no sample ids. Check the order.")
    return _joined(contents, labels, np.arange(n_samples), None)


def _joined(contents: Contents, labels: LabelFile, rows: Array, key: int | None) -> Contents:
    names = distinct_names(name or f"column {at + 1}" for at, name in enumerate(labels.names))
    columns = {
        name: typed(np.array([*column, ""], object)[rows]).array
        for at, (name, column) in enumerate(zip(names, labels.columns, strict=True))
        if at != key and (labels.names[at] or any(column))
    }
    if replaced := [name for name in columns if name in contents.samples.columns]:
        contents = contents.noting(f"The labels file's columns replace those of the same name: {listing(replaced)}.")
    kept = contents.samples.drop(columns=replaced)
    files = contents.label_files | dict.fromkeys(columns, side_name("labels file", labels.location))
    return replace(contents, table=pd.concat([kept, pd.DataFrame(columns, kept.index)], axis=1), label_files=files)
