"""What kind of values a matrix holds, and how they are normalised."""
