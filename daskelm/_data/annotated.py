"""What AnnData, loom and 10x data share: a column that names the genes, other types of feature, and empty droplets."""

import re

import numpy as np
import pandas as pd

from daskelm._core.arrays import stored
from daskelm._data import vocabulary as words
from daskelm._data.annotations import table_of
from daskelm._data.containers import ContainedMatrix
from daskelm._data.contents import Contents
from daskelm._data.genes import name_columns
from daskelm._data.limits import require_plausible_shape
from daskelm._errors import DataError, listing, require_choice, warn

# A column under such a heading claims to be the id, which an index of small numbers beside it then is not.
THE_ID = re.compile(r"(gene|feature)?ids?|entrez.*")
GENES = "Gene Expression"
# Cell Ranger's words. Other columns of this name hold biotypes, which are all genes.
KNOWN_TYPES = {GENES, "Antibody Capture", "CRISPR Guide Capture", "Multiplexing Capture", "Antigen Capture", "Peaks"}
# What other tools call the genes, and the rest.
GENE_WORDS = {"geneexpression", "gex", "rna", "mrna"}
OTHER_WORDS = {*"adt hto atac protein antibody proteinexpression".split(), *map(words.heading, KNOWN_TYPES - {GENES})}
# CELLxGENE's mark on the genes that it set to zero in X, and left as they were in raw.
FILTERED = "feature_is_filtered"
ROWS_JUDGED = 256
FEWEST_BARCODES = 100
# Cell callers seldom keep a barcode with fewer genes.
FEWEST_GENES = 100
STRETCHES, STRETCH_ROWS = 8, 1000


def require_annotated(shape: tuple[int, int], samples: pd.DataFrame, genes: pd.DataFrame, location: str) -> None:
    require_plausible_shape(*shape, location)
    if shape != (len(samples), len(genes)):
        raise DataError(
            f"{location}: the matrix is {shape[0]:,} samples x {shape[1]:,} genes, but {len(samples):,} samples and "
            f"{len(genes):,} genes are named. Its parts do not belong together; export it again."
        )


def named_genes(genes: pd.DataFrame, id_column: str | None, notes: list[str]) -> pd.DataFrame:
    """An index of row numbers must not pass for Entrez ids, so it gives way to a column of names."""
    if id_column is not None:
        require_choice("id_column", id_column, genes.columns)
        return _indexed_by(genes, id_column)
    ids = list(map(str, genes.index))
    if not (numbers := words.as_numbers(ids)):
        return genes
    names, is_numbered = _naming_columns(genes), words.look_like_row_numbers(ids)
    claiming = [name for name in names if THE_ID.fullmatch(words.heading(name))]
    if names and (is_numbered or (claiming and max(numbers) < words.MOST_ROWS)):
        id_column = (claiming or names)[0]
        notes.append(f"The genes' index holds row numbers, so the column {id_column!r} names them (--id-column).")
        return _indexed_by(genes, id_column)
    if words.are_row_numbers(ids):
        return genes.reset_index(drop=True) if ids[0] == "0" else genes
    if is_numbered:
        warn(
            f"The genes have only row numbers ({listing(ids, 3)}), which identify them in no other table. "
            "Give the genes their names."
        )
    return genes


def _naming_columns(genes: pd.DataFrame) -> list[str]:
    headed = [name for name in genes.columns if name and words.is_id_heading(name)]
    names = dict.fromkeys([*headed, *name_columns(genes.set_axis(genes.index.astype(str)))])
    cells = {name: list(map(str, genes[name])) for name in names}
    varied = [name for name in names if len(set(cells[name])) > len(genes) / 2]
    return [name for name in varied if not words.look_like_row_numbers(cells[name])]


def _indexed_by(genes: pd.DataFrame, column: str) -> pd.DataFrame:
    return genes.drop(columns=column).set_axis(table_of(genes[column]).index)


def of_one_type(contents: Contents, wanted: str | None) -> Contents:
    """Keep measured genes apart from antibodies, guides and peaks, whose counts would spoil a cell's total."""
    if wanted == "all":
        return contents
    contents = _of_type(contents, wanted)
    if FILTERED not in contents.genes:
        return contents
    is_filtered = contents.genes[FILTERED].astype(str).str.lower().isin(["true", "1", "1.0"]).to_numpy()
    if not is_filtered.any() or is_filtered.all():
        return contents
    # The mark stays on the genes when raw or a layer takes the place of X.
    marked = contents.with_genes(np.flatnonzero(is_filtered)).matrix
    if np.nan_to_num(stored(marked.read(0, min(ROWS_JUDGED, marked.shape[0])))).any():
        return contents
    return contents.with_genes(np.flatnonzero(~is_filtered)).noting(
        f"{is_filtered.sum():,} genes are marked {FILTERED} and hold no values, so they are left out. "
        "The raw matrix may have them (--layer=raw)."
    )


def _type_column(genes: pd.DataFrame) -> str | None:
    """Find the column that holds words for types of feature, whatever its name; or else one with the usual name."""
    for name in genes.columns:
        if not pd.api.types.is_numeric_dtype(genes[name]) and len(kinds := genes[name].astype(str).unique()) < 12:
            found = {words.heading(str(kind)) for kind in kinds}
            if not KNOWN_TYPES.isdisjoint(kinds) or (found & GENE_WORDS and found & OTHER_WORDS):
                return str(name)
    return next((name for name in genes.columns if words.heading(name) in ("featuretype", "featuretypes")), None)


def _of_type(contents: Contents, wanted: str | None) -> Contents:
    if (name := _type_column(contents.genes)) is None:
        return contents
    types = contents.genes[name].astype(str).to_numpy()
    present = sorted(set(map(str, types)))
    if wanted is None:
        genes = [kind for kind in present if words.heading(kind) in GENE_WORDS]
        has_others = not OTHER_WORDS.isdisjoint(map(words.heading, present))
        if len(present) == 1 or not (has_others or GENES in present):
            return contents
        if len(genes) != 1:
            remedy = contents.of_a_file("Choose one with --feature-type") or "Keep the features of one"
            raise DataError(f"{contents.source} holds {listing(present)}. {remedy}.")
        wanted = genes[0]
    require_choice("feature_type", wanted, [*present, "all"])
    kept = np.flatnonzero(types == wanted)
    return contents.with_genes(kept).noting(
        f"Only the {len(kept):,} features of the type {wanted!r} are used, of {listing(present)} (--feature-type)."
    )


def noting_empty_droplets(contents: Contents) -> Contents:
    """Notice a matrix of all a run's barcodes, most of which held no cell."""
    matrix, n_samples = contents.matrix, contents.matrix.shape[0]
    if not matrix.is_sparse or n_samples < FEWEST_BARCODES:
        return contents
    if isinstance(matrix, ContainedMatrix):
        n_genes = np.diff(matrix.offsets())
    else:
        starts = range(0, n_samples, max(n_samples // STRETCHES, STRETCH_ROWS))
        n_genes = np.concatenate([matrix.row_lengths(at, min(at + STRETCH_ROWS, n_samples)) for at in starts])
    # A small panel gives few genes in every cell.
    share = np.mean(n_genes <= min(FEWEST_GENES, n_genes.max() / 5))
    if share < 0.5:
        return contents
    return contents.noting(
        f"About {share:.0%} of the barcodes have hardly any genes, as the empty droplets of a raw matrix do. "
        "The filtered one has only the cells."
    )
