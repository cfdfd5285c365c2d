"""The kernels on another device. array-api-strict stands in for a GPU: its arrays there never mix with NumPy's."""

import socket
import sys
from types import SimpleNamespace

import array_api_strict as xp
import numpy as np
import pytest
from helpers import cells, cohort, draw_few, run
from numpy.testing import assert_allclose

from daskelm import DataError, ELMEnsembleClassifier, cross_validate, load_model
from daskelm._core import devices
from daskelm._core.members import elm

ELSEWHERE, HOST = xp.Device("device1"), xp.Device("CPU_DEVICE")
STRICT = devices.Device(lambda x: xp.asarray(x, device=ELSEWHERE), lambda x: np.asarray(x.to_device(HOST)))


def estimator(**parameters):
    return ELMEnsembleClassifier(**{"n_members": 3, "n_keep": 3, "n_hidden": 20, "random_state": 0} | parameters)


@pytest.fixture
def senders(monkeypatch):
    """Makes "cuda" the strict device, and collects the functions that send it data."""
    names = set()

    def put(values):
        names.add(sys._getframe(1).f_code.co_qualname.partition(".<")[0])
        return STRICT.put(values)

    monkeypatch.setitem(devices.DEVICES, "cuda", lambda: devices.Device(put, STRICT.get))
    return names


@pytest.mark.parametrize("activation", elm.ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "n_links", "n_samples"), [("f4", 0, 90), ("f4", 3, 90), ("f8", 3, 90), ("f8", 0, 5)])
def test_the_kernels_are_numpys(activation, dtype, n_links, n_samples):
    rng, labels, weights = np.random.default_rng(0), np.arange(n_samples) % 3, np.array([0.5, 1, 2])
    inputs = rng.normal(0, 0.4, (n_samples, 6 + n_links)).astype(dtype)
    layers = [elm.gaussian_layer(activation, 6, 8, rng) for _ in range(2)]
    members = [elm.Member(0, 0, layer, rng.normal(size=(8 + n_links, 3))) for layer in layers]
    for kernel in (layers[0], members[0].scores, lambda x: elm.scores_side_by_side(members, x)):
        found = STRICT.get(kernel(STRICT.put(inputs)))
        assert found.dtype == dtype
        assert_allclose(found, kernel(inputs), atol=1e-5)
    outputs = []
    for device in (STRICT, devices.CPU):
        problem = elm.least_squares(layers[0](device.put(inputs)), labels, weights)
        outputs.append(elm.solve(elm.merge_least_squares([problem, problem]).fetched(device), "auto"))
    assert_allclose(*outputs, atol=1e-3)


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("cells", {"gram_of", "reduce_samples", "train_member"}),
        ("cohort", {"reduce_samples", "train_member"}),
        ("paper", {"_nodes", "reduce_nodes"}),
    ],
)
def test_a_fit_and_its_calls_are_numpys(senders, monkeypatch, tmp_path, recipe, expected):
    draw_few(monkeypatch)
    monkeypatch.setattr("daskelm._plan.plan.MOST_VALUES_FOR_ONE_TASK", 0)
    data, options = cells(200, 60, 3), {"recipe": recipe, "selection": "holdout"}
    probabilities = estimator(**options).fit(data, "label").predict_proba(data)
    assert not senders
    model = estimator(**options, device="cuda").fit(data, "label")
    assert_allclose(model.predict_proba(data), probabilities, atol=1e-3)
    assert senders == {*expected, "Predictor.vote"}
    model.save(tmp_path / "model.delm")
    senders.clear()
    for on_cpu in (load_model(tmp_path / "model.delm"), model.set_params(device="cpu")):
        assert_allclose(on_cpu.predict_proba(data), probabilities, atol=1e-3)
    assert not senders


def test_cross_validation_uses_the_device(senders):
    cross_validate(
        estimator(device="cuda", selection="holdout"), *cohort(24, 40), n_folds=2, n_repeats=1, baseline=False
    )
    assert {"train_member", "Predictor.vote"} <= senders


def no_driver(_):
    raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")


class CompileException(Exception):
    """CuPy's class of this name also derives from Exception alone."""


def no_headers(_):
    raise CompileException('catastrophic error: cannot open source file "cuda_fp16.h"')


def no_solver(_):
    raise ImportError("libcusolver.so.11: cannot open shared object file")


def cupy_with(ones=np.ones, qr=np.linalg.qr):
    return SimpleNamespace(ones=ones, tanh=np.tanh, asarray=np.array, asnumpy=np.array, linalg=SimpleNamespace(qr=qr))


@pytest.mark.parametrize(
    ("cupy", "problem"),
    [
        (None, "needs CuPy.*{}.*'gpu' extra"),
        (cupy_with(ones=no_driver), "needs a GPU.*{}.*NoDevice"),
        (cupy_with(ones=no_headers), "needs a GPU.*{}.*cuda_fp16"),
        (cupy_with(qr=no_solver), "needs a GPU.*{}.*libcusolver"),
    ],
)
def test_a_missing_gpu_is_an_error_before_any_data_is_read(monkeypatch, cupy, problem):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    devices._cuda.cache_clear()
    message = f"^device='cuda' {problem.format(socket.gethostname())}.*device='cpu'"
    with pytest.raises(DataError, match=message):
        estimator(device="cuda").fit("absent.zarr", "label")
    X, y = cohort(12, 40)
    with pytest.raises(DataError, match=message):
        estimator(device="cuda").fit_delayed(X, y).compute()
    model = estimator(selection="holdout").fit(X, y)
    with pytest.raises(DataError, match=message):
        model.set_params(device="cuda").predict(X)
    with pytest.raises(DataError, match="device is 'gpu'; it must be one of 'cpu', 'cuda'"):
        model.set_params(device="gpu").predict(X)


@pytest.mark.parametrize("command", ["train absent --label x -o model", "cv absent --label x", "predict model absent"])
def test_the_commands_name_the_flag(command, tmp_path):
    try:
        devices.open_device("cuda")
    except DataError:
        assert "--device cuda needs" in run(*command.split(), "--device", "cuda", expect=2, cwd=tmp_path).stderr
    else:
        pytest.skip("there is a GPU")
