"""One compiled pass over a sparse block of counts, which normalises, logs and uses each value while it is at hand.

Importing and compiling take a few seconds, so only large work comes here. The NumPy kernels are the oracle.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np

from daskelm._core.arrays import Array

# Most counts are small whole numbers, whose logarithms a row need compute only once.
TABLED = 16


def _compiled(function: Callable[..., Any]) -> Any:
    # NaN must survive, since it is how a missing value shows.
    compiled = numba.njit(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")(function)
    # There may be no folder in which the machine code can be kept.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


@_compiled
def _normalise(values: Array, genes: Array, counted: Array, base: float, unit: float, out: Array) -> float:
    """Write a row's scaled values, and return its total. ``base`` is the natural log of the values' base, or 0."""
    n, total, table = len(values), 0.0, out[len(out) - TABLED :]
    for at in range(n):
        out[at] = counted[genes[at]] * values[at]
    if base:
        for at in range(n):
            out[at] = np.expm1(out[at] * base)
    for at in range(n):
        total += out[at]
    factor = unit / total if total > 0 else 0.0
    for count in range(TABLED):
        table[count] = np.log1p(count * factor)
    for at in range(n):
        place = np.uint32(out[at]) if 0 <= out[at] < TABLED else np.uint32(0)
        out[at] = table[place] if place == out[at] else np.log(np.float32(1 + out[at] * factor))
    return total


@_compiled
def sum_rows(
    data: Array,
    indices: Array,
    indptr: Array,
    base: float,
    unit: float,
    groups: Array,
    strata: Array,
    sums: Array,
    squares: Array,
) -> None:
    """Add each scaled row to its group's sums and its stratum's squares. A negative group leaves it out."""
    counted, scaled = np.ones(sums.shape[1], np.float32), np.empty(sums.shape[1] + TABLED, np.float32)
    for row in range(len(groups)):
        if groups[row] >= 0:
            genes, of_group, of_stratum = (
                indices[indptr[row] : indptr[row + 1]],
                sums[groups[row]],
                squares[strata[row]],
            )
            _normalise(data[indptr[row] : indptr[row + 1]], genes, counted, base, unit, scaled)
            for at in range(len(genes)):
                of_group[genes[at]] += scaled[at]
                of_stratum[genes[at]] += np.float64(scaled[at]) ** 2


@_compiled
def project_rows(
    data: Array,
    indices: Array,
    indptr: Array,
    base: float,
    unit: float,
    counted: Array,
    silent: Array,
    slots: Array,
    centre: Array,
    gain: Array,
    basis: Array,
) -> tuple[Array, Array]:
    """Each scaled row's (x * gain) @ basis; and its total, its share in the silent genes, and what its non-zero values
    add to the squared length of (x - centre) * gain. ``slots`` gives each gene's row of the basis, or -1."""
    n_rows, n_dimensions = len(indptr) - 1, basis.shape[1]
    products, facts = np.zeros((n_rows, n_dimensions), np.float32), np.zeros((n_rows, 3))
    scaled, values, places = (
        np.empty(len(slots) + TABLED, np.float32),
        np.empty(len(slots) + 4, np.float32),
        np.zeros(len(slots) + 4, np.int32),
    )
    for row in range(n_rows):
        genes, product = indices[indptr[row] : indptr[row + 1]], products[row]
        total = _normalise(data[indptr[row] : indptr[row + 1]], genes, counted, base, unit, scaled)
        n_kept, everything, loud, length = 0, np.float32(0), np.float32(0), 0.0
        for at in range(len(genes)):
            everything += scaled[at]
            loud += scaled[at] * silent[genes[at]]
            # Always writing, and moving on only for a kept gene, spares a branch that cannot be predicted.
            values[n_kept], places[n_kept] = scaled[at], slots[genes[at]]
            n_kept += slots[genes[at]] >= 0
        for at in range(n_kept):
            slot = np.uint32(places[at])
            length += gain[slot] ** 2 * values[at] * (values[at] - 2 * centre[slot])
            values[at] *= gain[slot]
        values[n_kept : n_kept + 4], places[n_kept : n_kept + 4] = 0, 0
        for at in range(0, n_kept, 4):
            a, b, c, d = basis[places[at]], basis[places[at + 1]], basis[places[at + 2]], basis[places[at + 3]]
            p, q, r, s = values[at], values[at + 1], values[at + 2], values[at + 3]
            for k in range(n_dimensions):
                product[k] += p * a[k] + q * b[k] + r * c[k] + s * d[k]
        facts[row, 0], facts[row, 1], facts[row, 2] = total, loud / (everything + 1e-12), length
    return products, facts
