"""Ops that rearrange, join, repeat, copy or convert."""

import functools
import math
from typing import Any

import numpy as np
import torch

from modelpress.aten.emitting.emitter import Emitter, Operand, axis
from modelpress.aten.emitting.scalars import Scalar
from modelpress.aten.errors import NoRule
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value
from modelpress.ops.tensors import dtype_name, torch_dtype

rule(
    *("clone", "contiguous", "detach", "alias", "lift_fresh", "lift_fresh_copy", "positive"),
    *("resolve_conj", "resolve_neg", "cpu", "data", "alias_copy", "detach_copy"),
    takes_numbers=True,
)(lambda g, input, /: input)
rule("reshape", "view.default", "_unsafe_view", "view_copy.default")(
    lambda g, input, shape, /: g.reshape(input, shape)
)
rule("view_as", "reshape_as")(lambda g, input, other: g.reshape(input, g.sizes(other)))
rule("ravel")(lambda g, input: g.reshape(input, [-1]))
rule("unsqueeze")(lambda g, input, dim: g.unsqueeze(input, dim))
rule("expand", "broadcast_to")(lambda g, input, size: g.expand(input, size))
rule("expand_as")(lambda g, input, other: g.expand(input, g.sizes(other)))
rule("permute")(lambda g, input, dims: g.permute(input, [axis(d, input.rank) for d in dims]))
rule("t", "numpy_T", "matrix_H")(lambda g, input: g.permute(input, range(input.rank)[::-1]))


@rule("to", "_to_copy", "type_as", takes_numbers=True)
def to(g: Emitter, input: Operand, dtype: str | None = None, other: Value | None = None) -> Value:
    return g.tensor(input, dtype if other is None else g.tensor(other).dtype)


@rule("copy", takes_numbers=True)
def copy(g: Emitter, input: Value, src: Operand) -> Value:
    return g.expand(g.with_rank(g.tensor(src, input.dtype), input.rank), g.sizes(input))


@rule("transpose", "swapdims", "swapaxes")
def transpose(g: Emitter, input: Value, dim0: int, dim1: int, /) -> Value:
    first, second = axis(dim0, input.rank), axis(dim1, input.rank)
    return g.permute(input, [{first: second, second: first}.get(d, d) for d in range(input.rank)])


rule("mT", "mH", "adjoint")(lambda g, input: transpose(g, input, -1, -2))


