"""Write a matrix and its annotations as a store."""

from __future__ import annotations

import numpy as np

from daskelm._data.blocks import naming_bad_values
from daskelm._data.contents import Contents
from daskelm._data.stores import writer as store_writer
from daskelm._data.stores.publishing import check_replaceable, publishing
from daskelm._graphs.conversion import add_row_lengths, add_writing
from daskelm._graphs.graph import Graph
from daskelm._runtime.choosing import runner_showing


def write_store(contents: Contents, target: str, *, overwrite: bool = False, verbose: bool = False) -> None:
    matrix, indptr = contents.matrix, None
    check_replaceable(target, overwrite)
    # Sending the values to workers would cost more than writing them from here.
    with runner_showing("Writing", verbose=verbose, here=not matrix.is_portable) as runner, naming_bad_values(contents):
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
