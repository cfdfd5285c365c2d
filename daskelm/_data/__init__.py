"""Matrices, their annotations, and the files that hold them."""
