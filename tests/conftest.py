import os

# One of the estimator checks needs this before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

import pytest
from distributed import Client, LocalCluster

from daskelm._core import layout


def _cluster(n_workers):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def two_workers():
    """A client of two worker processes. It is not the active one: see helpers.active."""
    yield from _cluster(2)


@pytest.fixture(scope="module")
def one_worker():
    yield from _cluster(1)


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut even a small matrix into many blocks. Only the client decides where blocks end."""
    monkeypatch.setattr(layout, "MOST_BLOCK_ROWS", 50)
