import os
from collections import Counter

# One of the estimator checks needs this before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"
# OpenBLAS's idle threads would spin on the core that the other pytest worker needs.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# Nor should an idle cluster use it to profile itself.
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL", "500ms")
# Models that are compared byte for byte must not differ by their date.
os.environ["SOURCE_DATE_EPOCH"] = "1700000000"

import pytest
from distributed import Client, LocalCluster

from daskelm._core import layout


def pytest_collection_modifyitems(items):
    """Files of slow tests go first, so that the short ones can even out the workers at the end."""
    n_slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -n_slow[item.path])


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
