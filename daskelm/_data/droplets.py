"""Notice a matrix of all a run's barcodes, most of which held no cell."""

from __future__ import annotations

import numpy as np

from daskelm._data.containers import ContainedMatrix
from daskelm._data.contents import Contents

FEWEST_BARCODES = 100
# Cell callers seldom keep a barcode with fewer genes.
FEWEST_GENES = 100
STRETCHES, STRETCH_ROWS = 8, 1000


def noting_empty_droplets(contents: Contents) -> Contents:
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
