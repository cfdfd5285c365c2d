"""Our own zarr stores, and strict access to those of other programs."""
