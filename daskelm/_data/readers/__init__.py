"""One module for each family of formats. `formats` lists them, and chooses among them."""
