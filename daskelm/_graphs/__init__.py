"""From a plan to Dask tasks. A task is a read and a function of `_core`."""
