"""Logging runs to MLflow, and registering builds there."""
