"""Making a quantized graph of a model from quantization-aware training."""

from typing import Any

import numpy as np
import torch

from modelpress.aten.emitting.emitter import Emitter
from modelpress.ir.graph import Node, Value
from modelpress.ops.executor import run_node
from modelpress.ops.tensors import to_torch
from modelpress.passes.given_scales import keep_scales

_SAME_GAIN = 1e-5


def keep_learned_scales(g: Emitter) -> None:
    if not g.weight_grids:
        return
    for node in list(g.graph.walk()):
        if node.op in ("convolution", "linear") and node["weight"] in g.weight_grids:
            _fold_bias(g, node)
    keep_scales(g.graph, g.weight_grids)


def _fold_bias(g: Emitter, layer: Node) -> None:
    """Give the layer the constant bias that an int8 kernel needs.

    One that trained with its batch norm computes norm(layer(x, round(w * s)) / s + b), where s is
    the norm's own gain. All that follows the layer then only adds a number to each channel.
    """
    bias = None if layer["bias"] is None else g.known(layer["bias"])
    if layer["bias"] is not None:
        if bias is None:
            return
        if layer["bias"].data is None:
            layer.update(bias=g.graph.constant(bias))
    chain = _up_to_norm(layer.output)
    channel = 1 if layer.op == "convolution" else layer.output.rank - 1
    shape: list[Any] = [
        size if dim == channel else 1 for dim, size in enumerate(layer.output.shape)
    ]
    if not chain or channel != 1 or not isinstance(shape[1], int):
        return
    operands = {v: g.known(v) for node in chain for v in node.inputs if v is not node["input"]}
    if any(data is None for data in operands.values()):
        return

    def through_chain(number: float) -> np.ndarray:
        tensors = {value: to_torch(data).double() for value, data in operands.items()}
        tensors[layer.output] = torch.full(shape, number, dtype=torch.float64)
        for node in chain:
            (tensors[node.output],) = run_node(node, tensors)
        return tensors[chain[-1].output].numpy()

    shift = through_chain(0.0)
    if list(shift.shape) == shape and np.allclose(through_chain(1.0) - shift, 1, 0, _SAME_GAIN):
        total = shift.ravel() + (0 if bias is None else bias)
        layer.update(bias=g.graph.constant(total.astype(layer.output.dtype), "bias"))
        chain[-1].output.replace_uses(layer.output)


def _up_to_norm(value: Value) -> list[Node]:
    """The divisions and sums from the value to a batch norm, and that norm, if there is one."""
    chain = []
    while (user := value.sole_user) and user.args.get("input") is value:
        chain.append(user)
        if user.op not in ("div", "add"):
            return chain if user.op == "batch_norm" else []
        value = user.output
    return []
