"""Try to get training samples back from a model's file, as someone who knows the format would."""

import io
import zipfile

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import orth
from scipy.optimize import least_squares
from scipy.spatial.distance import cdist

from daskelm import ELMEnsembleClassifier, load_model

N_GENES = 1500


def counts(n_samples, depth, seed=0):
    """The first sample is far from all the others, and alone expresses the last twenty genes."""
    rng, labels = np.random.default_rng(seed), np.arange(n_samples) % 2
    rates = depth * rng.lognormal(0, 1.5, N_GENES) * rng.lognormal(0, 0.4, (n_samples, N_GENES))
    rates[labels == 1, :50] *= 3
    rates[0] *= rng.lognormal(0, 2, N_GENES)
    values = rng.poisson(rates)
    values[:, -20:], values[0, -20:] = 0, np.arange(1, 21)
    return values, labels


CASES = {"cohort": counts(24, 30), "larger cohort": counts(96, 30), "cells": counts(120, 0.1)}


@pytest.fixture(
    scope="module", params=[(case, how) for case in CASES for how in ("plain", "updatable", "updated")], ids=str
)
def shared(request, tmp_path_factory):
    (values, labels), how = CASES[request.param[0]], request.param[1]
    model, half = ELMEnsembleClassifier(updatable=how != "plain", random_state=0), len(labels) // 2
    if how == "updated":
        model.fit(values[half:], labels[half:]).update(values[:half], labels[:half], scale="counts")
    else:
        model.fit(sp.csr_array(values), labels)
    model.save(path := tmp_path_factory.mktemp("shared") / "model.delm")
    return path, values


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_no_sample_lies_in_the_span_of_all_that_the_file_holds(shared):
    path, values = shared
    ensemble = load_model(path)._model.ensemble
    embeddings = [embedding for embedding in ensemble.embeddings if embedding.basis is not None]
    genes, rows = embeddings[0].genes, [*ensemble.stats.means, ensemble.scale.fill]
    for embedding in embeddings:
        # The genes' weights are in the file, so they can be taken off, or put on twice.
        for power in (-1, 1) if embedding.prototypes else (-1,):
            directions = np.zeros((embedding.n_dimensions, N_GENES))
            directions[:, embedding.genes] = (
                embedding.basis.T * np.maximum(embedding.gain, 1e-20).astype(float) ** power
            )
            rows += list(directions) * (len(embedding.genes) == len(genes))
    if ensemble.variation:
        rows += [*ensemble.variation.factors.T, *ensemble.variation.states.offsets]
    span = orth(np.array([row[genes] / np.linalg.norm(row[genes]) for row in rows]).T, rcond=1e-4)
    own = (ensemble.scale(values.astype(float)) - ensemble.stats.mean)[:, genes]
    left = np.linalg.norm(own - own @ span @ span.T, axis=1) / np.linalg.norm(own, axis=1)
    assert left.min() > 0.4, "this much of every sample's deviation from the mean is beyond reach"


def test_genes_that_one_sample_expresses_leave_no_trace(shared):
    path, _ = shared
    with zipfile.ZipFile(path) as file:
        arrays = {name: np.load(io.BytesIO(file.read(name))) for name in file.namelist() if name.endswith(".npy")}
    by_gene = {name: np.moveaxis(x, x.shape.index(N_GENES), 0) for name, x in arrays.items() if N_GENES in x.shape}
    assert len(by_gene) >= 4
    assert not [name for name, array in by_gene.items() if np.ptp(array[-20:], axis=0).any()]
    assert max(embedding.genes.max() for embedding in load_model(path)._model.ensemble.embeddings) < N_GENES - 20


def logs(*sizes, n_genes=300):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    shifts = rng.normal(size=(len(sizes), n_genes)) * (rng.random((len(sizes), n_genes)) < 0.1)
    return rng.normal(size=(len(labels), n_genes)) + shifts[labels], labels


