"""Data and models as text, tables and reports."""
