"""Whether a query has enough of a model's genes."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskelm._core.arrays import Array
from daskelm._data.contents import Contents
from daskelm._errors import DataError, listing, redact, text_of, warn
from daskelm._model.ensemble import Model

logger = logging.getLogger(__name__)

# A smaller share of the importance draws a warning, or a refusal where a model has no class means to judge by.
LEAST_IMPORTANCE = 0.1


@dataclass(frozen=True)
class Coverage:
    """How much of a model's genes a query has."""

    n_present: int
    n_genes: int
    importance: float

    @classmethod
    def of(cls, model: Model, matches: Array, importance: Callable[[], Array]) -> Coverage:
        present = np.unique(matches[matches >= 0])
        share = 1.0 if len(present) == model.n_genes else float(importance()[present].sum())
        return cls(len(present), model.n_genes, share)

    def __str__(self) -> str:
        return (
            f"{self.n_present:,} of the model's {self.n_genes:,} genes ({self.n_present / self.n_genes:.1%} by count, "
            f"{self.importance:.1%} by importance)"
        )


def require_enough(
    model: Model, contents: Contents, matches: Array, least: float | str, importance: Callable[[], Array]
) -> None:
    """Refuse genes that tell no class from the others, or that hold less than the ``least`` share of the importance."""
    ensemble, coverage = model.ensemble, Coverage.of(model, matches, importance)
    if coverage.n_present == model.n_genes:
        return
    has = f"{redact(contents.source)} has {coverage}" + " among those that it was adapted on" * bool(ensemble.site)
    confusion = ensemble.confusion(np.isin(np.arange(model.n_genes), matches))
    is_lost = np.zeros(len(model.classes), bool) if confusion is None else np.diag(confusion) < 1
    least = LEAST_IMPORTANCE if confusion is None and least == "auto" else least
    if isinstance(least, str):
        is_refused, problem = bool(is_lost.all()), "which tell none of its classes apart"
    else:
        # No training sample need have had all the genes of several studies, so the narrowest study is the measure.
        least *= model.least_coverage
        is_refused, problem = coverage.importance < least, f"and at least {100 * least:.3g}% by importance is needed"
    if is_refused or not coverage.n_present:
        override = ", or accept less with --min-coverage" if coverage.n_present else ""
        raise DataError(
            f"{has}, {problem}. Its genes begin {contents.first_genes()}, and the model's "
            f"{listing(model.gene_ids or (), 3)}. Name them alike{contents.of_a_file(' (--gene-map)')}, or train on "
            f"the genes that the query has (--genes){override}."
        )
    if len(lacking := np.setdiff1d(ensemble.scale.housekeepers, matches)):
        names = listing(np.array(model.gene_ids or range(model.n_genes))[lacking])
        raise DataError(f"{redact(contents.source)} lacks {names}, by which the panel's counts are scaled. Add them.")
    if is_lost.any():
        warn(
            f"{has}, which cannot tell {listing(map(text_of, model.classes[is_lost]), 8)} from other classes. Such "
            "samples get no call, or their parent's if the model has a hierarchy."
        )
    elif coverage.importance < LEAST_IMPORTANCE:
        warn(f"{has}. The others are estimated from these, so expect lower accuracy.")
    elif coverage.importance < 1 - 1e-9:
        logger.info("%s. The others are estimated from these.", has)
