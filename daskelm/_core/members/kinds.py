"""The kinds of member: which genes each reads, through what embedding, with what hidden layer.

To add one, subclass `Kind` or set a `Projected`'s fields, and list it in a recipe. A model's file holds only the
embeddings and weights that the kinds made, so it opens without them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskelm._core.arrays import Array
from daskelm._core.embedding.directions import SAMPLES_PER_COMPONENT
from daskelm._core.embedding.discriminant import SAMPLES_PER_PROTOTYPE, fit_prototypes
from daskelm._core.embedding.projection import Embedding, common_frame, fit_embedding
from daskelm._core.embedding.relevance import GeneChoice, GeneScores
from daskelm._core.members.elm import HiddenLayer, gaussian_layer, uniform_layer
from daskelm._core.stats import ClassStats, Survey

# A Gram matrix is of so many genes, and may cost so many operations for each sample, about what reading it does.
MOST_GRAM_GENES, GRAM_OPERATIONS = 3_000, 10**6
MOST_DIRECTIONS, SAMPLES_PER_DIRECTION = 256, 200


@dataclass(frozen=True)
class Shape:
    """That of the labelled data."""

    n_samples: int
    n_genes: int
    n_classes: int


@dataclass(frozen=True, kw_only=True)
class Kind:
    """Its members read the chosen genes, best first, each divided by its spread. The sizes serve the memory plan."""

    name: str
    genes: GeneChoice
    activation: str
    n_hidden: int
    share: int = 1  # of the pool, beside the other kinds' shares
    n_drawn: int = 0  # samples whose values `embed` needs
    n_members: int = 0  # of this kind in the pool, which the recipe sets
    # The rest are set by `suited_to`.
    n_dimensions: int = 0  # the most that its embedding can have
    n_inputs: int = 0  # of the random layer
    n_links: int = 0  # inputs that pass straight to the output layer
    n_gram: int = 0  # samples whose Gram matrix gives its principal directions, in place of the drawn ones

    def suited_to(self, shape: Shape) -> Self:
        genes = self.genes.suited_to(shape.n_genes, shape.n_classes)
        return replace(self, genes=genes, n_dimensions=genes.most, n_inputs=genes.most)

    @property
    def embedding_bytes(self) -> int:
        return 24 * self.genes.most

    def describe(self, embedding: Embedding) -> str:
        """Return what follows "members that read", in a paper's methods."""
        return f"the {len(embedding.genes):,} most relevant genes, standardised"

    def embed(
        self, scores: GeneScores, drawn: Array, labels: Array, rng: np.random.Generator, directions: Array | None
    ) -> Embedding:
        """``drawn`` are some training samples' float32 values on the scored genes, and may be overwritten."""
        best, gain = scores.order, 1 / scores.spread / np.sqrt(len(scores.genes))
        centre, gain, noise = (x[best].astype(np.float32) for x in (scores.mean, gain, scores.within * gain))
        centroids = scores.centroids[:, best].astype(np.float32) * gain
        return Embedding(scores.genes[best], centre, gain, centroids, noise=noise)

    def finish(self, embedding: Embedding, coordinates: Array, labels: Array, sizes: Array, seed: int) -> Embedding:
        """Add whatever needs the coordinates of many training samples. ``sizes`` are the classes'."""
        return embedding

    def layer(self, turn: int, rng: np.random.Generator) -> HiddenLayer:
        """Draw the hidden layer of the kind's first member, its second, and so on."""
        return gaussian_layer(self.activation, self.n_inputs, self.n_hidden, rng)

    def frame(self, embedding: Embedding, n_genes: int, seed: int) -> Array | None:
        """Return the embedding's axes (dimensions, inputs) among the layer's inputs, or None if they are the same."""
        return np.eye(embedding.n_dimensions, self.n_inputs, dtype=np.float32)


def deal(kinds: Sequence[Kind], n_members: int) -> Array:
    """Each member's kind. The kinds are dealt out in proportion to their shares, so any first few are a mixture."""
    turns = np.arange(n_members)[:, None] / [kind.share for kind in kinds]
    return np.argsort(turns, axis=None, kind="stable")[:n_members] % len(kinds)


