"""Hashing files, writing them atomically, and reading versioned JSON."""
