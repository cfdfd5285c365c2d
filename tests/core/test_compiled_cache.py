"""Whatever state numba's cache and settings are in, a fit ends with the same model."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow

FIT = """
import hashlib, numba
from helpers import cells
from daskelm import ELMEnsembleClassifier
from daskelm._core import layout

layout.COMPILED_FROM, data, setting = 0, cells(300, 200, 3), numba.config.DISABLE_JIT
{before}
model = ELMEnsembleClassifier(3, n_keep=3, n_hidden=20, selection="holdout", random_state=0).fit(data, "label")
print(hashlib.sha256(model.predict_proba(data).tobytes()).hexdigest())

from daskelm._core.embedding.compiled import project_rows, sum_rows
print(sum(sum(kernel.stats.cache_hits.values()) for kernel in (project_rows, sum_rows)))
assert numba.config.DISABLE_JIT == setting
"""


def fit(cache, before="", **settings):
    """A digest of the probabilities, and how many of the two kernels came from the cache."""
    search = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": search} | settings
    command = [sys.executable, "-B", "-P", "-c", FIT.format(before=before)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    digest, n_hits = done.stdout.split()
    return digest, int(n_hits)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    cache = tmp_path_factory.mktemp("numba")
    return cache, fit(cache)[0]


def test_a_damaged_cache_is_mended(sound, tmp_path):
    cache = shutil.copytree(sound[0], tmp_path / "cache")
    next(cache.glob("*/*sum_rows*.nbi")).write_bytes(b"")
    cut = next(cache.glob("*/*_normalise*.nbc"))
    cut.write_bytes(cut.read_bytes()[:1000])
    # Zeros within the machine code leave the pickle around it valid.
    blanked = next(cache.glob("*/*project_rows*.nbc"))
    code = blanked.read_bytes()
    blanked.write_bytes(code[:1024] + bytes(4096) + code[5120:])
    assert fit(cache) == (sound[1], 0)
    assert fit(cache) == (sound[1], 2)


def test_a_cache_that_cannot_be_written(sound, tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))"
    assert fit(tmp_path, before=full) == (sound[1], 0)


def test_the_kernels_are_compiled_even_where_numba_is_disabled(sound, tmp_path):
    assert fit(tmp_path, NUMBA_DISABLE_JIT="1") == (sound[1], 0)
