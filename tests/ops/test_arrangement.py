"""Ops that reshape, index, reduce and create."""

import math

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from torch.nn import functional

from modelpress.api import Builder, Graph, execute
from tests.ops.drawing import FLOATS, NUMBERS, Draw, assert_close, drawn


def tensor(draw, least=1):
    return draw.array(draw.shape(least), draw.choice("float32", "int64", "bool"))


def resized(shape, dim, size):
    return [size if axis == dim else n for axis, n in enumerate(shape)]


@drawn(6)
def test_reshape(data):
    draw = Draw(data)
    input = tensor(draw, 0)
    sizes = draw.draw(st.permutations(input.shape))
    cuts = sorted(draw.ints(draw.int(0, 3), 0, len(sizes)))
    shape = [math.prod(sizes[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    if draw.flag():
        shape[draw.int(0, len(shape) - 1)] = -1
    draw.check("reshape", torch.reshape, input=input, shape=[draw.late(n) for n in shape])


@drawn(3)
def test_expand(data):
    draw = Draw(data)
    input = tensor(draw)
    size = [draw.choice(-1, draw.int(1, 3) if n == 1 else n) for n in input.shape]
    late = [draw.late(n) for n in size]
    draw.check("expand", lambda input, size: input.expand(size), input=input, size=late)


@drawn()
def test_repeat(data):
    draw = Draw(data)
    input = tensor(draw)
    repeats = draw.ints(input.ndim, 0, 3)
    draw.check("repeat", lambda input, repeats: input.tile(repeats), input=input, repeats=repeats)


@drawn()
def test_permute_and_flip(data):
    draw = Draw(data)
    input = tensor(draw)
    order = list(draw.draw(st.permutations(range(input.ndim))))
    draw.check("permute", torch.permute, input=input, dims=order)
    draw.check("flip", torch.flip, input=input, dims=draw.axes(input))


@drawn()
def test_squeeze_and_unsqueeze(data):
    draw = Draw(data)
    input = tensor(draw, 0)
    dim = draw.int(0, input.ndim)
    draw.check("unsqueeze", torch.unsqueeze, input=input, dim=dim)
    draw.check("squeeze", torch.squeeze, input=np.expand_dims(input, dim), dim=dim)


@drawn(2)
def test_cat_and_split(data):
    draw = Draw(data)
    shape = draw.shape(1)
    dim, sizes = draw.int(0, len(shape) - 1), draw.ints(draw.int(1, 3), 0, 3)
    parts = [draw.array(resized(shape, dim, size)) for size in sizes]
    draw.check("cat", torch.cat, tensors=parts, dim=dim)
    draw.check(
        "split",
        lambda input, sizes, dim: input.split(sizes, dim),
        input=np.concatenate(parts, dim),
        sizes=[draw.late(size) for size in sizes],
        dim=dim,
    )


@drawn(2)
def test_size_and_to(data):
    draw = Draw(data)
    input = draw.array(draw.shape(1), draw.choice(*NUMBERS, "bool"), spread=5)
    dim, dtype = draw.axis(input), draw.choice(*FLOATS, "int64", "int32", "bool")
    draw.check("size", lambda input, dim: torch.tensor(input.size(dim)), input=input, dim=dim)
    draw.check("to", lambda input, dtype: input.to(getattr(torch, dtype)), input=input, dtype=dtype)


@drawn(6)
def test_slice_and_slice_scatter(data):
    draw = Draw(data)
    input = draw.array(draw.shape(1))
    dim, start, step = draw.axis(input), draw.choice(0, draw.int(-6, 6)), draw.int(1, 3)
    end = draw.choice(None, 2**63 - 1, draw.int(-6, 6), input.shape[dim])
    late_end = draw.late(end) if end is not None and end < 7 else end
    bounds = {"dim": dim, "start": draw.late(start), "end": late_end, "step": step}

    def oracle(input, **bounds):
        return torch.ops.aten.slice(input, **bounds)

    draw.check("slice", oracle, input=input, **bounds)
    src = draw.array(resized(input.shape, dim, len(range(input.shape[dim])[start:end:step])))
    draw.check("slice_scatter", torch.slice_scatter, input=input, src=src, **bounds)


@drawn(2)
def test_select_and_index_select(data):
    draw = Draw(data)
    input = tensor(draw)
    dim = draw.axis(input)
    size = input.shape[dim]
    position = draw.late(draw.int(-size, size - 1))
    draw.check("select", torch.select, input=input, dim=dim, index=position)
    draw.check(
        "index_select",
        lambda input, dim, index: input[(slice(None),) * dim + (index,)],
        input=input,
        dim=dim,
        index=draw.between(draw.shape(0, 2), -size, size - 1, draw.choice("int64", "int32")),
    )


@drawn(2)
def test_gather(data):
    draw = Draw(data)
    input = tensor(draw)
    dim = draw.axis(input)
    shape = resized([draw.int(1, n) for n in input.shape], dim, draw.int(1, 6))
    index = draw.between(shape, 0, input.shape[dim] - 1)
    draw.check("gather", torch.gather, input=input, dim=dim, index=index)


@drawn()
def test_embedding(data):
    draw = Draw(data)
    weight = draw.array(draw.shape(2, 2))
    draw.check(
        "embedding",
        lambda weight, indices: functional.embedding(indices, weight),
        weight=weight,
        indices=draw.between(draw.shape(0, 3), 0, len(weight) - 1, draw.choice("int64", "int32")),
    )


@drawn()
def test_nonzero(data):
    draw = Draw(data)
    draw.check("nonzero", torch.nonzero, input=tensor(draw, 0), exact_shapes=False)


@drawn(2)
def test_topk(data):
    draw = Draw(data)
    input = draw.array(draw.shape(1))
    dim = draw.axis(input)
    k = draw.late(draw.int(0, input.shape[dim]))
    draw.check("topk", torch.topk, input=input, k=k, dim=dim, largest=draw.flag())


@pytest.mark.parametrize("backend", ["torch", "numpy"])
def test_topk_gives_equal_elements_in_their_order(backend):
    graph = Graph()
    input = graph.constant(np.array([0, 1, 1, 1, 1, 1, 0]))
    graph.outputs = Builder(graph).ops("topk", input=input, k=3, dim=0, largest=True)
    assert execute(graph, [], backend=backend)[1].tolist() == [1, 2, 3]


@pytest.mark.parametrize("op", ["sum", "mean", "prod", "amax", "amin"])
@drawn(2)
def test_reduction(op, data):
    draw = Draw(data)
    dtypes = ("float32", "float64") + (() if op == "mean" else ("int32", "bool"))
    input = draw.array(draw.shape(1, 3), draw.choice(*dtypes))

    def oracle(input, dims, keepdim):
        for dim in sorted(dims, reverse=True):
            input = getattr(torch, op)(input, dim, keepdim)
        return input

    draw.check(op, oracle, input=input, dims=draw.axes(input), keepdim=draw.flag())


@pytest.mark.parametrize("op", ["argmax", "argmin"])
@drawn()
def test_position_of_the_first_extreme(op, data):
    draw = Draw(data)
    input = draw.between(draw.shape(1), 0, 2, draw.choice("float32", "int64"))
    draw.check(op, getattr(torch, op), input=input, dim=draw.axis(input), keepdim=draw.flag())


@drawn()
def test_cumsum(data):
    draw = Draw(data)
    input = tensor(draw)
    draw.check("cumsum", torch.cumsum, input=input, dim=draw.axis(input))


@drawn(2)
def test_full(data):
    draw = Draw(data)
    draw.check(
        "full",
        lambda size, value, dtype: torch.full(size, value, dtype=getattr(torch, dtype)),
        size=[draw.late(n) for n in draw.shape()],
        value=draw.choice(0, 1, 2.5, True),
        dtype=draw.choice(*NUMBERS, "bool"),
    )


@drawn(3)
def test_arange(data):
    draw = Draw(data)
    dtype = draw.choice("int64", "float32")
    step = draw.choice(1, 3, -2, *([0.25, 0.3] if dtype == "float32" else []))
    start = draw.int(-3, 3)
    end = start + int(np.sign(step)) * draw.int(0, 7)

    def oracle(start, end, step):
        return torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype)

    bounds = {"start": start, "end": end, "step": step}
    arrays = {name: np.array(number, dtype) for name, number in bounds.items()}
    draw.check("arange", oracle, **arrays, exact_shapes=False)
    graph = Graph()
    constants = {name: graph.constant(array) for name, array in arrays.items()}
    expected = oracle(*map(torch.from_numpy, arrays.values()))
    assert Builder(graph).op("arange", **constants).shape == expected.shape


@pytest.mark.parametrize("backend", ["torch", "numpy"])
@drawn(2)
def test_sequences(backend, data):
    draw = Draw(data)
    shape, stack = draw.shape(1, 3), draw.flag()
    dim, count = draw.int(0, len(shape) - (not stack)), draw.int(1, 4)
    shapes = [shape if stack else resized(shape, dim, draw.int(1, 3)) for _ in range(count)]
    arrays = [draw.array(each) for each in shapes]
    listed, index = draw.int(0, count), draw.int(-count, count - 1)
    graph = Graph()
    build, values = Builder(graph), [graph.constant(array) for array in arrays]
    items = build.op("sequence", tensors=values[:listed], dtype="float32", rank=len(shape))
    for value in values[listed:]:
        items = build.op("sequence_append", input=items, tensor=value)
    graph.outputs = [
        build.op("sequence_cat", input=items, dim=dim, stack=stack),
        build.op("sequence_get", input=items, index=index),
        build.op("sequence_length", input=items),
    ]
    joined = (torch.stack if stack else torch.cat)(list(map(torch.from_numpy, arrays)), dim)
    expected = [joined.numpy(), arrays[index], np.array(count)]
    results = execute(graph, [], backend=backend)
    for value, result, array in zip(graph.outputs, results, expected, strict=True):
        assert_close(result, array)
        assert all(dim in (None, size) for dim, size in zip(value.shape, array.shape, strict=True))
