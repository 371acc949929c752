"""Views and in-place writes, turned into new values."""
