"""What lower precision does to a float tensor. Gradients pass straight through the rounding."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import require
from modelpress.ops.families.precision import in_float, same_type
from modelpress.ops.trait import Trait

PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}
SMALLEST_RANGE = 1e-20


@in_float
def fake_quantize_reference(
    input: Array, scale: float, zero_point: int, quant_min: int, quant_max: int
) -> Array:
    steps = np.clip(np.rint(input / scale) + zero_point, quant_min, quant_max)
    return (steps - zero_point) * scale


def fake_quantize_kernel(
    input: torch.Tensor, scale: float, zero_point: int, quant_min: int, quant_max: int
) -> torch.Tensor:
    ends = quant_min - zero_point, quant_max - zero_point
    if not torch.is_grad_enabled():  # In place, since `quantize` spends much of its time here.
        return (input / scale).clamp_(*ends).round_().mul_(scale)
    steps = (input / scale).clamp(*ends)
    return _straight_through(steps, steps.detach().round()) * scale


@in_float
def dynamic_reference(input: Array, bits: int, symmetric: bool, group_size: int | None) -> Array:
    if not input.size:
        return input
    groups = input.reshape(-1, _group(input.shape, group_size) if group_size else input.size)
    low, high = groups.min(1, keepdims=True, initial=0), groups.max(1, keepdims=True, initial=0)
    if symmetric:
        step = np.maximum(-low, high).clip(SMALLEST_RANGE) / (2 ** (bits - 1) - 1)
        return (np.rint(groups / step) * step).reshape(input.shape)
    step = (high.clip(SMALLEST_RANGE) - low) / (2**bits - 1)
    last = np.rint(low / step) + (2**bits - 1)
    return (np.minimum(np.rint(groups / step), last) * step).reshape(input.shape)


def dynamic_kernel(
    input: torch.Tensor, bits: int, symmetric: bool, group_size: int | None
) -> torch.Tensor:
    """Round by the range of the whole tensor, or of each group along its last axis."""
    if not input.numel():
        return input
    x, dims = input.detach(), list(range(input.ndim))
    if group_size:
        x, dims = x.reshape(-1, _group(x.shape, group_size)), [1]
    low = x.amin(dims, keepdim=True).clamp(max=0)
    high = x.amax(dims, keepdim=True).clamp(min=SMALLEST_RANGE)
    if symmetric:
        peak, last = torch.maximum(-low, high), 2 ** (bits - 1) - 1
        rounded = fake_quantize_kernel(x / peak, 1 / last, 0, -last, last) * peak
    else:
        step = (high - low) / (2**bits - 1)
        rounded = (x / step).round().clamp(max=(low / step).round() + (2**bits - 1)) * step
    return input + (rounded.reshape(input.shape) - input.detach())


def _group(shape: Sequence[int], group_size: int) -> int:
    return shape[-1] if shape[-1] % group_size else group_size


def _straight_through(exact: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    if not torch.is_grad_enabled():  # Not `requires_grad`, which is always false under vmap.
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


rounding = partial(Trait, infer=same_type, tags=["elementwise", "rounding"])

TRAITS = (
    rounding("fake_quantize", fake_quantize_kernel, fake_quantize_reference),
    rounding("fake_quantize_dynamic", dynamic_kernel, dynamic_reference, tags=["rounding"]),
    rounding("round_to", round_to_kernel, round_to_reference, infer=infer_round_to),
)
