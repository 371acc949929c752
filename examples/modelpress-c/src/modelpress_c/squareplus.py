"""The op squareplus(x, b) = (x + sqrt(x * x + b)) / 2, a softplus without exp or log."""

from typing import Any

import numpy as np
import torch

from modelpress.api import Node, Trait

from .program import Program


def kernel(input: torch.Tensor, b: float) -> torch.Tensor:
    return (input + torch.sqrt(input * input + b)) / 2


squareplus = torch.library.custom_op("modelpress_c::squareplus", kernel, mutates_args=())
squareplus.register_fake(lambda input, b: torch.empty_like(input))

TRAIT = Trait(
    "modelpress_c::squareplus",
    kernel=kernel,
    reference=lambda input, b: (input + np.sqrt(input * input + b)) / 2,
    infer=lambda input, b: input.type,
)


def to_onnx(onnx: Any, node: Node) -> Any:
    x = node["input"]
    root = onnx.Sqrt(onnx.Add(onnx.Mul(x, x), onnx.constant(node["b"], x.dtype)))
    return onnx.Mul(onnx.Add(x, root), onnx.constant(0.5, x.dtype))


def to_c(c: Program, node: Node) -> None:
    b = c.literal(node["b"])
    c.each(node, f"(x + sqrtf(x * x + {b})) / 2", x=node["input"])


RULES = {"onnx": to_onnx, "c": to_c}
