"""Weights in groups, with a grid chosen for each layer, and rounded one layer after another."""
