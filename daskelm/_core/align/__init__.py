"""Batch effects: measuring them, and taking them off."""
