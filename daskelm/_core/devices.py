"""Where the dense kernels run. They are written to the array API, and follow their inputs to a device."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from daskelm._core.arrays import Array
from daskelm._errors import DataError


@dataclass(frozen=True)
class Device:
    """Only its name travels between tasks, and so do only NumPy's arrays."""

    put: Callable[[Array], Any]
    get: Callable[[Any], Array]


CPU = Device(np.asarray, np.asarray)


@cache
def _cuda() -> Device:
    needs, otherwise = "--device=cuda needs", "or use --device=cpu instead."
    try:
        import cupy
    except Exception as error:  # it loads CUDA's libraries, which fail in many ways
        raise DataError(
            f"{needs} CuPy, which cannot be imported on host {socket.gethostname()} ({_gist(error)}). Install "
            f"daskelm's 'gpu' extra wherever the work runs, {otherwise}"
        ) from None
    try:
        # CuPy brings none of what the kernels need: tanh is compiled by NVRTC, a product is cuBLAS's and QR cuSOLVER's.
        nodes = cupy.tanh(cupy.ones((2, 2)))
        cupy.asnumpy(cupy.linalg.qr(nodes @ nodes)[1])
    except Exception as error:  # CuPy's compile errors have no narrower base class
        raise DataError(
            f"{needs} a GPU, and CuPy can use none on host {socket.gethostname()} ({_gist(error)}). Run where there "
            f"is one, with NVIDIA's driver and CUDA's libraries, {otherwise}"
        ) from None
    return Device(cupy.asarray, cupy.asnumpy)


def _gist(error: Exception) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip("= ")), type(error).__name__)


DEVICES: dict[str, Callable[[], Device]] = {"cpu": lambda: CPU, "cuda": _cuda}


def open_device(name: str) -> Device:
    return DEVICES[name]()


def namespace_of(array: Any) -> Any:
    # NumPy follows the standard itself, and its wrapper is slow to import.
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def like(values: Any, array: Any) -> Any:
    """The values on the device of ``array``, and in its precision."""
    if isinstance(array, np.ndarray):
        return values.astype(array.dtype, copy=False)
    xp = array_namespace(array)
    return xp.astype(xp.asarray(values, device=device(array)), array.dtype, copy=False)


def product(left: Any, right: Any, spare: Any = None) -> Any:
    """Return left @ right, in the memory of a ``spare`` array of that shape where its library allows that."""
    return np.matmul(left, right, out=spare) if isinstance(left, np.ndarray) else left @ right


def overwriting(function: Callable[..., Any], array: Any, *others: Any) -> Any:
    """An elementwise function's result, in the array's own memory where its library allows that."""
    return function(array, *others, out=array) if isinstance(array, np.ndarray) else function(array, *others)
