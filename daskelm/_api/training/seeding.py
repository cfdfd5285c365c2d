"""The estimator's methods that train without labels: markers or mean profiles choose seeds among the user's cells."""

from __future__ import annotations

import logging
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from daskelm._api.data.dataset import Dataset
from daskelm._api.data.findings import heed
from daskelm._api.data.naming import renamed
from daskelm._api.data.objects import contents_of, is_list_of_studies
from daskelm._api.training.fitting import prepare_fit
from daskelm._api.training.parameters import checked_parameters
from daskelm._core import seeds
from daskelm._core.arrays import Array, Block, dense, random_stream, row_sums, stack, stored, with_values
from daskelm._core.layout import Layout
from daskelm._core.scale.verdict import judge_training
from daskelm._data.annotations import has_ids, table_of
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents, Hints
from daskelm._data.genes import match_genes
from daskelm._data.labels.targets import class_numbers
from daskelm._data.matrix import MemoryMatrix
from daskelm._data.tables.markers import Markers, markers_of
from daskelm._errors import DataError, listing, printable, reading_side_file, warn
from daskelm._graphs.graph import Graph
from daskelm._graphs.reading import Reader, add_draw
from daskelm._graphs.task import one_blas_thread
from daskelm._model.ensemble import Model
from daskelm._model.provenance import Seeding
from daskelm._runtime.choosing import require_device, running_on

if TYPE_CHECKING:
    from daskelm._api.estimator import ELMEnsembleClassifier

logger = logging.getLogger(__name__)

# The draw has at most so many cells, of so many values in all, from so many blocks.
MOST_CELLS, MOST_VALUES, MOST_BLOCKS = 20_000, 2**25, 256
# Fewer cells have no neighbourhoods, and fewer genes no correlation.
FEWEST_CELLS, FEWEST_SHARED_GENES = 20, 10


@dataclass(frozen=True)
class Draw:
    """Cells from all over a matrix, in memory."""

    contents: Contents
    values: Block  # as they were given
    scale: str
    logs: Block
    neighbours: Array
    seed: int
    layer: str | None


def fit_markers(self: ELMEnsembleClassifier, X: Any, markers: Any, *, layer: Any = None) -> ELMEnsembleClassifier:
    """Train on unlabelled cells: markers choose the surest of each type, and the pool learns from all their genes.

    Parameters
    ----------
    X, layer
        As for `fit`, but one data set.
    markers
        A dict of each type's genes, with a minus after a negative one ("CD4-"); a long or wide table, as a DataFrame
        or a file; a GMT file; or a packaged table's name: "blood", "brain", "lung" or "pancreas". A type whose markers
        are raised in no cells becomes no class.

    Examples
    --------
    >>> markers = cells.genes.reset_index().groupby("marker_of")["index"].agg(list)
    >>> markers = {name: markers[name][:5] for name in ("class1", "class2", "class3")}
    >>> daskelm.ELMEnsembleClassifier(random_state=0).fit_markers(cells, markers).classes_.tolist()
    ['class1', 'class2', 'class3']
    """
    contents = _opened(self, X, markers_of(markers).names, layer)
    listed = markers_of(markers, contents.genes.index)
    columns = _columns_of(listed.names, contents, "markers")
    found = {name: at for at, name in enumerate(listed.names) if columns[:, [at]].nnz}
    kept = _measured(listed, set(found), contents)
    n_lacking = np.array([sum(x[-1] != "-" and x not in found for x in own) for own in listed.genes.values()])
    single = [name for name, n in zip(kept, n_lacking, strict=True) if n and len(found.keys() & kept[name]) == 1]
    if single:
        named = ", ".join(f"{name!r} ({min(found.keys() & kept[name])})" for name in single)
        warn(f"Only one marker is left for {named}. The cells of such a type get its label, but no call.")
    draw, listed = _drawn(self, contents, layer), replace(listed, genes=kept)
    values = dense(draw.logs @ columns[:, [found[name] for name in listed.names]])
    signs = np.array([[(x in own) - (f"{x}-" in own) for x in listed.names] for own in map(set, kept.values())])
    with one_blas_thread():
        scores = seeds.score_markers(values, signs, draw.neighbours, n_lacking, len(contents.genes))
    return _fit_seeds(self, draw, scores, "markers", listed, values, single)


