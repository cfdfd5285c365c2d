"""A fitted ensemble and its file."""
