"""Stages that make a graph smaller or faster."""
