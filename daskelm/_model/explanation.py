"""Which genes drive each class's score, and each sample's."""

from itertools import product

import numpy as np

from daskelm._core.arrays import SLAB_VALUES, Array, Block, dense, join_rows, spans
from daskelm._core.embedding.projection import Embedding
from daskelm._core.members.elm import Member
from daskelm._core.transform import MatchGenes, Project, Transform
from daskelm._model.ensemble import Model
from daskelm._model.predictor import Predictor

PATH_STEPS = 16


def member_weights(model: Model, member: Member) -> Array:
    """(classes, the embedding's genes): what each gene adds to a class's score between the mean sample and that
    class's mean (integrated gradients, Sundararajan et al. 2017), signed as the effect of more of the gene."""
    embedding = model.ensemble.embeddings[member.embedding]
    origin = np.average(embedding.centroids, axis=0, weights=model.class_sizes)
    shifts = embedding.centroids - origin
    steps = (np.arange(PATH_STEPS)[:, None] + 0.5) / PATH_STEPS
    slopes = np.array(
        [
            _slopes(embedding, member, origin + steps * shift, np.array([at])).mean(axis=0)
            for at, shift in enumerate(shifts)
        ]
    )
    if embedding.basis is None:
        return slopes * np.abs(shifts)
    means = model.ensemble.class_means[:, embedding.genes] * embedding.gain
    by_gene = means - np.average(means, axis=0, weights=model.class_sizes)
    return (slopes.astype(np.float32) @ embedding.basis.T) * np.abs(by_gene.astype(np.float32))


def _slopes(embedding: Embedding, member: Member, points: Array, labels: Array) -> Array:
    """The gradient (points, dimensions) of the member's score for each point's label."""
    (n_read, n_nodes), outputs = member.hidden.weights.shape, member.output.T[labels]
    slopes = np.zeros(points.shape, points.dtype)
    slopes[:, :n_read] = member.hidden.gradients(points[:, :n_read], outputs[:, :n_nodes])
    return slopes + embedding.prototypes.gradients(points, outputs[:, n_nodes:]) if embedding.prototypes else slopes


def genes_behind(predictor: Predictor, transform: Transform, block: Block, top: int) -> list[Array]:
    """Each sample's label; and the genes (samples, top) that add most to its score, with what they add.

    Last come those genes' values on the model's scale, with NaN for one that was not measured.
    """
    embedded, pieces = (transform := transform.ready())(block), []
    labels = predictor.ensemble.calibration.labels(predictor.tally(embedded.coordinates))
    is_absent = transform.step(MatchGenes).repeats == 0
    for start, stop in spans(len(labels), max(4 * SLAB_VALUES // len(predictor.ensemble.scale.fill), 8)):
        added = (
            contributions(predictor.ensemble.members, transform, block[start:stop], labels[start:stop])
            * ~embedded.is_empty[start:stop, None]
        )
        genes = np.argpartition(-added, min(top, added.shape[1]) - 1, axis=1)[:, :top]
        genes = np.take_along_axis(genes, np.argsort(-np.take_along_axis(added, genes, 1), 1, kind="stable"), 1)
        seen = transform.before(Project, block[start:stop])
        values = np.where(np.isnan(dense(seen.given)) | is_absent, np.nan, dense(seen.values))
        pieces.append([genes, *(np.take_along_axis(x, genes, 1) for x in (added, values))])
    return [labels, *join_rows(pieces)]


def contributions(members: list[Member], transform: Transform, block: Block, labels: Array) -> Array:
    """(samples, genes): integrated gradients from the mean sample, which add up to the rise in the members' mean score.

    Under the papers' recipes they start from the mean of the classes.
    """
    scaled = transform.before(Project, block).values
    added = np.zeros(scaled.shape)
    for at, embedding in enumerate(transform.ready().step(Project).embeddings):
        basis = embedding.basis
        origin = 0 if len(embedding.noise) else embedding.centroids.mean(axis=0)
        shifts = (embedding.weighted(scaled) - origin).astype(np.float32)
        ends = shifts if basis is None else shifts @ basis
        slopes = np.zeros(ends.shape)
        for member, step in product((m for m in members if m.embedding == at), range(PATH_STEPS)):
            slopes += _slopes(embedding, member, origin + (step + 0.5) / PATH_STEPS * ends, labels)
        added[:, embedding.genes] += shifts * (slopes if basis is None else slopes @ basis.T)
    return added / (PATH_STEPS * len(members))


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


def top_genes(model: Model, top: int) -> tuple[Array, Array, Array]:
    """Return the genes (classes, top) by falling size of weight, their weights, and their stability.

    That is the share of a gene's readers among the kept members that have it in their top, with that sign.
    """
    mean = gene_weights(model)
    genes = np.argsort(-np.abs(mean), axis=1, kind="stable")[:, :top]
    weights, (n_agreeing, n_reading) = np.take_along_axis(mean, genes, axis=1), np.zeros((2, *genes.shape))
    for member in model.ensemble.members:
        own = np.zeros(mean.shape, np.float32)
        own[:, model.ensemble.embeddings[member.embedding].genes] = member_weights(model, member)
        least = np.partition(np.abs(own), -genes.shape[1], axis=1)[:, [-genes.shape[1]]]
        ours = np.take_along_axis(own, genes, axis=1)
        n_agreeing += (np.abs(ours) >= least) & (ours * weights > 0)
        n_reading += ours != 0
    return genes, weights, n_agreeing / np.maximum(n_reading, 1)
