"""Scores, their intervals, and what would make them untrue."""
