"""Calling stages: alone, or as the steps of a plan."""