@rule("movedim", "moveaxis")
def movedim(g: Emitter, input: Value, source: Any, destination: Any) -> Value:
    sources, places = (
        [axis(dim, input.rank) for dim in (dims if isinstance(dims, list) else [dims])]
        for dims in (source, destination)
    )
    order = [dim for dim in range(input.rank) if dim not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return g.permute(input, order) if input.rank else input


@rule("flatten")
def flatten(g: Emitter, input: Value, start_dim: int, end_dim: int) -> Value:
    first, last, sizes = axis(start_dim, input.rank), axis(end_dim, input.rank) + 1, g.sizes(input)
    if last - first == 1 and input.rank:
        return input
    return g.reshape(input, [*sizes[:first], math.prod(sizes[first:last]), *sizes[last:]])


@rule("unflatten")
def unflatten(g: Emitter, input: Value, dim: int, sizes: list[Any]) -> Value:
    dim, shape = axis(dim, input.rank), g.sizes(input)
    if -1 in sizes:
        rest = shape[dim] // math.prod(size for size in sizes if size != -1)
        sizes = [rest if size == -1 else size for size in sizes]
    return g.reshape(input, [*shape[:dim], *sizes, *shape[dim + 1 :]])


@rule("squeeze")
def squeeze(g: Emitter, input: Value, dim: Any = None) -> Value:
    """`Capture` has left out each dynamic axis that is not 1 in the captured example."""
    for item in reversed(squeezed_axes(dim, input.rank)):
        if input.shape[item] == 1 or not isinstance(input.shape[item], int):
            input = g.squeeze(input, item)
    return input


def squeezed_axes(dim: Any, rank: int) -> list[int]:
    dims = range(rank) if dim is None else dim if isinstance(dim, list) else [dim]
    return sorted({axis(item, rank) for item in dims if rank})


@rule("cat", "concat", "concatenate")
def cat(g: Emitter, tensors: list[Value] | Value, dim: int) -> Value:
    if isinstance(tensors, Value):
        return g.op("sequence_cat", input=tensors, dim=axis(dim, tensors.rank), stack=False)
    dtype = functools.reduce(torch.promote_types, (torch_dtype(t.dtype) for t in tensors))
    tensors = [g.cast(tensor, dtype_name(dtype)) for tensor in tensors]
    # Torch lets an empty vector stand among tensors of any rank.
    tensors = [tensor for tensor in tensors if tensor.shape != (0,)] or tensors[:1]
    dim = axis(dim, tensors[0].rank)
    tensors = [tensor for tensor in tensors if tensor.shape[dim] != 0] or tensors[:1]
    return g.op("cat", tensors=tensors, dim=dim) if len(tensors) > 1 else tensors[0]


@rule("stack")
def stack(g: Emitter, tensors: list[Value] | Value, dim: int) -> Value:
    if isinstance(tensors, Value):
        return g.op("sequence_cat", input=tensors, dim=axis(dim, tensors.rank + 1), stack=True)
    return cat(g, [g.unsqueeze(tensor, dim) for tensor in tensors], dim)


@rule("repeat")
def repeat(g: Emitter, input: Value, repeats: list[Any]) -> Value:
    value = g.with_rank(input, len(repeats))
    fixed = [1 if isinstance(times, Scalar) else times for times in repeats]
    if any(times != 1 for times in fixed):
        value = g.op("repeat", input=value, repeats=fixed)
    for dim, times in enumerate(repeats):
        if isinstance(times, Scalar):
            value = _spread(g, value, dim, times, interleaved=False)
    return value


@rule("tile")
def tile(g: Emitter, input: Value, dims: list[Any]) -> Value:
    return repeat(g, input, [1] * (input.rank - len(dims)) + dims)


def _spread(g: Emitter, input: Value, dim: int, times: Any, interleaved: bool) -> Value:
    sizes = g.sizes(input)
    before, size, after = sizes[:dim], sizes[dim], sizes[dim + 1 :]
    if size == 1:
        return g.expand(input, [*before, times, *after])
    pair = [size, times] if interleaved else [times, size]
    spread = g.expand(g.unsqueeze(input, dim + interleaved), [*before, *pair, *after])
    return g.reshape(spread, [*before, size * times, *after])


@rule("repeat_interleave.self_int", "repeat_interleave.self_Tensor", takes_numbers=True)
def repeat_interleave(
    g: Emitter, input: Value, repeats: Any, dim: int | None, output_size: Any
) -> Value:
    value = g.reshape(input, [-1]) if dim is None else input
    dim = axis(dim or 0, value.rank)
    if not isinstance(repeats, Value) or repeats.shape in ((), (1,)):
        return _spread(g, value, dim, g.item(repeats), interleaved=True)
    if (counts := g.known(repeats)) is None:
        raise NoRule("each element has its own count")
    index = g.graph.constant(np.arange(len(counts)).repeat(counts))
    return g.op("index_select", input=value, dim=dim, index=index)


@rule("flip")
def flip(g: Emitter, input: Value, dims: list[int]) -> Value:
    axes = sorted(axis(dim, input.rank) for dim in dims)
    return g.op("flip", input=input, dims=axes) if axes and input.rank else input


@rule("roll")
def roll(g: Emitter, input: Value, shifts: list[Any], dims: list[int]) -> Value:
    if not dims:
        return g.reshape(roll(g, g.reshape(input, [-1]), shifts, [0]), g.sizes(input))
    for shift, dim in zip(shifts, dims, strict=True):
        size = g.size(input, dim)
        if size != 0 and (cut := -shift % size) != 0:
            parts = [g.slice(input, dim, cut, None), g.slice(input, dim, 0, cut)]
            input = g.reshape(cat(g, parts, dim), g.sizes(input))
    return input


def broadcast_sizes(g: Emitter, tensors: list[Value]) -> list[Any]:
    masks = (g.cast(tensor, "bool") for tensor in tensors)
    return g.sizes(functools.reduce(functools.partial(g.binary, "logical_or"), masks))


@rule("broadcast_tensors")
def broadcast_tensors(g: Emitter, tensors: list[Value]) -> list[Value]:
    sizes = broadcast_sizes(g, tensors)
    return [g.expand(tensor, sizes) for tensor in tensors]


@rule("meshgrid")
def meshgrid(g: Emitter, tensors: list[Value], indexing: str = "ij") -> list[Value]:
    places = list(range(len(tensors)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    sizes = [g.numel(tensors[place]) for place in places]
    return [
        g.expand(g.reshape(tensor, [n if d == place else 1 for d, n in enumerate(sizes)]), sizes)
        for tensor, place in zip(tensors, places, strict=True)
    ]


@rule("as_strided")
def as_strided(g: Emitter, input: Value, size: Any, stride: Any, storage_offset: Any) -> Value:
    """It addresses memory, so `Capture` passes the whole storage, flat and in memory order."""
    positions = g.tensor(0 if storage_offset is None else storage_offset)
    for count, step in zip(size, stride, strict=True):
        positions = g.add(g.unsqueeze(positions, -1), g.mul(g.arange(0, count), step))
    return g.op("index_select", input=input, dim=0, index=positions)
