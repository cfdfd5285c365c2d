"""Tables that describe samples or genes: their ids, and the types of their columns."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._errors import DataError, listing, text_of

MISSING_WORDS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "<NA>"}) | {
    f"[{words}]" for words in ("Not Available", "Not Applicable", "Not Evaluated", "Unknown", "Pending", "Discrepancy")
}
MISSING_WORDS |= {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}  # a spreadsheet's failed formulas
# What a spreadsheet would run as a formula. Text that already begins with apostrophes gets one more, or taking one
# off would not restore it.
RISKY = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
HARMLESS = re.compile(r"[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?")


def table_of(ids: Iterable[Any] | int, columns: dict[str, Any] | None = None) -> pd.DataFrame:
    """Build an annotation table. Given a number in place of ids, it has that many rows and no ids."""
    index = pd.RangeIndex(ids) if isinstance(ids, int) else pd.Index([str(name) for name in ids], dtype=object)
    return pd.DataFrame({name: pd.Series(values).array for name, values in (columns or {}).items()}, index=index)


def has_ids(table: pd.DataFrame) -> bool:
    return not isinstance(table.index, pd.RangeIndex)


def require_distinct(ids: pd.Index, source: str, advice: str = "") -> None:
    if not ids.is_unique:
        raise DataError(
            f"{source}: the sample ids {listing(ids[ids.duplicated()].unique())} occur more than once. "
            f"Give each sample an id of its own{advice}."
        )


def cleaned(cell: str) -> str:
    """Return a cell's text without stray spaces, or the apostrophe that kept it from being a formula."""
    return unguarded(cell.strip().strip("\u200b"))


def guarded(text: str) -> str:
    """Keep text that we write from becoming a formula, in a way that can be undone."""
    return f"'{text}" if _is_risky(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text[:1] == "'" and _is_risky(text[1:]) else text


def _is_risky(text: str) -> bool:
    return bool(RISKY.match(text)) and not HARMLESS.fullmatch(text)


def distinct_names(names: Iterable[str]) -> list[str]:
    """Number the names that repeat: tissue, tissue 2."""
    taken: dict[str, None] = {}
    last: dict[str, int] = {}
    for name in names:
        candidate = name
        while candidate in taken:
            last[name] = last.get(name, 1) + 1
            candidate = f"{name} {last[name]}"
        taken[candidate] = None
    return list(taken)


def decoded(values: Any) -> Array:
    """Return an array that was read from HDF5, with its byte strings decoded as text."""
    values = np.asarray(values)
    if values.dtype.kind not in "SOU":
        return values
    return np.array([x.decode("utf-8", "replace") if isinstance(x, bytes) else x for x in values.tolist()], object)


def typed(cells: Iterable[str]) -> pd.Series:
    """Text cells as a column: whole or decimal numbers where writing those back gives the same text, else text."""
    codes, words = pd.factorize(np.array([cleaned(cell).replace("\xa0", " ") for cell in cells], object))
    known = [word for word in words if word not in MISSING_WORDS]
    if known and all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", word) for word in known):
        levels = pd.Series([None if word in MISSING_WORDS else int(word) for word in words], dtype="Int64")
        levels = levels.astype(np.int64) if len(known) == len(words) else levels
    elif known and all(re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9]|\.0)?", word) for word in known):
        levels = pd.Series([np.nan if word in MISSING_WORDS else float(word) for word in words])
    else:
        levels = pd.Series([None if word in MISSING_WORDS else word for word in words], dtype=object)
    return levels.take(codes).reset_index(drop=True)


def encode_column(column: pd.Series) -> tuple[str, Array]:
    """A column's kind, and its values as zarr can hold them: a missing number is NaN, and missing text is empty."""
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    values = column.cat.categories if is_category else column
    kind = pd.api.types.infer_dtype(values, skipna=True)
    if kind in ("integer", "boolean") and not column.isna().any():
        return kind, column.to_numpy(np.int64 if kind == "integer" else bool)
    if kind in ("integer", "boolean", "floating"):
        return kind, column.astype("Float64").to_numpy(np.float64, na_value=np.nan)
    codes, levels = pd.factorize(column)
    return "category" if is_category else "text", np.array([*map(text_of, levels), ""], object)[codes]


def decode_column(kind: str, values: Array) -> Any:
    if kind in ("text", "category"):
        codes, levels = pd.factorize(values.astype(object), sort=True)
        empty = int(len(levels) > 0 and levels[0] == "")
        column = pd.Categorical.from_codes(codes - empty, pd.Index(levels[empty:], dtype=object))
        return column if kind == "category" else column.astype(object)
    if values.dtype.kind == "f" and kind != "floating":
        return pd.array(values, dtype="Int64" if kind == "integer" else "boolean")
    return values
