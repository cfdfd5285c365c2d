"""Write a query's lazy calls as a zarr store, from the workers."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import zarr

from daskelm._api.querying.calls import Thresholds
from daskelm._api.querying.lazy import lazy_calls
from daskelm._api.querying.notices import COUNTED
from daskelm._api.querying.query import Query
from daskelm._data.blocks import naming_bad_values
from daskelm._data.stores.description import CALLS, FORMAT_VERSION, MARKER
from daskelm._data.stores.publishing import publishing
from daskelm._data.stores.zarr_access import zarr_store
from daskelm._errors import DataError


def write_store(query: Query, thresholds: Thresholds, target: str, overwrite: bool, verbose: bool) -> Counter[Any]:
    """Return the numbers of samples by label, call and reason."""
    query = query.with_alignments(verbose=verbose)
    counts: Counter[tuple[Any, ...]] = Counter()
    with publishing(target, overwrite) as location, naming_bad_values(query.contents):
        store = zarr_store(location, read_only=False)
        lazy_calls(query, thresholds, COUNTED).to_zarr(store, mode="w-", consolidated=False, zarr_format=3)
        group: Any = zarr.open_group(store, mode="r+")
        arrays = {name: group[name] for name in ("label", "call", "reason", "confidence", *COUNTED)}
        totals = Counter[str]()
        for start, stop in query.layout.blocks:
            block = pd.DataFrame({name: array[start:stop].tolist() for name, array in arrays.items()})
            # zarr reads a chunk that is not there as NaN.
            if np.isnan(block["confidence"]).any():
                raise DataError(f"What the workers wrote to {target} is not here. Choose a place that all can reach.")
            counts.update(block.value_counts(["label", "call", "reason"]).to_dict())
            totals.update(block[list(COUNTED)].sum().to_dict())
        # These were written only so that the warnings of an eager run can be given.
        for name in COUNTED:
            del group[name]
        group.attrs[MARKER] = {"format_version": FORMAT_VERSION, "holds": CALLS}
    query.warn_of(totals)
    query.note_unlike(sum(n for (*_, reason), n in counts.items() if reason == "unlike training"), thresholds)
    return counts
