"""The `distill` stage: training a graph to answer as its source does."""
