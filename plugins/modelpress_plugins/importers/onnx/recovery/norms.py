"""Layer norm, which opsets before 17 spell out, and group norm, which exporters still do."""

import math

import numpy as np

from modelpress.api import Array, Builder, Node, Op, Value, rewrite
from modelpress_plugins.importers.onnx.recovery.matching import (
    made_by,
    number_in,
    only_made_by,
    operand_of,
)

_NORMS = ("layer_norm", "group_norm")


def _centred(value: Value) -> tuple[Value, list[int]] | None:
    """x and the axes, for x - mean(x)."""
    difference = made_by(value, "sub")
    mean = difference and made_by(difference["other"], "mean")
    if (
        not difference
        or not mean
        or mean["input"] is not difference["input"]
        or not mean["keepdim"]
    ):
        return None
    return mean["input"], mean["dims"]


def _squared(value: Value) -> Value | None:
    product = made_by(value, "mul")
    is_square = product is not None and product["input"] is product["other"]
    return product["input"] if product and is_square else operand_of(value.producer, "pow", 2)


@rewrite(pattern=Op(("div", "mul")))
def layer_norm(builder: Builder, node: Node) -> Value | None:
    """d / sqrt(mean(d * d) + eps) over the last axes, where d = x - mean(x)."""
    for difference, deviation in [node.inputs, node.inputs[::-1]][: 1 + (node.op == "mul")]:
        root = made_by(deviation, "sqrt" if node.op == "div" else "rsqrt")
        total = root and made_by(root["input"], "add")
        variance = total and made_by(total["input"], "mean")
        if not (total and variance and (centred := _centred(difference))):
            continue
        (x, dims), base = centred, _squared(variance["input"])
        eps, sizes = number_in(total["other"], x.rank), x.shape[dims[0] :]
        agrees = base and _centred(base) == centred and variance["dims"] == dims
        are_last = len(sizes) == len(dims) and all(isinstance(size, int) for size in sizes)
        if agrees and variance["keepdim"] and are_last and eps is not None:
            settings = {"normalized_shape": sizes, "weight": None, "bias": None, "eps": eps}
            return builder.op("layer_norm", input=x, **settings)
    return None


@rewrite(pattern=Op("reshape", input=Op("group_norm", input=Op("reshape"))))
def group_norm(builder: Builder, back: Node, norm: Node, apart: Node) -> Value | None:
    """An instance norm of x as [batch, groups, rest], without weights of its own."""
    x, groups = apart["input"], norm["num_groups"]
    weight, bias = (_constant(norm[name]) for name in ("weight", "bias"))
    if weight is None or bias is None or (weight != 1).any() or bias.any() or x.rank < 3:
        return None
    sizes = [
        size.producer.args if isinstance(size, Value) and size.producer else size
        for size in back["shape"]
    ]
    same = [
        (old is not None and old == new) or size == {"input": x, "dim": dim}
        for dim, (old, new, size) in enumerate(zip(x.shape, back.output.shape, sizes, strict=False))
    ]
    is_whole = isinstance(x.shape[1], int) and x.shape[1] % groups == 0
    keeps_batch = x.shape[0] is not None and apart.output.shape[:2] == (x.shape[0], groups)
    if not (all(same) and back.output.rank == x.rank and is_whole and keeps_batch):
        return None
    settings = {"num_groups": groups, "weight": None, "bias": None, "eps": norm["eps"]}
    return Builder(builder.block, back, norm.scope).op("group_norm", input=x, **settings)


def _constant(value: Value | None) -> Array | None:
    """Its elements, also if it is a reshaped or repeated weight."""
    if value is None or value.data is not None:
        return None if value is None else value.data
    node = made_by(value, "unsqueeze", "squeeze", "reshape")
    data = _constant(node["input"]) if node and value.type.is_static else None
    return None if data is None else data.reshape(np.array(value.shape, int))


def _as_parameter(builder: Builder, norm: Node, value: Value) -> Value | None:
    """The constant in the shape of the norm's own weights, if it has a number for each of those."""
    x = norm["input"]
    sizes = norm["normalized_shape"] if norm.op == "layer_norm" else [x.shape[1]]
    spread = sizes if norm.op == "layer_norm" else [*sizes, *[1] * (x.rank - 2)]
    data = _constant(value)
    if data is None or data.ndim > x.rank or list(data.shape[-len(spread) :]) != spread:
        return None
    if data.size != math.prod(sizes):
        return None
    if value.data is not None and list(value.shape) == sizes:
        return value
    return builder.graph.constant(data.reshape(sizes), value.name, value.parameter)


def _with_parameter(
    builder: Builder, node: Node, name: str, unset: tuple[str, ...]
) -> Value | None:
    for result, operand in (node.inputs, node.inputs[::-1]):
        norm = only_made_by(result, *_NORMS)
        if norm and all(norm[key] is None for key in unset):
            given = _as_parameter(builder, norm, operand)
            return given and Builder.at(norm).op(norm.op, **{**norm.args, name: given})
    return None


@rewrite(pattern=Op("mul"))
def norm_weight(builder: Builder, node: Node) -> Value | None:
    return _with_parameter(builder, node, "weight", ("weight", "bias"))


@rewrite(pattern=Op("add"))
def norm_bias(builder: Builder, node: Node) -> Value | None:
    return _with_parameter(builder, node, "bias", ("bias",))
