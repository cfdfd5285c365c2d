"""Label cells from a reference, and join the calls into ``adata.obs``.

    python examples/transfer.py [-o FILE.h5ad] [--reference FILE.h5ad --label COLUMN --query FILE.h5ad]

Without files it simulates two studies. The query lacks a third of the genes, and has a cell type that the reference
does not.
"""

import argparse

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp

import daskelm


def simulated_studies(n_genes=900, n_markers=40):
    rng = np.random.default_rng(0)
    types = np.array(["alpha", "beta", "delta", "gamma", "unseen"])
    profiles = np.tile(rng.lognormal(-2, 1, n_genes), (len(types), 1))
    for profile in profiles:
        profile[rng.choice(n_genes, n_markers, replace=False)] *= 8

    def study(name, n_cells, n_types, depth):
        codes = rng.integers(n_types, size=n_cells)
        counts = rng.poisson(profiles[codes] * depth * rng.lognormal(0, 0.3, (n_cells, 1)))
        obs = pd.DataFrame({"cell_type": types[codes]}, [f"{name}{number}" for number in range(n_cells)])
        var = pd.DataFrame(index=[f"gene{number}" for number in range(n_genes)])
        return anndata.AnnData(sp.csr_matrix(counts), obs=obs, var=var)

    reference, query = study("reference", 800, len(types) - 1, depth=1), study("query", 500, len(types), depth=2)
    return reference, query[:, rng.permutation(n_genes)[: 2 * n_genes // 3]].copy()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reference")
    parser.add_argument("--label", default="cell_type")
    parser.add_argument("--query")
    parser.add_argument("-o", "--output", default="labelled.h5ad")
    options = parser.parse_args()
    if bool(options.reference) != bool(options.query):
        parser.error("give both --reference and --query, or neither")
    if options.reference:
        reference, adata = daskelm.open_dataset(options.reference), anndata.read_h5ad(options.query)
    else:
        reference, adata = simulated_studies()

    model = daskelm.ELMEnsembleClassifier(random_state=0).fit(reference, options.label)
    # Genes are matched by name. The calls are in the cells' order, so this holds even where barcodes repeat.
    for name, column in model.annotate(adata).items():
        adata.obs[f"daskelm_{name}"] = column.to_numpy()
    adata.write_h5ad(options.output)

    calls = adata.obs["daskelm_call"]
    print(pd.crosstab(adata.obs[options.label], calls) if options.label in adata.obs else calls.value_counts())
    print(f"\nThe cells and their calls are in {options.output}.")


if __name__ == "__main__":
    main()
