"""Converting large files that are stored in the wrong order: python benchmarks/reading.py [NAME ...]"""

import shutil

import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata.io import write_elem
from measure import DASKELM, measure, run_named, scratch

N_GENES = 20_000
GENES = [f"ENSG{number:011}" for number in range(N_GENES)]
# The same few genes are written over and over, since making the file would otherwise take longer than reading it.
PERIOD = 100


def some_genes(n_cells):
    """Genes x cells at 5% density."""
    rng = np.random.default_rng(0)
    return (rng.random((PERIOD, n_cells)) < 0.05) * rng.geometric(0.5, (PERIOD, n_cells))


def convert(write, n_cells):
    for share in (4, 1):
        folder = scratch() / "reading"
        folder.mkdir(exist_ok=True)
        path = write(folder, [f"cell{number}" for number in range(n_cells // share)], some_genes(n_cells // share))
        print(f"{path.stat().st_size / 1e9:.2f} GB: {measure(*DASKELM, 'convert', path, folder / 'store.zarr')}")
        shutil.rmtree(folder)


def text():
    """A TSV of counts with genes in rows"""

    def write(folder, cells, counts):
        rows = ["\t".join(map(str, row)) for row in counts.tolist()]
        with open(folder / "counts.tsv", "w") as file:
            file.write("\t".join(["gene", *cells]) + "\n")
            file.writelines(f"{gene}\t{rows[number % PERIOD]}\n" for number, gene in enumerate(GENES))
        return folder / "counts.tsv"

    convert(write, 25_000)


def mtx():
    """A Matrix Market file whose entries go gene by gene"""

    def write(folder, cells, counts):
        (folder / "barcodes.tsv").write_text("\n".join(cells))
        (folder / "genes.tsv").write_text("\n".join(GENES))
        rows = ["".join(f"@ {cell + 1} {row[cell]}\n" for cell in np.flatnonzero(row)) for row in counts]
        with open(folder / "matrix.mtx", "w") as file:
            file.write("%%MatrixMarket matrix coordinate integer general\n")
            file.write(f"{N_GENES} {len(cells)} {np.count_nonzero(counts) * N_GENES // PERIOD}\n")
            file.writelines(rows[number % PERIOD].replace("@", str(number + 1)) for number in range(N_GENES))
        return folder / "matrix.mtx"

    convert(write, 76_000)


def csc():
    """An h5ad in CSC form"""

    def write(folder, cells, counts):
        values = sp.vstack([sp.csr_matrix(counts, dtype=np.float32)] * (N_GENES // PERIOD), format="csr").T
        with h5py.File(folder / "cells.h5ad", "w") as file:
            for name, element in {
                "X": values,
                "obs": pd.DataFrame(index=cells),
                "var": pd.DataFrame(index=GENES),
            }.items():
                write_elem(file, name, element)
        return folder / "cells.h5ad"

    convert(write, 125_000)


if __name__ == "__main__":
    run_named([text, mtx, csc])
