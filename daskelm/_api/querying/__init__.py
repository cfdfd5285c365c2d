"""From a model and a query to calls."""
