"""Bring studies' words for their classes together, and place them in a hierarchy."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from daskelm._core.arrays import Array, dense
from daskelm._core.evidence.coarse import FEWEST_SAMPLES, has_others
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents
from daskelm._data.labels.spellings import warn_of_twins
from daskelm._data.labels.targets import Targets, class_numbers, is_missing, tidied
from daskelm._errors import DataError, listing, suggestion, text_of, warn, wrong_argument
from daskelm._model.ensemble import Model
from daskelm._model.hierarchy import lineage, tree_of


def pairs_of(name: str, mapping: Any) -> list[list[Any]]:
    """Turn the parameter ``rename`` or ``hierarchy`` into pairs that JSON can hold: text, and a label or None."""
    if name == "rename" and isinstance(mapping, pd.DataFrame):
        mapping = _renames_in(mapping)
    pairs = list(mapping.items()) if isinstance(mapping, Mapping | pd.Series) else None
    if pairs is None or not all(pd.api.types.is_scalar(label) for pair in pairs for label in pair):
        wanted = "old label to new" if name == "rename" else "child to parent, or the name of a column of parents"
        raise wrong_argument(name, mapping, f"a dict of {wanted}")
    # A table of matching labels also lists those that stay as they are.
    return [[text_of(key), _plain(value)] for key, value in pairs if name != "rename" or text_of(key) != _plain(value)]


def _renames_in(table: pd.DataFrame) -> pd.Series:
    """Take the old and the new labels from a table such as `match_labels` gives."""
    table = table.reset_index(allow_duplicates=True)
    if not {"old", "new"} <= set(table.columns):
        raise DataError(f"--rename is a table of {listing(table.columns)}. Give it the columns 'old' and 'new'.")
    new = table.drop_duplicates(["old", "new"]).set_index("old")["new"]
    for old in new.index[new.index.duplicated()]:
        raise DataError(f"--rename gives {old!r} several names, {listing(new[old])}. Give it one in all its rows.")
    return new


def renamed(labels: Any, rename: Mapping[Any, Any] | None, *, warns: bool = False) -> Any:
    """Each label is renamed once. Labels are matched by their spelling, since a command line has only text."""
    if rename is None or not (new := {_spelling(old): label for old, label in pairs_of("rename", rename)}):
        return labels
    codes, levels = _factorized(labels)
    spellings = list(map(_spelling, levels))
    if warns and (unused := [old for old in new if old not in spellings]):
        warn(f"No training label is {listing(unused)}, which --rename lists.{suggestion(unused[0], spellings)}")
    if new.keys().isdisjoint(spellings):
        return labels
    levels = [new.get(spelling, level) for spelling, level in zip(spellings, levels, strict=True)]
    if any(isinstance(level, str) for level in levels):
        levels = [x if x is None or isinstance(x, str) else _spelling(x) for x in levels]
    return _labels(codes, levels)


def on_leaves(
    labels: Any, hierarchy: Any, column: Any, contents: Contents, *, drop_rare: bool, model: Model | None = None
) -> tuple[Any, list[list[str]], int]:
    """Return the labels without those of parents that their children make up, the pairs of child and parent, and how
    many labels were taken away.

    ``column`` holds each sample's parent, where ``hierarchy`` is a column's name. The labels may add to a ``model``.
    """
    if hierarchy is None:
        return labels, [], 0
    known, earlier = (list(map(text_of, model.classes)), model.hierarchy) if model else ([], [])
    codes, levels = _factorized(labels)
    sizes = np.bincount(codes[codes >= 0], minlength=len(levels))
    texts = {_spelling(level): text_of(level) for level in [*levels, *known] if level is not None}
    pairs = [*earlier, *(pairs_of("hierarchy", hierarchy) if column is None else _pairs_in(codes, levels, column))]
    parents = _parents(pairs, texts)
    trained = [text_of(x) for x, size in zip(levels, sizes, strict=True) if x is not None and size > drop_rare]
    inner = parents_among([*trained, *known], parents)
    children = [*(texts.get(_spelling(child), child) for child, _ in pairs), *known]
    _require_known(children, parents, set(texts.values()), inner)
    names = [None if level is None else text_of(level) for level in levels]

    def stays(at: int) -> bool:
        """A parent is a class too where it has samples of other kinds than its labelled children."""
        below = [place for place, x in enumerate(names) if x and names[at] in lineage(x, parents)[1:] and sizes[place]]
        if model:
            return names[at] in known and names[at] not in giving_way([*known, *trained], parents, model)
        if sizes[at] < FEWEST_SAMPLES:
            return False
        own, *others = (dense(preview_of(contents, np.flatnonzero(codes == x)).values) for x in (at, *below))
        return has_others(own, others)

    coarse = [at for at, name in enumerate(names) if name in inner and not stays(at)]
    if n_coarse := int(sizes[coarse].sum()):
        warn(
            f"{n_coarse:,} of {len(codes):,} samples are labelled only with a parent "
            f"({listing(text_of(levels[at]) for at in coarse)}), and are left out: the model learns from its children."
        )
        labels = _labels(codes, [None if at in coarse else level for at, level in enumerate(levels)])
    return labels, [[child, parent] for child, parent in sorted(parents.items())], n_coarse


def giving_way(names: Iterable[str], parents: Mapping[str, str], model: Model) -> set[str]:
    """Return those of the names that an update's children replace. One child alone cannot be all of its parent."""
    before = parents_among(map(text_of, model.classes), dict(model.hierarchy))
    n_below = Counter(above for name in set(names) for above in lineage(name, parents)[1:])
    return {name for name, count in n_below.items() if count > 1 and name not in before}


