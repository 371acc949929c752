"""Reading a model's output as a score per class."""

import numpy as np

from modelpress.errors import InputError
from modelpress.ir.types import Array

SMALLEST_PROBABILITY = 1e-12
"""Stands in for a probability that a build rounded to zero, whose divergence would be infinite."""


def class_scores(output: Array, class_axis: int | None = None) -> Array | None:
    """The output as [sample, class], or None if it is no such thing."""
    if output.dtype.kind != "f":
        return None
    if class_axis is not None:
        if not -output.ndim <= class_axis < output.ndim:
            raise InputError(f"class_axis is {class_axis}, and the output has {output.ndim} axes.")
        return np.moveaxis(output, class_axis, -1).reshape(-1, output.shape[class_axis])
    long_axes = [size for size in output.shape[1:] if size > 1]
    return output.reshape(-1, long_axes[0]) if len(long_axes) == 1 else None


def kl_divergence(source: Array, build: Array) -> Array:
    """KL(source ‖ build) in nats for each row of scores, be they logits or probabilities."""
    scores = np.stack([source, build]).astype(np.float64)
    # A second softmax would flatten probabilities, and hide nearly all of the difference.
    if source.min() >= 0 and np.allclose(scores[0].sum(1), 1, atol=1e-3):
        scores = np.log(np.maximum(scores, SMALLEST_PROBABILITY))
    scores -= scores.max(2, keepdims=True)
    expected, actual = scores - np.log(np.exp(scores).sum(2, keepdims=True))
    return (np.exp(expected) * (expected - actual)).sum(1)
