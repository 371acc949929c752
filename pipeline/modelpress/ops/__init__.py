"""Op traits by family, and what builds and runs a graph with them."""
