"""A fitted ensemble: everything that prediction needs, and the evidence on which it was pruned."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daskelm._core.align.aligner import Aligner, Site
from daskelm._core.arrays import Array, Array1D, Record
from daskelm._core.calls.calibration import Calibration
from daskelm._core.calls.limits import Limits
from daskelm._core.calls.markers import confusion_without
from daskelm._core.calls.novelty import Novelty
from daskelm._core.calls.tissue import Tissue
from daskelm._core.embedding.projection import Embedding
from daskelm._core.growth import Variation
from daskelm._core.members.elm import Member
from daskelm._core.pruning.selection import Selection
from daskelm._core.recipes import ALIGNERS
from daskelm._core.scale.detection import FEW_GENES, Profile
from daskelm._core.scale.normalisation import Scale
from daskelm._core.stats import ClassStats
from daskelm._core.transform import MatchGenes, Project, Transform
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
    kinds: dict[str, str]  # by embedding, the name of its kind of member and what they read
    pool: list[str]  # the name of each member's kind, kept or not
    aligner_name: str
    limits: Limits
    stats: ClassStats | None  # of the training samples; without them no query is mapped or aligned
    novelty: Novelty | None
    variation: Variation | None = None  # of an updatable model
    tissue: Tissue | None = None  # of a model of several cohorts
    site: Site | None = None  # to which it was adapted

    @property
    def aligner(self) -> Aligner:
        return ALIGNERS[self.aligner_name]

    # Not cached, or they would travel to the workers with every query.
    @property
    def class_means(self) -> Array:
        """(classes, genes) on the model's scale. A model without sums has a basis that spans them, or none at all."""
        if self.stats:
            return self.stats.means
        means = np.tile(self.scale.fill.astype(np.float64), (len(self.embeddings[0].centroids), 1))
        for embedding in self.embeddings:
            # A gene of next to no weight would magnify the basis's rounding.
            gain = np.where(embedding.gain > 1e-4 * embedding.gain.max(), embedding.gain, np.inf)
            means[:, embedding.genes] = embedding.centre + embedding.class_profiles() / gain
        return means

    def transform(
        self, given: str | None = None, matches: Array | None = None, *, is_stated: bool = False, compiled: bool = False
    ) -> Transform:
        """``given`` is a query's scale. ``matches`` gives for each of its genes the model's gene that it is, or -1."""
        scale = self.scale
        given = given or self.scale.given
        site = self.site if self.site and len(self.site.gain) else None
        matches = np.arange(len(scale.fill)) if matches is None else matches
        project, aligner = Project(self.embeddings, None if self.stats else scale.fill), self.aligner
        if site and not aligner.is_dense:
            project = project.after([(site.gain, site.shift)] * len(self.embeddings))
        match = MatchGenes(self.readable(matches), given, scale)
        steps = (aligner if self.stats else Aligner()).steps(self, given, is_stated=is_stated)
        transform, present = Transform([match, *steps, project], compiled=compiled), match.repeats > 0
        if present.all():
            return transform
        return replace(transform, present=present, confusion=self.confusion(present))

    def readable(self, matches: Array) -> Array:
        """Return the matches less the genes that a laboratory did not measure, on which its effect is not known."""
        if not (self.site and len(self.site.gain) and self.stats):
            return matches
        return np.where(((self.site.gain > 0) | (self.stats.spread == 0))[matches], matches, -1)

    def confusion(self, present: Array) -> Array | None:
        """Return what the classes are mistaken for where only these genes are ``present``, if the model can tell."""
        stats, limits = self.stats, self.limits
        return confusion_without(stats, present, limits.confidence) if stats and limits.judges_panels else None

    def without_unread(self) -> Ensemble:
        """Drop the embeddings that no kept member reads, but for the first, in which samples are judged and drawn."""
        read = sorted({0, *(member.embedding for member in self.members)})
        return replace(
            self,
            embeddings=[self.embeddings[at] for at in read],
            members=[replace(member, embedding=read.index(member.embedding)) for member in self.members],
            kinds=dict(kind for at, kind in enumerate(self.kinds.items()) if at in read),
        )

    def can_map(self, genes: Array) -> bool:
        """Whether the reference has enough of these genes for values on any scale to be mapped on to it."""
        return self.stats is not None and bool(
            np.count_nonzero(self.stats.spread[genes]) >= FEW_GENES or self.scale.method == "ranks"
        )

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
    gene_table: str  # their rows of the packaged table as it was in training, or nothing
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
