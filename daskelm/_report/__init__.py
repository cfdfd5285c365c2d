"""Figures and the HTML report. `findings`, `repeating` and `tables` work without matplotlib."""
