"""Build folders, and running them in worker processes."""
