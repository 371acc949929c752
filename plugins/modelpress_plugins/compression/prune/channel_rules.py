"""How channels pass through each op.

A rule returns False, before it records anything, for a node that it does not understand. All
that such a node reads keeps its channels, as does all that an op without a rule reads.
"""

from collections.abc import Callable, Sequence

import numpy as np

from modelpress.api import Array, Dim, Graph, Node, Value, element_count, ops_tagged
from modelpress_plugins.compression.prune.channel_groups import Trace, Track, key

Rule = Callable[[Node, Trace], bool]

FEWEST_GROUPS_TO_DROP = 4
"""A convolution with fewer groups loses the same positions of each, and not whole groups."""


def trace_channels(graph: Graph) -> Trace:
    trace = Trace()
    rules = {op: rule for tag, rule in BY_TAG.items() for op in ops_tagged(tag)} | RULES
    for node in graph.nodes:
        if node.op not in rules or not rules[node.op](node, trace):
            for value in node.reads:
                trace.pin(value)
    for value in graph.outputs:
        trace.pin(value)
    return trace


def _constant(node: Node, *arguments: str) -> bool:
    return all(node[name] is None or node[name].data is not None for name in arguments)


def convolution_or_linear(node: Node, trace: Trace) -> bool:
    axis = 1 if node.op == "convolution" else node["input"].rank - 1
    groups, transposed = node.args.get("groups", 1), node.args.get("transposed", False)
    if not _constant(node, "weight", "bias") or not isinstance(node["input"].shape[axis], int):
        return False
    size = node.output.shape[axis]
    assert isinstance(size, int)
    ins, outs = trace.along(node["input"], axis), trace.new(size)
    whole, divided = (ins, outs) if transposed else (outs, ins)
    trace.give(node.output, axis, outs)
    trace.cut(node, "weight", 0, whole)
    trace.cut(node, "bias", 0, outs)
    trace.made[key(node)] = outs
    if groups > 1 and (groups >= FEWEST_GROUPS_TO_DROP or groups in (len(ins), len(outs))):
        leaders = trace.bundle(ins, groups)
        trace.tie(leaders, trace.bundle(outs, groups))
        trace.resizes[key(node)] = lambda kept: {"groups": kept(leaders)}
        trace.factors[key(node)] = [outs]
        return True
    if groups > 1:
        for side in (ins.reshape(groups, -1), outs.reshape(groups, -1)):
            trace.tie(side, side[:1])
    trace.cut(node, "weight", 1, divided[: len(divided) // groups])
    trace.factors[key(node)] = [ins, outs]
    trace.mixed[key(node)] = Track(axis, ins)
    return True


def _data(node: Node) -> Value:
    """A torch operator names its first argument as it likes."""
    return node.args.get("input") or node.inputs[0]


def moving(new_axis: Callable[[Node, int], int | None]) -> Rule:
    """The rule of an op that takes its data's channels to a new axis, or mixes them (None)."""

    def rule(node: Node, trace: Trace) -> bool:
        others = node.inputs
        others.remove(_data(node))
        track = trace.of(_data(node))
        if track is None or (axis := new_axis(node, track.axis)) is None:
            return False
        for other in others:
            trace.pin(other)
        for output in node.outputs:
            trace.give(output, axis, track.channels)
        return True

    return rule


def along_other_axes(touched: Callable[[Node], Sequence[int]]) -> Rule:
    """The rule of an op that keeps its axes in place, and treats all but `touched` alike."""
    return moving(lambda node, axis: None if axis in touched(node) else axis)


pointwise = along_other_axes(lambda node: ())
spatial = along_other_axes(lambda node: range(2, _data(node).rank))
along_dim = along_other_axes(lambda node: [node["dim"]])


def _padded_axes(node: Node) -> list[int]:
    last = node["input"].rank - 1
    return [last - index // 2 for index, size in enumerate(node["pad"]) if size != 0]


def _normalized_axes(node: Node) -> range:
    return range(node["input"].rank - len(node["normalized_shape"]), node["input"].rank)


def per_channel(node: Node, trace: Trace) -> bool:
    """Batch normalization, PReLU, and group normalization, which loses whole groups."""
    track = trace.of(node["input"])
    names = [name for name, value in node.args.items() if isinstance(value, Value)]
    names.remove("input")
    if node.op == "prelu" and node["weight"].shape in ((), (1,)):
        return pointwise(node, trace)
    if track is None or track.axis != 1 or not _constant(node, *names):
        return False
    for name in names:
        trace.cut(node, name, 0, track.channels)
    if node.op == "group_norm":
        leaders = trace.bundle(track.channels, node["num_groups"])
        trace.resizes[key(node)] = lambda kept: {"num_groups": kept(leaders)}
    trace.give(node.output, *track)
    return True


def broadcasting(node: Node, trace: Trace, inner_axes: int = 0) -> bool:
    """Operands that meet index by index, on all but the last `inner_axes`, share channels."""
    operands = {name: value for name, value in node.args.items() if isinstance(value, Value)}
    tracks = [(track, v) for v in operands.values() if (track := trace.of(v))]
    wide = [(track.axis - v.rank, track.channels) for track, v in tracks if len(track.channels) > 1]
    if not wide:
        return False
    from_end, channels = wide[0]
    sizes = {n: v.shape[from_end] if v.rank >= -from_end else 1 for n, v in operands.items()}
    if -from_end <= inner_axes or not set(sizes.values()) <= {1, len(channels)}:
        return False
    for name, value in operands.items():
        if sizes[name] == 1:
            trace.pin(value)
        elif value.data is not None:
            trace.cut(node, name, value.rank + from_end, channels)
        else:
            trace.tie(channels, trace.along(value, value.rank + from_end))
    trace.give(node.output, node.output.rank + from_end, channels)
    trace.factors[key(node)] = [channels]
    return True


def elementwise(node: Node, trace: Trace) -> bool:
    return (pointwise if len(node.inputs) == 1 else broadcasting)(node, trace)


def batched_product(node: Node, trace: Trace) -> bool:
    """This is how attention loses whole heads."""
    return broadcasting(node, trace, inner_axes=2)


def _after_dropping(node: Node, axis: int) -> int | None:
    dims = node["dims"] if "dims" in node.args else [node["dim"]]
    if axis in dims or not dims:
        return None
    return axis if node.args.get("keepdim") else axis - sum(dim < axis for dim in dims)


def size(node: Node, trace: Trace) -> bool:
    track = trace.of(node["input"])
    return track is None or track.axis != node["dim"]


def cat(node: Node, trace: Trace) -> bool:
    parts = node["tensors"]
    track = next(filter(None, map(trace.of, parts)), None)
    if track is None or not all(isinstance(part.shape[track.axis], int) for part in parts):
        return False
    each = [trace.along(part, track.axis) for part in parts]
    if track.axis != node["dim"]:
        trace.tie(np.stack(each), track.channels)
        each = [track.channels]
    trace.give(node.output, track.axis, np.concatenate(each))
    return True


def split(node: Node, trace: Trace) -> bool:
    track = trace.of(node["input"])
    if track is None or track.axis != node["dim"]:
        return along_dim(node, trace)
    if not all(isinstance(size, int) for size in node["sizes"]):
        return False
    parts = np.split(track.channels, np.cumsum(node["sizes"])[:-1])
    for output, channels in zip(node.outputs, parts, strict=True):
        trace.give(output, track.axis, channels)
    trace.resizes[key(node)] = lambda kept: {"sizes": list(map(kept, parts))}
    return True


def slice_(node: Node, trace: Trace) -> bool:
    track = trace.of(node["input"])
    if track is None or track.axis != node["dim"]:
        return along_dim(node, trace)
    if len(node.inputs) > 1 or node["step"] != 1:
        return False
    start, end, _ = slice(node["start"], node["end"]).indices(len(track.channels))
    trace.give(node.output, track.axis, track.channels[start:end])
    to_start, to_end = track.channels[:start], track.channels[:end]
    trace.resizes[key(node)] = lambda kept: {"start": kept(to_start), "end": kept(to_end)}
    return True


def _give_resized(node: Node, trace: Trace, argument: str, axis: int, channels: Array) -> None:
    trace.give(node.output, axis, channels)
    if node[argument][axis] != -1:
        # The other sizes may be values, which belong to one copy of the graph.
        trace.resizes[key(node)] = lambda kept: {argument: {axis: kept(channels)}}


def expand(node: Node, trace: Trace) -> bool:
    track = trace.of(node["input"])
    if track is None:
        return False
    axis = track.axis + node.output.rank - node["input"].rank
    if node.output.shape[axis] != len(track.channels):
        return False
    _give_resized(node, trace, "size", axis, track.channels)
    return True


def _divides_in_three(shape: Sequence[Dim], count: int) -> bool:
    return len(shape) == 3 and shape[0] == 3 and 1 not in shape and element_count(shape) == count


def reshape(node: Node, trace: Trace) -> bool:
    """Follow channels to the output axis that starts where theirs does.

    Flattening makes that axis longer, and each channel then has several indices. Dividing into
    heads makes it shorter, and the channels of one index then go together. Dividing into three
    axes, as the one projection for queries, keys and values is, leads to the second.
    """
    track, old, new = trace.of(node["input"]), node["input"].shape, node.output.shape
    if track is None:
        return False
    before, onwards = old[: track.axis], element_count(old[track.axis :])
    for axis, length in enumerate(new):
        starts_alike = (onwards and onwards == element_count(new[axis:])) or (
            None not in before and before == new[:axis]
        )
        if not starts_alike or not isinstance(length, int) or length < 2:
            continue
        if length % len(track.channels) == 0:
            channels = track.channels.repeat(length // len(track.channels))
        elif _divides_in_three(new[axis:], len(track.channels)):
            axis += 1
            heads = element_count(new[axis : axis + 1])
            assert heads is not None
            by_head = track.channels.reshape(length, heads, -1).swapaxes(0, 1)
            channels = trace.bundle(by_head.ravel(), heads)
        elif len(track.channels) % length == 0:
            channels = trace.bundle(track.channels, length)
        else:
            return False
        _give_resized(node, trace, "shape", axis, channels)
        return True
    return False


BY_TAG = {"elementwise": elementwise, "pooling": spatial}
_RULES: dict[Rule, str] = {
    convolution_or_linear: "convolution linear",
    batched_product: "matmul scaled_dot_product_attention",
    per_channel: "batch_norm group_norm prelu",
    spatial: "interpolate",
    along_dim: "softmax log_softmax cumsum",
    along_other_axes(_padded_axes): "pad",
    along_other_axes(_normalized_axes): "layer_norm",
    along_other_axes(lambda node: node["dims"]): "flip",
    moving(_after_dropping): "mean sum amax amin squeeze select",
    moving(lambda node, axis: axis + (node["dim"] <= axis)): "unsqueeze",
    moving(lambda node, axis: node["dims"].index(axis)): "permute",
    size: "size",
    cat: "cat",
    split: "split",
    slice_: "slice",
    expand: "expand",
    reshape: "reshape",
}
RULES = {op: rule for rule, ops in _RULES.items() for op in ops.split()}
