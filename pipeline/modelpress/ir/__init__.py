"""The one graph: values, nodes and blocks, what makes them valid, and their file format."""
