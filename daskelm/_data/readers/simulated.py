"""Simulated counts with their annotations."""

from __future__ import annotations

import numpy as np
import pandas as pd

from daskelm._data.annotations import table_of
from daskelm._data.contents import Contents
from daskelm._data.simulation import SimulatedMatrix


def simulated_contents(n_samples: int, n_genes: int, n_classes: int, density: float, seed: int) -> Contents:
    """The samples have a ``label``. A gene's ``marker_of`` is the class in which it was raised, if any."""
    matrix = SimulatedMatrix(n_samples, n_genes, n_classes, density, seed)
    classes = [f"class{number:0{len(str(n_classes))}}" for number in range(1, n_classes + 1)]
    marker_of = np.full(n_genes, -1)
    marker_of[matrix.population.markers] = np.arange(n_classes)[:, None]
    samples = table_of(_ids("cell", n_samples), {"label": pd.Categorical.from_codes(matrix.labels(), classes)})
    genes = table_of(_ids("gene", n_genes), {"marker_of": pd.Categorical.from_codes(marker_of, classes)})
    return Contents(matrix, samples, genes, "the simulation", "simulated")


def _ids(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(1, count + 1)]
