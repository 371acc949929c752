"""Reading a model's output as a score per class."""

from collections.abc import Collection
from typing import Literal, TypeAlias

import numpy as np

from modelpress.errors import InputError
from modelpress.ir.graph import Node, Value
from modelpress.ir.types import Array
from modelpress.ops.origins import origins
from modelpress.ops.registry import ops_tagged

_CACHED_ELEMENTS = 50_000
"""So many scores at a time stay in the CPU's cache."""
SMALLEST_PROBABILITY = 1e-12
"""Stands in for a probability that a build rounded to zero, whose divergence would be infinite."""

ScoreKind: TypeAlias = Literal[
    "probabilities", "logits", "independent", "one_channel", "unit_vectors", "embedding", "features"
]

_SIGMOIDS = {"sigmoid", "hardsigmoid"}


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


def score_kind(output: Value, scores: Array) -> ScoreKind:
    """What a graph's output holds, going by its last ops and by some rows of `class_scores`.

    `independent` scores each lie between 0 and 1, as after a sigmoid, and `features` come from
    another activation or a table. `logits` is what is left, and may be a regression's result.
    """
    behind = _producers(output, {"interpolate", *ops_tagged("activation")})
    widths = [node["weight"].shape[0] for node in behind if node.op in ops_tagged("weighted")]
    if scores.shape[1] == 1 or output.rank < 2 or (output.rank > 2 and widths == [1]):
        return "one_channel"
    last = {node.op for node in _producers(output, ())}
    ops = {
        node.op
        for node in _producers(
            output, ops_tagged("pooling") | {"mean", "sum", "amax", "mul", "div", "sub"}
        )
    }
    is_bounded = scores.min() >= 0 and scores.max() <= 1
    if "log_softmax" in ops or (are_probabilities(scores) and not last <= _SIGMOIDS):
        return "probabilities"
    if is_bounded and ops & {*_SIGMOIDS, "reciprocal"}:
        return "independent"
    if np.allclose(np.linalg.norm(scores.astype(np.float64), axis=1), 1, atol=1e-3):
        return "unit_vectors"
    is_soft_capped = ops == {"tanh"} and np.abs(scores).max() > 1
    if (ops & ops_tagged("product") and not last & _SIGMOIDS) or is_soft_capped:
        return "logits"
    if ops & {"layer_norm", "group_norm", *ops_tagged("recurrent")}:
        return "embedding"
    if is_bounded and last == {"clamp"}:
        return "independent"
    return "features" if ops & {*ops_tagged("activation"), "embedding"} else "logits"


def _producers(output: Value, through: Collection[str]) -> list[Node]:
    return [value.producer for value in origins(output, through) if value.producer]


def are_probabilities(scores: Array) -> bool:
    """Whether each row of `class_scores` is a distribution already, as after a softmax."""
    return bool(scores.min() >= 0 and np.allclose(scores.sum(1, np.float64), 1, atol=1e-3))


def kl_divergence(source: Array, build: Array) -> Array:
    """KL(source ‖ build) in nats for each row of scores, be they logits or probabilities."""
    # A second softmax would flatten probabilities, and hide nearly all of the difference.
    takes_logs = are_probabilities(source)
    rows = max(1, _CACHED_ELEMENTS // source.shape[1])
    divergences = np.empty(len(source))
    for start in range(0, len(source), rows):
        scores = np.stack([side[start : start + rows] for side in (source, build)], dtype=float)
        if takes_logs:
            scores = np.log(np.maximum(scores, SMALLEST_PROBABILITY))
        scores -= scores.max(2, keepdims=True)
        weights = np.exp(scores)
        sums = weights.sum(2)
        gaps = np.vecdot(weights[0], scores[0] - scores[1]) / sums[0]
        divergences[start : start + rows] = gaps + np.log(sums[1] / sums[0])
    return divergences
