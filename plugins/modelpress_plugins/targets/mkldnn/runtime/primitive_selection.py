"""Which of the ops between layers run through oneDNN's C interface.

oneDNN does not keep infinities and NaNs as torch does, so a float op is taken only straight after
a layer, where a fused op would lose them too.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import torch

from modelpress.api import Node, Value
from modelpress_plugins.targets.mkldnn import dialect, rules
from modelpress_plugins.targets.mkldnn.post_ops import POST_OPS, Site
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Post, settings_of
from modelpress_plugins.targets.mkldnn.runtime.primitives import attention, steps
from modelpress_plugins.targets.mkldnn.runtime.primitives.descriptions import PrimitiveOp

LARGEST_AVERAGE = 4096
"""oneDNN adds a window's pixels one by one in float32, so the error grows with their number."""

ATTENTION = "scaled_dot_product_attention"
ONLY_FLOAT32 = (ATTENTION, "layer_norm")
"""On bfloat16 their steps would refuse, and with them the whole segment."""

Found = tuple[PrimitiveOp, list[Value]] | None
"""The step and its operands."""


def _from_layer(value: Value) -> bool:
    return value.producer is not None and value.producer.op == dialect.RUN


def _is_image(value: Value) -> bool:
    return value.rank == 4 and _from_layer(value)


def _is_reorder_for_narrowing(node: Node | None) -> bool:
    """The narrowing then does both in one pass."""
    user = node.output.sole_user if node is not None and node.op == dialect.REORDER else None
    return user is not None and user.op in dialect.NARROWING


def _convert(dtype: torch.dtype, node: Node) -> Found:
    x, options = node["input"], settings_of(node, "input")
    if _is_reorder_for_narrowing(x.producer):
        options["order"] = rules.axes_of(x.producer["format"])
    return partial(steps.convert, dtype=dtype, **options), [x]


def _dequantize(node: Node) -> Found:
    return partial(steps.dequantize, **settings_of(node, "input")), [node["input"]]


def _reorder(node: Node) -> Found:
    if _is_reorder_for_narrowing(node):
        return steps.unchanged, [node["input"]]
    return partial(steps.reorder, order=rules.axes_of(node["format"])), [node["input"]]


def _is_sequence(value: Value) -> bool:
    """Whether its layout is plain, as a linear layer or attention made it."""
    maker = value.producer
    if maker is not None and maker.op == "permute" and maker["dims"] == [0, 2, 1, 3]:
        return _is_attended(maker["input"])
    return (
        _from_layer(value) and maker is not None and dialect.layer_args(maker)["weight"].rank == 2
    )


def _reshape(node: Node) -> Found:
    """Into heads, or of an image of one pixel, as before a classifier. Others might need a copy."""
    x = node["input"]
    if not (x.shape[2:] == (1, 1) or _is_sequence(x)) or not node.output.type.is_static:
        return None
    return partial(steps.reshape, shape=cast(Sequence[int], node.output.shape)), [x]


def _permute(node: Node) -> Found:
    x = node["input"]
    fits = _is_in_heads(x) or _is_attended(x)
    return (partial(steps.permute, dims=node["dims"]), [x]) if fits else None


def _is_in_heads(value: Value) -> bool:
    maker = value.producer
    if maker is None or maker.op != "reshape" or not value.type.is_static:
        return False
    return _from_layer(maker["input"]) and _is_sequence(maker["input"])


def _attention(node: Node) -> Found:
    """Straight after its projections, and with so few scores that the batch need not be parted."""
    heads, mask = [node[name] for name in ("query", "key", "value")], node["attn_mask"]
    makers = [x.producer for x in heads]
    if not all(x and x.op == "permute" and _is_in_heads(x["input"]) for x in makers):
        return None
    query, key, value = (x.shape for x in heads)
    scores = math.prod(query[:3]) * key[2]
    if not query[:2] == key[:2] == value[:2] or scores > attention.MOST_SCORES:
        return None
    # A mask is checked before the segment runs, so the segment must not make it.
    maker = mask and mask.producer
    if (mask and mask.rank != 4) or (maker and (_from_layer(mask) or primitive_op_of(maker))):
        return None
    return partial(attention.attention, scale=node["scale"]), [*heads, *[mask] * bool(mask)]


