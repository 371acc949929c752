"""Moving outlier channels' magnitude from activations, which share one scale, into weights.

Channel c is divided by s = aᵅ / w¹⁻ᵅ, where a is its largest activation and w the largest weight
that reads it, both relative to their neighbours' (as in SmoothQuant). A depthwise filter has a
scale of its own, so before one s = a. The float model is unchanged.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from modelpress.api import Array, Builder, Graph, Node, Value, is_depthwise
from modelpress_plugins.compression.quantize.channels import ScaleGroup, find_groups

QUIETEST = 1 / 32
"""A channel counts as adding at least this share of what the strongest one adds to the result: one
that calibration hardly saw may yet wake up."""

OUTLIER = 3.0
"""How far the loudest channel of a sequence must exceed the median to be worth a multiplication."""

DEPTHWISE_GAIN, OTHER_GAIN = 1.4, 4.0
"""By what factor a multiplication elsewhere must lower a layer's noise. Before a depthwise layer it
is cheap: kernels that round apply it on the way, and a layer in float takes it into its scales."""

SHARES_BELOW_ZERO = (1 / 2, 1 / 3, 1 / 5, 1 / 9, 1 / 17)


class ChannelRanges:
    """Each channel's lowest and highest activation, for the values of these groups."""

    def __init__(self, groups: Sequence[ScaleGroup]) -> None:
        self._axes = {value: group.axis(value) for group in groups for value in group.values}
        self.by_name: dict[str, Array] = {}
        self._latest: tuple[Value | None, Array] = None, np.zeros(0)

    def widen(self, value: Value, array: Array) -> Array | None:
        """Return this array's own, if it is one of those values."""
        if value not in self._axes or not array.size:
            return None
        node, (before, extremes), axis = value.producer, self._latest, self._axes[value]
        is_rectified = node and node.op == "relu" and node["input"] is before
        if is_rectified and before and self._axes[before] == axis:
            low, high = np.maximum(extremes, 0)
        else:
            low, high = _extremes(array, axis)
        self._latest = value, np.stack([low, high])
        known = self.by_name.get(value.name, (low, high))
        self.by_name[value.name] = np.stack([np.fmin(low, known[0]), np.fmax(high, known[1])])
        return self._latest[1]