@dataclass(frozen=True, kw_only=True)
class Slices(Kind):
    """Of n slices, the first has the genes ranked 1, 1 + n, 1 + 2n and so on. A platform's effect differs by slice."""

    n_slices: int = 25
    fewest_genes: int = 8  # in a slice

    def describe(self, embedding: Embedding) -> str:
        return f"one of {self._count} slices of {super().describe(embedding)}"

    def layer(self, turn: int, rng: np.random.Generator) -> HiddenLayer:
        return super().layer(turn, rng).reading(slice(turn % self._count, None, self._count))

    @property
    def _count(self) -> int:
        # With more slices than members, some of the best genes would go unread.
        return max(min(self.n_inputs // self.fewest_genes, self.n_slices, self.n_members), 1)


@dataclass(frozen=True, kw_only=True)
class TopGenes(Kind):
    """Its members read only the very best genes, which is right where those few decide."""

    sizes: tuple[int, ...] = (16, 4, 64, 8, 32, 2)  # which the members take in turn

    def describe(self, embedding: Embedding) -> str:
        return f"the first few of {super().describe(embedding)}"

    def layer(self, turn: int, rng: np.random.Generator) -> HiddenLayer:
        return super().layer(turn, rng).reading(slice(self.sizes[turn % len(self.sizes)]))


@dataclass(frozen=True, kw_only=True)
class Projected(Kind):
    """Its members read the genes weighted by their relevance, along the class and principal directions."""

    power: float  # of the relevance
    n_components: int
    most_directions: int = 0  # with a Gram matrix

    def suited_to(self, shape: Shape) -> Self:
        n_dimensions = min(
            min(self.n_components, shape.n_samples // SAMPLES_PER_COMPONENT) + shape.n_classes, shape.n_genes
        )
        return replace(super().suited_to(shape), n_dimensions=n_dimensions, n_inputs=2 * n_dimensions)

    @property
    def embedding_bytes(self) -> int:
        return super().embedding_bytes + 4 * self.genes.most * self.n_dimensions

    def describe(self, embedding: Embedding) -> str:
        return (
            f"{len(embedding.genes):,} genes, weighted by their relevance to the power {self.power:g} and projected on "
            f"{embedding.n_dimensions} class and principal directions"
        )

    def embed(
        self, scores: GeneScores, drawn: Array, labels: Array, rng: np.random.Generator, directions: Array | None
    ) -> Embedding:
        return fit_embedding(scores, drawn, labels, self.power, self.n_components, rng, directions)

    def frame(self, embedding: Embedding, n_genes: int, seed: int) -> Array | None:
        return common_frame(embedding, n_genes, self.n_inputs, seed)


@dataclass(frozen=True, kw_only=True)
class Discriminant(Projected):
    """Its members also read the class posteriors of a mixture discriminant, in as many directions as the data shows."""

    takes_gram: bool = True  # where that would be of more samples than are drawn

    def suited_to(self, shape: Shape) -> Self:
        kind, n_samples = super().suited_to(shape), shape.n_samples
        # The work stops growing where the widest matrix has samples enough for the most directions.
        operations = min(n_samples * GRAM_OPERATIONS, MOST_DIRECTIONS * SAMPLES_PER_DIRECTION * MOST_GRAM_GENES**2)
        n_gram = min(n_samples, operations // min(kind.genes.most, MOST_GRAM_GENES) ** 2)
        n_gram *= self.takes_gram and n_gram > self.n_drawn
        most = min(max(self.n_components, n_gram // SAMPLES_PER_DIRECTION), MOST_DIRECTIONS)
        most = min(most, n_samples // SAMPLES_PER_COMPONENT)
        # The classes' states do the nodes' work, so each state beyond a class's first takes a node's place.
        n_states = n_samples // SAMPLES_PER_PROTOTYPE - shape.n_classes
        return replace(
            kind,
            n_hidden=self.n_hidden - int(np.clip(n_states, 0, 3 * self.n_hidden // 4)),
            n_dimensions=min(most + shape.n_classes, shape.n_genes),
            n_links=shape.n_classes,
            n_gram=n_gram,
            most_directions=most,
        )

    def describe(self, embedding: Embedding) -> str:
        return (
            f"{super().describe(embedding)}, and, linked directly to their output layer, the tempered class posteriors "
            "of a mixture discriminant that was fitted there (Hastie and Tibshirani, 1996)"
        )

    def finish(self, embedding: Embedding, coordinates: Array, labels: Array, sizes: Array, seed: int) -> Embedding:
        return replace(embedding, prototypes=fit_prototypes(coordinates, labels, embedding.centroids, sizes, seed))


@dataclass(frozen=True, kw_only=True)
class Published(Kind):
    """The papers' members read every gene, scaled to [-1, 1]. No label shapes that, so all the fits share it."""

    def suited_to(self, shape: Shape) -> Self:
        genes = replace(self.genes, most=shape.n_genes)
        return replace(self, genes=genes, n_dimensions=shape.n_genes, n_inputs=shape.n_genes)

    def describe(self, embedding: Embedding) -> str:
        return "every gene, scaled to [-1, 1]"

    def of_ranges(self, survey: Survey, n_classes: int) -> Embedding:
        """A constant gene is mapped to 0."""
        assert survey.ranges is not None
        (low, high), stats = survey.ranges, ClassStats.merge(survey.stats, n_classes)
        centre, gain = (low + high) / 2, np.divide(2, high - low, out=np.zeros_like(low), where=high > low)
        return Embedding(np.arange(len(low)), centre, gain, ((stats.means - centre) * gain).astype(np.float32))

    def layer(self, turn: int, rng: np.random.Generator) -> HiddenLayer:
        return uniform_layer(self.activation, self.n_inputs, self.n_hidden, rng)

    def frame(self, embedding: Embedding, n_genes: int, seed: int) -> Array | None:
        return None