def _is_attended(value: Value) -> bool:
    maker = value.producer
    return maker is not None and maker.op == ATTENTION and _attention(maker) is not None


def _layer_norm(node: Node) -> Found:
    operands = [node[name] for name in ("input", "weight", "bias")]
    if None in operands or node["weight"].rank != 1 or not _is_sequence(node["input"]):
        return None
    return partial(steps.layer_norm, eps=node["eps"]), operands


def _max_pool(node: Node) -> Found:
    """oneDNN starts from the lowest finite float, so a window of -inf, as from a mask, gives it."""
    x = node["input"]
    unmasked = x.dtype == "uint8" or (_is_image(x) and not x.producer.args.get("binary"))
    if node["dilation"] != [1, 1] or node["ceil_mode"] or not unmasked:
        return None
    window = {name: node[name] for name in ("kernel_size", "stride", "padding")}
    return partial(steps.max_pool, **window), [x]


def _average(node: Node) -> Found:
    x = node["input"]
    if not _is_image(x) or not all(isinstance(size, int) for size in x.shape[2:]):
        return None
    if node.op == "mean":
        whole = node["keepdim"] and node["dims"] == [2, 3]
    else:
        whole = node["output_size"] == [1, 1]
    small = math.prod(x.shape[2:]) <= LARGEST_AVERAGE
    return (steps.global_average, [x]) if whole and small else None


def _scale_channels(node: Node) -> Found:
    for x, gains in (node["input"], node["other"]), (node["other"], node["input"]):
        if _is_image(x) and gains.shape == (*x.shape[:2], 1, 1) and gains.dtype == x.dtype:
            return steps.scale_channels, [x, gains]
    return None


def _with_row(node: Node) -> Found:
    """The offsets and gains that smoothing puts into a squeeze-and-excite block."""
    x, row = node["input"], node["other"]
    fits = x.shape[2:] == (1, 1) and row.shape in (x.shape[1:], (1, *x.shape[1:]))
    if not fits or row.data is None or not x.dtype == row.dtype == "float32":
        return None
    return partial(steps.with_row, op=node.op), [x, row]


def _activation(node: Node) -> Found:
    x, post_op = node["input"], POST_OPS[node.op]
    arguments = [node[name] for name in post_op.arguments]
    if not _from_layer(x) or post_op.filter(Site("linear", "fp32", x.rank, 1), *arguments):
        return None
    return partial(steps.activation, post=Post(op=node.op, arguments=arguments)), [x]


_FINDERS: dict[str, Callable[[Node], Found]] = {
    dialect.QUANTIZE: partial(_convert, torch.uint8),
    dialect.DEQUANTIZE: _dequantize,
    dialect.TO_BF16: partial(_convert, torch.bfloat16),
    dialect.TO_FLOAT: partial(_convert, torch.float32),
    dialect.REORDER: _reorder,
    "reshape": _reshape,
    "permute": _permute,
    ATTENTION: _attention,
    "layer_norm": _layer_norm,
    "max_pool": _max_pool,
    "mean": _average,
    "adaptive_avg_pool": _average,
    "add": _with_row,
    "mul": lambda node: _scale_channels(node) or _with_row(node),
    **dict.fromkeys(POST_OPS, _activation),
}


def primitive_op_of(node: Node) -> Found:
    found = _FINDERS[node.op](node) if node.op in _FINDERS else None
    # An argument that is computed at run time is not among a step's operands.
    whole = found and {*found[1], node.args.get("gains")} >= set(node.inputs)
    return found if whole else None
