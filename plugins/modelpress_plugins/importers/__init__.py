"""Stages from a model to a graph."""
