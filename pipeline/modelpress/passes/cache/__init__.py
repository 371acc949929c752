"""From the graph of a model that generates to one that keeps its keys and values."""
