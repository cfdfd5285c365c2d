"""From the settings and the shape of the data to one frozen plan, with its need of memory."""
