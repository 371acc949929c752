"""Antialiased resizing, as a matrix product per axis.

torch's exporter drops a fractional scale, and OpenVINO ignores Resize's `antialias`.
"""

import functools
from collections.abc import Callable

import numpy as np

from modelpress.api import Node
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.rules.resizing import polynomial

number = np.float32


def _triangle(onnx: Emitter, distance: Tensor) -> Tensor:
    return onnx.Relu(onnx.Sub(number(1), distance))


def _cubic(onnx: Emitter, distance: Tensor) -> Tensor:
    near = polynomial(onnx, (1.5, -2.5, 0, 1), distance)
    far = polynomial(onnx, (-0.5, 2.5, -4, 2), onnx.Min(distance, number(2)))
    return onnx.Where(onnx.Less(distance, number(1)), near, far)


def resize(kernel: Callable[[Emitter, Tensor], Tensor], onnx: Emitter, node: Node) -> Tensor:
    x = node["input"]
    scales = node.args.get("scale_factors") or [node.args.get(f"scales_{s}") for s in "hw"]
    matrices = []
    for axis, scale in enumerate(scales):
        old = onnx.size(x, axis + 2)
        if node["output_size"] is None:
            new = onnx.cast(onnx.Mul(onnx.cast(old, "float64"), np.float64(scale)), "int64")
        else:
            new = node["output_size"][axis]
        sources, targets = (onnx.cast(onnx.Range(0, n, 1), "float32") for n in (old, new))
        step = _step(onnx, old, new, scale, node["align_corners"])
        centres = onnx.Unsqueeze(onnx.Mul(onnx.Add(targets, number(0.5)), step), [1])
        distances = onnx.Abs(onnx.Sub(onnx.Add(sources, number(0.5)), centres))
        weights = kernel(onnx, onnx.Div(distances, onnx.Max(step, number(1))))
        weights = onnx.Div(weights, onnx.reduce("ReduceSum", weights, [1], keepdim=True))
        matrices.append(onnx.cast(weights, x.dtype))
    return onnx.MatMul(matrices[0], onnx.MatMul(x, onnx.Transpose(matrices[1], perm=[1, 0])))


def _step(
    onnx: Emitter, old: int | Tensor, new: int | Tensor, scale: float | None, corners: bool
) -> Tensor:
    """Input pixels per output pixel. An axis that keeps its size is left alone."""
    before, after = onnx.cast(old, "float32"), onnx.cast(new, "float32")
    if corners:
        ratio = onnx.Div(onnx.Sub(before, number(1)), onnx.Sub(after, number(1)))
        step = onnx.Where(onnx.Equal(new, 1), number(0), ratio)
    else:
        step = number(1 / scale) if scale else onnx.Div(before, after)
    return onnx.Where(onnx.Equal(old, new), number(1), step)


RULES: dict[str, Rule] = {
    f"aten::_upsample_{mode}2d_aa{overload}": functools.partial(resize, kernel)
    for mode, kernel in (("bilinear", _triangle), ("bicubic", _cubic))
    for overload in ("", ".vec")
}
