"""Drawing an op's arguments, and holding its inference, reference and kernel against PyTorch."""

import os
from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from modelpress.api import Builder, Graph, TensorType, execute, run_node
from modelpress.ops.registry import infer, trait

EXAMPLES = int(os.environ.get("MODELPRESS_EXAMPLES", "12"))
TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-6}
FLOATS = ("float32", "float64", "float16")
NUMBERS = (*FLOATS, "int64", "int32", "uint8")


def drawn(weight=1):
    """Run a test of `data` on seeded examples, `weight` times as many as usual."""
    chosen = settings(
        max_examples=EXAMPLES * weight,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(data=st.data())(test))


@dataclass
class Late:
    """An integer argument that the graph gets as a value of rank 0."""

    number: int


class Draw:
    def __init__(self, data):
        self.draw = data.draw
        self.rng = np.random.default_rng(self.int(0, 2**16))

    def int(self, low, high):
        return self.draw(st.integers(low, high))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def choice(self, *options):
        return options[self.int(0, len(options) - 1)]

    def flag(self):
        return self.draw(st.booleans())

    def maybe(self, item):
        return item if self.flag() else None

    def late(self, number):
        return Late(number) if self.flag() else number

    def shape(self, least=0, most=4):
        return self.ints(self.int(least, most), 1, 4)

    def axis(self, array):
        return self.int(0, array.ndim - 1)

    def axes(self, array):
        return self.draw(st.lists(st.integers(0, array.ndim - 1), min_size=1, unique=True))

    def broadcastable(self, shape):
        return [self.choice(size, 1) for size in shape[self.int(0, len(shape)) :]]

    def array(self, shape, dtype="float32", spread=1.0):
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.standard_normal(shape) * spread, dtype)
        return self.between(shape, 0 if dtype == "uint8" else -9, 9, dtype)

    def between(self, shape, low, high, dtype="int64"):
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def check(self, op, oracle, /, *, exact_shapes=True, tolerance=None, **args):
        """`oracle` takes the arguments by name, with tensors for arrays, and is plain PyTorch."""
        leaves = []
        expected = _as_list(oracle(**{name: _tensors(arg, leaves) for name, arg in args.items()}))
        wanted = [tensor.detach().numpy() for tensor in expected]

        fixed = _Program(op, args, lambda size: size, late_is_constant=True)
        if exact_shapes:
            assert fixed.inferred == [TensorType.of(array) for array in wanted]
        loose = _Program(op, args, lambda size: self.choice(size, f"n{size}", f"m{size}", None))
        for type, array in zip(loose.inferred, wanted, strict=True):
            assert_describes(type, array)

        with _WithoutTorch():
            from_reference = execute(loose.graph, loose.feeds, backend="numpy")
        for results in (from_reference, execute(loose.graph, loose.feeds)):
            for result, array in zip(results, wanted, strict=True):
                assert_close(result, array, tolerance)
        _check_gradients(fixed, leaves, expected, tolerance)


def assert_describes(type, array):
    """Each size that the type claims is the array's. A drawn name ends in its size."""
    assert (type.dtype, len(type.shape)) == (array.dtype.name, array.ndim)
    for dim, size in zip(type.shape, array.shape, strict=True):
        assert dim in (size, f"n{size}", f"m{size}", None), f"{type} for {array.shape}"


def assert_close(actual, expected, tolerance=None):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = tolerance or TOLERANCES[expected.dtype.name]
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * float(peak))


class _Program:
    """A graph of one node, whose inputs' dimensions `describe` makes from their sizes."""

    def __init__(self, op, args, describe, late_is_constant=False):
        self.graph, self.feeds = Graph(), []
        self.describe, self.late_is_constant = describe, late_is_constant
        placed = {name: self.place(arg) for name, arg in args.items()}
        assert trait(op).infer and trait(op).reference
        self.inferred = infer(op, placed)
        self.graph.outputs = Builder(self.graph).ops(op, **placed)

    def place(self, arg):
        if isinstance(arg, list):
            return [self.place(item) for item in arg]
        if isinstance(arg, Late):
            if self.late_is_constant:
                return self.graph.constant(np.int64(arg.number))
            if arg.number >= 0:
                sized = self.place(np.zeros(arg.number, bool))
                return Builder(self.graph).op("size", input=sized, dim=0)
            arg = np.array(arg.number, np.int64)
        if not isinstance(arg, np.ndarray):
            return arg
        self.feeds.append(arg)
        shape = tuple(map(self.describe, arg.shape))
        return self.graph.add_input("input", TensorType(arg.dtype.name, shape))


class _WithoutTorch(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        raise AssertionError(f"a reference called {func}")


def _as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def _tensors(arg, leaves):
    if isinstance(arg, list):
        return [_tensors(item, leaves) for item in arg]
    if isinstance(arg, Late):
        return arg.number
    if not isinstance(arg, np.ndarray):
        return arg
    leaves.append(torch.tensor(arg, requires_grad=arg.dtype == np.float32))
    return leaves[-1]


def _check_gradients(program, leaves, expected, tolerance):
    """Distillation trains through `run_node`, so its gradients must be PyTorch's too."""
    if not expected[0].requires_grad:
        return
    trained = [leaf for leaf in leaves if leaf.requires_grad]
    given = dict(zip(program.graph.inputs, leaves, strict=True))
    result = run_node(program.graph.nodes[-1], given)[0]
    weights = torch.linspace(-1, 2, result.numel(), dtype=result.dtype).reshape(result.shape)
    ours, theirs = (
        torch.autograd.grad(output, trained, weights, materialize_grads=True)
        for output in (result, expected[0])
    )
    for gradient, truth in zip(ours, theirs, strict=True):
        assert_close(gradient.numpy(), truth.numpy(), tolerance)
