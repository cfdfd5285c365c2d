"""From the user's labels and groups to integer codes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data.annotations import MISSING_WORDS
from daskelm._errors import DataError, listing, warn


@dataclass(frozen=True)
class Targets:
    classes: Array  # sorted
    labels: Array  # (samples,) a position in classes, or -1 for a sample that training leaves out
    groups: Array | None  # (samples,) codes
    columns: dict[str, str] = field(default_factory=dict)  # the names of the "label" and "group" columns, where known

    @property
    def sizes(self) -> Array:
        return np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))


def encode_targets(labels: Any, groups: Any, *, drop_rare: bool, name: str) -> Targets:
    """``name`` is how messages refer to the labels."""
    codes, classes = _encode(labels, name)
    if classes.dtype.kind == "f" and not np.all(np.isfinite(classes) & (classes == np.rint(classes))):
        raise DataError(
            f"Unknown label type: {name} holds continuous values ({listing(classes, 3)}). Give a class to each sample."
        )
    n_unlabelled = int(np.count_nonzero(codes < 0))
    sizes = np.bincount(codes[codes >= 0], minlength=len(classes))
    if len(classes) >= 2 and (sizes < 2).any():
        rare = f"{name} has classes with only 1 sample: {listing(classes[sizes < 2])}."
        if not drop_rare:
            raise DataError(f"{rare} Merge them into others, or leave them out with --drop-rare.")
        warn(f"{rare} They are left out of training.")
        codes, classes = np.append(np.where(sizes < 2, -1, np.cumsum(sizes >= 2) - 1), -1)[codes], classes[sizes >= 2]
    if len(classes) < 2:
        found = f"only one class, {listing(classes)}" if len(classes) else "no class to train on"
        raise DataError(f"{name} has {found}. Give labels with at least two classes.")
    if n_unlabelled:
        warn(f"{n_unlabelled:,} of {len(codes):,} samples have no label and are left out.")
    _warn_of_case(classes, name)
    codes = codes.astype(np.int16 if len(classes) < 2**15 else np.int32)
    return Targets(classes, codes, None if groups is None else _encode_groups(groups, codes))


def _encode(values: Any, name: str) -> tuple[Array, Array]:
    """Codes (-1 where missing) and the sorted distinct values, text without its stray spaces."""
    codes, levels = pd.factorize(values)
    levels = np.asarray(levels)
    if levels.dtype.kind not in "OUT":
        order = np.argsort(levels)
        return np.append(np.argsort(order), -1)[codes], levels[order]
    words = [" ".join(level.split()) if isinstance(level, str) else level for level in levels.tolist()]
    known = {word for word in words if not (isinstance(word, str) and word in MISSING_WORDS)}
    try:
        classes = sorted(known)
    except TypeError:
        raise DataError(f"{name} mixes text and numbers ({listing(known)}). Use one or the other.") from None
    position = {word: at for at, word in enumerate(classes)}
    dtype = levels.dtype if all(isinstance(word, str) for word in classes) else None
    return np.array([*(position.get(word, -1) for word in words), -1])[codes], np.array(classes, dtype)


def _encode_groups(groups: Any, labels: Array) -> Array:
    codes, names = _encode(groups, "The group column")
    ungrouped = np.flatnonzero((codes < 0) & (labels >= 0))
    if len(ungrouped):
        raise DataError(
            f"{len(ungrouped):,} labelled samples have no group (the first is sample number {ungrouped[0] + 1}). "
            "Give each a group, its own id if it stands alone."
        )
    if len(np.unique(codes[labels >= 0])) < 2:
        raise DataError(
            f"All labelled samples are in one group, {str(names[codes[labels >= 0][0]])!r}, so none can be held out. "
            "Leave out the groups."
        )
    return codes.astype(np.int32)


def confined_classes(targets: Targets, batches: Any) -> Array:
    """Those whose samples all share one of the ``batches``, a value for each sample. A lone batch confines none."""
    used = targets.labels >= 0
    codes = pd.Series(pd.factorize(batches)[0][used])
    n_batches = codes.groupby(targets.labels[used]).nunique()
    return targets.classes[n_batches.index[(n_batches == 1) & (codes.nunique() > 1)]]


def warn_of_batches(targets: Targets, batches: Any, kind: str) -> None:
    if len(confined := confined_classes(targets, batches)):
        warn(
            f"Each of these classes comes from a single {kind}: {listing(confined, 8)}. The model may be learning the "
            f"batch and not the class, and no score can tell the two apart. Add samples from another {kind}."
        )


def _warn_of_case(classes: Array, name: str) -> None:
    folded = pd.Index([str(label).casefold() for label in classes])
    if not folded.is_unique:
        warn(
            f"{name} has classes that differ only by case: {listing(classes[folded.duplicated(keep=False)], 8)}. "
            "They are kept apart; spell them alike if they are one."
        )
