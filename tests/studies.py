"""Simulated studies, each with offsets of its own."""

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp

GENES = np.array([f"G{n}" for n in range(300)])
PLATFORMS = {"log": lambda x: x, "linear": lambda x: 30 * 2**x, "centred": lambda x: x - x.mean(axis=0)}


def study(seed, classes="AB" * 15, platform="log", genes=slice(None), tissue=0, effect=1.0):
    """Each seed has gene offsets of its own, larger than the classes' effects, which are on a fifth of the genes."""
    shared, own = np.random.default_rng(tissue), np.random.default_rng(seed + 100)
    effects = shared.normal(0, effect, (4, 300)) * (np.arange(300) % 5 == 0)
    values = shared.normal(8, 2, 300) + effects[["ABCD".index(c) for c in classes]] + own.normal(0, 1.2, 300)
    values = PLATFORMS[platform](values + own.normal(0, 0.6, values.shape))
    table = pd.DataFrame(values, [f"s{seed}-{n}" for n in range(len(classes))], GENES).iloc[:, genes]
    return table.assign(label=list(classes))


STUDIES = [
    study(1),
    study(2, platform="linear", genes=slice(250, None, -1)),
    study(3, "AAB" * 9, "centred", slice(50, None)),
]


def cell_study(seed, n_cells=400, types="ABCD", genes=slice(None), tissue=0):
    shared, own = np.random.default_rng(tissue), np.random.default_rng(seed + 100)
    rates = np.tile(shared.lognormal(0, 1.5, 600) * (shared.random(600) < 0.7) + 1e-3, (5, 1))
    for row in rates:
        row[shared.choice(600, 40, replace=False)] *= 6
    labels = own.choice(list(types), n_cells)
    rates = (rates * own.lognormal(0, 0.5, 600))[["ABCDE".index(label) for label in labels]]
    counts = sp.csr_matrix(own.poisson(250 * rates / rates.sum(axis=1, keepdims=True)).astype(np.float32))
    obs = pd.DataFrame({"label": labels}, [f"c{seed}-{n}" for n in range(n_cells)])
    return anndata.AnnData(counts, obs, pd.DataFrame(index=[f"G{n}" for n in range(600)]))[:, genes].copy()
