"""From labelled data to a model: checks, then a plan, a graph and a run."""
