"""An array that the caller has opened on disk, with h5py, zarr or anndata, as a matrix."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import psutil

from daskelm._data.containers import ContainedMatrix, OpenMatrix, transposed
from daskelm._data.matrix import Matrix


def matrix_on_disk(values: Any, is_backing: bool) -> Matrix:
    """Workers read an AnnData's backing file themselves, so long as some path leads to the very file that is open."""
    element, is_by_gene = getattr(values, "group", values), getattr(values, "format", None) == "csc"
    shape = values.shape[::-1] if is_by_gene else values.shape
    path = _path_of(element.file) if is_backing else None
    matrix = ContainedMatrix(path, False, element.name, shape) if path else OpenMatrix(element, shape)
    return transposed(matrix) if is_by_gene else matrix


def _path_of(file: Any) -> str | None:
    """The name that it was opened by may since have come to mean another file, or none."""
    # What is open for writing may differ from what is on disk, and other drivers have no descriptor.
    if file.mode != "r" or file.driver != "sec2":
        return None
    descriptor = file.id.get_vfd_handle()
    present = [known.path for known in psutil.Process().open_files() if known.fd == descriptor]
    for path in (os.path.abspath(file.filename), *present):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return path
    return None
