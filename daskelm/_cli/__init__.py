"""The command line. Numerical libraries are imported inside the commands, so that help is instant."""
