"""The Extreme Learning Machines, their training and their vote."""