def fitted(values, labels, **parameters):
    return ELMEnsembleClassifier(**{"n_members": 1, "random_state": 0} | parameters).fit(values, labels)._model


@pytest.mark.parametrize("is_rounded", [True, False])
def test_the_output_weights_cannot_be_solved_for_the_samples(monkeypatch, is_rounded):
    if not is_rounded:
        monkeypatch.setattr("daskelm._core.members.pool.rounded", lambda output, _: output)
    (values, labels), rng = logs(4, 4, 4), np.random.default_rng(0)
    ensemble = fitted(values, labels, n_members=51, pruning="none", scale="none").ensemble
    member = next(x for x in ensemble.members if len(x.hidden.weights) == 64 and x.hidden.weights.any(1).sum() == 4)
    embedding, targets = ensemble.embeddings[member.embedding], 2 * np.eye(3)[labels] - 1

    def misfit(inputs):
        nodes = member.hidden(np.pad(inputs.reshape(12, 4), [(0, 0), (0, 60)]))
        gram = nodes @ nodes.T
        output = nodes.T @ np.linalg.solve(gram + 0.1 * np.trace(gram) / 12 * np.eye(12), targets)
        return (output - member.output).ravel()

    means, own = embedding.centroids[labels, :4], embedding(values)[:, :4]
    starts = (means + (own - means).std() * rng.normal(size=own.shape) for _ in range(3))
    found = min((least_squares(misfit, x.ravel(), max_nfev=60, gtol=None) for x in starts), key=lambda x: x.cost).x
    errors = cdist(own, found.reshape(12, 4)).min(axis=1) / np.linalg.norm(own - means, axis=1).mean()
    assert errors.min() > 0.1 if is_rounded else np.median(errors) < 0.01


def test_a_class_of_two_is_not_split_along_a_direction():
    values, labels = logs(2, 23, 23)
    values[:2] *= 3
    ensemble = fitted(values, labels, updatable=True, scale="none").ensemble
    embedding, difference = ensemble.embeddings[0], values[0] - values[1]
    for span, own in [(embedding.basis, difference * embedding.gain), (orth(ensemble.variation.factors), difference)]:
        assert np.linalg.norm(own @ span) < 0.5 * np.linalg.norm(own)


def test_the_one_sample_that_the_preview_lacks_is_not_the_difference_of_two_means():
    values, labels = logs(192, 193)
    ensemble = fitted(values, labels, scale="none").ensemble
    differences = ensemble.stats.sums.sum(axis=0) - np.arange(385)[:, None] * ensemble.scale.fill
    assert cdist(values, differences, "chebyshev").min() > 1


@pytest.mark.parametrize("size", [5, 12])
def test_a_held_out_sample_is_not_the_difference_of_two_means(size):
    values, labels = logs(size, 9_000, 9_000, n_genes=60)
    ensemble = fitted(values, labels, scale="none", n_hidden=5).ensemble
    embedding = ensemble.embeddings[0]
    trained = embedding.class_profiles()[0] / embedding.gain + embedding.centre
    assert ensemble.selection.method == "holdout"
    assert np.abs(values[:size] - (ensemble.stats.sums[0] - (size - 1) * trained)).max(axis=1).min() > 0.5


def test_no_number_is_a_samples_own():
    values, labels = logs(12, 13)
    profile = fitted(values := values.astype(np.float32), labels).profile
    assert not np.isin(np.float32([profile.median, profile.high, profile.largest]), np.abs(values)).any()
    values, labels = counts(25, 30)
    assert fitted(values, labels).ensemble.scale.unit not in values.sum(axis=1)


def test_an_update_that_would_show_its_sample_says_so():
    values, labels = logs(12, 12)
    model = ELMEnsembleClassifier(1, updatable=True, random_state=0).fit(values[1:], labels[1:])
    with pytest.warns(UserWarning, match="can be worked out from the updated model's file"):
        model.update(values[:1], labels[:1])
