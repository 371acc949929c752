"""A graph's weights as parameters to train.

With batch normalization folded in, channels differ in size by orders of magnitude. So each
parameter is its weight over that channel's size, and one learning rate suits them all.
"""

from dataclasses import replace

import torch
from torch import nn

from modelpress.api import Value

PAIR_SUM = 128
"""The most that the magnitudes of input channels 2k and 2k + 1 may sum to, as in `quantize`."""

BOUNDS = {8: (-127, 127), 4: (-8, 7)}
SMALLEST_SIZE, SMALLEST_VECTOR_SIZE = 1e-4, 0.1


class FloatWeight(nn.Module):
    size: torch.Tensor

    def __init__(self, data: torch.Tensor) -> None:
        super().__init__()
        size = data.square().mean().sqrt()
        if data.ndim > 1:
            rows = data.square().mean(tuple(range(1, data.ndim)), keepdim=True).sqrt()
            size = rows.clamp(min=max(0.1 * float(size), SMALLEST_SIZE))
        else:
            size = size.clamp(min=SMALLEST_VECTOR_SIZE)
        self.register_buffer("size", size, persistent=False)
        self.relative = nn.Parameter(data / size)

    def forward(self) -> torch.Tensor:
        return self.relative * self.size

    def constrain(self) -> None:
        """Called after each step."""

    @torch.no_grad()
    def store(self, value: Value) -> None:
        value.data = self().contiguous().numpy(force=True)


class IntegerWeight(FloatWeight):
    """Real numbers that are rounded on the way forward, and pass gradients straight through.

    They start at the given integers, which may be better than the nearest ones. Scales stay.
    """

    steps: torch.Tensor

    def __init__(self, value: Value, pair_safe: bool) -> None:
        assert value.quantized is not None
        super().__init__(torch.tensor(value.quantized.integers, dtype=torch.float32))
        self.register_buffer("steps", torch.tensor(value.quantized.steps()), persistent=False)
        even = value.quantized.integers.shape[1] % 2 == 0
        self._paired = pair_safe and even
        half = PAIR_SUM // 2
        self._bounds = (-half, half) if pair_safe and not even else BOUNDS[value.quantized.bits]

    def forward(self) -> torch.Tensor:
        real = super().forward()
        return (self.integers() + (real - real.detach())) * self.steps

    @torch.no_grad()
    def integers(self) -> torch.Tensor:
        integers = super().forward().round().clamp(*self._bounds)
        if self._paired:
            room = PAIR_SUM - integers[:, 0::2].abs()
            integers[:, 1::2] = integers[:, 1::2].clamp(-room, room)
        return integers

    @torch.no_grad()
    def constrain(self) -> None:
        """Move to the nearest allowed point: a pair that is too large shrinks on both sides."""
        real = super().forward()
        allowed = real.clamp(*self._bounds)
        if self._paired:
            excess = (allowed[:, 0::2].abs() + allowed[:, 1::2].abs() - PAIR_SUM).clamp(min=0)
            allowed -= allowed.sign() * excess.repeat_interleave(2, dim=1) / 2
        self.relative.add_((allowed - real) / self.size)

    def store(self, value: Value) -> None:
        assert value.quantized is not None
        integers = self.integers().to(torch.int8).contiguous().numpy(force=True)
        value.quantized = replace(value.quantized, integers=integers)
        value.data = value.quantized.dequantize()
