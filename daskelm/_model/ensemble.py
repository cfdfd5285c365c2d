"""A fitted ensemble: everything that prediction needs, and the evidence on which it was pruned."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array, Array1D, Record
from daskelm._core.calls.calibration import Calibration
from daskelm._core.calls.novelty import Novelty
from daskelm._core.embedding.projection import Embedding
from daskelm._core.growth import Moments
from daskelm._core.members.elm import Member
from daskelm._core.pruning.selection import Selection
from daskelm._core.reference import Reference
from daskelm._core.scale.detection import Profile
from daskelm._core.scale.normalisation import Scale
from daskelm._model.parameters import Parameters
from daskelm._model.provenance import Provenance


@dataclass(frozen=True)
class Ensemble(Record):
    scale: Scale
    embeddings: list[Embedding]
    members: list[Member]  # the kept ones
    selection: Selection
    calibration: Calibration
    n_missing: int  # training values that were filled in
    reference: Reference | None  # None in the papers' recipes, and in a model of format 1
    novelty: Novelty | None
    of_cells: bool
    moments: Moments | None = None  # of an updatable model

    @property
    def panel(self) -> Array:
        """The genes that a chosen panel's labels depend on."""
        used = np.unique(np.concatenate([embedding.genes for embedding in self.embeddings]))
        return np.union1d(used, self.scale.housekeepers)


@dataclass(frozen=True)
class Model:
    """An ensemble with the names and history that make its numbers mean something."""

    ensemble: Ensemble
    classes: Array1D
    class_sizes: Array1D
    n_genes: int
    gene_ids: list[str] | None
    gene_columns: dict[str, list[str]]  # other names of the genes, such as symbols
    profile: Profile  # of the training values
    recipe: str
    hierarchy: list[list[str]]  # pairs of child and parent
    sample_columns: list[str]  # those that gave training its labels, groups and batches, and so are no genes
    parameters: Parameters  # in training
    settings: Parameters  # when the model was saved
    provenance: Provenance
    least_coverage: float = 1.0  # the narrowest training study's share of the genes' importance

    @property
    def panel(self) -> Array:
        """The names, or else the numbers, of the genes that a query of a panel needs."""
        genes = np.array(self.gene_ids, object) if self.gene_ids else np.arange(self.n_genes)
        return genes[self.ensemble.panel] if self.parameters.panel_size else genes

    @property
    def gene_names(self) -> frozenset[str]:
        """Every name by which a query may know one of the genes."""
        return frozenset(self.gene_ids or ()).union(*self.gene_columns.values())
