"""Try to get training samples back from a model's file, as someone who knows the format would."""

import io
import zipfile

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import orth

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
