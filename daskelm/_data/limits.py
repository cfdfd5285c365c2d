"""Sizes far above those of real files. Past them a file is refused before it can fill the memory or the disk."""

from __future__ import annotations

from daskelm._errors import DataError

LONGEST_LINE = 2**27
MOST_SAMPLES = 10**9
MOST_GENES = 10**8
# Tables of single-cell counts, nearly all zeros, pack up to a few hundredfold.
MOST_PACKING = 1000
ALWAYS_UNPACKED = 2**26
# What an id takes in memory, as a Python string in an index.
TEXT_BYTES = 120


def require_plausible_shape(n_samples: int, n_genes: int, source: str) -> None:
    if not (0 <= n_samples <= MOST_SAMPLES and 0 <= n_genes <= MOST_GENES):
        raise DataError(
            f"{source} declares {n_samples:,} samples x {n_genes:,} genes; the limit is {MOST_SAMPLES:,} x "
            f"{MOST_GENES:,}. It is probably damaged; export it again."
        )


def require_plausible_packing(unpacked: int, packed: int, source: str) -> None:
    if unpacked > max(ALWAYS_UNPACKED, MOST_PACKING * packed):
        raise DataError(
            f"{source} unpacks to more than {MOST_PACKING:,} times its size, which is the limit. "
            "If you trust it, unpack it yourself."
        )