def fit_profiles(self: ELMEnsembleClassifier, X: Any, profiles: Any, *, layer: Any = None) -> ELMEnsembleClassifier:
    """Train on unlabelled cells, as `fit_markers` does, from one mean profile of each type.

    Parameters
    ----------
    X, layer
        As for `fit`, but one data set.
    profiles
        A DataFrame, an AnnData or a file, with a row for each type and a column for each gene, or the reverse. The
        values are counts or logs, on any scale. Rows of one name are averaged.

    Examples
    --------
    >>> means = training.to_anndata().to_df().groupby(training.samples["label"], observed=True).mean()
    >>> daskelm.ELMEnsembleClassifier(random_state=0).fit_profiles(cells, means).classes_.tolist()
    ['class1', 'class2', 'class3']
    """
    is_frame = isinstance(profiles, pd.DataFrame)
    contents = _opened(self, X, list(map(str, [*profiles.columns, *profiles.index])) if is_frame else [], layer)
    table, scale, source = _profiles_of(profiles, contents)
    columns = _columns_of(list(table.columns), contents, "profiles")
    if len(shared := np.flatnonzero(columns.sum(axis=0))) < FEWEST_SHARED_GENES:
        raise DataError(
            f"The profiles ({listing(table.columns, 3)}) share {len(shared)} genes with {contents.source} "
            f"({contents.first_genes()}), and {FEWEST_SHARED_GENES} are needed. Name their genes as the data does, or "
            "rename the data's with --gene-map."
        )
    draw, genes = _drawn(self, contents, layer), table.columns[shared]
    # Both sides' shares are of the genes that both have.
    logs = seeds.logged(draw.values @ columns[:, shared], draw.scale)
    means = pd.DataFrame(seeds.logged(table.to_numpy()[:, shared], scale)).groupby(table.index, sort=False).mean()
    with one_blas_thread():
        signs = seeds.profile_markers(means.to_numpy())
        if len(flat := means.index[~signs.any(axis=1)]) > len(means) - 2:
            raise DataError(f"The profiles of {listing(flat)} have no gene above the others'. Give ones that differ.")
        scores = seeds.score_profiles(logs, means.to_numpy(), signs, draw.neighbours)
    listed = Markers({name: list(genes[own > 0]) for name, own in zip(means.index, signs, strict=True)}, source)
    return _fit_seeds(self, draw, scores, "profiles", listed, dense(logs[:, genes.get_indexer(listed.names)]), [])


def _measured(listed: Markers, found: set[str], contents: Contents) -> dict[str, list[str]]:
    """Return each type's markers that the data has, and say which it lacks."""
    kept = {name: [x for x in own if x.removesuffix("-") in found] for name, own in listed.genes.items()}
    unmarked = [name for name, own in kept.items() if found.isdisjoint(own)]
    lacking = [name for name in listed.names if name not in found]
    if len(kept) - len(unmarked) < 2:
        whose = f"markers of {listing(unmarked)}" if len(unmarked) < len(kept) else "markers"
        raise DataError(
            f"{contents.source} has none of the {whose} ({listing(lacking)}), and two types are needed. Its genes are "
            f"named like {contents.first_genes()}. Name the markers as the data does, or give the genes their symbols "
            "with --gene-map."
        )
    if lacking:
        lost = f" That leaves none for {listing(unmarked, 20)}." if unmarked else ""
        warn(f"{len(lacking):,} of {len(listed.names):,} markers are not in the data: {listing(lacking, 8)}.{lost}")
    return kept


def _opened(estimator: ELMEnsembleClassifier, X: Any, genes: list[str], layer: Any) -> Contents:
    require_device(estimator.check_params().device)
    if is_list_of_studies(X):
        raise DataError("Seeds are chosen in one data set. Join these with open_dataset([...]), or take each alone.")
    contents = contents_of(X, Hints(gene_ids=frozenset(genes)), layer)
    if not has_ids(contents.genes):
        raise DataError(f"{contents.source} does not name its genes, so no marker can be found in it. Name them.")
    return contents


