"""The record of a run: MLflow and the reports."""
