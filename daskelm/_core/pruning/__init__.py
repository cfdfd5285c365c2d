"""How the members differ, and which are kept."""
