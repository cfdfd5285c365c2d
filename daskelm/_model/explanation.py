"""Which genes drive each class's score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array
from daskelm._core.elm import Member
from daskelm._core.embedding import Embedding
from daskelm._model.ensemble import Model

PATH_STEPS = 16


@dataclass(frozen=True)
class TopGenes:
    """Each array is (classes, top), by falling size of weight."""

    genes: Array
    weights: Array
    stability: Array


def member_weights(model: Model, member: Member) -> Array:
    """(classes, the embedding's genes): what each gene adds to a class's score between the mean sample and that
    class's mean (integrated gradients, Sundararajan et al. 2017), signed as the effect of more of the gene."""
    embedding = model.ensemble.embeddings[member.embedding]
    origin = np.average(embedding.centroids, axis=0, weights=model.class_sizes)
    shifts = embedding.centroids - origin
    steps = (np.arange(PATH_STEPS)[:, None] + 0.5) / PATH_STEPS
    slopes = np.array([_slope(embedding, member, origin + steps * shift, at) for at, shift in enumerate(shifts)])
    if embedding.basis is None:
        return slopes * np.abs(shifts)
    # The basis spans the centroids, or what in them is no noise, so this recovers their shifts gene by gene.
    return (slopes.astype(np.float32) @ embedding.basis.T) * np.abs(shifts.astype(np.float32) @ embedding.basis.T)


def _slope(embedding: Embedding, member: Member, path: Array, label: int) -> Array:
    """The mean gradient (dimensions,) of the member's score for a class."""
    (n_read, n_nodes), output = member.hidden.weights.shape, member.output[:, label]
    slope = np.zeros(path.shape[1])
    slope[:n_read] = member.hidden.mean_gradient(path[:, :n_read], output[:n_nodes])
    return (
        slope + embedding.prototypes.gradients(path, output[n_nodes:]).mean(axis=0) if embedding.prototypes else slope
    )


def gene_weights(model: Model) -> Array:
    """(classes, genes): the mean over the kept members."""
    weights = np.zeros((len(model.classes), model.n_genes))
    for member in model.ensemble.members:
        weights[:, model.ensemble.embeddings[member.embedding].genes] += member_weights(model, member)
    return weights / len(model.ensemble.members)


def gene_importance(model: Model) -> Array:
    """(genes,) shares of the whole weight, to which every class adds equally."""
    sizes = np.abs(gene_weights(model))
    totals = sizes.sum(axis=1, keepdims=True)
    shares = (sizes / np.where(totals > 0, totals, 1)).sum(axis=0)
    return shares / shares.sum() if shares.any() else np.full(model.n_genes, 1 / model.n_genes)


def top_genes(model: Model, top: int) -> TopGenes:
    """Stability is the share of the kept members that have the gene in their own top, with the same sign."""
    mean = gene_weights(model)
    genes = np.argsort(-np.abs(mean), axis=1, kind="stable")[:, :top]
    weights, n_agreeing = np.take_along_axis(mean, genes, axis=1), np.zeros(genes.shape)
    for member in model.ensemble.members:
        own = np.zeros(mean.shape, np.float32)
        own[:, model.ensemble.embeddings[member.embedding].genes] = member_weights(model, member)
        least = np.partition(np.abs(own), -genes.shape[1], axis=1)[:, [-genes.shape[1]]]
        ours = np.take_along_axis(own, genes, axis=1)
        n_agreeing += (np.abs(ours) >= least) & (ours * weights > 0)
    return TopGenes(genes, weights, n_agreeing / len(model.ensemble.members))
