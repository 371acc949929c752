"""Branches, loops, and the lists and dictionaries that they carry."""
