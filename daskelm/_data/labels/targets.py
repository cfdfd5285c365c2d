"""From the user's labels and groups to integer codes."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array
from daskelm._data.annotations import MISSING_WORDS
from daskelm._data.labels.spellings import warn_of_twins
from daskelm._errors import DataError, listing, text_of, warn

# R's missing integers, of 32 and 64 bits, reach other languages as these numbers.
R_MISSING = (-(2**31), -(2**63))
# These may be real classes, so they are kept.
VAGUE = re.compile(
    r"(un|not ?)(known|assigned|classified|labell?ed|annotated|determined|identified|defined|specified|reported"
    r"|available|applicable)( cells?| cell type)?|missing|no (label|data|call)|n ?a|nan|null|\?+"
)
PROFILES = " A class needs more than one sample. If each row is a type's mean profile, label cells with --profiles."


@dataclass(frozen=True)
class Targets:
    classes: Array  # sorted
    labels: Any  # (samples,) a position in classes, or -1 for a sample that training leaves out
    groups: Array | None  # (samples,) codes
    columns: dict[str, str] = field(default_factory=dict)  # the names of the "label" and "group" columns, where known
    hierarchy: list[list[str]] = field(default_factory=list)  # pairs of child and parent

    @property
    def sizes(self) -> Array:
        return np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))

    @property
    def labelled(self) -> Any:
        """The numbers of the rows that have a label."""
        return np.flatnonzero(self.labels >= 0)

    def loaded(self) -> Targets:
        """Return these targets with their labels in memory, as an array."""
        return self


def encode_targets(labels: Any, groups: Any, *, drop_rare: bool, name: str, n_withheld: int = 0) -> Targets:
    """``name`` is how messages refer to the labels. The caller has warned of ``n_withheld`` of the missing ones."""
    codes, levels = pd.factorize(labels)
    counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
    n_samples = len(codes) - n_withheld
    of_levels, classes = encode_levels(np.asarray(levels), counts, n_samples, drop_rare=drop_rare, name=name)
    codes = np.append(of_levels, -1).astype(of_levels.dtype)[codes]
    return Targets(classes, codes, None if groups is None else encode_groups(groups, codes))


def encode_levels(levels: Array, counts: Array, n_samples: int, *, drop_rare: bool, name: str) -> tuple[Array, Array]:
    """Return the class of each distinct label, or -1, and the classes. ``counts`` gives each label's samples."""
    codes, classes = _encode(levels, name)
    sizes = np.bincount(codes + 1, counts, len(classes) + 1)[1:].astype(np.int64)
    n_unlabelled = n_samples - int(sizes.sum())
    _require_classes(classes, sizes, name, drop_rare=drop_rare)
    warn_of_twins(classes, name)
    if len(classes) >= 2 and (sizes < 2).any():
        rare = f"{name} has classes with only 1 sample: {listing(map(text_of, classes[sizes < 2]))}."
        if (sizes < 2).all():
            raise DataError(rare + PROFILES)
        if not drop_rare:
            raise DataError(f"{rare} Merge them into others, or leave them out with --drop-rare.")
        warn(f"{rare} They are left out of training.")
        codes, classes = np.append(np.where(sizes < 2, -1, np.cumsum(sizes >= 2) - 1), -1)[codes], classes[sizes >= 2]
    if len(classes) < 2:
        found = f"only one class, {listing(classes)}" if len(classes) else "no class to train on"
        raise DataError(f"{name} has {found}. Give labels with at least two classes.")
    if n_unlabelled:
        warn(f"{n_unlabelled:,} of {n_samples:,} samples have no label and are left out.")
    words = {text: " ".join(re.findall(r"[^\W_]+|\?+", text.casefold())) for text in map(text_of, classes)}
    if vague := [text for text in words if VAGUE.fullmatch(words[text])]:
        warn(
            f"{name} has labels that may stand for no label: {listing(vague)}. Each is learned as a class. To leave "
            "those samples out, make their labels missing (NA)."
        )
    return codes.astype(np.int16 if len(classes) < 2**15 else np.int32), classes


def class_numbers(labels: Any, classes: Array) -> Array:
    """Each label's position in ``classes``: -1 where it is missing, and ``len(classes)`` where it is none of them.

    A label that is no class may still be spelled as just one is, for a file need not keep a label's type or spaces.
    """
    codes, levels = _encode(labels, "y")
    exact = {label: at for at, label in enumerate(classes.tolist())}
    spellings = [tidied(label) for label in classes.tolist()]
    counts = Counter(spellings)
    spelled = {text: at for at, text in enumerate(spellings) if counts[text] == 1}
    return np.array([*(exact.get(x, spelled.get(tidied(x), len(classes))) for x in levels.tolist()), -1])[codes]


