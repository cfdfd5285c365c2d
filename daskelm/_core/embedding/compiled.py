"""One compiled pass over a sparse block of counts, which normalises, logs and uses each value while it is at hand.

Importing and compiling take a few seconds, so only large work comes here. The NumPy kernels are the oracle.
"""

import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

from daskelm._core.arrays import Array

# Most counts are small whole numbers, whose logarithms a row need compute only once.
TABLED = 16
# The float32 values in a vector register.
LANES = 8


class _Checksummed(CompileResultCacheImpl):
    """numba would run damaged machine code as it finds it."""

    def reduce(self, compiled: Any) -> tuple[int, bytes]:
        return zlib.crc32(code := dumps(super().reduce(compiled))), code

    def rebuild(self, context: Any, stored: tuple[int, bytes]) -> Any:
        checksum, code = stored
        return super().rebuild(context, pickle.loads(code)) if zlib.crc32(code) == checksum else None


class _Cache(FunctionCache):
    """The cache only saves time. Where it fails, a kernel is compiled again."""

    _impl_class = _Checksummed

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # a damaged pickle may raise anything
            return super().load_overload(signature, context)
        # A new index lets the kernel be saved again.
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


@contextmanager
def _compiling() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging other code. As Python these kernels would take hours, and round otherwise."""
    with global_compiler_lock:
        settings: Any = numba.config
        was_disabled, settings.DISABLE_JIT = settings.DISABLE_JIT, 0
        try:
            yield
        finally:
            settings.DISABLE_JIT = was_disabled


@_compiling()
def _compiled(function: Callable[..., Any]) -> Any:
    # NaN must survive, since it is how a missing value shows.
    compiled: Any = numba.njit(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")(function)
    compiled.compile = _compiling()(compiled.compile)
    # There may be no folder in which the machine code can be kept.
    with suppress(RuntimeError):
        # This is what cache=True does, but numba has no setting for the class.
        compiled._cache = _Cache(function)
    return compiled


def workspace(n_genes: int) -> tuple[Array, ...]:
    """Return room for a row's scaled values, its counts, their places in the table, and the table.

    NumPy makes every array, since each kind of allocation in a kernel adds tenths of a second to compiling it.
    """
    return *np.empty((2, n_genes + 3), np.float32), np.empty(n_genes + 3, np.uint32), np.empty(TABLED, np.float32)


def aligned_zeros(n_rows: int, width: int) -> Array:
    """Return rows of whole vectors, at least so wide, in which no load straddles two cache lines."""
    width = -(-width // LANES) * LANES
    room = np.zeros(n_rows * width + LANES, np.float32)
    return room[-room.ctypes.data // 4 % LANES :][: n_rows * width].reshape(n_rows, width)


@_compiled
def _normalise(values: Array, genes: Array, counted: Array, base: float, unit: float, work: tuple[Array, ...]) -> None:
    """Write a row's scaled values to ``work[0]``.

    ``counted`` is 1 or 0 by gene, or empty where all count. ``base`` is the natural log of the values' base, or 0.
    Each loop does one thing, so that most become vector instructions.
    """
    (scaled, counts, places, table), n, total, n_untabled = work, len(values), np.float32(0), 0
    if base or len(counted):
        for at in range(n):
            counts[at] = values[at] * counted[genes[at]] if len(counted) else values[at]
        for at in range(n if base else 0):
            counts[at] = np.expm1(counts[at] * base)
        values = counts[:n]
    for at in range(n):
        total += values[at]
    for at in range(n):
        place = np.int32(min(max(values[at], np.float32(0)), np.float32(TABLED - 1)))
        places[at] = place
        n_untabled += np.float32(place) != values[at]
    factor = unit / total if total > 0 else 0.0
    for count in range(TABLED):
        table[count] = np.log1p(count * factor)
    for at in range(n):
        scaled[at] = table[places[at]]
    for at in range(n if n_untabled else 0):
        if places[at] != values[at]:
            scaled[at] = np.log(np.float32(1 + values[at] * factor))


@_compiled
def sum_rows(
    data: Array,
    indices: Array,
    indptr: Array,
    base: float,
    unit: float,
    rows: Array,
    groups: Array,
    strata: Array,
    sums: Array,
    squares: Array,
    work: tuple[Array, ...],
) -> None:
    """Add each of these rows, scaled, to its group's sums and its stratum's squares."""
    counted = work[1][:0]
    for row in rows:
        genes, of_group, of_stratum = indices[indptr[row] : indptr[row + 1]], sums[groups[row]], squares[strata[row]]
        _normalise(data[indptr[row] : indptr[row + 1]], genes, counted, base, unit, work)
        for at in range(len(genes)):
            gene, value = genes[at], np.float64(work[0][at])
            of_group[gene] += value
            of_stratum[gene] += value * value


@_compiled
def weigh_rows(
    data: Array,
    indices: Array,
    indptr: Array,
    base: float,
    unit: float,
    counted: Array,
    matches: Array,
    rows: Array,
    labels: Array,
    weights: Array,
    sums: Array,
    work: tuple[Array, ...],
) -> None:
    """Give each of these rows, scaled, its two sums under its label's ``weights`` (2, classes, the model's genes)."""
    for row in rows:
        genes, first, second = indices[indptr[row] : indptr[row + 1]], weights[0, labels[row]], weights[1, labels[row]]
        _normalise(data[indptr[row] : indptr[row + 1]], genes, counted, base, unit, work)
        of_first, of_second = np.float32(0), np.float32(0)
        for at in range(len(genes)):
            of_first += work[0][at] * first[matches[genes[at]]]
            of_second += work[0][at] * second[matches[genes[at]]]
        sums[0, row], sums[1, row] = of_first, of_second


@_compiled
def _add_product(values: Array, places: Array, n: int, basis: Array, product: Array) -> None:
    """Add the first ``n`` values times their rows of the basis. There is room for three more."""
    for at in range(n, n + 3):
        values[at], places[at] = 0, 0
    # Four at a time, the product is loaded and stored a quarter as often.
    for at in range(0, n, 4):
        a, b, c, d = places[at], places[at + 1], places[at + 2], places[at + 3]
        p, q, r, s = values[at], values[at + 1], values[at + 2], values[at + 3]
        for k in range(len(product)):
            product[k] += p * basis[a, k] + q * basis[b, k] + r * basis[c, k] + s * basis[d, k]


@_compiled
def project_rows(
    data: Array,
    indices: Array,
    indptr: Array,
    base: float,
    unit: float,
    counted: Array,
    silent: Array,
    in_counts: bool,
    slots: Array,
    centre: Array,
    gain: Array,
    weighted: Array,
    products: Array,
    facts: Array,
    work: tuple[Array, ...],
) -> None:
    """Add each scaled row's x @ weighted to the ``products``. ``slots`` gives each gene's row of that basis, or -1.

    A row's ``facts`` are its share in the silent genes, and what its non-zero values add to the squared length of
    (x - centre) * gain.
    """
    # Once a row is scaled, its counts and their places are free to hold the genes that are kept.
    values, places = work[1], work[2]
    for row in range(len(products)):
        genes = indices[indptr[row] : indptr[row + 1]]
        _normalise(data[indptr[row] : indptr[row + 1]], genes, counted, base, unit, work)
        n_kept, everything, loud, length = np.uint64(0), np.float32(0), np.float32(0), np.float32(0)
        for at in range(len(genes)):
            value, slot = work[0][at], slots[genes[at]]
            everything += value
            if silent[genes[at]]:
                loud += np.expm1(value) if in_counts else value
            # Always writing, and moving on only for a kept gene, spares a branch that cannot be predicted.
            values[n_kept], places[n_kept] = value, slot
            n_kept += np.uint64(slot >= 0)
        for at in range(np.int64(n_kept)):
            value, slot = values[at], places[at]
            length += value * (value - np.float32(2) * centre[slot]) * gain[slot] * gain[slot]
        _add_product(values, places, np.int64(n_kept), weighted, products[row])
        facts[row, 0], facts[row, 1] = loud / ((unit if in_counts else everything) + 1e-12), length
