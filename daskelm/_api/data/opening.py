"""Open files as a Dataset."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from daskelm._api.data.dataset import Dataset
from daskelm._core.scale.detection import LOGS
from daskelm._data.blocks import preview_of
from daskelm._data.combining import combine
from daskelm._data.contents import Contents
from daskelm._data.genes.lists import rename_genes
from daskelm._data.genes.repeats import describe_dates, describe_repeats, has_repeats, merge_repeats
from daskelm._data.labels.files import read_label_file
from daskelm._data.labels.joining import join_labels
from daskelm._data.read_options import Hints, ReadOptions
from daskelm._data.readers.formats import read_contents
from daskelm._errors import DataError, warn
from daskelm._files import Location, resolve

if TYPE_CHECKING:
    from daskelm._api.estimator import ELMEnsembleClassifier


def open_dataset(
    path: Location | Sequence[Location],
    *,
    labels: Location | Sequence[Location] | None = None,
    genes: str | None = None,
    gene_map: Location | None = None,
    layer: str | None = None,
    feature_type: str | None = None,
    strand: str | None = None,
    format: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
    id_column: str | None = None,
    annotations: str | Sequence[str] | None = None,
    keep_summaries: bool = False,
    labels_id: str | None = None,
    labels_sheet: str | None = None,
    cls_order: str | None = None,
    sample_columns: str | Sequence[str] = (),
    known_genes: Iterable[str] | ELMEnsembleClassifier = (),
) -> Dataset:
    """Open an expression matrix. Its format is told from its content, and large values stay on disk.

    What is left as None is inferred, and logged at the level INFO.

    Parameters
    ----------
    path
        A file, a folder, a store, or an fsspec URL such as ``s3://bucket/cells.zarr``. Several are joined on the genes
        that they share, with each sample's file in the column ``source_file``.
    labels
        A table of sample annotations, joined by sample id; a CLS file; a GEO series matrix; or several of these.
    genes
        ``"rows"`` or ``"columns"``.
    gene_map
        A table that gives the genes other names, such as symbols for probes.
    layer
        ``"X"``, ``"raw"`` or a layer of an AnnData; a layer of a loom file; a genome of an old 10x file.
    feature_type
        Which of a 10x run's features to use: ``"Gene Expression"``, another type, or ``"all"``.
    strand
        Which of STAR's counts to use: ``"unstranded"``, ``"forward"`` or ``"reverse"``.
    format, sheet, encoding, separator, decimal
        The reader's name, the workbook's sheet, and how the text is written.
    header_line
        The number of a table's header line, from 1; or 0 if it has none.
    id_column
        The column that names a table's rows, or an AnnData's genes.
    annotations
        The columns of numbers that hold no expression values. None are then guessed from their names.
    keep_summaries
        Keep rows and columns with names such as ``Total`` and ``__no_feature``.
    labels_id, labels_sheet
        The labels file's column of sample ids, and its sheet.
    cls_order
        Whether a CLS file's class names go with the labels by ``"number"`` or by first ``"appearance"``.
    sample_columns, known_genes
        The sample columns that you will use, and genes that the data may have, or a fitted model whose genes they are.
        They show which way a table lies, and which of its columns hold ids.

    Raises
    ------
    DataError
        If the file cannot be read without guessing.
    """
    given: dict[str, Any] = locals() | {"annotations": None if annotations is None else _names(annotations)}
    options = ReadOptions(**{field.name: given[field.name] for field in fields(ReadOptions) if field.name in given})
    locations, mapping = _locations(path), resolve(gene_map) if gene_map else None
    if not locations:
        raise DataError("No file was given. Give at least one.")
    label_files = [read_label_file(location, options) for location in _locations(labels or ())]
    sample_ids = frozenset().union(*(file.possible_ids() for file in label_files))

    def load(hints: Hints) -> Contents:
        hinted = replace(options, hints=replace(hints, sample_ids=sample_ids))
        parts = [read_contents(location, hinted) for location in locations]
        parts = [_named(part, mapping) for part in parts]
        contents = parts[0] if len(parts) == 1 else combine(_comparable(parts))
        for file in label_files:
            contents = join_labels(contents, file, options.labels_id if file is label_files[0] else None)
        return contents

    gene_ids = frozenset(_names(known_genes)) if isinstance(known_genes, Iterable) else known_genes._model.gene_names
    return Dataset(load, Hints(gene_ids=gene_ids, columns=_names(sample_columns)))


def _names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _locations(given: Location | Sequence[Location]) -> list[str]:
    paths = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise DataError(f"Expected a path or a list of paths, not {type(given).__name__}. Pass data in memory to fit.")
    return list(map(resolve, paths))


def _named(read: Contents, gene_map: str | None) -> Contents:
    contents = rename_genes(read, gene_map) if gene_map else read
    if (dates := describe_dates(contents.genes)) and describe_dates(read.genes):
        warn(f"{os.path.basename(read.source)}: {dates} Or give them names with --gene-map.")
    elif dates:
        warn(f"In {contents.gene_map}, {dates}")
    return contents.noting(*describe_repeats(contents.genes))


def _comparable(parts: list[Contents]) -> list[Contents]:
    previews = list(map(preview_of, parts))
    kinds = [_kind(preview.scale, preview.profile.negative) for preview in previews]
    for part, kind in zip(parts, kinds, strict=True):
        if kind != kinds[0]:
            raise DataError(
                f"{parts[0].source} holds {kinds[0]} and {part.source} holds {kind}, so a model would learn the file. "
                "Bring them to one scale first."
            )
    return [
        merge_repeats(part, preview.scale) if has_repeats(part.genes) else part
        for part, preview in zip(parts, previews, strict=True)
    ]


def _kind(scale: str, negative: float) -> str:
    if scale in LOGS:
        return f"{scale} values"
    if scale != "none":
        return "unlogged values"
    return "centred values" if negative > 0.15 else "logged or other values"
