"""Whatever the user passes as y and groups, as targets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from daskelm._api.data.dataset import Dataset
from daskelm._api.data.objects import contents_of, is_list
from daskelm._data.annotations import has_ids
from daskelm._data.contents import ORIGIN, Contents
from daskelm._data.labels.targets import Targets, encode_targets, warn_of_batches
from daskelm._data.read_options import Hints
from daskelm._errors import DataError, listing, warn


def labelled_contents(X: Any, y: Any, groups: Any, *, drop_rare: bool) -> tuple[Contents, Targets]:
    """``y`` and ``groups`` are each a column's name or a value for every sample."""
    if y is None:
        raise DataError("Training requires y to be passed, but the target y is None. Give labels, or a column's name.")
    contents = contents_of(X, Hints(columns=tuple(name for name in (y, groups) if isinstance(name, str))))
    labels = per_sample(contents, y, "y")
    columns = {role: name for role, name in (("label", y), ("group", groups)) if isinstance(name, str)}
    groups = None if groups is None else per_sample(contents, groups, "groups")
    name = f"The column {y!r} of {contents.source}" if isinstance(y, str) else "y"
    targets = replace(encode_targets(labels, groups, drop_rare=drop_rare, name=name), columns=columns)
    if targets.groups is not None:
        warn_of_batches(targets, targets.groups, "group")
    if ORIGIN in contents.samples and columns.get("group") != ORIGIN:
        warn_of_batches(targets, contents.samples[ORIGIN], "source file")
    return contents, targets


def per_sample(contents: Contents, values: Any, name: str) -> Any:
    if isinstance(values, str):
        return contents.samples[values]
    if isinstance(values, pd.Series | pd.DataFrame):
        _require_same_order(contents.samples, values.index, name)
    values = _as_column(values, name)
    if values.ndim == 2 and values.shape[1] == 1:
        message = f"A column-vector {name} was passed when a 1d array was expected. It is read as one."
        warn(message, DataConversionWarning)
        values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else values.ravel()
    if values.shape != contents.matrix.shape[:1]:
        raise DataError(
            f"{name} has shape {values.shape}, but {contents.source} has {contents.matrix.shape[0]:,} samples. "
            "Give one value for each sample; samples are rows."
        )
    return values


def _as_column(values: Any, name: str) -> Any:
    """NumPy alone would turn numbers and missing values among words into text, and integers with gaps into floats."""
    if isinstance(values, pd.Series | pd.DataFrame):
        return values
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    if hasattr(values, "__array__") or isinstance(values, range):
        return np.asarray(values)
    kinds = set(map(type, values)) if is_list(values) else {type(values)}
    if not is_list(values) or any(hasattr(kind, "obs") or issubclass(kind, Dataset) for kind in kinds):
        found = listing(sorted(kind.__name__ for kind in kinds))
        raise DataError(f"{name} is of the type {found}. Give a column's name, or a value for each sample.")
    is_uniform = len(kinds) == 1 and kinds <= {str, bytes, np.str_, np.bytes_}
    return np.array(values, None if is_uniform else object)


def _require_same_order(samples: pd.DataFrame, ids: pd.Index, name: str) -> None:
    if has_ids(samples) and pd.api.types.infer_dtype(ids) in ("string", "categorical") and len(ids) == len(samples):
        ours, theirs = samples.index, ids.astype(str)
        misplaced = np.flatnonzero((ours != theirs) & theirs.isin(ours))
        if len(misplaced):
            at = misplaced[0]
            raise DataError(
                f"{name} has X's sample ids in another order: row {at + 1} is {ours[at]!r} in X and {theirs[at]!r} in "
                f"{name}. Values are matched by position, so reorder it first, as in {name}.loc[X.index]."
            )