def _extremes(array: Array, axis: int) -> tuple[Array, Array]:
    """Of each channel. NumPy is slow on short rows, so several positions are laid side by side."""
    channels, last = array.shape[axis], np.moveaxis(array, axis, -1)
    if last.flags.c_contiguous:
        wide = last.reshape(-1, channels * math.gcd(array.size // channels, 16))
        return wide.min(0).reshape(-1, channels).min(0), wide.max(0).reshape(-1, channels).max(0)
    others = tuple(range(array.ndim - 1))
    return last.min(others), last.max(others)


class Rescaling(NamedTuple):
    """Each channel becomes (x - centre) / factor."""

    factors: Array
    centres: Array | None
    gain: float
    """By what factor the noise in the readers' results should fall."""
    has_outliers: bool


class Smoothed(NamedTuple):
    graph: Graph
    divisors: Mapping[str, Array] | None
    """What each weight's input channels were divided by. None if some were also moved."""


def smoothed(
    graph: Graph, weights: set[str], seen: Mapping[str, Array], alpha: float, everywhere: bool
) -> Smoothed | None:
    """Nodes are added for gates and sequences, where they cost little, and only else `everywhere`.

    None if nothing changes or, with `everywhere`, if that makes no difference.
    """
    graph, is_new, is_moved = graph.copy(), False, False
    divisors: dict[str, Array] = {}
    for group in find_groups(graph, weights):
        if not all(v.name in seen and np.isfinite(seen[v.name]).all() for v in group.values):
            continue
        if graph.scheme and graph.scheme.integer_only and _splits_integers(group):
            continue
        spans = {value: seen[value.name] for value in group.values}
        plain = _rescaling(group, spans, alpha, None)
        is_free = group.writers or group.gate
        chosen = plain if is_free or (group.last_axis and plain.has_outliers) else None
        is_new |= bool(chosen) and not everywhere
        if everywhere and not is_free:
            centred = _rescaling(group, spans, alpha, _centres(group, spans[group.values[0]]))
            least = DEPTHWISE_GAIN if all(map(is_depthwise, group.readers)) else OTHER_GAIN
            if centred.gain > OTHER_GAIN * plain.gain:
                chosen, is_new = centred, True
            elif not chosen and plain.gain > least:
                chosen, is_new = plain, True
        if chosen:
            _rescale(group, chosen.factors, chosen.centres, spans)
            divisors |= {node["weight"].name: chosen.factors for node in group.readers}
            is_moved |= chosen.centres is not None
    return Smoothed(graph, None if is_moved else divisors) if is_new else None


def _splits_integers(group: ScaleGroup) -> bool:
    """Whether a multiplication would stand after a layer that has already rounded its result.

    It cannot bring back what that lost, and an integer-only runtime would have to do it in float.
    """
    return not group.writers and (group.gate is not None or all(map(is_depthwise, group.readers)))


def _rescaling(
    group: ScaleGroup, spans: Mapping[Value, Array], alpha: float, centres: Array | None
) -> Rescaling:
    moved = [span if centres is None else span - centres for span in spans.values()]
    strength = np.max([_column_strength(node) for node in group.readers], axis=0)
    # Beside a ReLU the grid is one-sided, and the negative values before it say nothing of shape.
    is_rectified = any(value.producer and value.producer.op == "relu" for value in group.values)
    shares = (1 / 2,) if is_rectified else SHARES_BELOW_ZERO
    loudness = np.max([_loudness(span, strength, shares) for span in moved], axis=0)
    factors = _factors(loudness, strength, 1.0 if all(map(is_depthwise, group.readers)) else alpha)
    before = np.linalg.norm(strength) * np.abs(spans[group.values[0]]).max()
    after = np.linalg.norm(strength * factors) * np.abs(moved[0] / factors).max()
    peaks = _relative(np.abs(moved[0]).max(0))
    gain = float(before / after) if after else 1.0
    return Rescaling(factors, centres, gain, OUTLIER * np.median(peaks) <= 1)


def _factors(loudness: Array, strength: Array, alpha: float) -> Array:
    least = QUIETEST * (loudness * strength).max() or 1.0
    louder = np.maximum(loudness, least / strength.clip(least / QUIETEST))
    stronger = np.maximum(strength, least / loudness.clip(least / QUIETEST))
    factors = louder**alpha / stronger ** (1 - alpha)
    return (factors / np.median(factors)).astype(np.float32)


def _loudness(span: Array, strength: Array, shares: Sequence[float]) -> Array:
    """The channels' ranges, as multiples of the range whose shape adds the least noise to them all.

    After hard swish, loud channels are nearly all positive, and quiet ones are not.
    """
    below, above = np.maximum(-span[0], 0), np.maximum(span[1], 0)
    widths = [np.maximum(below / share, above / (1 - share)) for share in shares]
    return _relative(min(widths, key=lambda width: np.linalg.norm(width * strength)))


def _centres(group: ScaleGroup, span: Array) -> Array | None:
    """What to subtract from channels that lie far from zero, which every grid must hold.

    The readers' biases take it up. Those of a padded convolution cannot, as it pads with zeros.
    """
    low, high = span
    is_far = np.maximum(low, -high) > OUTLIER * (high - low)
    is_padded = any(any(node.args.get("padding", ())) for node in group.readers)
    if is_padded or not is_far.any():
        return None
    return np.where(is_far, (low + high) / 2, 0).astype(np.float32)


def _relative(magnitudes: Array) -> Array:
    return magnitudes / np.maximum(magnitudes.max(-1, keepdims=True), 1e-30)


def _by_group(node: Node) -> Array:
    """The weight as (group, output, input, tap)."""
    weight = node["weight"].data
    groups = node.args.get("groups", 1)
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _column_strength(node: Node) -> Array:
    """For each input channel, how much of their rows' ranges its weights take up."""
    if is_depthwise(node):  # Here it is how much they amplify.
        return _relative(np.sqrt(np.square(_by_group(node)).sum((1, 2, 3))))
    rows = _relative(np.abs(_by_group(node)).max(3))
    return _relative(np.sqrt(np.square(rows).mean(1)).ravel())


def _rescale(
    group: ScaleGroup, factors: Array, centres: Array | None, spans: Mapping[Value, Array]
) -> None:
    for node in group.readers:
        weight = _by_group(node)
        if centres is not None:
            taken = (weight * centres.astype(np.float64).reshape(len(weight), 1, -1, 1)).sum((2, 3))
            bias = taken.ravel() + (0 if node["bias"] is None else node["bias"].data)
            node.update(bias=_constant(node, bias, "bias"))
        scaled = weight * factors.reshape(len(weight), 1, -1, 1)
        node["weight"].data = scaled.reshape(node["weight"].shape)
    for node in group.writers:
        for parameter in filter(None, (node["weight"], node["bias"])):
            parameter.data = parameter.data / factors.reshape(-1, *[1] * (parameter.rank - 1))
    for value, span in spans.items():
        if not group.writers:
            value = _divide(group, factors, centres)
        low, high = (span if centres is None else span - centres) / factors
        value.range = (float(low.min()), float(high.max()))


def _divide(group: ScaleGroup, factors: Array, centres: Array | None) -> Value:
    """Add the nodes that the group lacks writers for, and return what its readers now read."""
    (value,), gate = group.values, group.gate
    users = [value.producer] if gate and value.producer else group.readers
    builder, divided = Builder.at(users[0]), gate or value
    shape = (-1, *[1] * (value.rank - 1 - group.axis(value)))
    if centres is not None:
        shifts = _constant(users[0], -centres.reshape(shape), "centring")
        divided = builder.op("add", input=divided, other=shifts)
    gains = _constant(users[0], 1 / factors.reshape(shape), "smoothing")
    divided = builder.op("mul", input=divided, other=gains)
    (gate or value).replace_uses(divided, users)
    return value if gate else divided


def _constant(node: Node, array: Array, purpose: str) -> Value:
    return Builder.at(node).graph.constant(array.astype(np.float32), f"{node.layer}.{purpose}")
