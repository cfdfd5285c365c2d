"""Whatever the user passes as data, as the contents and targets of the data layer."""
