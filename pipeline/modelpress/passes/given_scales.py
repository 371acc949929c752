"""Turning a model that brings its own scales into a quantized graph that keeps them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modelpress.errors import StageError
from modelpress.host.registry import registry
from modelpress.host.schemes import GridSpec, Scheme
from modelpress.ir.graph import Graph, Node, Value
from modelpress.ir.types import Array, QuantizedWeight
from modelpress.ops.builder import Builder
from modelpress.passes.dead_code import remove_dead_code
from modelpress.passes.quantizers import is_quantized

_KEEP_A_GRID = frozenset(
    {"relu", "max_pool", "reshape", "permute", "squeeze", "unsqueeze", "slice", "split", "select"}
)
"""Ops whose results lie on their input's grid."""

_LARGEST_PAIR = 128
"""Two weights with this sum, times 255, still fit the 16 bits of x86 without VNNI."""


class WeightGrid(NamedTuple):
    """The integers that a model rounds a weight to: real = (integer - zero_point) * scale."""

    scale: Array
    """Positive, in any shape that broadcasts against the weight."""
    zero_point: Array
    """Integers, in any shape that broadcasts against the weight."""
    quant_min: int
    """The lowest integer."""
    quant_max: int
    """The highest integer."""


def keep_scales(graph: Graph, weights: Mapping[Value, WeightGrid] | None = None) -> bool:
    """Give a float graph integer weights, ranges and a scheme from the model's own quantizers.

    Those are its `fake_quantize` nodes, and the grids in `weights`, to which those constants are
    rounded. The nodes on activations stay, so the graph computes what the model does. A layer
    computes in int8 if its input has been rounded to 8 bits or fewer, and its weights fit int8
    with a scale per output channel and no zero point. Other layers only store their integers.

    Returns whether any layer got integers. If none did, the graph has no scheme.
    """
    grids = {value: _round(value, grid) for value, grid in (weights or {}).items()}
    for node in graph.walk():
        _fold_into_weight(node, grids)
    remove_dead_code(graph)
    layers = [node for node in graph.walk() if _weight_of(node) in grids]
    twins: dict[tuple[Value, str, bool], Value] = {}
    for node in layers:
        weight = node["weight"]
        if (integers := _integers(node, grids[weight])) is not None:
            computes = _has_kernel(node, integers) and _round_input(node)
            twin = graph.constant(weight.data, weight.name, weight.parameter)
            twin.quantized = replace(integers, storage_only=not computes)
            node.update(weight=twins.setdefault((weight, node.op, computes), twin))
    if not twins:
        return False
    kernels = [node for node in layers if is_quantized(node)]
    graph.scheme = _installed_scheme(static=bool(kernels))
    graph.portable = not any(_saturates(node["weight"].quantized.integers) for node in kernels)
    return True


def _round(weight: Value, grid: WeightGrid) -> WeightGrid:
    """Round the constant, and give its grid with a scale and a zero point for each element."""
    assert weight.data is not None
    scale = np.broadcast_to(np.asarray(grid.scale, np.float32), weight.data.shape)
    zero = np.broadcast_to(np.asarray(grid.zero_point, np.float32), weight.data.shape)
    steps = np.clip(np.rint(weight.data / scale), grid.quant_min - zero, grid.quant_max - zero)
    weight.data = np.asarray(steps * scale, weight.dtype, order="C")
    return grid._replace(scale=scale, zero_point=zero)


def _fold_into_weight(node: Node, grids: dict[Value, WeightGrid]) -> None:
    """Remove what stands between a constant with a grid and its layer."""
    builder = Builder.at(node)

    def moved(weight: Value, method: str, *args: object) -> Value:
        grid = grids[weight]
        arrays = weight.data, grid.scale, grid.zero_point
        data, scale, zero = (getattr(array, method)(*args) for array in arrays)
        constant = builder.graph.constant(data, weight.name, weight.parameter)
        grids[constant] = grid._replace(scale=scale, zero_point=zero)
        return constant

    source = node.args.get("other" if node.op == "matmul" else "input")
    if not isinstance(source, Value) or source.data is None:
        return
    if node.op == "fake_quantize":
        result = builder.graph.constant(source.data, source.name, source.parameter)
        grids[result] = _round(result, WeightGrid(*(node[name] for name in WeightGrid._fields)))
    elif source not in grids:
        return
    elif node.op == "permute":
        result = moved(source, "transpose", node["dims"])
    elif node.op in ("reshape", "squeeze", "unsqueeze") and node.output.type.is_static:
        result = moved(source, "reshape", node.output.shape)
    elif node.op == "matmul" and source.rank == 2:
        weight = moved(source, "transpose")
        result = builder.op("linear", input=node["input"], weight=weight, bias=None)
    else:
        return
    node.output.replace_uses(result)


