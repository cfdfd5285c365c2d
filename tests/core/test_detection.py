from dataclasses import asdict

import numpy as np
import pytest
import scipy.sparse as sp

from daskelm._core.scale.detection import Profile, detect_scale

SHAPE = (24, 2000)
LOGS = {"log1p": np.log, "log2p1": np.log2, "log10p1": np.log10}


def counts(rng, typical, spread):
    means = typical * rng.lognormal(0, 0.4, (SHAPE[0], 1)) * rng.lognormal(0, spread, SHAPE[1])
    return rng.poisson(means * rng.gamma(5, 1 / 5, SHAPE)).astype(float)


def bulk(rng):
    return counts(rng, 40, 2.5)


def cells(rng):
    return counts(rng, 0.05, 1.8)


def per(total, values):
    return total * values / values.sum(axis=1, keepdims=True)


def per_length(rng):
    return bulk(rng) / rng.uniform(0.5, 8, SHAPE[1])


def intensities(rng):
    return 2 ** (rng.normal(8, 1.8, SHAPE[1]) + rng.normal(0, 0.5, SHAPE) + rng.normal(0, 0.2, (SHAPE[0], 1)))


def z_scores(values):
    values = values[:, values.std(axis=0) > 0]
    return (values - values.mean(axis=0)) / values.std(axis=0)


def quantile_normalised(values):
    return np.sort(values, axis=1).mean(axis=0)[values.argsort(axis=1).argsort(axis=1)]


COUNTS = {
    "bulk counts": bulk,
    "cell counts": cells,
    "CPM": lambda rng: per(1e6, bulk(rng)),
    "TPM": lambda rng: per(1e6, per_length(rng)),
    "cells per 10,000": lambda rng: per(1e4, cells(rng)),
    "cells per 10,000, some genes": lambda rng: per(1e4, cells(rng))[:, :600],
}
KINDS = {name: (make, "counts") for name, make in COUNTS.items()} | {
    "shallow cell counts": (lambda rng: counts(rng, 0.03, 1), "counts"),
    "estimated counts": (lambda rng: bulk(rng) * rng.uniform(0.8, 1, SHAPE), "counts"),
    "FPKM": (lambda rng: per(1e6, bulk(rng)) / rng.uniform(0.5, 8, SHAPE[1]), "counts"),
    "proportions": (lambda rng: per(1, bulk(rng)), "counts"),
    "intensities": (intensities, "intensity"),
    "whole intensities": (lambda rng: np.rint(intensities(rng) + 20), "intensity"),
    "intensities with negatives": (lambda rng: intensities(rng) - rng.normal(100, 50, SHAPE), "intensity"),
    "whole intensities with negatives": (lambda rng: np.rint(intensities(rng) - 100), "intensity"),
    "log2 intensities": (lambda rng: np.log2(intensities(rng)), "none"),
    "log2 intensities to one decimal": (lambda rng: np.log2(intensities(rng)).round(1), "none"),
    "log2 intensities with a floor": (lambda rng: np.log2(np.maximum(np.rint(intensities(rng)), 100)), "none"),
    "quantile-normalised intensities": (lambda rng: quantile_normalised(intensities(rng)), "intensity"),
    "quantile-normalised log2 intensities": (lambda rng: quantile_normalised(np.log2(intensities(rng))), "none"),
    "log CPM with negatives": (lambda rng: np.log2(per(1e5, bulk(rng) + 0.5)), "none"),
    "z-scores": (lambda rng: z_scores(np.log1p(bulk(rng))), "none"),
    "z-scores of rare counts": (lambda rng: z_scores(rng.poisson(np.geomspace(1e-4, 0.3, 60), (4000, 60))), "none"),
    "log ratios": (lambda rng: rng.laplace(0, 0.6, SHAPE).round(2), "none"),
    "genotypes": (lambda rng: rng.binomial(2, rng.uniform(0.02, 0.5, SHAPE[1]), SHAPE), "none"),
    "rare genotypes": (lambda rng: rng.binomial(2, 0.005, SHAPE), "none"),
    "flags": (lambda rng: rng.random(SHAPE) < 0.1, "none"),
    "scores from 1 to 10": (lambda rng: rng.integers(1, 11, SHAPE), "none"),
    "methylation": (lambda rng: rng.beta(0.5, 0.5, SHAPE).round(3), "none"),
    "methylation, a whole array": (lambda rng: rng.beta(0.5, 0.5, (6, 100_000)), "none"),
    "a handful of features": (lambda rng: bulk(rng)[:, :12], "none"),
    "zeros": (lambda rng: np.zeros(SHAPE), "none"),
}


def detected(values, storage=np.asarray):
    block = storage(values.astype(np.float32))
    return detect_scale(block, Profile.of(block))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_values_is_recognised(kind):
    make, expected = KINDS[kind]
    values = make(np.random.default_rng(0))
    assert (detected(values), detected(values, sp.csr_array)) == (expected, expected)


@pytest.mark.parametrize("scale", LOGS)
@pytest.mark.parametrize("kind", COUNTS)
def test_the_base_of_logged_counts_is_recognised(kind, scale):
    values = LOGS[scale](1 + COUNTS[kind](np.random.default_rng(0)))
    assert {detected(values), detected(values, sp.csr_array), detected(values.round(4))} == {scale}


@pytest.mark.parametrize("kind", COUNTS)
def test_one_sample_is_enough(kind):
    values = COUNTS[kind](np.random.default_rng(0))[:1]
    assert (detected(values), detected(np.log2(1 + values))) == ("counts", "log2p1")


@pytest.mark.parametrize("kind", ["bulk counts", "cell counts", "TPM", "intensities", "log ratios", "genotypes"])
def test_missing_values_do_not_change_the_kind(kind):
    (make, expected), rng = KINDS[kind], np.random.default_rng(0)
    assert detected(np.where(rng.random(SHAPE) < 0.05, np.nan, make(rng))) == expected


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_the_profile_describes_the_values_that_are_not_missing(storage):
    values = bulk(np.random.default_rng(0)) - 3
    values[::3, ::5] = np.nan
    known = values[~np.isnan(values)]
    sizes = np.abs(known[known != 0])
    expected = {
        "zero": np.mean(known == 0),
        "negative": np.mean(known < 0),
        "small": np.mean(np.abs(known) <= 5),
        "whole": True,
        "median": np.median(sizes),
        "high": np.percentile(sizes, 99),
        "largest": sizes.max(),
    }
    expected |= {name: float(f"{expected[name]:.3g}") for name in ("median", "high", "largest")}
    assert asdict(Profile.of(storage(values))) == pytest.approx(expected)
