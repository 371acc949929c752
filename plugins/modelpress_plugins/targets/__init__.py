"""Stages from a graph to a build, each with its runtime."""