def parents_among(names: Iterable[str], parents: Mapping[str, str]) -> set[str]:
    """Return every ancestor of any of the names."""
    return {above for name in names for above in lineage(name, parents)[1:]}


def families_of(targets: Targets) -> Array | None:
    """Give each class a number, which the classes of one parent share."""
    parents = dict(targets.hierarchy)
    above = [parents.get(name, name) for name in map(text_of, targets.classes)]
    return pd.factorize(np.array(above, object))[0] if parents else None


def nodes_of(labels: Any, model: Model) -> Array:
    """Each label's node in the model's tree: -1 where it is missing, and the number of nodes where it is unknown.

    A label that is finer than the model is the class above it.
    """
    (codes, levels), n_classes, names = _factorized(labels), len(model.classes), tree_of(model).names
    parents = {tidied(child): tidied(parent) for child, parent in model.hierarchy}
    nodes = class_numbers(np.array([*levels, None], object), model.classes)
    places = {tidied(name): at for at, name in enumerate(names)}
    for at in np.flatnonzero(nodes == n_classes) if parents else ():
        own, *above = (places.get(name, len(names)) for name in lineage(_spelling(levels[at]), parents))
        nodes[at] = min([own, *(node for node in above if node < n_classes)])
    unknown = [level for level, node in zip(levels, nodes, strict=False) if node == len(names)]
    warn_of_twins([*names, *unknown] if unknown else [], "With these labels, the model", unknown)
    return nodes[codes]


def _factorized(labels: Any) -> tuple[Array, list[Any]]:
    """Return the labels' codes and distinct values, among which a word for a missing label becomes None."""
    codes, levels = pd.factorize(labels)
    return codes, [None if is_missing(level) else level for level in np.asarray(levels).tolist()]


def _labels(codes: Array, levels: list[Any]) -> pd.Categorical:
    merged, distinct = pd.factorize(np.array([*levels, None], object))
    return pd.Categorical.from_codes(merged[codes], pd.Index(distinct, dtype=object))


def _spelling(label: Any) -> str:
    """Spell a label for comparison. 1.0 is 1, since a column of whole numbers is read as floats where it has gaps."""
    return tidied(int(label) if isinstance(label, float) and label.is_integer() else label)


def _plain(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if pd.isna(label) or is_missing(label):
        return None
    return label if isinstance(label, int | float) else text_of(label)


def _pairs_in(codes: Array, levels: list[Any], column: Any) -> list[list[Any]]:
    above, names = _factorized(column)
    seen = pd.unique((codes.astype(np.int64) * len(names) + above)[(codes >= 0) & (above >= 0)])
    pairs = (divmod(int(pair), len(names)) for pair in seen)
    return [[levels[child], names[parent]] for child, parent in pairs if levels[child] is not None]


def _parents(pairs: Iterable[list[Any]], texts: Mapping[str, str]) -> dict[str, str]:
    """Map each child to its parent. Names are spelled as the labels are, which ``texts`` gives."""
    parents: dict[str, str] = {}
    for pair in pairs:
        child, parent = (texts.get(_spelling(name), _spelling(name)) for name in pair)
        if pair[1] is not None and child != parent and parents.setdefault(child, parent) != parent:
            raise DataError(
                f"In --hierarchy {child!r} has two parents, {parents[child]!r} and {parent!r}. Give it one."
            )
    for child in parents:
        if parents.get((names := lineage(child, parents))[-1]) == child:
            raise DataError(
                f"--hierarchy goes round in a cycle: {' -> '.join(map(repr, [*names, child]))}. Give each name a "
                "broader one as its parent."
            )
    return parents


def _require_known(children: list[str], parents: Mapping[str, str], labels: set[str], inner: set[str]) -> None:
    """A tree may hold more types than the data, but a spare name beside an unplaced label is likely its misspelling."""
    unplaced = sorted(labels - {*children, *parents.values()})
    used = {above for label in labels for above in lineage(label, parents)}
    unknown = [x for x in children if x not in used and (labels - inner).isdisjoint(lineage(x, parents))]
    if unknown and unplaced:
        raise DataError(
            f"--hierarchy names {listing(unknown)}, which no sample has, and not the labels {listing(unplaced)}."
            f"{suggestion(unknown[0], unplaced)} Spell its names as the labels are once renamed, or list every label: "
            "a root is its own parent."
        )
