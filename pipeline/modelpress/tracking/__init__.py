"""Holds the loader that registered MLflow models name."""
