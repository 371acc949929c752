"""Stages from builds to metrics."""
