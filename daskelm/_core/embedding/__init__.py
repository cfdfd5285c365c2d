"""From normalised genes to the members' inputs."""