def _weight_of(node: Node) -> Value | None:
    if node.op not in ("convolution", "linear", "embedding"):
        return None
    weight: Value = node["weight"]
    is_usable = weight.dtype == "float32" and weight.rank > 1 and 0 not in weight.shape
    return weight if is_usable else None


def _integers(node: Node, grid: WeightGrid) -> QuantizedWeight | None:
    """None if they need over 8 bits, or their scales lie in no way that a target can store."""
    bits = max(int(grid.quant_max - grid.quant_min).bit_length(), 2)
    if bits > 8:
        return None
    half, steps = 2 ** (bits - 1), np.rint(node["weight"].data / grid.scale)
    is_symmetric = -half <= steps.min() and steps.max() < half
    zero = np.zeros_like(steps) if is_symmetric else grid.zero_point - (grid.quant_min + half)
    for axis, first in _layouts(node, grid.scale):
        zero_point = None if is_symmetric else zero[first].astype(np.int8)
        integers, scale = (steps + zero).astype(np.int8), grid.scale[first].copy()
        stored = QuantizedWeight(integers, scale, axis, 4 if bits <= 4 else 8, zero_point)
        if np.array_equal(stored.dequantize(), node["weight"].data):
            return stored
    return None


def _layouts(node: Node, scale: Array) -> Iterator[tuple[int, tuple[int | slice, ...]]]:
    """The axis of the scales, and the index that picks one element of all that share a scale."""
    for axis in (0, 1):
        yield axis, tuple(slice(None) if a == axis else 0 for a in range(scale.ndim))
    if node.op == "linear":
        changes = np.flatnonzero((scale[:, 1:] != scale[:, :-1]).any(axis=0)) + 1
        yield 0, (slice(None), slice(None, None, int(np.gcd.reduce([*changes, scale.shape[1]]))))


def _has_kernel(node: Node, weight: QuantizedWeight) -> bool:
    if node.op == "embedding" or node.args.get("transposed") or not isinstance(node.block, Graph):
        return False
    bias = node["bias"]
    is_plain = bias is None or (bias.data is not None and bias.shape == weight.scale.shape)
    per_channel = weight.axis == 0 and weight.scale.ndim == 1
    return is_plain and per_channel and weight.bits == 8 and weight.zero_point is None


def _round_input(layer: Node) -> bool:
    """Put the quantizer that the layer's input has passed right before it, if there is one.

    Its range is that of all 8-bit integers, from which a target finds the same scale again.
    """
    quantizer = layer["input"].producer
    while quantizer is not None and quantizer.op in _KEEP_A_GRID:
        quantizer = quantizer["input"].producer
    if quantizer is None or quantizer.op != "fake_quantize":
        return False
    lowest = -128 if quantizer["quant_min"] < 0 else 0
    scale, zero = quantizer["scale"], quantizer["zero_point"]
    if not lowest <= quantizer["quant_min"] <= zero <= quantizer["quant_max"] <= lowest + 255:
        return False
    if quantizer is not layer["input"].producer:
        again = {**quantizer.args, "input": layer["input"]}
        layer.update(input=Builder.at(layer).op("fake_quantize", **again))
    layer["input"].range = (lowest - zero) * scale, (lowest + 255 - zero) * scale
    return True


def _saturates(integers: Array) -> bool:
    sizes = np.abs(integers.astype(np.int16))
    if sizes.shape[1] % 2:
        return bool(2 * sizes.max() > _LARGEST_PAIR)
    return bool((sizes[:, 0::2] + sizes[:, 1::2]).max() > _LARGEST_PAIR)


def _installed_scheme(static: bool) -> Scheme:
    """The first with int8 weights, and with uint8 that passes between layers or else floats."""
    wanted = GridSpec(), GridSpec(symmetric=False) if static else None, static
    for plugin in registry().plugins:
        for scheme in (item for item in plugin.declarations if isinstance(item, Scheme)):
            if (scheme.weights, scheme.activations, scheme.rounds_results) == wanted:
                return scheme
    raise StageError(
        "the model is quantized, and no installed scheme fits its scales. "
        "See whether `deploy plugins list` shows the built-in schemes."
    )
