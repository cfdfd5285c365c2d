"""The names of genes: choosing, matching and merging them."""