def _columns_of(names: list[str], contents: Contents, kind: str = "") -> Block:
    """Return (the data's genes, names), with a 1 where they are one gene. Given the names' ``kind``, say how."""
    matching = match_genes(table_of(names), contents.genes)
    for note in matching.notes if kind else ():
        logger.info("%s", printable(note.replace("the model's", f"the {kind}'")))
    matches = matching.genes
    rows = np.flatnonzero(matches >= 0)
    return sp.csc_array((np.ones(len(rows), np.float32), (rows, matches[rows])), (len(matches), len(names)))


def _profiles_of(profiles: Any, contents: Contents) -> tuple[pd.DataFrame, str, str | None]:
    """Return the profiles as types x genes, with their scale and any file's name."""
    genes = frozenset(contents.genes.index)
    with reading_side_file("profiles"):
        if isinstance(profiles, pd.DataFrame) and len(profiles.columns):
            # Names may be in a column, as read_csv leaves them.
            is_named = profiles.dtypes.iloc[0].kind not in "biuf"
            profiles = profiles.set_index(profiles.columns[0]) if is_named else profiles
            across, down = (_columns_of(list(map(str, ids)), contents).nnz for ids in profiles.axes[::-1])
            profiles = profiles.T if down > across else profiles
        if 0 in getattr(profiles, "shape", ()):
            raise DataError("the table is empty. Give a row for each type, and a column for each gene.")
        read = contents_of(profiles, Hints(gene_ids=genes))
        types = read.samples.index
        if not has_ids(read.samples) or not has_ids(read.genes):
            raise DataError("their types or genes have no names. Give a DataFrame, indexed by type, or a file.")
        if len(set(types)) < 2:
            raise DataError(f"there is only one type, {types[0]!r}. Give at least two, to tell apart.")
        if len(types) * len(read.genes) > MOST_VALUES:
            raise DataError(f"there are {len(types):,} of them. Give each type's mean, or train on these with fit.")
        scale, values = preview_of(read).scale, dense(read.matrix.read(0, len(types))).astype(np.float32)
        if len(empty := types[~np.nan_to_num(values).any(axis=1)]):
            raise DataError(f"{listing(empty)} has only zeros or missing values. Leave it out.")
    table = pd.DataFrame(values, types, read.genes.index).loc[:, ~np.isnan(values).any(axis=0)]
    source = None if read.format == "in memory" else read.name
    return table.loc[:, ~table.columns.duplicated()], scale, source


