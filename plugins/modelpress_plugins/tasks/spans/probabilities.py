"""Log probabilities from logits, and the divergence between two sets of them."""

import numpy as np

from modelpress.api import Array


def log_softmax(scores: Array) -> Array:
    with np.errstate(invalid="ignore"):  # A ruined candidate of `quantize` may give NaN.
        return scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)


def divergence(source: Array, build: Array) -> Array:
    """KL(source ‖ build) along the last axis, from log probabilities."""
    gaps = np.subtract(source, build, out=np.zeros_like(source), where=source > -np.inf)
    return np.maximum((np.exp(source) * gaps).sum(-1), 0)  # Rounding can take it below zero.
