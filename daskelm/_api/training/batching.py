"""Give each training batch its own genes and scale."""

import logging
from dataclasses import replace

import numpy as np

from daskelm._api.data.findings import heed
from daskelm._api.data.labelling import Batching
from daskelm._core.align.batches import BatchScales
from daskelm._core.arrays import column_sums, stored, with_values
from daskelm._core.recipes import RECIPES, recipe_for
from daskelm._core.scale.detection import FEW_GENES, Preview
from daskelm._core.scale.verdict import judge_training
from daskelm._core.splits import rows_by_class
from daskelm._data.blocks import preview_of
from daskelm._data.contents import Contents
from daskelm._errors import DataError, listing, printable, warn
from daskelm._model.parameters import Parameters

logger = logging.getLogger(__name__)

# A gene that is zero in this many bulk samples, and in all of them, was not measured.
FEWEST_ZEROS = 6


def prepare_batches(contents: Contents, batching: Batching, parameters: Parameters) -> tuple[BatchScales, Parameters]:
    """The parameters come back with the recipe that suits every batch."""
    if parameters.recipe == "paper":
        raise DataError("The papers' recipes know no batches. Use the default recipe, or join the studies as one.")
    n_genes = contents.matrix.shape[1]
    has = np.ones((len(batching.names), n_genes), bool) if batching.has is None else batching.has.copy()
    previews, given, recipes = [], [], []
    for name, genes, rows in zip(batching.names, has, rows_by_class(batching.codes), strict=True):
        preview = preview_of(contents, rows)
        values = stored(preview.values)
        genes &= column_sums(with_values(preview.values, np.isnan(values))) < len(preview.rows)
        if not genes.any():
            raise DataError(f"The batch {name!r} has no values for any of the genes. Leave it out.")
        own = Preview(preview.values[:, np.flatnonzero(genes)], preview.rows)
        recipes.append(recipe_for(parameters.recipe, own.profile, int(genes.sum())).name)
        verdict = judge_training(own, parameters.stated_scale)
        heed(verdict, replace(contents, genes=contents.genes[genes], source=name))
        given.append(verdict.scale)
        previews.append(Preview(with_values(preview.values, np.where(np.isnan(values), 0, values)), preview.rows))
        logger.info(
            "%s: %s samples, %s genes, scale %s.", printable(name), f"{len(rows):,}", f"{genes.sum():,}", given[-1]
        )
    recipe = RECIPES[recipes[0] if len(set(recipes)) == 1 else "cohort"]
    if len(set(recipes)) > 1:
        bulk = listing(name for name, own in zip(batching.names, recipes, strict=True) if own == "cohort")
        warn(
            f"Some batches look like single cells, but not {bulk}, so all are taken for bulk samples. If all are "
            "cells, give --recipe=cells."
        )
    for genes, preview in zip(has, previews, strict=True) if recipe.aligner.is_dense else ():
        is_seen = column_sums(with_values(preview.values, stored(preview.values) != 0)) > 0
        if len(preview.rows) >= FEWEST_ZEROS and is_seen.sum() >= FEW_GENES:
            genes &= is_seen
    return recipe.aligner.scales(batching.codes, has, previews, given), replace(parameters, recipe=recipe.name)
