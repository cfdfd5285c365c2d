"""Restrict training to a panel of genes."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from daskelm._api.bad_values import naming_bad_values
from daskelm._core.arrays import Array
from daskelm._core.detection import Profile, detect_scale
from daskelm._core.recipes import Settings
from daskelm._data.annotations import has_ids, table_of
from daskelm._data.dataset import Contents
from daskelm._data.genes import match_genes
from daskelm._engine.blocks import read_probe
from daskelm._errors import DataError, listing


def on_panel(contents: Contents, labels: Array, settings: Settings, panel: Iterable[str]) -> tuple[Contents, Settings]:
    if isinstance(panel, str) or not isinstance(panel, Iterable):
        raise DataError(f"panel is {panel!r}; it must be a list of gene names.")
    if not has_ids(contents.genes):
        raise DataError(f"{contents.source} does not name its genes, so a panel cannot be chosen. Select its columns.")
    wanted = table_of(dict.fromkeys(map(str, panel)))
    matches = match_genes(wanted, contents.genes)
    absent = wanted.index[~np.isin(np.arange(len(wanted)), matches)]
    if len(absent) == len(wanted):
        raise DataError(
            f"None of the panel's genes ({listing(absent, 3)}) is in {contents.source} "
            f"({listing(contents.genes.index, 3)}). Name them as the data does."
        )
    if len(absent):
        warnings.warn(f"{len(absent):,} of the panel's genes are not in the data: {listing(absent)}.", stacklevel=4)
    if settings.scale == "auto":
        # The whole matrix shows its scale far better than a few chosen genes do.
        with naming_bad_values(contents):
            probe = read_probe(contents.matrix, np.flatnonzero(labels >= 0))
        settings = replace(settings, scale=detect_scale(probe, Profile.of(probe)))
    return contents.with_genes(np.flatnonzero(matches >= 0)), settings
