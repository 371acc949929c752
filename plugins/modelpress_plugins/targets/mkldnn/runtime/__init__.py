"""Running a build: weights are prepacked, and the graph becomes a Python function."""
