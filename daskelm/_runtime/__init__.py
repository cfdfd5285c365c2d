"""Running a graph: schedulers, sending its inputs, checkpoints and progress."""
