"""The stage cache and its keys."""
