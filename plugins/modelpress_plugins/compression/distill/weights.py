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

    They start at the given integers, which may be better than the nearest ones. Scales and
    zero points stay, and the numbers count steps from zero.
    """

    steps: torch.Tensor
    offsets: torch.Tensor

    def __init__(self, value: Value, pair_safe: bool) -> None:
        weight = value.quantized
        assert weight is not None
        super().__init__(torch.tensor(weight.integers - weight.offsets()))
        self.register_buffer("steps", torch.tensor(weight.steps()), persistent=False)
        self.register_buffer("offsets", torch.tensor(weight.offsets()), persistent=False)
        even = weight.integers.shape[1] % 2 == 0
        self._paired = pair_safe and even
        half = PAIR_SUM // 2
        self._bounds = (-half, half) if pair_safe and not even else weight.bounds

    def forward(self) -> torch.Tensor:
        real = super().forward()
        return (self.integers() + (real - real.detach())) * self.steps

    @torch.no_grad()
    def integers(self) -> torch.Tensor:
        integers = self._clamped(super().forward().round())
        if self._paired:
            room = PAIR_SUM - integers[:, 0::2].abs()
            integers[:, 1::2] = integers[:, 1::2].clamp(-room, room)
        return integers

    @torch.no_grad()
    def constrain(self) -> None:
        """Move to the nearest allowed point: a pair that is too large shrinks on both sides."""
        real = super().forward()
        allowed = self._clamped(real)
        if self._paired:
            excess = (allowed[:, 0::2].abs() + allowed[:, 1::2].abs() - PAIR_SUM).clamp(min=0)
            allowed -= allowed.sign() * excess.repeat_interleave(2, dim=1) / 2
        self.relative.add_((allowed - real) / self.size)

    def _clamped(self, steps: torch.Tensor) -> torch.Tensor:
        return (steps + self.offsets).clamp(*self._bounds) - self.offsets

    def store(self, value: Value) -> None:
        assert value.quantized is not None
        integers = (self.integers() + self.offsets).to(torch.int8).contiguous().numpy(force=True)
        value.quantized = replace(value.quantized, integers=integers)
        value.data = value.quantized.dequantize()
