"""Normalization, as at inference."""

import math
from typing import Any

import onnx_ir as ir
import torch

from modelpress_plugins.importers.onnx.emitter import Emitter, Tensor
from modelpress_plugins.importers.onnx.errors import Unsupported
from modelpress_plugins.importers.onnx.rules.shapes import padded
from modelpress_plugins.importers.onnx.rules.table import rule


@rule("BatchNormalization")
def batch_norm(
    g: Emitter,
    x: Tensor,
    *state: Tensor,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    spatial: int = 1,
    node: ir.Node,
) -> Tensor:
    if training_mode or any(output.name for output in node.outputs[1:]):
        raise Unsupported("it is in training mode", "Export the model in eval mode.")
    if not spatial:
        raise Unsupported("it has statistics for each position")
    return x.batch_norm(*(part.to(x.dtype) for part in state), False, 0.0, epsilon, False)


@rule("InstanceNormalization")
def instance_norm(g: Emitter, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Any:
    return x.instance_norm(scale, bias, None, None, True, 0.0, epsilon, False)


@rule("GroupNormalization")
def group_norm(
    g: Emitter, x: Tensor, *affine: Tensor, num_groups: int, epsilon: float = 1e-5, opset: int
) -> Any:
    """Before opset 21 there was a scale for each group, and not for each channel."""
    return x.group_norm(num_groups, *affine, epsilon) if opset >= 21 else NotImplemented


@rule("LayerNormalization")
def layer_norm(
    g: Emitter,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    sizes = x.shape[axis:]
    if all(part is None or part.shape == sizes for part in (scale, bias)):
        result, *statistics = x.native_layer_norm(sizes, scale, bias, epsilon)
    else:
        result, *statistics = x.native_layer_norm(sizes, None, None, epsilon)
        result = result * scale if bias is None else result * scale + bias
    return [result, *(part.to(torch.float32) for part in statistics)]


@rule("RMSNormalization")
def rms_norm(g: Emitter, x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    return x.rms_norm(x.shape[axis:], None, epsilon).to(scale.dtype) * scale


@rule("LpNormalization")
def lp_normalization(g: Emitter, x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    norm = x.widened().linalg_vector_norm(p, [axis], True)
    return (x / norm.eq(0).where(norm.like(1), norm)).to(x.dtype)


@rule("LRN")
def local_response_norm(
    g: Emitter, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide = x.widened()
    squares = (wide * wide).reshape([x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])])
    squares = padded(squares, [(size - 1) // 2, 0], [size // 2, 0])
    means = squares.avg_pool2d([size, 1], [1, 1]).reshape(x.shape)
    return (wide / (means * alpha + bias).pow(beta)).to(x.dtype)
