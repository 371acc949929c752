"""Ops that read sizes, or rearrange, join, cut, repeat or pad tensors."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from modelpress_plugins.importers.onnx.emitter import Emitter, Number, Tensor, is_known, numbers_of
from modelpress_plugins.importers.onnx.rules.table import rule

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}

rule("Shape")(lambda g, x, start=0, end=None: g.tensor(x.shape[start:end]))
rule("Size")(lambda g, x: g.tensor(math.prod(x.shape)))
rule("Transpose")(lambda g, x, perm=None: x.permute(perm or list(range(x.rank))[::-1]))
rule("Concat")(lambda g, *xs, axis: g.op("cat", list(xs), axis))
rule("Tile")(lambda g, x, repeats: x.repeat(repeats.tolist()))


def by_axis(
    g: Emitter, rank: int, axes: Sequence[Number], settings: Sequence[Number], default: Number
) -> list[Number]:
    """A setting for every axis, from those of `axes`, which may be known only at run time."""
    result = [default] * rank
    for axis, setting in zip(axes, settings, strict=True):
        axis = axis % rank
        result = [g.pick(g.compute("eq", axis, d), setting, old) for d, old in enumerate(result)]
    return result


def other_axes(g: Emitter, rank: int, axes: Sequence[Number]) -> list[Number]:
    """Those that are not among `axes`, in order."""
    is_listed = by_axis(g, rank, axes, [1] * len(axes), 0)
    ranks = [dim - sum(is_listed[:dim]) + rank * is_listed[dim] for dim in range(rank)]
    places = range(rank - len(axes))
    return [sum(d * g.compute("eq", r, place) for d, r in enumerate(ranks)) for place in places]


@rule("Reshape")
def reshape(g: Emitter, x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    """A size of 0 stands for the input's."""
    sizes = shape.tolist()
    for axis, (size, old) in enumerate(zip(sizes, () if allowzero else x.shape, strict=False)):
        if size == 0 or g.depends_on_data(size):
            sizes[axis] = g.pick(g.compute("eq", size, 0), old, size)
    return x.reshape(sizes)


@rule("Flatten")
def flatten(g: Emitter, x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@rule("Squeeze")
def squeeze(g: Emitter, x: Tensor, axes: Any = None) -> Tensor:
    if not (axes := numbers_of(axes)):
        return x.squeeze()
    if not is_known(*axes):
        sizes = g.tensor(x.shape)
        return x.reshape([sizes.select(0, dim).item() for dim in other_axes(g, x.rank, axes)])
    for axis in sorted({axis % x.rank for axis in axes}, reverse=True):
        is_one = x.shape[axis] == 1
        x = g.op("squeeze.dim", x, axis) if is_one else g.canonical("squeeze", input=x, dim=axis)
    return x


@rule("Unsqueeze")
def unsqueeze(g: Emitter, x: Tensor, axes: Any) -> Tensor:
    axes = numbers_of(axes)
    rank = x.rank + len(axes)
    if not is_known(*axes):
        return x.reshape(by_axis(g, rank, other_axes(g, rank, axes), x.shape, 1))
    for axis in sorted(axis % rank for axis in axes):
        x = x.unsqueeze(axis)
    return x


@rule("Expand")
def expand(g: Emitter, x: Tensor, shape: Tensor) -> Tensor:
    """The shape broadcasts too: where it has 1, the input's size stays."""

    def broadcast(old: Number, new: Number) -> Number:
        if old == 1 or (is_known(new) and new != 1):
            return new
        return old if is_known(old) else g.pick(g.compute("eq", new, 1), old, new)

    sizes = shape.tolist()
    rank = max(x.rank, len(sizes))
    old, new = ([1] * (rank - len(side)) + side for side in (x.shape, sizes))
    return x.expand(list(map(broadcast, old, new)))


@rule("Split")
def split(
    g: Emitter, x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 0, *, node: ir.Node
) -> list[Tensor]:
    if not (sizes := numbers_of(split)):
        count, size = num_outputs or len(node.outputs), x.shape[axis]
        each = (size + count - 1) // count
        sizes = [each] * (count - 1) + [size - each * (count - 1)]
    return x.split_with_sizes(sizes, axis)


@rule("Pad")
def pad(
    g: Emitter, x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Tensor:
    amounts, axes = numbers_of(pads), numbers_of(axes) or range(x.rank)
    halves = amounts[: len(axes)], amounts[len(axes) :]
    before, after = (by_axis(g, x.rank, axes, half, 0) for half in halves)
    if isinstance(value, Tensor):
        value = value.item() if value.data is not None and value.data.numel() else value
    if mode == "constant" and isinstance(value, Tensor) and value.data is None:
        inside = padded(g.full(x.shape, 1, torch.float32), before, after).gt(0)
        return inside.where(padded(x, before, after), value)
    fill = value if mode == "constant" and is_known(value) else None
    return padded(x, before, after, fill, _PAD_MODES[mode])


def padded(
    x: Tensor,
    before: Sequence[Number],
    after: Sequence[Number],
    value: float | None = None,
    mode: str = "constant",
) -> Tensor:
    """The last axes get these amounts. A negative one crops."""
    amounts = [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair]
    while amounts[-2:] == [0, 0]:
        del amounts[-2:]
    return x.pad(amounts, mode, value) if amounts else x


@rule("DepthToSpace")
def depth_to_space(g: Emitter, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "CRD":
        return x.pixel_shuffle(blocksize)
    n, c, h, w = x.shape
    c = c // blocksize**2
    blocks = x.reshape([n, blocksize, blocksize, c, h, w]).permute([0, 3, 4, 1, 5, 2])
    return blocks.reshape([n, c, h * blocksize, w * blocksize])


@rule("SpaceToDepth")
def space_to_depth(g: Emitter, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "CRD":
        return x.pixel_unshuffle(blocksize)
    n, c, h, w = x.shape
    h, w = h // blocksize, w // blocksize
    blocks = x.reshape([n, c, h, blocksize, w, blocksize]).permute([0, 3, 5, 1, 2, 4])
    return blocks.reshape([n, c * blocksize**2, h, w])


@rule("Trilu")
def trilu(g: Emitter, x: Tensor, k: Tensor | None = None, upper: int = 1) -> Tensor:
    return g.op("triu" if upper else "tril", x, 0 if k is None else k.item())
