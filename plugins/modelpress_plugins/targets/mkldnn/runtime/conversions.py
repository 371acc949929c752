"""Kernels between float32 and uint8, and on uint8."""

from typing import Any

import torch
from torch import Tensor

from modelpress.api import trait
from modelpress_plugins.targets.mkldnn.runtime import onednn
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import Kernel

_ROUNDING_BIAS = 1.5 * 2**23
"""From here, float32 has steps of one, and the low byte of its bits is the integer's."""


def quantizer(scale: float, zero_point: int, gains: Tensor | None = None) -> Kernel:
    """Rounding by addition spares a pass, and torch's slow cast from float to uint8."""
    offset, factor = torch.tensor(_ROUNDING_BIAS + zero_point, dtype=torch.float32), 1 / scale
    factors = None if gains is None else (gains.double() / scale).float()

    def quantize(x: Tensor) -> Tensor:
        steps = (
            torch.add(offset, x, alpha=factor) if factors is None else offset.addcmul(x, factors)
        )
        return steps.clamp_(_ROUNDING_BIAS, _ROUNDING_BIAS + 255).view(torch.int32).to(torch.uint8)

    return quantize


def dequantizer(scale: float, zero_point: int) -> Kernel:
    if zero_point == 0:
        return lambda x: x.float().mul_(scale)
    return lambda x: x.float().sub_(zero_point).mul_(scale)


def uint8_max_pool(**args: Any) -> Kernel:
    """torch's public kernel counts pixels in the tensor's own dtype when it is channels-last."""
    pool = trait("max_pool").kernel
    if args["dilation"] != [1, 1] or args["ceil_mode"] or not onednn.has_kernels("int8"):
        return lambda x: pool(x.float(), **args).to(torch.uint8)
    run = onednn.operator("int8_max_pool")
    geometry = [
        args[name] for name in ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    ]
    return lambda x: run(x.contiguous(memory_format=torch.channels_last), *geometry)
