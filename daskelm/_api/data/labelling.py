"""Whatever the user passes as y, groups and batches, as targets."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from daskelm._api.data.dataset import Dataset
from daskelm._api.data.naming import on_leaves, renamed
from daskelm._api.data.objects import contents_of, is_list, is_list_of_studies
from daskelm._core.arrays import Array
from daskelm._data.annotations import distinct_names
from daskelm._data.contents import ORIGIN, Contents, Hints, ids_naming
from daskelm._data.genes import merge_repeats
from daskelm._data.labels.lazy import distinct_pairs, lazy_targets
from daskelm._data.labels.targets import Targets, encode_targets, warn_of_batches
from daskelm._data.lazy_table import LazyTable
from daskelm._data.studies import side_by_side, study_names
from daskelm._errors import DataError, listing, text_of, warn


@dataclass(frozen=True)
class Batching:
    """The batches of some samples."""

    names: list[str]
    codes: Array  # (samples,)
    has: Array | None = None  # (batches, genes), where each batch came with its own list of genes
    studies: tuple[str, ...] = ()  # the files' names, or what data in memory is called
    parts: tuple[Contents, ...] = ()  # the studies, each on its own genes


def labelled_contents(
    X: Any,
    y: Any,
    groups: Any,
    batches: Any,
    *,
    drop_rare: bool,
    layer: Any = None,
    rename: Any = None,
    hierarchy: Any = None,
) -> tuple[Contents, Targets, Batching | None]:
    """``y``, ``groups`` and ``batches`` are each a column's name or a value for every sample; or one for each study."""
    if isinstance(batches, bool) and (not batches or is_list_of_studies(X)):
        batches = None
    parent_column = hierarchy if isinstance(hierarchy, str) else None
    given = {"y": required_labels(y), "groups": groups, "batches": batches, "hierarchy": parent_column}
    X, given, layer = without_lists_of_one(X, given, layer)
    y, groups, batches = (given.get(name) for name in ("y", "groups", "batches"))
    if not is_list_of_studies(X) and isinstance(y, str) and len(given) == 1 and rename is None and hierarchy is None:
        contents = contents_of(X, Hints(columns=(y,)), layer)
        if isinstance(table := contents.table, LazyTable):
            lazy = lazy_targets(table, y, drop_rare=drop_rare, name=_name_of_labels(y, [contents]))
            if ORIGIN in table.columns:
                warn_of_batches(*distinct_pairs(lazy, table, ORIGIN), "source file")
            return contents, replace(lazy, columns={"label": y}), None
        values, batching = {"y": contents.column(y)}, None
    else:
        contents, values, batching = with_sample_values(X, given, layer)
    roles = {"label": y, "group": groups, "batch": batches}
    columns = {role: name for role, name in roles.items() if isinstance(name, str)}
    name = _name_of_labels(y, batching.parts if batching and batching.parts else [contents])
    parents = renamed(values["hierarchy"], rename) if "hierarchy" in values else None
    labels = renamed(values["y"], rename, warns=True)
    labels, pairs, n_coarse = on_leaves(labels, hierarchy, parents, contents, drop_rare=drop_rare)
    targets = encode_targets(labels, values.get("groups"), drop_rare=drop_rare, name=name, n_withheld=n_coarse)
    targets = replace(targets, columns=columns, hierarchy=pairs)
    if targets.groups is not None:
        warn_of_batches(targets, targets.groups, "group")
    if batching and len(batching.names) == 1:
        return contents, targets, None
    if batching:
        warn_of_batches(targets, batching.codes, "batch")
        if len(unlabelled := np.setdiff1d(batching.codes, batching.codes[targets.labels >= 0])):
            names = listing(batching.names[at] for at in unlabelled)
            warn(f"No sample of {names} has a label, so nothing is learned from it. Check its labels, or leave it out.")
    elif ORIGIN in contents.table.columns and columns.get("group") != ORIGIN:
        warn_of_batches(targets, contents.column(ORIGIN), "source file")
    return contents, targets, batching


def _name_of_labels(y: Any, parts: Sequence[Contents]) -> str:
    if not isinstance(y, str):
        return "y"
    first, *others = dict.fromkeys(part.source_of(y) for part in parts)
    return f"The column {y!r} of {first}" + (f" and {len(others)} more" if others else "")


def required_labels(y: Any) -> Any:
    if y is None:
        raise DataError("This requires y to be passed, but the target y is None. Give labels, or a column's name.")
    return y


def by_study(contents: Contents, targets: Targets, batching: Batching | None) -> list[tuple[Contents, Targets]]:
    if not batching or not batching.parts:
        return [(contents, targets)]
    labels = np.split(targets.labels, np.cumsum([len(part.table) for part in batching.parts]))
    return [(part, replace(targets, labels=own)) for part, own in zip(batching.parts, labels, strict=False)]


