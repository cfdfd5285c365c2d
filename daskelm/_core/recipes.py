"""A recipe is the kinds of member in a pool, with a way to normalise counts, an aligner and a novelty test."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskelm._core.align.aligner import Aligner
from daskelm._core.align.cells import CellAligner
from daskelm._core.align.cohorts import CohortAligner
from daskelm._core.arrays import Array, Block
from daskelm._core.calls.limits import Limits
from daskelm._core.calls.novelty import NoveltyTest
from daskelm._core.embedding.relevance import GeneChoice
from daskelm._core.members.kinds import Discriminant, Kind, Projected, Published, Shape, Slices, TopGenes, deal
from daskelm._core.scale.detection import FEW_GENES, Profile
from daskelm._core.scale.normalisation import Scale, by_library, per_cell

# A model's file names its aligner.
ALIGNERS = {aligner.name: aligner for aligner in (Aligner(), CohortAligner(), CellAligner())}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    kinds: tuple[Kind, ...]  # the safest alone come first
    fit_counts: Callable[[Block, Array, Scale], Scale]
    aligner: Aligner
    novelty: NoveltyTest | None
    limits: Limits = field(default_factory=Limits)
    least_draw: int = 10_000  # of samples for a member, where there are so many

    @property
    def is_published(self) -> bool:
        """Whether every member trains on every sample and gene, as in the papers."""
        return isinstance(self.kinds[0], Published)

    def suited_to(self, shape: Shape, n_members: int, **layer: Any) -> Recipe:
        """Settle its sizes. The ``layer``'s activation and nodes replace every kind's, unless they are "auto"."""
        chosen = {name: value for name, value in layer.items() if value != "auto"}
        kinds = self.kinds[:n_members]
        counts = np.bincount(deal(kinds, n_members)).tolist()
        counted = (replace(kind, n_members=count) for kind, count in zip(kinds, counts, strict=True))
        return replace(self, kinds=tuple(replace(kind.suited_to(shape), **chosen) for kind in counted))

    def of_panel(self, size: int, excluded: Array) -> Recipe:
        """Return it with so many genes, none of them ``excluded``. So few genes cannot show a foreign tissue."""
        genes = self.kinds[0].genes.of_panel(size, excluded)
        kinds = tuple(replace(kind, genes=genes) for kind in self.kinds)
        return replace(self, kinds=kinds, novelty=self.novelty and NoveltyTest())


_RELEVANT = GeneChoice(most=20_000, floor=0.2)
_LEADING = GeneChoice(most=64, floor=0.2, takes_markers=True)
_MARKERS = GeneChoice(most=3_000, floor=1.0, takes_markers=True)

RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            name="cohort",
            kinds=(
                *(
                    Projected(
                        name=f"all genes, power {power:g}",
                        genes=_RELEVANT,
                        power=power,
                        n_components=50,
                        n_drawn=1_000,
                        activation="tanh",
                        n_hidden=300,
                        share=5,
                    )
                    for power in (0.5, 1.5, 0.0)
                ),
                Slices(
                    name="a slice of the genes",
                    genes=replace(_RELEVANT, most=1_000),
                    activation="tanh",
                    n_hidden=100,
                    share=30,
                ),
                TopGenes(name="a few top genes", genes=_LEADING, activation="tanh", n_hidden=100, share=6),
            ),
            fit_counts=by_library,
            aligner=ALIGNERS["cohort"],
            novelty=NoveltyTest(),
        ),
        Recipe(
            name="cells",
            kinds=(
                Discriminant(
                    name="markers and discriminant",
                    genes=_MARKERS,
                    power=0.25,
                    n_components=50,
                    n_drawn=4_000,
                    activation="relu",
                    n_hidden=512,
                    share=2,
                ),
                Projected(
                    name="relevant genes",
                    genes=replace(_RELEVANT, most=3_000),
                    power=0.5,
                    n_components=20,
                    n_drawn=1_000,
                    activation="tanh",
                    n_hidden=128,
                ),
                Discriminant(
                    name="top markers and discriminant",
                    genes=replace(_MARKERS, most=500),
                    power=0.75,
                    n_components=10,
                    n_drawn=1_000,
                    activation="relu",
                    n_hidden=128,
                    takes_gram=False,
                ),
            ),
            fit_counts=per_cell,
            aligner=ALIGNERS["cells"],
            novelty=NoveltyTest(has_silent_genes=True),
            limits=Limits(least_confidence=0.5, typicality=0.0, match=0.3, likeness=0.15),
            # The discriminants learn from all the gathered cells, and leave less to the members.
            least_draw=2_000,
        ),
        Recipe(
            name="paper",
            kinds=(Published(name="as published", genes=_RELEVANT, activation="sigmoid", n_hidden=100),),
            fit_counts=by_library,
            aligner=ALIGNERS["none"],
            novelty=None,
        ),
    )
}


def recipe_for(name: str, profile: Profile, n_genes: int) -> Recipe:
    if name != "auto":
        return RECIPES[name]
    # Bulk libraries have many zeros too where every annotated gene is listed, but their counts are deep.
    is_shallow = profile.zero > 0.5 and profile.small > 0.8
    return RECIPES["cells" if n_genes >= FEW_GENES and is_shallow else "cohort"]


_AS_PUBLISHED = {"recipe": "paper", "scale": "none", "ridge": 0.0, "class_weight": None, "selection": "training"}
PAPERS: dict[str, dict[str, Any]] = {
    "elm": _AS_PUBLISHED | {"n_members": 1, "pruning": "none"},
    "v-elm": _AS_PUBLISHED | {"n_members": 50, "pruning": "none"},
    "d-d-elm": _AS_PUBLISHED | {"n_members": 50, "pruning": "disagreement", "n_keep": 0.5},
    "df-d-elm": _AS_PUBLISHED | {"n_members": 50, "pruning": "double-fault", "n_keep": 0.5},
    "velm-ap": _AS_PUBLISHED | {"n_members": 50, "pruning": "g-mean", "n_keep": 0.5},
}
