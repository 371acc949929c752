"""Moving outlier channels' magnitude from activations, which share one scale, into weights.

Channel c is divided by s = aᵅ / w¹⁻ᵅ, where a is its largest activation and w the largest weight
that reads it, both relative to their neighbours' (as in SmoothQuant). The float model is unchanged.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from modelpress.api import Array, Builder, Graph, Node, Value
from modelpress_plugins.compression.quantize.channels import ScaleGroup, find_groups

QUIETEST = 1 / 32
"""A channel counts as at least this loud: one that calibration hardly saw may yet wake up."""

OUTLIER = 3.0
"""How far the loudest channel must exceed the median to be worth a multiplication at run time."""


class ChannelRanges:
    """Each channel's lowest and highest activation, for the values of these groups."""

    def __init__(self, groups: Sequence[ScaleGroup]) -> None:
        self._axes = {value: group.axis(value) for group in groups for value in group.values}
        self.by_name: dict[str, Array] = {}

    def add(self, value: Value, array: Array) -> None:
        if value in self._axes and array.size:
            others = tuple(axis for axis in range(array.ndim) if axis != self._axes[value])
            low, high = array.min(others), array.max(others)
            known = self.by_name.get(value.name, (low, high))
            self.by_name[value.name] = np.stack([np.fmin(low, known[0]), np.fmax(high, known[1])])


def smoothed(graph: Graph, weights: set[str], seen: Mapping[str, Array], alpha: float) -> Graph:
    graph = graph.copy()
    for group in find_groups(graph, weights):
        if not all(v.name in seen and np.isfinite(seen[v.name]).all() for v in group.values):
            continue
        loudness = np.max([_relative(np.abs(seen[v.name]).max(0)) for v in group.values], axis=0)
        if not group.writers and OUTLIER * np.median(loudness) > 1:
            continue
        strength = np.max([_column_strength(node) for node in group.readers], axis=0)
        factors = loudness.clip(QUIETEST) ** alpha / strength.clip(QUIETEST) ** (1 - alpha)
        _rescale(group, (factors / np.median(factors)).astype(np.float32), seen)
    return graph


def _relative(magnitudes: Array) -> Array:
    return magnitudes / np.maximum(magnitudes.max(-1, keepdims=True), 1e-30)


def _by_group(node: Node) -> Array:
    """The weight as (group, output, input, tap)."""
    weight = node["weight"].data
    groups = node.args.get("groups", 1)
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _column_strength(node: Node) -> Array:
    """For each input channel, how much of their rows' ranges its weights take up."""
    rows = _relative(np.abs(_by_group(node)).max(3))
    return _relative(np.sqrt(np.square(rows).mean(1)).ravel())


def _rescale(group: ScaleGroup, factors: Array, seen: Mapping[str, Array]) -> None:
    for node in group.readers:
        weight = _by_group(node)
        scaled = weight * factors.reshape(len(weight), 1, -1, 1)
        node["weight"].data = scaled.reshape(node["weight"].shape)
    for node in group.writers:
        for parameter in filter(None, (node["weight"], node["bias"])):
            parameter.data = parameter.data / factors.reshape(-1, *[1] * (parameter.rank - 1))
    for value in group.values:
        low, high = seen[value.name] / factors
        if not group.writers:
            builder = Builder.at(group.readers[0])
            inverse = builder.graph.constant(1 / factors, f"{group.readers[0].layer}.smoothing")
            original, value = value, builder.op("mul", input=value, other=inverse)
            original.replace_uses(value, group.readers)
        value.range = (float(low.min()), float(high.max()))