def without_lists_of_one(X: Any, given: dict[str, Any], layer: Any) -> tuple[Any, dict[str, Any], Any]:
    """Take a list of one study for that study, and leave out what is None."""
    is_one = is_list_of_studies(X) and len(X) == 1
    X, layer, *values = (x[0] if is_one and is_list(x) and len(x) == 1 else x for x in (X, layer, *given.values()))
    return X, {name: value for name, value in zip(given, values, strict=True) if value is not None}, layer


def _read(X: Any, columns: tuple[str, ...], layer: str | None) -> Contents:
    return contents_of(X, Hints(columns=columns), layer)


def with_sample_values(
    X: Any, given: dict[str, Any], layer: Any, read: Callable[[Any, tuple[str, ...], Any], Contents] = _read
) -> tuple[Contents, dict[str, Any], Batching | None]:
    """Open a data set or a list of studies, with the values that each ``given`` argument has for the samples."""
    if is_list_of_studies(X):
        return _studies(X, given, layer, read)
    contents = read(X, tuple(name for name in given.values() if isinstance(name, str)), layer)
    values = {name: per_sample(contents, value, name) for name, value in given.items()}
    return contents, values, batching_of(values["batches"]) if "batches" in values else None


def batching_of(values: Any) -> Batching:
    codes, names = pd.factorize(values)
    if (codes < 0).any():
        raise DataError(
            f"{np.count_nonzero(codes < 0):,} samples have no batch (the first is sample number "
            f"{np.argmax(codes < 0) + 1}). Give each sample one (--batch)."
        )
    return Batching(distinct_names(map(text_of, names)), codes.astype(np.min_scalar_type(-len(names))))


def _studies(
    X: Sequence[Any], given: dict[str, Any], layer: Any, read: Callable[..., Contents]
) -> tuple[Contents, dict[str, Any], Batching]:
    by_study = {name: _by_study(value, len(X), name) for name, value in given.items()}
    layers = layer if is_list(layer) else [layer] * len(X)
    if len(layers) != len(X):
        raise DataError(f"layer has {len(layers)} items for {len(X)} studies. Give one for each, or one name for all.")
    parts = []
    for at, study in enumerate(X):
        columns = tuple(name for value in by_study.values() if value and isinstance(name := value[at], str))
        with _naming_study(at):
            part = read(study, columns, layers[at])
        parts.append(merge_repeats(part))
    names = study_names(parts)
    contents, has = side_by_side(parts, names)
    values = {
        name: per_sample(contents, given[name], name) if value is None else _joined(parts, value, name)
        for name, value in by_study.items()
    }
    codes = np.repeat(np.arange(len(parts)), [len(part.samples) for part in parts])
    studies = tuple(p.source if p.format == "in memory" else name for p, name in zip(parts, names, strict=True))
    if "batches" not in values:
        return contents, values, replace(batching_of(codes), names=names, has=has, studies=studies, parts=tuple(parts))
    within = batching_of(values["batches"])
    pairs, codes = np.unique(np.column_stack([codes, within.codes]), axis=0, return_inverse=True)
    names = [f"{names[study]}:{within.names[batch]}" for study, batch in pairs]
    return contents, values, Batching(names, codes.ravel(), has[pairs[:, 0]], studies, tuple(parts))


@contextmanager
def _naming_study(at: int) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"Study {at + 1}: {error.args[0]}") from None


def _joined(parts: list[Contents], values: Sequence[Any], name: str) -> Array:
    """A reader takes 1 and 2 for numbers in one study, and for text in another that also has a word among them."""
    columns = []
    for at, (part, value) in enumerate(zip(parts, values, strict=True)):
        with _naming_study(at):
            columns.append(pd.Series(np.asarray(per_sample(part, value, name), object), dtype=object))
    kinds = [pd.api.types.infer_dtype(column.dropna()) for column in columns]
    for at, kind in enumerate(kinds):
        if kind in ("integer", "floating") and "string" in kinds:
            columns[at] = columns[at].map(lambda number: str(number).removesuffix(".0"), na_action="ignore")
    return np.concatenate([column.to_numpy(object) for column in columns])


def _by_study(value: Any, n_studies: int, name: str) -> Sequence[Any] | None:
    """Return a column's name or its values for each study; or None if the values are of all the samples in turn."""
    if isinstance(value, str):
        return [value] * n_studies
    # So short a list is no value for each sample.
    if is_list(value) and len(value) != n_studies and len(value) < 2 * n_studies:
        raise DataError(
            f"{name} has {len(value)} items for {n_studies} studies. Give one for each, or a column's name."
        )
    return value if is_list(value) and len(value) == n_studies else None


def per_sample(contents: Contents, values: Any, name: str) -> Any:
    if isinstance(values, str):
        return contents.column(values)
    if (ids := ids_naming(values, contents)) is not None:
        ours = contents.samples.index
        differing = np.flatnonzero(len(ours) == len(ids) and ours != ids)
        for at in (at for at in differing if ids[at] in ours):
            raise DataError(
                f"{name} has X's sample ids in another order: row {at + 1} is {ours[at]!r} in X and {ids[at]!r} in "
                f"{name}. Values are matched by position, so reorder it first, as in {name}.loc[X.index]."
            )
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
