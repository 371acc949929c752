"""Following each size through the small tensors in which ONNX computes shapes.

Shape, Gather, Concat and their like then leave no node, and a fixed size stays a plain number.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from modelpress_plugins.importers.onnx.dtypes import DTYPES
from modelpress_plugins.importers.onnx.emitter import Emitter, Number, Tensor, is_known

_MOST = 64
"""Elements in a tensor of sizes."""

_REARRANGEMENTS = {
    *("Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile"),
    *("Transpose", "Unsqueeze"),
}
_EXACT = (torch.int64, torch.int32, torch.float32, torch.float64)
"""The types that hold any size."""


def _quotient(g: Emitter, first: Number, second: Number) -> Number:
    if g.is_size(first) and g.is_size(second):
        return first // second
    return g.capture.call(
        torch.ops.aten.div.Tensor_mode, [first, second], {"rounding_mode": "trunc"}
    )


def _plain(function: Callable[..., Number]) -> Callable[..., Number]:
    return lambda g, *numbers: function(*numbers)


def _folded(name: str, swapped: bool = False) -> Callable[..., Number]:
    def compute(g: Emitter, *numbers: Number) -> Number:
        ordered = numbers[::-1] if swapped else numbers
        return functools.reduce(functools.partial(g.compute, name), ordered)

    return compute


_ARITHMETIC: dict[str, Callable[..., Number]] = {
    "Add": _plain(operator.add),
    "Sub": _plain(operator.sub),
    "Mul": _plain(operator.mul),
    "Neg": _plain(operator.neg),
    "Mod": _plain(operator.mod),
    "Div": _quotient,
    "Min": _folded("min"),
    "Max": _folded("max"),
    "Where": Emitter.pick,
}
_COMPARISONS = {
    "Equal": _folded("eq"),
    "Less": _folded("lt"),
    "LessOrEqual": _folded("le"),
    "Greater": _folded("lt", swapped=True),
    "GreaterOrEqual": _folded("le", swapped=True),
}


def on_sizes(
    g: Emitter, op: str, inputs: Sequence[Any], attributes: dict[str, Any], rule: Callable[..., Any]
) -> Any:
    """The node's outputs, or None if it does not work on sizes. `rule` is for other tensors."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if op == "Concat" and _joins_sizes(tensors):
        return _rearranged(g, inputs, [], rule)
    has_sizes = any(x.numbers is not None for x in tensors)
    if not has_sizes or not all(map(_is_small, tensors)):
        return None
    first, *others = inputs
    if op in _REARRANGEMENTS:
        data, settings = (inputs, []) if op == "Concat" else ([first], others)
        are_fixed = all(x is None or x.data is not None for x in settings)
        return _rearranged(g, data, settings, rule) if are_fixed else None
    if op == "Cast" and first.dtype in _EXACT and DTYPES.get(attributes["to"]) in _EXACT:
        dtype = DTYPES[attributes["to"]]
        cast = np.frompyfunc(lambda n: torch.tensor(n).to(dtype).item() if is_known(n) else n, 1, 1)
        return g.tensor(cast(first.numbers), dtype)
    if inputs[-1] is None or any(x.is_float for x in tensors) or attributes.get("fmod"):
        return None
    if op == "ReduceProd" and first.rank == 1 and not attributes.get("noop_with_empty_axes"):
        product = math.prod(first.tolist())
        return g.tensor([product] if attributes.get("keepdims", 1) else product, first.dtype)
    if (function := _ARITHMETIC.get(op) or _COMPARISONS.get(op)) and inputs[-1].dtype in _EXACT:
        arrays = [np.array(x.tolist(), object).reshape(x.shape) for x in inputs]
        result = np.frompyfunc(functools.partial(function, g), len(arrays), 1)(*arrays)
        return g.tensor(result, torch.bool if op in _COMPARISONS else inputs[-1].dtype)
    return None


def _is_small(x: Tensor) -> bool:
    return x.numbers is not None or (x.data is not None and x.data.numel() <= _MOST)


def _joins_sizes(parts: Sequence[Tensor]) -> bool:
    """Sizes that were computed in float are values of the graph, which join the others here."""
    if any(x.rank != 1 or x.dtype != torch.int64 for x in parts):
        return False
    computed = [x.shape[0] for x in parts if not _is_small(x)]
    return 0 < len(computed) < len(parts) and is_known(*computed) and sum(computed) <= 4


def _rearranged(
    g: Emitter, data: Sequence[Tensor], settings: Sequence[Any], rule: Callable[..., Any]
) -> list[Tensor] | None:
    """The rule moves the numbers' positions, which are constants."""
    numbers: list[Number] = []
    positions = []
    for tensor in data:
        start = len(numbers)
        numbers += tensor.tolist()
        positions.append(g.arange(len(numbers), start).reshape(tensor.shape))
    moved = rule(*positions, *settings)
    moved = moved if isinstance(moved, list | tuple) else [moved]
    if any(x.data is None for x in moved):
        return None
    return [g.tensor(np.array(numbers, object)[x.data.numpy()], data[0].dtype) for x in moved]