def with_new_classes(labels: Any, classes: Array, n_withheld: int) -> tuple[Array, Array, Array]:
    """The ``classes`` and any new ones, sorted; the old ones' places among them; and each label's, or -1.

    The user has been told of ``n_withheld`` of the missing labels.
    """
    known = class_numbers(labels, classes)
    is_new = known == len(classes)
    new = np.asarray(labels, object)[is_new]
    if classes.dtype.kind in "iu":
        # A column of whole numbers is read as floats where it has gaps.
        new = np.array([int(x) if isinstance(x, float) and x.is_integer() else x for x in new], object)
    codes, everything = _encode(np.concatenate([classes.astype(object), new]), "y")
    places, numbers = codes[: len(classes)], np.append(codes[: len(classes)], [-1, -1])[known]
    numbers[is_new] = codes[len(classes) :]
    if not (numbers >= 0).any():
        raise DataError("No new sample has a label, so there is nothing to learn.")
    if len(single := everything[np.bincount(numbers[is_new], minlength=len(everything)) == 1]):
        raise DataError(f"These new classes have only 1 sample: {listing(single)}. Add more, or leave them out.")
    warn_of_twins(everything, "With the new labels, the model", np.delete(everything, places))
    if n_unlabelled := np.count_nonzero(numbers < 0) - n_withheld:
        warn(f"{n_unlabelled:,} of {len(numbers):,} samples have no label and are left out.")
    return everything.astype(classes.dtype.kind) if classes.dtype.kind in "SU" else everything, places, numbers


def _encode(values: Any, name: str) -> tuple[Array, Array]:
    """Return a code for each value (-1 where it is missing), and the sorted distinct values as they were given."""
    codes, levels = pd.factorize(values)
    levels = np.asarray(levels)
    known = np.flatnonzero([not is_missing(level) for level in levels.tolist()])
    classes = levels[known]
    if classes.dtype == object and all(isinstance(label, int | float | np.number | np.bool_) for label in classes):
        classes = np.array(classes.tolist())
    try:
        order = np.argsort(classes)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in classes})
        mix = "text and numbers" if "str" in kinds and {"int", "float"} & set(kinds) else "values that have no order"
        raise DataError(f"{name} mixes {mix} ({listing(classes)}; {', '.join(kinds)}). Use one type.") from None
    position = np.full(len(levels) + 1, -1)
    position[known[order]] = np.arange(len(known))
    return position[codes], classes[order]


def is_missing(label: object) -> bool:
    return tidied(label) in MISSING_WORDS if isinstance(label, str | bytes) else label in R_MISSING


def tidied(label: object) -> str:
    return " ".join(re.sub("[\u200b\ufeff]", "", text_of(label)).split())


def _require_classes(classes: Array, sizes: Array, name: str, *, drop_rare: bool) -> None:
    """Measurements and ids have many values. Numbers that stand for classes leave few gaps from 0 or 1 upwards."""
    if classes.dtype.kind == "f" and not np.all(np.isfinite(classes) & (classes == np.rint(classes))):
        raise DataError(
            f"Unknown label type: {name} holds continuous values ({listing(classes, 3)}). Give a class to each sample."
        )
    n_single = np.count_nonzero(sizes == 1)
    if len(classes) < 6:
        return
    if classes.dtype.kind in "iuf" and not -1 <= classes[0] <= classes[-1] <= 1.2 * len(classes):
        is_doubtful, kind = len(classes) > 20 or n_single > len(classes) / 2, "a measurement"
    else:
        is_doubtful, kind = n_single > sizes.sum() / 2, "ids or measurements"
    if not is_doubtful:
        return
    found = (
        f"{name} looks like {kind}, and not like classes: it has {len(classes):,} different values in {sizes.sum():,} "
        f"samples, from {text_of(classes[0])!r} to {text_of(classes[-1])!r}. Choose another column, or group the "
        "values into a few classes."
    )
    if n_single and not drop_rare:
        raise DataError(found + (PROFILES if n_single == len(classes) and classes.dtype.kind not in "iuf" else ""))
    warn(f"{found} As it is, each value is a class.")


def encode_groups(groups: Any, labels: Array) -> Array:
    codes, names = _encode(groups, "The group column")
    if names.dtype.kind in "OSUT":
        # A stray space must not put one patient on both sides of a split.
        names, merged = np.unique(np.array([tidied(name) for name in names], object), return_inverse=True)
        codes = np.append(merged, -1)[codes]
    if len(ungrouped := np.flatnonzero((codes < 0) & (labels >= 0))):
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
    """Return the classes that come from one batch alone, if there are several. ``batches`` has one for each sample."""
    used = targets.labels >= 0
    codes = pd.Series(pd.factorize(batches)[0][used])
    n_batches = codes.groupby(targets.labels[used]).nunique()
    return targets.classes[n_batches.index[(n_batches == 1) & (codes.nunique() > 1)]]


def warn_of_batches(targets: Targets, batches: Any, kind: str) -> None:
    if len(confined := confined_classes(targets, batches)):
        remedy = "Add"
        if len(confined) > 1 and kind != "group":
            remedy = "If two are words for one class, as match_labels or daskelm match would show, join them "
            remedy += "(--rename). Otherwise add"
        warn(
            f"Each of these classes comes from a single {kind}: {listing(confined, 8)}. They are confounded with it: "
            "the model may be learning the batch and not the class, and no score can tell the two apart. "
            f"{remedy} samples from another {kind}."
        )
