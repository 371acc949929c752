"""The settings that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass

from modelpress_plugins.importers.onnx.emitter import Number, Tensor, is_known
from modelpress_plugins.importers.onnx.errors import Unsupported

Ints = Sequence[int]


@dataclass(frozen=True)
class Window:
    """Each list has an entry for each spatial axis."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[Number]
    after: list[Number]

    @property
    def extents(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_symmetric(self) -> bool:
        return is_known(*self.before) and self.before == self.after


def window_of(
    x: Tensor,
    kernel_shape: Ints,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
) -> Window:
    rank = len(kernel_shape)
    if not 1 <= rank <= 3:
        raise Unsupported(f"it has {rank} spatial axes, and a graph's have 1 to 3")
    pads = list(pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * rank)
    steps = list(strides or [1] * rank), list(dilations or [1] * rank)
    window = Window(list(kernel_shape), *steps, pads[:rank], pads[rank:])
    if not auto_pad.startswith("SAME"):
        return window
    totals = [
        x.g.compute("max", extent - 1 - (0 if stride == 1 else (size - 1) % stride), 0)
        for size, extent, stride in zip(x.shape[2:], window.extents, window.strides, strict=True)
    ]
    return Window(window.kernel, *steps, *halves(totals, auto_pad))


def halves(totals: Sequence[Number], auto_pad: str) -> tuple[list[Number], list[Number]]:
    """The padding before and after. Only SAME_UPPER has the odd element at the end."""
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)
