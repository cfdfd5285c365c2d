"""Show which labels of one study are which of another."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskelm._api.data.dataset import Dataset
from daskelm._api.data.labelling import required_labels, with_sample_values
from daskelm._api.data.objects import is_list_of_studies
from daskelm._api.estimator import ELMEnsembleClassifier
from daskelm._api.files import check_output, table_output
from daskelm._core.arrays import Array
from daskelm._core.evidence.correspondence import correspondence
from daskelm._data.contents import Contents, Hints
from daskelm._data.labels.spellings import essence
from daskelm._data.labels.targets import is_missing
from daskelm._errors import DataError, listing, text_of, warn
from daskelm._files import Location

COLUMNS = ["old", "new", "study", "samples", "relation", "match", "match_study", "forward", "backward"]
# Shares of whole classes need no large pool.
N_MEMBERS = 15


@dataclass(frozen=True)
class Study:
    name: str
    data: Dataset
    labels: pd.Series
    model: ELMEnsembleClassifier

    @property
    def classes(self) -> list[Any]:
        return sorted(self.labels.dropna().unique())

    def taken_for(self, other: "Study", *, aligned: bool) -> Array:
        """Return (2, ours, theirs): the shares that the other study's model labels so, and also finds familiar."""
        calls = other.model.annotate(self.data, scale=self.model.scale, batches=aligned)
        labels = np.asarray(calls["label"], object)
        familiar = np.where(calls["reason"].isin(["empty sample", "unlike training"]), "", labels)
        shares = (pd.crosstab(self.labels, taken, normalize="index") for taken in (labels, familiar))
        return np.array([x.reindex(index=self.classes, columns=other.classes, fill_value=0.0) for x in shares])

    def shares_with(self, other: "Study") -> tuple[Array, Array]:
        """Alignment can mislead where the mixes of classes differ, so it is used only if more classes then pair up."""
        ways = [(self.taken_for(other, aligned=x), other.taken_for(self, aligned=x).mT) for x in (False, True)]
        return max(ways, key=lambda shares: np.count_nonzero(np.minimum(*shares)[0] > 0.5))


def match_labels(
    X: Any,
    y: Any,
    *,
    layer: Any = None,
    scale: str = "auto",
    random_state: int | None = 0,
    output: Location | None = None,
    formula_guard: bool = True,
) -> pd.DataFrame:
    """Propose one vocabulary for several studies, as a table to be edited and given back as ``rename``.

    A model of each study labels the others' samples. A label takes an earlier study's word if most of the samples of
    each are taken for the other, or if the two differ only in spelling. So give the study with the best names first.

    Parameters
    ----------
    X, y, layer
        A list of studies and their labels, as for `ELMEnsembleClassifier.fit`.
    scale, random_state
        As for the estimator.
    output, formula_guard
        Also write the table to this file, as `ELMEnsembleClassifier.annotate_to` would. `read_renames` reads it.

    Returns
    -------
    DataFrame
        A row for each label (``old``) of each ``study``, with its ``samples`` and the ``new`` name. Its ``relation``
        to the ``match`` in the ``match_study`` is "same", "narrower", "broader", or "none" where that is only the
        nearest label. ``forward`` is the share of its samples that were taken for the match, and ``backward`` the share
        of the match's that were taken for it.

    Examples
    --------
    >>> import daskelm
    >>> cells = daskelm.simulate(600, 300, 3, density=0.3)
    >>> first, second = cells[:300], cells[300:]
    >>> words = second.samples["label"].map({"class1": "x", "class2": "y", "class3": "z"})
    >>> daskelm.match_labels([first, second], ["label", words]).loc[["x", "y", "z"], "new"].tolist()
    ['class1', 'class2', 'class3']
    """
    if not is_list_of_studies(X) or len(X) < 2:
        raise DataError("Labels are matched between studies. Give two or more, the one with the best names first.")
    if output is not None:
        check_output(output, "table")
    _, values, batching = with_sample_values(X, {"y": required_labels(y)}, layer)
    assert batching is not None
    labels = np.asarray(values["y"], object)
    studies: list[Study] = []
    rows: list[dict[str, Any]] = []
    with _quietly():
        for at, (name, part) in enumerate(zip(batching.names, batching.parts, strict=True)):
            model = ELMEnsembleClassifier(
                N_MEMBERS, scale=scale, random_state=random_state, drop_rare=True, min_coverage=0
            )
            study = _trained(name, part, labels[batching.codes == at], model)
            rows += _rows_of(study, studies)
            studies.append(study)
    table = pd.DataFrame(_with_new_names(rows), columns=COLUMNS).set_index("old")
    if output is not None:
        with table_output(output, formula_guard) as write:
            write(table)
    return table


@contextmanager
def _quietly() -> Iterator[None]:
    """The table shows how well the passing models do. What they would say is said when the real one is trained."""
    logger = logging.getLogger("daskelm")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    finally:
        logger.setLevel(level)


def _trained(name: str, contents: Contents, labels: Array, model: ELMEnsembleClassifier) -> Study:
    data = Dataset(lambda _: contents, Hints())
    codes, levels = pd.factorize(labels)
    # A column of whole numbers is read as floats where it has gaps.
    words = [None if is_missing(x) else text_of(x) for x in pd.Series(levels).convert_dtypes()]
    texts = pd.Series(np.array([*words, None], object)[codes], dtype=object)
    try:
        return Study(name, data, texts, model.fit(data, texts.to_numpy()))
    except DataError as error:
        raise DataError(f"{name}: {error.args[0]}") from None


def _rows_of(study: Study, earlier: list[Study]) -> list[dict[str, Any]]:
    """Relate each label to the first of the earlier studies that has the same class, or else a related one."""
    found: dict[str, list[dict[str, Any]]] = {label: [] for label in study.classes}
    for other in earlier:
        (forward, backward), names = study.shares_with(other), other.classes
        for own, (label, (relation, at)) in enumerate(zip(found, correspondence(forward, backward), strict=True)):
            shares = {"forward": forward[0, own, at].sum(), "backward": backward[0, own, at].mean()}
            match = {"relation": relation, "match": "; ".join(names[x] for x in at), "match_study": other.name}
            found[label].append(match | shares)
    sizes = study.labels.value_counts()
    return [
        {"old": label, "study": study.name, "samples": sizes[label]}
        | min(matches, key=lambda x: (x["relation"] != "same", x["relation"] == "none"), default={})
        for label, matches in found.items()
    ]


def _with_new_names(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A word has one new name in all the studies, since ``rename`` does not tell them apart."""
    new: dict[str, str] = {}
    ambiguous = []
    for row in rows:
        word, same = essence(row["old"]), new[essence(row["match"])] if row.get("relation") == "same" else None
        if word in new and same not in (None, new[word]):
            ambiguous.append(row["old"])
        # Classes that a study tells apart stay apart.
        is_taken = any(new.get(essence(x["old"])) == same for x in rows if x["study"] == row["study"])
        row["new"] = new.setdefault(word, row["old"] if same is None or is_taken else same)
    if ambiguous:
        warn(
            f"The labels {listing(dict.fromkeys(ambiguous), 8)} seem to mean other classes from study to study, and "
            "--rename treats all the studies alike. Change them in the data, as by a prefix for each study."
        )
    return rows
