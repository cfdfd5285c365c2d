"""Write data as a store, and simulate some."""

from typing import Any

import numpy as np

from daskelm._api.data.dataset import Dataset
from daskelm._api.data.objects import contents_of
from daskelm._api.describing.summary import Summary, describe_contents
from daskelm._api.files import check_output
from daskelm._data.contents import Hints
from daskelm._data.simulation import simulated_contents
from daskelm._data.stores import writer as store_writer
from daskelm._data.stores.publishing import check_replaceable, publishing
from daskelm._errors import redact
from daskelm._files import Location, resolve
from daskelm._graphs.conversion import add_row_lengths, add_writing
from daskelm._graphs.graph import Graph
from daskelm._runtime.choosing import running_on


def simulate(n_samples: int, n_genes: int, n_classes: int, *, density: float = 0.05, random_state: int = 0) -> Dataset:
    """Simulate sparse single-cell counts, of which the share ``density`` is not zero. They are drawn as they are read.

    The classes, in the sample column ``label``, are uneven and overlap. The gene column ``marker_of`` names the class
    in which a gene is raised.

    Examples
    --------
    >>> import daskelm
    >>> daskelm.simulate(1_000_000, 20_000, 30).shape
    (1000000, 20000)
    """
    return Dataset(lambda _: simulated_contents(n_samples, n_genes, n_classes, density, random_state), Hints())


def convert(X: Any, store: Location, *, layer: Any = None, overwrite: bool = False, verbose: bool = False) -> Summary:
    """Write one data set and its annotations as a chunked, checksummed zarr store, which workers read in parallel.

    ``X`` and ``layer`` are as for `ELMEnsembleClassifier.fit`. An earlier store is replaced only with ``overwrite``,
    and never from itself. It returns a `Summary` of what was ``read``, and where it was ``written_to``.

    Examples
    --------
    >>> import daskelm
    >>> summary = daskelm.convert(daskelm.simulate(100, 50, 3), "cells.zarr")
    >>> daskelm.open_dataset("cells.zarr").shape
    (100, 50)
    """
    contents = contents_of(X, Hints(), layer)
    matrix, indptr, target = contents.matrix, None, resolve(store)
    # A notebook may write again a store that it has read, but not from that store itself.
    if contents.source == target or not check_replaceable(target, overwrite):
        check_output(store, "store", overwrite=overwrite)
    # Sending the values to workers would cost more than writing them from here.
    with running_on(contents, "Writing", verbose=verbose, here=not matrix.is_portable) as runner:
        if matrix.is_sparse:
            # Where each row's entries go must be known before tasks can own chunks of entries.
            lengths = runner.compute(graph := Graph(), add_row_lengths(graph, matrix))
            indptr = np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)
        with publishing(target, overwrite) as location:
            description = store_writer.create_arrays(
                location, contents, indptr, store_writer.chunk_rows(matrix.shape[1])
            )
            runner.compute(graph := Graph(), add_writing(graph, matrix, indptr, location))
            store_writer.mark_complete(location, description)
    return Summary(read=describe_contents(contents), written_to=redact(target))