def _drawn(estimator: ELMEnsembleClassifier, contents: Contents, layer: str | None) -> Draw:
    """Read a bounded draw through the graph, and find its cells' neighbours."""
    parameters, preview = checked_parameters(estimator.get_params()), preview_of(contents)
    heed(verdict := judge_training(preview, parameters.stated_scale), contents)
    layout = replace(Layout.of(contents.matrix.shape, preview.values), usual=verdict.usual)
    rng = random_stream(parameters.random_state, "seeds")
    rows = layout.draw(int(np.clip(MOST_VALUES // layout.row_values, FEWEST_CELLS, MOST_CELLS)), MOST_BLOCKS, rng)
    reader = Reader(Graph(), contents.matrix, layout)
    with running_on(contents, "Drawing cells", verbose=parameters.verbose) as runner:
        values = stack(runner.compute(reader.graph, add_draw(reader, rows)))
    # An empty cell would be like every other one, and take its neighbours' markers.
    filled = np.flatnonzero(row_sums(with_values(values, np.abs(np.nan_to_num(stored(values))))))
    if len(filled) < FEWEST_CELLS:
        raise DataError(
            f"{contents.source} has {len(filled)} cells with any expression, and seeds are chosen among at least "
            f"{FEWEST_CELLS}. For so few, train on a labelled reference."
        )
    rows, values = rows[filled], values[filled] if len(filled) < len(rows) else values
    # Ids that are left on disk stay there, and a message gives the cell's number.
    table = contents.table
    ids = table.index[rows] if isinstance(table, pd.DataFrame) and has_ids(table) else rows + 1
    drawn = replace(contents, matrix=MemoryMatrix(values), table=table_of(ids), notes=())
    with one_blas_thread():
        logs = seeds.logged(values, verdict.scale)
        neighbours = seeds.neighbourhoods(logs, rng)
    return Draw(drawn, values, verdict.scale, logs, neighbours, parameters.random_state, layer)


def _fit_seeds(
    estimator: ELMEnsembleClassifier,
    draw: Draw,
    scores: seeds.Scores,
    kind: str,
    listed: Markers,
    values: Array,
    single: list[str],
) -> ELMEnsembleClassifier:
    """Train on the seeds alone. ``values`` are the drawn cells' logs of the ``listed`` genes.

    The types that are left with a ``single`` marker get labels, since on a targeted panel that is often enough, but no
    calls, since among variable genes it is often another type's.
    """
    types, (likely, is_seed) = list(listed.genes), seeds.choose_seeds(scores)
    labels = np.array([*types, None], object)[likely]
    present = set(labels[is_seed])
    absent = [name for name in types if name not in present]
    if len(present) < 2:
        raise DataError(
            f"The {kind} find {f'only {listing(present)}' if present else 'no type'} in {draw.contents.source}, and "
            f"two types are needed. No cells stand out for {listing(absent, 8)}. Give {kind} of this tissue; for "
            "cells of one type, train on a labelled reference."
        )
    # A type without markers has been named already.
    if unseen := [name for name in absent if any(x[-1] != "-" for x in listed.genes[name])]:
        logger.warning("No cells stand out for %s, so no cell gets such a label.", listing(unseen, 30))
    cells = Dataset(lambda _: draw.contents, Hints())
    parameters = estimator.get_params() | {"random_state": draw.seed}
    model = prepare_fit(parameters, cells[is_seed], labels[is_seed], None).run()
    with warnings.catch_warnings(action="ignore"):
        probabilities = estimator._adopt(model).predict_proba(cells, scale=draw.scale)
        classes = class_numbers(renamed(labels, estimator.rename), model.classes)
        is_known = (classes >= 0) & (classes < len(model.classes))
        unconfirmed = np.unique(classes[is_known & is_seed & np.isin(labels, single)]).tolist()
        model = _of_seeds(model, seeds.tempering(probabilities[is_known], classes[is_known]), unconfirmed)
        calls = estimator._adopt(model).annotate(cells, scale=draw.scale, unassigned="")["call"].to_numpy(object)
    names = [name for name in dict.fromkeys([*types, *sorted(set(calls) - {""}), ""]) if name in calls]
    groups = [values[calls == name] - values.min(axis=0) for name in names]
    seeding = Seeding(
        kind=kind,
        source=listed.source,
        markers=listed.genes,
        ontology=listed.ontology,
        absent=absent,
        n_unmarked=int(np.count_nonzero(likely < 0)),
        calls=[[name or None, len(own)] for name, own in zip(names, groups, strict=True)],
        genes=listed.names,
        means=np.array([own.mean(axis=0) for own in groups], np.float32),
        shares=np.array([(own > 0).mean(axis=0) for own in groups], np.float32),
    )
    studies = [replace(study, layer=draw.layer) for study in model.provenance.studies]
    return estimator._adopt(replace(model, provenance=replace(model.provenance, seeding=seeding, studies=studies)))


def _of_seeds(model: Model, power: float, unconfirmed: list[int]) -> Model:
    """The seeds are the easiest cells, so drop their score, and temper the confidence that was fitted on them."""
    selection, calibration = replace(model.ensemble.selection, method="seeds", score=np.nan), model.ensemble.calibration
    calibration = replace(
        calibration, score_weight=power * calibration.score_weight, vote_weight=power * calibration.vote_weight
    )
    limits = replace(model.ensemble.limits, unconfirmed=unconfirmed)
    return replace(model, ensemble=replace(model.ensemble, selection=selection, calibration=calibration, limits=limits))
