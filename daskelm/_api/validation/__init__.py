"""Scores on samples that a model has not seen."""
