"""Task graphs and the schedulers that run them."""
