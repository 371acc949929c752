"""What lower precision does to a float tensor. Gradients pass straight through the rounding."""

import numpy as np
import torch

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import require
from modelpress.ops.families.precision import in_float, same_type
from modelpress.ops.trait import Trait

PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}


@in_float
def fake_quantize_reference(
    x: Array, scale: float, zero_point: int, quant_min: int, quant_max: int
) -> Array:
    return (np.clip(np.rint(x / scale) + zero_point, quant_min, quant_max) - zero_point) * scale


def fake_quantize_kernel(
    input: torch.Tensor, scale: float, zero_point: int, quant_min: int, quant_max: int
) -> torch.Tensor:
    steps = (input / scale).clamp(quant_min - zero_point, quant_max - zero_point)
    return _straight_through(steps, steps.detach().round()) * scale


def _straight_through(exact: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    if not exact.requires_grad:
        return rounded
    return rounded + (exact - exact.detach()).nan_to_num()


def infer_round_to(input: Value, precision: str) -> TensorType:
    require(precision in PRECISIONS, f"there is no precision '{precision}'")
    return TensorType("float32", input.shape)


def round_to_reference(input: Array, precision: str) -> Array:
    if precision == "fp16":
        return input.astype(np.float16).astype(np.float32)
    x = input.astype(np.float32)
    # bfloat16 is the upper half of float32. Adding the lowest kept bit sends ties to even.
    bits = x.view(np.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000
    return np.where(np.isnan(x), x, rounded.view(np.float32))


def round_to_kernel(input: torch.Tensor, precision: str) -> torch.Tensor:
    return _straight_through(input.float(), input.detach().to(PRECISIONS[precision]).float())


TRAITS = (
    Trait("fake_quantize", fake_quantize_kernel, fake_quantize_reference, same_type),
    Trait("round_to", round_to_kernel, round_to_reference, infer_round_to),
)
